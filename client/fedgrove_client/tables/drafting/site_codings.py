"""Noticing that sites code a status differently, which pooled would look like competing events."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fedgrove_client.tables.cells import distinct
from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.status import Coding
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.mapping import table_name
from fedgrove_client.tables.start_stop import CHANCE
from fedgrove_shared.arrays import Ints
from fedgrove_shared.errors import UserError


def refuse_mixed_codings(
    source: Source, site: str | None, name: str, guess: Guess, coding: Coding, stated: bool
) -> None:
    """Stop at sites whose codes for the status `name` cannot mean what the others' do.

    With `stated`, the user has named the censoring codes, and so a site may have only events.
    """
    others = [level for level in guess.levels if level not in coding.censored]
    competing = [level for level in others if not any(level in kind for kind in coding.events)]
    kinds = [*coding.events, competing] if competing else coding.events
    if len(others) == 1:
        return
    sites, counts = _counts_by_site(source, site, name, guess)
    censored = counts[:, np.isin(guess.levels, coding.censored)].sum(axis=1)
    by_kind = np.column_stack(
        [counts[:, np.isin(guess.levels, kind)].sum(axis=1) for kind in kinds]
    )
    remedy = (
        "Recode it, or draft without the sites that differ and give each a mapping with [codes]."
    )
    if _has_codes_of_its_own(counts, censored) or _kinds_never_meet(by_kind):
        conclusion = "so the sites seem to code it differently"
    elif not stated and _lacks_censoring(counts, censored):
        conclusion = "so some sites would have no one censored"
        remedy += " If the codes do mean the same everywhere, say so with --censored CODE."
    else:
        return
    raise UserError(
        f"{name!r} holds {_in_words(sites, guess.levels, counts)}, {conclusion}. {remedy}"
    )


def _counts_by_site(
    source: Source, site: str | None, name: str, guess: Guess
) -> tuple[list[str], Ints]:
    """Give the sites' names, and the counts of rows as sites × levels."""
    if site is None:
        sites = [table_name(table) for table in source.mappings]
        site_of_row = source.table_of_row
    else:
        cells, positions = distinct(source[site])
        site_of_row = positions.astype(np.int64)
        sites = cells.to_pylist()
    levels = source.values(name, guess)
    known = ~np.isnan(levels)
    counts = np.zeros((len(sites), len(guess.levels)), np.int64)
    np.add.at(counts, (site_of_row[known], levels[known].astype(np.int64)), 1)
    return sites, counts


def _has_codes_of_its_own(counts: Ints, censored: Ints) -> bool:
    """Tell whether a site with several codes censors no one, and has one that the rest lack."""
    unused = counts[censored > 0].sum(axis=0) == 0
    suspects = (censored == 0) & (np.count_nonzero(counts, axis=1) > 1)
    return bool(counts[suspects][:, unused].any())


def _kinds_never_meet(by_kind: Ints) -> bool:
    """Tell whether there are several kinds of event, and no site has two, as with 0/1 and 0/2."""
    kinds_in_all = np.count_nonzero(by_kind.sum(axis=0))
    return bool(kinds_in_all > 1 and np.count_nonzero(by_kind, axis=1).max() == 1)


def _lacks_censoring(counts: Ints, censored: Ints) -> bool:
    """Tell whether a site censors none of its n rows, though (1 − p)ⁿ is too small for chance.

    Here p is the share of all sites' rows that are censored.
    """
    share = censored.sum() / counts.sum()
    sizes = counts[censored == 0].sum(axis=1)
    return bool(np.any((1 - share) ** sizes < CHANCE))


def _in_words(sites: Sequence[str], levels: Sequence[str], counts: Ints) -> str:
    """Give each set of codes with the sites that have it, from the rarest set."""
    sites_by_codes = defaultdict[str, list[str]](list)
    for site, by_level in zip(sites, counts, strict=True):
        if codes := "/".join(compress(levels, by_level > 0)):
            sites_by_codes[codes].append(quoted(site))
    rarest_first = sorted(sites_by_codes, key=lambda codes: len(sites_by_codes[codes]))
    return "; ".join(f"{quoted(codes)} at {some(sites_by_codes[codes])}" for codes in rarest_first)
