"""Each group's constants and weights, calibrated and in the outcomes' units, as tables."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.model.terms import Condition, Group
from fedgrove_shared.reporting.cells import Cell
from fedgrove_shared.reporting.specification.digits import fixed, fixed_rows
from fedgrove_shared.reporting.specification.lines import BLANK, Lines
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.study.definition import Study

NEGLIGIBLE = 50
"""In the last decimal place. A subgroup that does not differ has pages of smaller weights."""


class Sheet(NamedTuple):
    columns: list[str]
    rows: list[Row]


class Weights:
    def __init__(
        self,
        study: Study,
        lines: Lines,
        subgroups: Sequence[Group],
        environments: Sequence[str],
        weights: Floats,
        decimals: list[int],
    ) -> None:
        """`weights` is groups × (1 + columns and products) × tasks.

        The groups are `subgroups`, of which the first is everyone, and then `environments`.
        """
        self.study, self.lines, self.subgroups = study, lines, subgroups
        self.groups = [_name_of(group, study) for group in subgroups]
        self.groups += [f"The site is in {name}" for name in environments]
        self.tasks = [task.name for task in study.tasks]
        self.decimals = decimals
        self.constants = weights[:, 0]
        self._of_values, self._of_products = lines.weights(weights[:, 1:])
        largest = np.abs(np.hstack([self._of_values, self._of_products])).max(axis=1, initial=0)
        least = np.repeat([0, NEGLIGIBLE, 0.5], [1, len(subgroups) - 1, len(environments)])
        self._adjusts = largest * 10.0 ** np.array(self.decimals) >= least[:, None]
        self.printed = weights[:, 1:] * self._adjusts[:, None]
        """The weights of the columns and products, less those of groups that are left out."""

    def fixed(self, value: float, task: int) -> Cell:
        return fixed(value, self.decimals[task])

    def by_group(self) -> Sheet:
        """The constants. A group that has none is left out."""
        cells = fixed_rows(self.constants, self.decimals)
        rows = [Row([name, *own]) for name, own in zip(self.groups, cells, strict=True)]
        has_any = [True, *(any(cell.values[""] for cell in own) for own in cells[1:])]
        return Sheet(["Group", *self.tasks], [*compress(rows, has_any)])

    def by_value(self) -> Sheet:
        """For everyone."""
        lines, cells = self.lines, fixed_rows(self._of_values[0], self.decimals)
        rows = [
            Row([value, *own, *shapes], heading)
            for (heading, value), own, shapes in zip(lines.values, cells, lines.shapes, strict=True)
        ]
        return Sheet(["Value", *self.tasks, *lines.shape_columns], rows)

    def by_product(self) -> Sheet:
        """For everyone."""
        cells = fixed_rows(self._of_products[0], self.decimals)
        rows = [Row([name, *own]) for name, own in zip(self.lines.products, cells, strict=True)]
        return Sheet(["Product", *self.tasks], rows)

    def adjustments_by_value(self) -> Sheet:
        names, cells = self._adjustments(self._of_values)
        found = zip(self.lines.values, cells, strict=False)
        rows = [Row([value, *own], heading) for (heading, value), own in found]
        return Sheet(["Value", *names], rows)

    def adjustments_by_product(self) -> Sheet:
        names, cells = self._adjustments(self._of_products)
        found = zip(self.lines.products, cells, strict=False)
        return Sheet(["Product", *names], [Row([name, *own]) for name, own in found])

    def _adjustments(self, weights: Floats) -> tuple[list[str], list[list[Cell]]]:
        """A column for each task and group that has any. With no column, there is no row."""
        tasks, groups = np.nonzero((self._adjusts & weights.any(axis=1))[1:].T)
        names = [
            f"{self.tasks[t]}: {self.groups[1 + g]}" for t, g in zip(tasks, groups, strict=True)
        ]
        columns, decimals = weights[1 + groups, :, tasks], [self.decimals[task] for task in tasks]
        return names, fixed_rows(columns.T, decimals) if names else []


def _name_of(group: Group, study: Study) -> str:
    def words(condition: Condition) -> str:
        first, values = condition.subgroups[0], [own.name for own in condition.subgroups]
        if not condition.inside:
            every = (own for own in declared_subgroups(study) if own.attribute == first.attribute)
            values = [*(own.name for own in every if own.name not in values), BLANK]
        return f"{study.feature_names[first.variable]} is {' or '.join(values)}"

    return "; ".join(map(words, group)) or "Everyone"
