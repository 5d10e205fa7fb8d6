"""The printed tables, worked through for an invented person."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.cells import code
from fedgrove_shared.reporting.specification.digits import fixed, fixed_rows, legible
from fedgrove_shared.reporting.specification.lines import Lines
from fedgrove_shared.reporting.specification.typical import typical_values
from fedgrove_shared.reporting.specification.weights import PrintedTable, Weights
from fedgrove_shared.reporting.table import Entry, Row
from fedgrove_shared.reporting.titles import value_words

_ABOVE_AVERAGE = 0.5
"""The person's numbers are so many standard deviations up, or else their weights would be 0."""


class Example(NamedTuple):
    groups: list[str]
    """These are the groups that the person is in, besides everyone."""
    working: PrintedTable
    """This works out the first task."""
    results: list[Row]
    """These are every linear predictor, and then every prediction column."""


class _Person:
    def __init__(self, lines: Lines) -> None:
        variables = lines.variables
        declared = [variable.feature for variable in variables]
        values = typical_values(declared, lines.encoder, _ABOVE_AVERAGE)
        self.values = np.array([values], float)
        self.x = lines.encoder.encode(self.values)[0]
        self.words = [*map(value_words, declared, values)]
        self.shapes: list[list[Entry]] = []
        for variable in variables:
            spare = len(lines.shape_columns) - len(variable.shapes)
            self.shapes.append([*map(fixed, self.x[variable.shapes]), *[None] * spare])
        self.owners = np.r_[lines.encoder.variables, np.full(len(lines.products), len(variables))]
        """This is each column's variable. A product's is one past the last variable."""


_person = lru_cache(maxsize=1)(_Person)


def worked_example(weights: Weights, nuisance: Mapping[str, Floats]) -> Example:
    """If there are environments, the person is in the first."""
    study = weights.study
    person = _person(weights.lines)
    groups = np.flatnonzero(weights.table.members(person.values)).tolist()
    if len(weights.groups) > len(weights.table.groups):
        groups.append(len(weights.table.groups))
    linear = (weights.constants[groups] + person.x @ weights.weights[groups]).sum(axis=0)
    origin, span = np.array([task.line for task in study.tasks], float).T
    predictions = study.predictions((linear[None] - origin) / span, nuisance)[0].tolist()
    predicted = dict(zip(study.prediction_columns, predictions, strict=True))

    results = [
        Row([name, weights.fixed(linear[task], task)], "Linear predictors")
        for task, name in enumerate(weights.tasks)
    ]
    for name, outcome in study.outcomes.items():
        decimals = weights.decimals[study.task_positions(name)[0]]
        results += [
            Row(
                [code(column), legible(predicted[column], decimals)],
                "Predictions, by column",
            )
            for column in outcome.prediction_columns(name)
            if not np.isnan(predicted[column])
        ]
    names = [weights.groups[group] for group in groups[1:]]
    return Example(names, _working(weights, groups, person), results)


def _working(weights: Weights, groups: list[int], person: _Person) -> PrintedTable:
    """Return the first task's terms, with a column for each group that adds anything."""
    lines = weights.lines
    parts = np.zeros((3 + len(lines.variables), len(groups)))
    parts[0] = weights.constants[groups, 0]
    np.add.at(parts, 1 + person.owners, (person.x * weights.weights[groups, :, 0]).T)
    parts[-1] = parts.sum(axis=0)
    adding = [0, *1 + np.flatnonzero(parts[:, 1:].round(weights.decimals[0]).any(axis=0))]

    constant, *cells, products, total = fixed_rows(parts[:, adding], weights.decimals[0])
    none: list[Entry] = [None] * len(lines.shape_columns)
    rows = [Row(["Constant", None, *constant, *none])]
    rows += [
        Row([variable.title, value, *terms, *shapes])
        for variable, value, terms, shapes in zip(
            lines.variables, person.words, cells, person.shapes, strict=True
        )
    ]
    if lines.products:
        rows.append(Row(["All products", None, *products, *none]))
    rows.append(Row(["Sum", None, *total, *none], total=True))
    names = [weights.groups[groups[place]] for place in adding]
    return PrintedTable(["Predictor", "Value", *names, *lines.shape_columns], rows)
