"""Checkboxes, which REDCap exports as unchecked even on a form that no one opened.

Such a form's status is blank if the API was asked for that (`exportBlankForGrayFormStatus`), and
otherwise Incomplete. So an Incomplete form counts as opened only if something is written on it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgrove_client.tables.cells import Column, as_text
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.redcap.headings import (
    in_dictionary_order,
    is_record_id,
    is_status,
    raw_heading,
)
from fedgrove_client.tables.redcap.layout import Layout, is_one_of
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.arrays import Flags
from fedgrove_shared.spelling import BLANK_WORDS, TRUTH_WORDS, fold, fold_name

_UNCHECKED = {word for word, truth in TRUTH_WORDS.items() if not truth}
_INCOMPLETE = {"0", "incomplete", "false"}


class _Form(NamedTuple):
    """The columns of one form, by their position in the header."""

    answers: tuple[int, ...]
    """Those that a person fills in."""
    status: int | None


def columns_needed(layout: Layout) -> list[int]:
    """Give the columns that tell whether each of the study's checkboxes was answered."""
    needed: list[int] = []
    for position, form in _forms(layout).items():
        needed += [*form.answers, *_missing_code_boxes(layout, position)]
        if form.status is not None:
            needed.append(form.status)
    return needed


def blank_unanswered(sheet: Sheet, layout: Layout) -> None:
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
            _report_absent_status(sheet, layout, position, doubtful & ~blanked)
        else:
            blanked |= doubtful
        if blanked.any():
            cells = as_text(sheet.columns[position])
            sheet.columns[position] = pc.if_else(pa.array(blanked), "", cells)
            changed_titles.append(quoted(layout.header[position]))
            changed_rows |= blanked
    if changed_titles:
        sheet.warnings.append(
            f"in {changed_rows.sum():,} rows, the checkboxes {some(changed_titles, 3)} are blank "
            "and not unchecked, since they have a missing data code, or their form is empty and "
            "not marked Complete or Unverified."
        )


def _forms(layout: Layout) -> dict[int, _Form]:
    """Give the form of each of the study's checkboxes, where anything says what that is."""
    forms = {}
    for position in filter(layout.checkbox, layout.variables):
        field = layout.field(position)
        if field and field.form:
            forms[position] = _listed_form(layout, field.form)
        elif form := _form_around(layout, position):
            forms[position] = form
    return forms


def _listed_form(layout: Layout, name: str) -> _Form:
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


def _form_around(layout: Layout, position: int) -> _Form | None:
    """Without the dictionary's word, a form is the columns from one status to the next."""
    dictionary = layout.mapping.dictionary
    statuses = [place for place, title in enumerate(layout.header) if is_status(title, dictionary)]
    status = min((later for later in statuses if later > position), default=None)
    if status is None:
        return None
    previous = max((earlier for earlier in statuses if earlier < position), default=-1)
    return _Form(_answers(layout, [*range(previous + 1, status)]), status)


def _answers(layout: Layout, columns: list[int]) -> tuple[int, ...]:
    answers = []
    for position in columns:
        title = layout.header[position]
        field = layout.field(position)
        is_id = position == 0 and is_record_id(title, layout.mapping.dictionary)
        is_automatic = raw_heading(title).startswith("redcap ") or (field and field.calculated)
        if not is_id and not is_automatic:
            answers.append(position)
    return tuple(answers)


def _missing_code_boxes(layout: Layout, position: int) -> list[int]:
    """REDCap adds a box for each missing data code, which the dictionary does not list."""
    if position not in layout.fields:
        return []
    return [
        other
        for other in range(len(layout.header))
        if other not in layout.fields and layout.checkbox(other) == layout.checkbox(position)
    ]


def _is_checked(column: Column) -> Flags:
    return ~is_one_of(column, BLANK_WORDS | _UNCHECKED)


def _unopened(sheet: Sheet, layout: Layout, form: _Form) -> Flags:
    """Give the rows that show no sign of the form having been filled in."""
    checked = np.zeros(len(sheet), bool)
    written = np.zeros(len(sheet), bool)
    for position in form.answers:
        if layout.checkbox(position):
            checked |= _is_checked(sheet.columns[position])
        else:
            written |= ~is_one_of(sheet.columns[position], BLANK_WORDS)
    if form.status is None:
        return ~checked & ~written
    status = sheet.columns[form.status]
    return ~checked & (is_one_of(status, BLANK_WORDS) | (is_one_of(status, _INCOMPLETE) & ~written))


def _report_absent_status(sheet: Sheet, layout: Layout, position: int, doubtful: Flags) -> None:
    """For an outcome this is an error, since people who were lost would become non-events."""
    if not doubtful.any():
        return
    study = layout.study
    name = layout.variables[position]
    message = (
        "is unchecked on a form that holds nothing else, so it may never have been opened. Export "
        "the form's status (Complete?) too, and leave the columns in REDCap's order."
    )
    outcomes = study.derivation.sources(study.outcome_columns)
    if name in outcomes and name not in study.feature_sources:
        sheet.faults.append((f"it {message}", position, sheet.row_numbers[doubtful].tolist()))
    else:
        title = quoted(layout.header[position])
        sheet.warnings.append(f"in {doubtful.sum():,} rows, {title} {message}")


def _refuse_choice_labels(sheet: Sheet, layout: Layout, position: int) -> None:
    """With `exportCheckboxLabel`, a checked box holds its choice, and an unchecked one nothing."""
    field = layout.field(position)
    label = field.label if field else layout.header[position]
    choice = fold(fold(label).partition("(choice=")[2].removesuffix(")"))
    if choice in BLANK_WORDS | {"0", "1"} or layout.variables[position] in layout.mapping.codes:
        return
    column = sheet.columns[position]
    holds_choice = is_one_of(column, {choice})
    if holds_choice.any() and (holds_choice | is_one_of(column, BLANK_WORDS)).all():
        message = (
            "it holds its choice's label, so an unchecked box cannot be told from a blank. Export "
            "it without checkbox labels."
        )
        sheet.faults.append((message, position, sheet.row_numbers[holds_choice].tolist()))
