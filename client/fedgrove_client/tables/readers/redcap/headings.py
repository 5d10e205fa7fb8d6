"""Which field each column of an export holds, whether it is headed by a name or by a label."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.dictionary import ExportedField, plain_text
from fedgrove_client.tables.mapping import ExportForm, SiteMapping
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.arrays import Flags
from fedgrove_shared.spelling import Codebook, fold, fold_name
from fedgrove_shared.study.definition import Study

Dictionary = Mapping[str, ExportedField]

EVENT = "redcap event name"
INSTRUMENT = "redcap repeat instrument"
INSTANCE = "redcap repeat instance"
LABELLED_HEADINGS = {
    "event name": EVENT,
    "repeat instrument": INSTRUMENT,
    "repeat instance": INSTANCE,
    "data access group": "redcap data access group",
    "survey identifier": "redcap survey identifier",
}
_RAW_HEADINGS = frozenset(LABELLED_HEADINGS.values())
_AS_REDCAP_WRITES = frozenset(heading.title() for heading in LABELLED_HEADINGS)
RECORD_ID = re.compile(r"(.* )?id|(record|study|participant|patient|subject) ?(id|no|number)?")


def raw_heading(title: str) -> str:
    """Fold a heading, and give one of REDCap's own columns the name that a raw export does."""
    return LABELLED_HEADINGS.get(fold_name(title), fold_name(title))


def is_record_id(title: str, dictionary: Dictionary) -> bool:
    """Tell whether a heading is the record id's, by its name or as a dictionary's first field."""
    if RECORD_ID.fullmatch(fold_name(title)):
        return True
    first = next(iter(dictionary), None)
    return first is not None and fold_name(title) in set(_spellings(first, dictionary)) - {""}


def redcap_columns(header: list[str], mapping: SiteMapping) -> dict[str, int]:
    """Give the position of each of REDCap's own columns, under its raw heading.

    Any table may have an `event_name`. So a labelled heading counts only where there is no raw one,
    and only exactly as REDCap writes it, unless the mapping says that the table is an export.
    """
    positions = [
        position for position, title in enumerate(header) if fold_name(title) in _RAW_HEADINGS
    ]
    if not positions:
        fields = field_names(header, mapping.dictionary)
        positions = [
            position
            for position, title in enumerate(header)
            if title.strip() in _AS_REDCAP_WRITES
            or (
                mapping.is_for_redcap
                and fold_name(title) in LABELLED_HEADINGS
                and position not in fields
            )
        ]
    return {raw_heading(header[position]): position for position in reversed(positions)}


def has_occasions(sheet: Sheet) -> bool:
    """Tell whether a sheet is a REDCap export with events or instances."""
    return EVENT in sheet.redcap_columns or INSTANCE in sheet.redcap_columns


def record_id_position(sheet: Sheet, mapping: SiteMapping) -> int | None:
    """Give the position of the record id, in an export with events or instances.

    REDCap writes it just before its own columns, whatever the project calls it. Row numbers may
    have been put in front of it since. If columns were moved, it must be first and plainly named.
    """
    if not has_occasions(sheet):
        return None
    before = min(sheet.redcap_columns.values()) - 1
    for position in (before, 0):
        if position >= 0 and is_record_id(sheet.header[position], mapping.dictionary):
            return position
    return before if before >= 0 and sheet.header[before].strip() else None


def is_status(title: str, dictionary: Dictionary) -> bool:
    """Tell whether a heading is a form's status. R and pandas number copies of `Complete?`."""
    pattern = r".+ complete|complete\?[ .\d]*"
    is_field = title.strip() in dictionary
    return not is_field and re.fullmatch(pattern, fold_name(title)) is not None


def wanted_headings(names: frozenset[str], mapping: SiteMapping) -> frozenset[str]:
    """Give the folded `names` in both their forms, and the columns that joining rows needs."""
    return spellings_of(names | {EVENT, INSTRUMENT, INSTANCE}, mapping)


def spellings_of(names: frozenset[str], mapping: SiteMapping) -> frozenset[str]:
    """Give the folded `names` as both a raw export and a labelled one head them."""
    pairs = [*LABELLED_HEADINGS.items()]
    pairs += [_spellings(name, mapping.dictionary) for name in mapping.dictionary]
    return names.union(*(pair for pair in pairs if not names.isdisjoint(pair))) - {""}


def header_form(header: list[str], dictionary: Dictionary) -> ExportForm | None:
    """Tell whether a header is a raw export's or a labelled one's, if it is plainly either.

    A table without the record id was not written by REDCap, so its header tells nothing.
    """
    if not any(is_record_id(title, dictionary) for title in header):
        return None
    titles = {fold(plain_text(title)) for title in header}
    names = {fold(name) for name in dictionary}
    labels = {fold(field.label) for field in dictionary.values() if field.label}
    has_names = bool(titles & (names - labels))
    has_labels = bool(titles & (labels - names))
    if has_names == has_labels:
        return None
    return "raw" if has_names else "labelled"


