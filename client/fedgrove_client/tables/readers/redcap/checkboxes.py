"""Checkboxes, which REDCap exports as unchecked even on a form that no one opened.

Such a form's status is blank if the API was asked for that (`exportBlankForGrayFormStatus`), and
otherwise Incomplete. So an Incomplete form counts as opened only if something is written on it.
REDCap writes its calculated fields there too, and only the dictionary says which those are.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgrove_client.tables.cells import Column, as_text
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.parsing.labels import (
    MISSING_CODE,
    means_no_answer,
    only_means_no_answer,
)
from fedgrove_client.tables.readers.redcap.headings import (
    ExportLayout,
    in_dictionary_order,
    is_one_of,
    is_record_id,
    is_status,
    raw_heading,
)
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.arrays import Flags
from fedgrove_shared.spelling import BLANK_WORDS, TRUTH_WORDS, fold, fold_name

_UNCHECKED = {word for word, truth in TRUTH_WORDS.items() if not truth}
_INCOMPLETE = {"0", "incomplete", "false"}
_OFFERED_MISSING_CODES = re.compile(
    r"ni|inv|msk|np|qs|qi|trc|unc|der|[pn]inf|oth|no information|invalid|masked|not present"
)
"""REDCap offers these missing data codes, which could also be a field's own choices."""
_UNANSWERED_CODES = ("nask", "asku", "nav", "navu", "asked but unknown", "temporarily unavailable")
"""Its others, besides those that `means_no_answer` knows."""
_NAME_THE_DICTIONARY = "Name the project's data dictionary in the mapping."
_NO_STATUS = (
    "is unchecked on a form that holds nothing else, so it may never have been opened. Export the "
    "form's status (Complete?) too, and leave the columns in REDCap's order."
)
_MAYBE_CALCULATED = (
    "is unchecked on an Incomplete form that may never have been opened, if what else it holds is "
    f"calculated. {_NAME_THE_DICTIONARY}"
)


class _Form(NamedTuple):
    """The columns of one form, by their position in the header."""

    answers: tuple[int, ...]
    """A person fills these in."""
    status: int | None


def columns_needed(layout: ExportLayout) -> list[int]:
    """Give the columns that tell whether each of the study's checkboxes was answered."""
    needed: list[int] = []
    for position, form in _forms(layout).items():
        needed += [*form.answers, *_unlisted_boxes(layout, position)]
        if form.status is not None:
            needed.append(form.status)
    return needed


def blank_unanswered(sheet: Sheet, layout: ExportLayout) -> None:
    """Blank each of the study's checkboxes where its form is unopened or it has a missing code."""
    forms = _forms(layout)
    unopened = {form: _unopened(sheet, layout, form) for form in set(forms.values())}
    changed_titles = []
    changed_rows = np.zeros(len(sheet), bool)
    for position, form in forms.items():
        _refuse_choice_labels(sheet, layout, position)
        unchecked = is_one_of(sheet.columns[position], _UNCHECKED)
        doubtful = unchecked & unopened[form]
        blanked = np.zeros(len(sheet), bool)
        for box in _missing_code_boxes(layout, position):
            blanked |= unchecked & _is_checked(sheet.columns[box])
        if form.status is None:
            _report_maybe_unopened(sheet, layout, position, doubtful & ~blanked, _NO_STATUS)
        else:
            blanked |= doubtful
        if field := layout.field(position):
            _warn_of_branching(sheet, layout.header[position], field)
        else:
            _refuse_possible_missing_codes(sheet, layout, position, unchecked & ~blanked)
            maybe_unopened = unchecked & ~blanked & _incomplete_and_unchecked(sheet, layout, form)
            _report_maybe_unopened(sheet, layout, position, maybe_unopened, _MAYBE_CALCULATED)
        cells = as_text(sheet.columns[position])
        sheet.columns[position] = pc.if_else(pa.array(blanked), "", cells)
        if blanked.any():
            changed_titles.append(quoted(layout.header[position]))
            changed_rows |= blanked
    if changed_titles:
        sheet.warnings.append(
            f"in {changed_rows.sum():,} rows, the checkboxes {some(changed_titles, 3)} are blank "
            "and not unchecked, since they have a missing data code, or their form is empty and "
            "not marked Complete or Unverified."
        )


