"""Multiple-choice fields, whose cells are codes in a raw export and labels in a labelled one.

The header or the mapping says which the file has. REDCap's API sets `rawOrLabel` apart from
`rawOrLabelHeaders`, so a header can mislead. That matters only for a cell such as 2 under
`1, 0 | 2, 1 | 3, 2`, and a file that has one is refused if any cell disputes its header.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from fedgrove_client.tables.cells import distinct
from fedgrove_client.tables.dictionary import plain_text
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.mapping import ExportForm
from fedgrove_client.tables.parsing.labels import means_no_answer, plain_answer, stated_number
from fedgrove_client.tables.readers.redcap.headings import ExportLayout, header_form, is_status
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.spelling import TRUTH_WORDS, Codebook, fold, is_number
from fedgrove_shared.variables import Number

_STATUSES = {"0": "Incomplete", "1": "Unverified", "2": "Complete"}
_CHECKBOX = {"0": "Unchecked", "1": "Checked"}
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[-+\d.,/:%e ]*|\d+[-. ]+\w{3}|\w{3}[- ]\d\d")
"""A spreadsheet can make these of a label such as 1-2 or 50%."""
_STATE_IT = 'state what its cells are in the mapping: export = "raw" or export = "labelled".'


class _Choices:
    """One field's choices, by which a cell can be read as a code or as a label."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        uses = Counter(labels.values())
        by_code = {code: code for code in labels}
        by_label = {label: code for code, label in labels.items() if uses[label] == 1}
        # A spreadsheet may show 1 as TRUE, and so too a yes.
        for word in ("true", "false"):
            truth = TRUTH_WORDS[word]
            for code, label in labels.items():
                if code == str(truth):
                    by_code.setdefault(word, code)
                if TRUTH_WORDS.get(fold(plain_answer(label))) == truth and uses[label] == 1:
                    by_label.setdefault(word, code)
        self._books = {"raw": Codebook(by_code), "labelled": Codebook(by_label)}

    def readings(self, cell: str) -> dict[str, str]:
        """Give the code that a cell stands for, in each form of export that could hold it."""
        codes = {form: book.get(plain_text(cell)) for form, book in self._books.items()}
        return {form: code for form, code in codes.items() if code is not None}

    def is_ambiguous(self, cell: str) -> bool:
        return len(set(self.readings(cell).values())) > 1

    def disputes(self, cell: str, form: str | None) -> bool:
        readings = self.readings(cell)
        return form is not None and bool(readings) and form not in readings


def columns_needed(sheet: Sheet, layout: ExportLayout) -> list[int]:
    """Give the columns that could dispute the header, if any cell's meaning rests on it."""
    if layout.mapping.export:
        return []
    for position, labels in _study_choices(sheet, layout).items():
        cells = distinct(sheet.columns[position]).texts.to_pylist()
        if any(map(_Choices(labels).is_ambiguous, cells)):
            return [*_all_choices(layout)]
    return []


def write_as_codes(sheet: Sheet, layout: ExportLayout) -> None:
    """Make each choice of the study's columns its code, so that both exports are read alike."""
    mapping = layout.mapping
    form = mapping.export or header_form(layout.header, mapping.dictionary)
    _refuse_disputed_header(sheet, layout, form)
    for position, labels in _study_choices(sheet, layout).items():
        _write_column(sheet, layout, position, labels, form)
        for name in layout.variables[position]:
            if texts := _settled_numerals(layout, name, labels, form):
                codes, positions = distinct(sheet.columns[position])
                cells = [texts.get(code, code) for code in codes.to_pylist()]
                sheet.settled[name] = pa.array(cells, pa.string()).take(positions)
    for position in layout.variables:
        if (field := layout.field(position)) and field.damaged:
            message = (
                "the dictionary does not list its choices as `1, Label | 2, Label`. A spreadsheet "
                "may have changed them, so download the dictionary from REDCap again."
            )
            sheet.faults.append((message, position, []))


def _study_choices(sheet: Sheet, layout: ExportLayout) -> dict[int, dict[str, str]]:
    """Give the choices of the study's columns, but for yes or no and an SPSS file's labels."""
    fields = {position: layout.field(position) for position in layout.variables}
    return {
        position: field.choices
        for position, field in fields.items()
        if field and field.choices and field.kind != "binary"
        if not layout.checkbox(position) and not sheet.value_labels.get(position)
    }


def _all_choices(layout: ExportLayout) -> dict[int, Mapping[str, str]]:
    columns: dict[int, Mapping[str, str]] = {}
    for position, title in enumerate(layout.header):
        if (field := layout.field(position)) and field.choices:
            columns[position] = _CHECKBOX if layout.checkbox(position) else field.choices
        elif is_status(title, layout.mapping.dictionary):
            columns[position] = _STATUSES
    return columns


def _refuse_disputed_header(sheet: Sheet, layout: ExportLayout, form: ExportForm | None) -> None:
    all_choices = _all_choices(layout)
    for position in columns_needed(sheet, layout):
        choices = _Choices(all_choices[position])
        cells = distinct(sheet.columns[position]).texts.to_pylist()
        if disputing := [cell for cell in cells if choices.disputes(cell, form)]:
            _refuse(sheet, position, disputing, _does_not_fit(form))
            return


