"""What a made-up row must meet to pass `check`, and what it should meet to match the synopsis."""

from collections.abc import Callable, Collection, Iterator, Mapping
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.family import Family
from fedgrove_shared.spelling import is_number, level_codebook
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Date, Number

Columns = Mapping[str, Floats]

TOLERANCE = 0.01
"""A derived number matches if it is within this share of a standard deviation of the drawn one."""


class Need(IntEnum):
    ELIGIBLE = 0
    """A row that is not is left out by `[cohort] where`."""
    VALID = 1
    """A row that is not fails `check`."""
    FAITHFUL = 2
    """A row that is not can be kept, but is not as it was drawn."""


class Condition(NamedTuple):
    name: str
    columns: frozenset[str]
    """These are the variables that it reads, whether derived or not."""
    gap: Callable[[Columns, Columns], Floats]
    """Given the rows' variables and their drawn ones, this is 0 for a row that meets it. It is ±1
    at most, and less for a number that is nearer."""
    need: Need


def conditions(study: Study, drawn: Columns) -> Iterator[Condition]:
    """Yield the study's rules, and that each derived variable be what was drawn."""
    derivation = study.derivation
    for text, criterion in derivation.criteria.items():
        yield Condition(text, criterion.columns, partial(_unmet, criterion), Need.ELIGIBLE)
    for name, outcome in study.outcomes.items():
        columns = frozenset(outcome.columns(name))
        yield Condition(name, columns, partial(_contradicts, name, outcome), Need.VALID)
    for name in (*study.features, *study.outcome_columns):
        if name not in derivation.formulas:
            continue
        variable = study.variables[name]
        yield Condition(name, frozenset({name}), partial(_is_invalid, name, study), Need.VALID)
        if name in drawn:
            known = drawn[name][~np.isnan(drawn[name])]
            deviation = float(known.std()) if isinstance(variable, Number) and len(known) else 0
            yield Condition(
                name, frozenset({name}), partial(_misses, name, deviation), Need.FAITHFUL
            )

    # A row that breaks one of these rules is valid, but loses its outcomes.
    outcomes = [column for column in study.outcome_columns if column in drawn]
    for name, codes in (*study.cohort.only.items(), *dict.fromkeys(study.cohort.complete).items()):
        if name in study.variables or name in derivation.formulas:
            accepted = None if codes is None else _accepted(study, name, codes)
            gap = partial(_is_outside, name, accepted, outcomes)
            yield Condition(name, frozenset({name}), gap, Need.FAITHFUL)


def _unmet(criterion: Expression, values: Columns, _: Columns) -> Floats:
    return np.where(criterion.evaluate(values, _rows(values)) == 1, 0.0, 1.0)


def _contradicts(name: str, outcome: Family, values: Columns, _: Columns) -> Floats:
    table = np.column_stack([values[column] for column in outcome.columns(name)])
    broken = np.zeros(len(table))
    for _column, rows, _message in outcome.contradictions(name, table):
        broken[rows] = 1
    return broken


def _is_invalid(name: str, study: Study, values: Columns, _: Columns) -> Floats:
    variable = study.variables[name]
    if isinstance(variable, Number):
        low, high = variable.range
        return np.where((values[name] < low) | (values[name] > high), 1.0, 0.0)
    formula = study.derivation.formulas[name]
    if formula.operator == "lookup" and formula.operands[0].kind == "number":
        # A number that is no level looks blank, and the reader refuses it.
        codes = formula.operands[0].evaluate(values, _rows(values))
        return np.where(np.isnan(values[name]) & ~np.isnan(codes), 1.0, 0.0)
    return np.zeros(_rows(values))


def _misses(name: str, deviation: float, values: Columns, drawn: Columns) -> Floats:
    """A wrong level or a wrong blank counts for 1, and a wrong number for under a half."""
    difference = values[name] - drawn[name]
    if deviation:
        distance = np.abs(difference) / deviation
        gaps = np.where(
            distance < TOLERANCE, 0, np.sign(difference) * distance / (1 + distance) / 2
        )
    else:
        gaps = np.abs(np.sign(difference))
    return np.where(np.isnan(difference), np.isnan(values[name]) != np.isnan(drawn[name]), gaps)


def _is_outside(
    name: str, accepted: list[float] | None, outcomes: list[str], values: Columns, drawn: Columns
) -> Floats:
    holds = ~np.isnan(values[name]) if accepted is None else np.isin(values[name], accepted)
    has_outcome = np.any([~np.isnan(drawn[column]) for column in outcomes], axis=0)
    return np.where(has_outcome & ~holds, 1.0, 0.0)


def _accepted(study: Study, name: str, codes: Collection[str]) -> list[float]:
    """Return the values that stand for some codes of `[cohort] only`."""
    variable = study.variables.get(name)
    if variable is not None:
        levels = () if isinstance(variable, Number | Date) else variable.levels
    else:
        formula = study.derivation.formulas[name]
        levels = ("no", "yes") if formula.kind == "truth" else formula.levels
    if not levels:
        return [float(code) for code in codes if is_number(code)]
    positions = map(level_codebook(levels).get, codes)
    return [float(position) for position in positions if position is not None]


def _rows(values: Columns) -> int:
    return len(next(iter(values.values()), [0]))