def _forms(layout: ExportLayout) -> dict[int, _Form]:
    """Give the form of each of the study's checkboxes, where anything says what that is."""
    forms = {}
    for position in filter(layout.checkbox, layout.variables):
        field = layout.field(position)
        if field and field.form:
            forms[position] = _listed_form(layout, field.form)
        elif form := _form_around(layout, position):
            forms[position] = form
    return forms


def _listed_form(layout: ExportLayout, name: str) -> _Form:
    dictionary = layout.mapping.dictionary
    columns = [
        position for position, field in layout.fields.items() if dictionary[field].form == name
    ]
    titles = [fold_name(title) for title in layout.header]
    status = None
    if fold_name(f"{name}_complete") in titles:
        status = titles.index(fold_name(f"{name}_complete"))
    elif in_dictionary_order(layout.fields, dictionary):
        # A labelled export heads every status alike, and puts it before the next form's fields.
        next_form = min(
            (later for later in layout.fields if later > max(columns)), default=len(titles)
        )
        following = range(max(columns) + 1, next_form)
        status = next((later for later in following if titles[later].startswith("complete?")), None)
    return _Form(_answers(layout, columns), status)


def _form_around(layout: ExportLayout, position: int) -> _Form | None:
    """Find a form without the dictionary, as the columns from one status to the next."""
    dictionary = layout.mapping.dictionary
    statuses = [place for place, title in enumerate(layout.header) if is_status(title, dictionary)]
    status = min((later for later in statuses if later > position), default=None)
    if status is None:
        return None
    previous = max((earlier for earlier in statuses if earlier < position), default=-1)
    return _Form(_answers(layout, [*range(previous + 1, status)]), status)


def _answers(layout: ExportLayout, columns: list[int]) -> tuple[int, ...]:
    answers = []
    for position in columns:
        title = layout.header[position]
        field = layout.field(position)
        is_id = position == 0 and is_record_id(title, layout.mapping.dictionary)
        is_automatic = raw_heading(title).startswith("redcap ") or (field and field.calculated)
        if fold_name(title) and not is_id and not is_automatic:
            answers.append(position)
    return tuple(answers)


def _unlisted_boxes(layout: ExportLayout, position: int) -> list[int]:
    """Give the other boxes of a checkbox's field that no dictionary lists."""
    return [
        other
        for other in range(len(layout.header))
        if other not in layout.fields and other != position
        if layout.checkbox(other) == layout.checkbox(position)
    ]


def _missing_code_boxes(layout: ExportLayout, position: int) -> list[int]:
    """Give the boxes that REDCap adds for missing data codes, which no dictionary lists.

    Without the dictionary, such a box is known by its code or its label.
    """
    boxes = _unlisted_boxes(layout, position)
    if position in layout.fields:
        return boxes
    declared = {
        fold(code)
        for name in layout.variables[position]
        for code in (*layout.mapping.missing_codes(name, layout.study), *_UNANSWERED_CODES)
    }
    choices = {box: _choice(layout.header[box]) for box in boxes}
    return [
        box for box, choice in choices.items() if choice in declared or only_means_no_answer(choice)
    ]


def _choice(title: str) -> str:
    """Give the folded label or code in a box's heading, where `___` and `_9` make the code -9."""
    return _choice_label(title) or re.sub("^_", "-", fold(title).partition("___")[2])


def _choice_label(title: str) -> str:
    return fold(fold(title).partition("(choice=")[2].removesuffix(")"))


