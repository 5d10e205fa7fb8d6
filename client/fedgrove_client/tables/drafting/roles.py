"""Guessing which columns name a row, its site and its person."""

import re

import numpy as np

from fedgrove_client.tables.cells import as_text, distinct, is_blank
from fedgrove_client.tables.drafting.guess import MAX_GUESSED_LEVELS
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.headings import names_a_person, words_of
from fedgrove_client.tables.readers import redcap
from fedgrove_shared.arrays import Ints
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.spelling import BLANK_WORDS, fold, fold_name

SITE = re.compile(
    r"(site|cent(re|er)|hospital|clinic|inst|institution)( ?(id|name|code|no))?|.*data access group"
)
_HOUSEHOLD = re.compile(r"(household|family|cluster)( ?(id|no))?")
_RECORD = re.compile(r"id|(record|case) ?(id|no|number)?")
_STAY = re.compile(r".*(stay|visit|encounter|adm|admission|episode|spell) ?id")
_PLACE_OR_STAFF = re.compile(r".*(ward|unit|bed|doctor|physician|provider|surgeon|nurse) ?id")
_OTHER_ID = re.compile(r"(.* )?id( .*)?|.*(row|results?|sample|specimen|study)id|seq ?no")


def is_identifier(heading: str) -> bool:
    """Tell whether a heading says, in one word or several, that its column is an identifier."""
    patterns = (_STAY, _PLACE_OR_STAFF, _OTHER_ID)
    words = words_of(heading)
    return names_a_record(heading) or any(pattern.fullmatch(words) for pattern in patterns)


def names_a_record(heading: str) -> bool:
    return names_a_person(heading) or bool(_RECORD.fullmatch(words_of(heading)))


def find_roles(source: Source, site: str | None, group: str | None) -> dict[str, str]:
    """Guess the study's `[columns]`. The user may have named the site and the group."""
    if source.path.is_dir():
        site = None
    elif site is None:
        site = next((name for name in source if _is_site(source, name)), None)
    identifiers = [
        name
        for name in source
        if name != site
        and is_identifier(name)
        and not SITE.fullmatch(words_of(name))
        and not _PLACE_OR_STAFF.fullmatch(words_of(name))
    ]
    identifiers.sort(key=lambda name: (not names_a_person(name), not names_a_record(name)))
    unique = [name for name in identifiers if _is_unique(source, name, site)]
    ids = [name for name in unique if not is_blank(source[name]).any()]
    groups = [name for name in source if name != site and _HOUSEHOLD.fullmatch(words_of(name))]
    for name in identifiers:
        fewest = 2 if names_a_record(name) else MAX_GUESSED_LEVELS
        if name not in unique and len(distinct(source[name]).texts) > fewest:
            groups.append(name)
    # Where rows are stays, a person who has one here may have several at another site.
    stays = [name for name in ids if _STAY.fullmatch(words_of(name))]
    if stays:
        groups += [name for name in unique if names_a_person(name)]
    group = group or next(iter(groups), None)
    row = next((name for name in (*stays, *ids) if name != group), None)
    roles = {"site": site, "id": row, "group": group}
    return {role: name for role, name in roles.items() if name is not None}


def numbered_within_sites(source: Source, name: str, site: str | None) -> Ints:
    """Number the rows from 0, alike where they have the same site and the same cell."""
    sites = distinct(source[site]).positions if site else source.table_of_row
    cells = distinct(as_text(source[name])).positions
    return np.unique(sites.astype(np.int64) * len(cells) + cells, return_inverse=True)[1]


def _is_site(source: Source, name: str) -> bool:
    if not SITE.fullmatch(words_of(name)) or is_blank(source[name]).any():
        return False
    cells = distinct(source[name]).texts
    return len(cells) <= MAX_SITES and BLANK_WORDS.isdisjoint(map(fold, cells.to_pylist()))


def _is_unique(source: Source, name: str, site: str | None) -> bool:
    """Tell whether a column has one record for each value, once REDCap's rows are joined."""
    if (
        source.is_redcap
        and name == source.header[0]
        and redcap.RECORD_ID.fullmatch(fold_name(name))
    ):
        return True
    numbers = numbered_within_sites(source, name, site)
    return bool(numbers.max() + 1 == len(numbers))