def field_names(header: list[str], dictionary: Dictionary) -> dict[int, str]:
    """Give the name of the field at each position that holds one."""
    if not dictionary:
        return {}
    matches = [_by_name(header, dictionary), _by_label(header, dictionary)]
    if header_form(header, dictionary) == "labelled":
        matches.reverse()
    preferred, others = matches
    taken = set(preferred.values())
    return {position: name for position, name in others.items() if name not in taken} | preferred


def in_dictionary_order(fields: Mapping[int, str], dictionary: Dictionary) -> bool:
    """Tell whether the fields are in REDCap's order, so that positions tell like labels apart."""
    ranks = {name: rank for rank, name in enumerate(dictionary)}
    exported = [ranks[fields[position]] for position in sorted(fields)]
    return exported == sorted(exported)


def study_headings(
    header: list[str], fields: Mapping[int, str], names: frozenset[str], dictionary: Dictionary
) -> list[str]:
    """Spell each heading in the form in which it is among the folded `names`, if it is."""
    present = set(map(fold_name, header))
    raw_names = set(map(fold_name, dictionary))
    headings = []
    for position, title in enumerate(header):
        pairs = (pair for pair in LABELLED_HEADINGS.items() if fold_name(title) in pair)
        spellings = [spelling for spelling in next(pairs, ()) if spelling not in present]
        if name := fields.get(position):
            label = dictionary[name].label
            # A label must not pass for another field's name.
            spellings = [name] if fold_name(label) in raw_names else [name, label]
        wanted = [spelling for spelling in spellings if fold_name(spelling) in names]
        headings.append(wanted[0] if wanted and fold_name(title) not in names else title)
    return headings


def unify(sheet: Sheet, names: frozenset[str], mapping: SiteMapping) -> None:
    """Head each column as the study does, whichever export it is, and pair codes with labels."""
    fields = field_names(sheet.header, mapping.dictionary)
    for position, name in fields.items():
        field = mapping.dictionary[name]
        if field.choices and field.kind != "binary":
            sheet.value_labels.setdefault(position, field.choices)
    sheet.header = study_headings(sheet.header, fields, names, mapping.dictionary)


def _spellings(name: str, dictionary: Dictionary) -> tuple[str, str]:
    return fold_name(name), fold_name(dictionary[name].label)


def _by_name(header: list[str], dictionary: Dictionary) -> dict[int, str]:
    # The choices 1 and -1 of a checkbox differ only in an underscore, so those are tried first.
    exact = Codebook({name: name for name in dictionary})
    loose = {fold_name(name): name for name in dictionary}
    matches = (exact.get(title) or loose.get(fold_name(title)) for title in header)
    return {position: name for position, name in enumerate(matches) if name}


def _by_label(header: list[str], dictionary: Dictionary) -> dict[int, str]:
    """Match fields by label. Those that share one must all be in the export, and in order.

    A column with no heading is no field's, even if some field has no label.
    """
    names = defaultdict[str, list[str]](list)
    for name, field in dictionary.items():
        names[fold_name(field.label)].append(name)
    positions = defaultdict[str, list[int]](list)
    for position, title in enumerate(header):
        positions[fold_name(plain_text(title))].append(position)

    unique: dict[int, str] = {}
    shared: dict[int, str] = {}
    for label, places in positions.items():
        if label and len(places) == len(names[label]):
            matched = unique if len(places) == 1 else shared
            matched.update(zip(places, names[label], strict=True))
    return unique | shared if in_dictionary_order(unique | shared, dictionary) else unique


class ExportLayout(NamedTuple):
    """What the header, the study and the mapping say of each column, by its position."""

    study: Study
    mapping: SiteMapping
    header: list[str]
    fields: dict[int, str]
    """The dictionary's name for each column that it lists."""
    variables: dict[int, list[str]]
    """The study's names for each column that it reads. It may read one at several events."""

    def field(self, position: int) -> ExportedField | None:
        return self.mapping.dictionary.get(self.fields.get(position, ""))

    def checkbox(self, position: int) -> str | None:
        """Give the name or label of the checkbox field that a column is one choice of."""
        for title in (fold(self.header[position]), self.fields.get(position, "")):
            for separator in ("___", "(choice="):
                if separator in title:
                    return title.partition(separator)[0].strip()
        return None


def is_one_of(column: Column, words: Container[str]) -> Flags:
    """Give the rows whose cell is one of the folded `words`."""
    texts, positions = distinct(column)
    return np.array([fold(text) in words for text in texts.to_pylist()], bool)[positions]