def _refuse_possible_missing_codes(
    sheet: Sheet, layout: ExportLayout, position: int, unchecked: Flags
) -> None:
    """A box such as `signs___99` may be a choice, such as Other, or a missing data code."""
    for box in _unlisted_boxes(layout, position):
        choice = _choice(layout.header[box])
        is_customary = MISSING_CODE.fullmatch(choice) or _OFFERED_MISSING_CODES.fullmatch(choice)
        if is_customary or means_no_answer(choice):
            doubtful = unchecked & _is_checked(sheet.columns[box])
            if doubtful.any():
                message = (
                    f"it is unchecked where {quoted(layout.header[box])} is checked, which may be "
                    f"a missing data code. {_NAME_THE_DICTIONARY}"
                )
                sheet.faults.append((message, position, sheet.row_numbers[doubtful].tolist()))


def _warn_of_branching(sheet: Sheet, title: str, field: ExportedField) -> None:
    if field.branching:
        sheet.warnings.append(
            f"{quoted(title)} has branching logic, which is not read, so it is no for those from "
            "whom it was hidden. If that is wrong, derive it with the field that hides it."
        )


def _is_checked(column: Column) -> Flags:
    return ~is_one_of(column, BLANK_WORDS | _UNCHECKED)


def _any_checked(sheet: Sheet, layout: ExportLayout, form: _Form) -> Flags:
    checked = np.zeros(len(sheet), bool)
    for position in filter(layout.checkbox, form.answers):
        checked |= _is_checked(sheet.columns[position])
    return checked


def _incomplete_and_unchecked(sheet: Sheet, layout: ExportLayout, form: _Form) -> Flags:
    if form.status is None:
        return np.zeros(len(sheet), bool)
    return is_one_of(sheet.columns[form.status], _INCOMPLETE) & ~_any_checked(sheet, layout, form)


def _unopened(sheet: Sheet, layout: ExportLayout, form: _Form) -> Flags:
    """Give the rows that show no sign of the form having been filled in."""
    checked = _any_checked(sheet, layout, form)
    written = np.zeros(len(sheet), bool)
    for position in form.answers:
        if not layout.checkbox(position):
            written |= ~is_one_of(sheet.columns[position], BLANK_WORDS)
    if form.status is None:
        return ~checked & ~written
    status = sheet.columns[form.status]
    return ~checked & (is_one_of(status, BLANK_WORDS) | (is_one_of(status, _INCOMPLETE) & ~written))


def _report_maybe_unopened(
    sheet: Sheet, layout: ExportLayout, position: int, doubtful: Flags, message: str
) -> None:
    """For an outcome this is an error, since people who were lost would become non-events."""
    if not doubtful.any():
        return
    study = layout.study
    answers = set(study.derivation.sources(study.outcome_columns)) - set(study.feature_sources)
    if answers.intersection(layout.variables[position]):
        sheet.faults.append((f"it {message}", position, sheet.row_numbers[doubtful].tolist()))
    else:
        title = quoted(layout.header[position])
        sheet.warnings.append(f"in {doubtful.sum():,} rows, {title} {message}")


def _refuse_choice_labels(sheet: Sheet, layout: ExportLayout, position: int) -> None:
    """Refuse an export with `exportCheckboxLabel`, in which an unchecked box is blank."""
    field = layout.field(position)
    label = field.label if field else layout.header[position]
    choice = _choice_label(label)
    is_mapped = all(name in layout.mapping.codes for name in layout.variables[position])
    if choice in BLANK_WORDS | {"0", "1"} or is_mapped:
        return
    column = sheet.columns[position]
    holds_choice = is_one_of(column, {choice})
    if holds_choice.any() and (holds_choice | is_one_of(column, BLANK_WORDS)).all():
        message = (
            "it holds its choice's label, so an unchecked box cannot be told from a blank. Export "
            "it without checkbox labels."
        )
        sheet.faults.append((message, position, sheet.row_numbers[holds_choice].tolist()))