def _write_column(
    sheet: Sheet,
    layout: ExportLayout,
    position: int,
    labels: Mapping[str, str],
    form: ExportForm | None,
) -> None:
    mapping = layout.mapping
    names = layout.variables[position]
    declared = {
        fold(code)
        for name in names
        for code in (*mapping.missing_codes(name, layout.study), *mapping.codes.get(name, {}))
    }
    choices = _Choices(labels)
    texts, positions = distinct(sheet.columns[position])
    cells = texts.to_pylist()

    codes = []
    ambiguous = []
    disputing = []
    unlisted = []
    for cell in cells:
        readings = choices.readings(cell)
        codes.append(readings.get(form or "") or next(iter(readings.values()), cell))
        # A word is left to the study's levels, but a numeral could pass for another value.
        is_numeral = bool(_NUMBER_OR_DATE.fullmatch(fold(cell))) and fold(cell) not in declared
        if form is None and choices.is_ambiguous(cell):
            ambiguous.append(cell)
        elif is_numeral and choices.disputes(cell, form):
            disputing.append(cell)
        elif is_numeral and not readings:
            unlisted.append(cell)

    complaint = f"could be a code or a label, and the header does not tell, so {_STATE_IT}"
    _refuse(sheet, position, ambiguous, complaint)
    _refuse(sheet, position, disputing, _does_not_fit(form))
    if not all(map(mapping.codes.get, names)):
        written = labels.values() if form == "labelled" else labels.keys()
        _refuse_merged_choices(sheet, position, cells, written)
    complaint = "is not among the dictionary's choices"
    if not mapping.blank_invalid:
        remedy = (
            "If a spreadsheet made a number or a date of a label, export the file again. "
            "Otherwise correct it, or list it as a missing code."
        )
        _refuse(sheet, position, unlisted, f"{complaint}. {remedy}")
    elif unlisted:
        codes = ["" if cell in unlisted else code for cell, code in zip(cells, codes, strict=True)]
        sheet.warnings.append(
            f"{some(names)}: {_subject(unlisted)} {complaint}, and is taken as blank."
        )
    sheet.columns[position] = pa.array(codes, pa.string()).take(positions)


def _settled_numerals(
    layout: ExportLayout, name: str, labels: Mapping[str, str], form: ExportForm | None
) -> dict[str, str]:
    """Give each code's text for a variable, if a numeral could pass for a code or for a label.

    A number is its label's number. Keys of `[codes]` that could be either are what the file has.
    """
    own_codes = layout.mapping.codes.get(name, {})
    choices = _Choices(labels)
    is_measure = isinstance(layout.study.variables.get(name), Number)
    if own_codes:
        if not is_measure and not any(map(choices.is_ambiguous, own_codes)):
            return {}
        first, second = ("labelled", "raw") if form == "labelled" else ("raw", "labelled")
        keys = second if any(choices.disputes(key, first) for key in own_codes) else first
        if is_measure and keys == "raw":
            return {}
        texts = dict(labels) if keys == "labelled" else {code: code for code in labels}
    else:
        numbers = {code: stated_number(label) for code, label in labels.items()}
        if not is_measure or all(numbers[code] in (None, fold(code)) for code in labels):
            return {}
        texts = {code: numbers[code] or label for code, label in labels.items()}

    missing = set(map(fold, layout.mapping.missing_codes(name, layout.study)))
    mapped = set(map(fold, own_codes))
    for code, label in labels.items():
        is_unknown = fold(label) in missing or (is_measure and means_no_answer(label))
        is_listed = fold(code) in missing and stated_number(label) is None
        if (is_unknown or is_listed) and fold(texts[code]) not in mapped:
            texts[code] = ""
    return texts


def _refuse_merged_choices(
    sheet: Sheet, position: int, cells: list[str], choices: Iterable[str]
) -> None:
    """A spreadsheet writes both 1.1 and 1.10 as 1.1, so a column with no 1.10 is in doubt."""
    numerals = [choice for choice in choices if is_number(choice)]
    spellings = Counter(map(fold, numerals))
    for choice in numerals:
        if spellings[fold(choice)] > 1 and choice != fold(choice) and choice not in cells:
            complaint = (
                f"may be the choice {quoted(choice)}, if a spreadsheet dropped its zeros. Give "
                "the other form of export, or map the choices under [codes]."
            )
            _refuse(sheet, position, [cell for cell in cells if cell == fold(choice)], complaint)


def _does_not_fit(form: ExportForm | None) -> str:
    if form == "raw":
        return (
            "is a label, and the file is read as a raw export. Correct it, or if all the cells "
            'are labels, put export = "labelled" in the mapping.'
        )
    return (
        "is a code, and the file is read as a labelled export. If a spreadsheet made a number of a "
        "label, as 5 of 5+, export the file again and do not save it there. If all the cells are "
        'codes, put export = "raw" in the mapping.'
    )


def _refuse(sheet: Sheet, position: int, cells: list[str], complaint: str) -> None:
    if not cells:
        return
    texts, positions = distinct(sheet.columns[position])
    rows = sheet.row_numbers[np.isin(texts.to_pylist(), cells)[positions]].tolist()
    fault = (f"{_subject(cells)} {complaint}", position, rows)
    if fault not in sheet.faults:
        sheet.faults.append(fault)


def _subject(cells: list[str]) -> str:
    return quoted(cells[0]) if len(cells) == 1 else f"each of {some([*map(quoted, cells)], 5)}"
