"""A model as named steps, each a term over the table's columns and earlier steps."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_client.program.terms import BLANK, Term
from fedgrove_shared.arrays import Floats
from fedgrove_shared.spelling import BLANK_WORDS, TRUTH_WORDS, fold, is_number, level_codebook
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Date, Declared

UNREADABLE = -1e300


class InputColumn(NamedTuple):
    column: str
    variable: Declared | Date
    missing: tuple[str, ...]

    @property
    def missing_numbers(self) -> list[float]:
        return [float(code) for code in map(fold, self.missing) if is_number(code)]


class Program:
    def __init__(self, study: Study) -> None:
        self.sources: dict[str, InputColumn] = {}
        """These are the steps that read a column. Each format does that in its own way."""
        self.steps: dict[str, Term] = {}
        self.outputs: dict[str, Term] = {}
        """This holds the step that gives each prediction column."""
        self.faults: Term = BLANK
        """This is the step that counts a row's values for which `predict` would refuse it."""
        self.variables: dict[str, Term] = {}
        """This holds the value of each variable that is read or derived, by the study's name."""
        self.checks: dict[str, Term] = {}
        """Each of these is 1 where its variable is outside its range or has none of its levels."""
        self._study = study
        self._count = 0
        self._taken = {*study.variables, *study.prediction_columns}

    def read(self, column: str) -> tuple[Term, InputColumn]:
        """Return a number, a level's position, a date as the number YYYYMMDD, a blank, or
        `UNREADABLE`.
        """
        name = self.new_name(column)
        variable = self._study.variables[column]
        self.sources[name] = InputColumn(column, variable, self._study.missing_codes(variable))
        return Term("column", "number", value=name), self.sources[name]

    def define(self, hint: str, term: Term) -> Term:
        """Make a step of a term, so that it can be used twice and worked out once."""
        if term.operator == "column":
            return term
        name = self.new_name(hint)
        self.steps[name] = term
        return Term("column", "number", value=name)

    def new_name(self, hint: str) -> str:
        """Return a name like the hint, which is safe without quotes and is no one else's."""
        stem = "_".join(re.findall("[a-z][a-z0-9]*", hint.lower()))[:30] or "step"
        while True:
            self._count += 1
            if (name := f"{stem}_{self._count}") not in self._taken:
                return name

    def evaluate(self, steps: list[Term], columns: Mapping[str, Floats], rows: int) -> Floats:
        """Return rows × those steps, from what `read` gives for each column."""
        values = {name: columns[source.column] for name, source in self.sources.items()}
        for name, term in self.steps.items():
            if all(step.value in values for step in steps):
                break
            values[name] = term.evaluate(values, rows)
        return np.column_stack([values[step.value] for step in steps])


def spellings(source: InputColumn) -> dict[str, int | None]:
    """Return each text's level, or None for a blank.

    These are the commonest of those that a table may hold. A code that is a number is there with
    and without `.0`, since a database or an engine may hold it as either type.
    """
    levels = getattr(source.variable, "levels", ())
    book = level_codebook(levels)
    blanks = {*map(fold, source.missing), *BLANK_WORDS}
    texts = [
        code.strip() for code in (*levels, *source.missing, *TRUTH_WORDS, *sorted(BLANK_WORDS))
    ]
    numbers = [fold(text) for text in texts if is_number(text)]
    texts += [*numbers, *(repr(float(number)) for number in numbers), "NaN"]
    texts += [case(text) for text in texts for case in (str.lower, str.upper, str.capitalize)]
    meanings = {text: book.get(text) for text in texts}
    return {
        text: level
        for text, level in meanings.items()
        if level is not None or (text not in book and fold(text) in blanks)
    }
