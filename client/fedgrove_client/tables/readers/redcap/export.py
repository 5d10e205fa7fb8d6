"""Reading an export, with the further columns that say what the study's columns mean."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from fedgrove_client.tables.findings import quoted
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers.redcap import checkboxes, choices
from fedgrove_client.tables.readers.redcap.headings import (
    ExportLayout,
    field_names,
    record_id_position,
    redcap_columns,
    study_headings,
)
from fedgrove_client.tables.sheet import Headings, Sheet, wanted_positions
from fedgrove_shared.spelling import fold_name
from fedgrove_shared.study.definition import Study


def read_export(
    read: Callable[[Headings], Sheet], wanted: Headings, study: Study, mapping: SiteMapping
) -> Sheet:
    """Read the `wanted` columns, with each choice as its code and each unseen checkbox blank.

    Only the header tells which further columns that takes, so an export may be read twice. Any
    other table is read once, and left as it is.
    """
    sheet = read(wanted)
    kept = wanted_positions(sheet.header, replace(wanted, with_identifiers=False))
    layout = _layout(sheet.header, kept, study, mapping)
    sheet.redcap_columns = redcap_columns(sheet.header, mapping)
    record_id = record_id_position(sheet, mapping)
    if record_id is not None:
        kept = sorted({*kept, record_id})
    further = {*kept, *checkboxes.columns_needed(layout), *choices.columns_needed(sheet, layout)}
    if further - sheet.columns.keys():
        sheet = read(wanted | {fold_name(layout.header[position]) for position in further})
        sheet.redcap_columns = redcap_columns(sheet.header, mapping)
    sheet.source = replace(sheet, columns=dict(sheet.columns))
    _report_unmatched(sheet, layout)
    choices.write_as_codes(sheet, layout)
    checkboxes.blank_unanswered(sheet, layout)
    sheet.columns = {position: sheet.columns[position] for position in kept}
    return sheet


def _layout(
    header: list[str], positions: list[int], study: Study, mapping: SiteMapping
) -> ExportLayout:
    names = (*study.variables, *study.cohort.only, *study.cohort.complete)
    titles = defaultdict[str, list[str]](list)
    for name in dict.fromkeys((*names, *study.columns.roles.values())):
        titles[fold_name(mapping.columns.get(name, name))].append(name)
    fields = field_names(header, mapping.dictionary)
    headings = study_headings(header, fields, frozenset(titles), mapping.dictionary)
    variables = {
        position: titles[fold_name(headings[position])]
        for position in positions
        if fold_name(headings[position]) in titles
    }
    return ExportLayout(study, mapping, header, fields, variables)


def _report_unmatched(sheet: Sheet, layout: ExportLayout) -> None:
    """Name each wanted column that the dictionary does not explain."""
    dictionary = layout.mapping.dictionary
    if not dictionary:
        return
    labels = {fold_name(field.label) for field in dictionary.values()}
    roles = set(layout.study.columns.roles.values())
    reported: set[str] = set()
    for position in sorted(sheet.columns.keys() - layout.fields.keys()):
        title = fold_name(layout.header[position])
        if position in layout.variables:
            if roles.isdisjoint(layout.variables[position]):
                sheet.warnings.append(
                    f"{quoted(layout.header[position])} is not a field of the dictionary, so it "
                    "is read as it stands."
                )
        elif title in labels - reported and _is_sought(title, layout):
            reported.add(title)
            message = (
                "this label cannot be told from others like it, since the export does not have "
                "all the dictionary's fields of that label, in their order. Give the raw export."
            )
            sheet.faults.append((message, position, []))


def _is_sought(label: str, layout: ExportLayout) -> bool:
    """Tell whether the study reads a field with this folded label that has no column yet."""
    mapping = layout.mapping
    absent = set(layout.study.variables).difference(
        mapping.not_collected, *layout.variables.values()
    )
    sought = {fold_name(mapping.columns.get(name, name)) for name in absent}
    return any(
        fold_name(field.label) == label and fold_name(name) in sought
        for name, field in mapping.dictionary.items()
    )
