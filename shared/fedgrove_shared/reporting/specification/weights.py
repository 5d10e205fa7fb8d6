"""Each group's constants and weights, calibrated and in the outcomes' units, as tables."""

from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.model.terms import Condition, Group, TermTable
from fedgrove_shared.reporting.cells import Cell
from fedgrove_shared.reporting.specification.digits import fixed, fixed_rows
from fedgrove_shared.reporting.specification.lines import BLANK, Lines
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.study.definition import Study

NEGLIGIBLE = 10
"""A subgroup's weights are left out if all are under this, in the last decimal place. A subgroup
that does not differ from everyone would have pages of such weights."""


class PrintedTable(NamedTuple):
    columns: list[str]
    rows: list[Row]


class Weights:
    """This is a table of terms, rounded and laid out for the page."""

    def __init__(
        self,
        study: Study,
        lines: Lines,
        table: TermTable,
        environments: Mapping[str, TermTable],
        decimals: list[int],
    ) -> None:
        """Each of `environments` is printed as one more group, which adds how it differs."""
        self.study = study
        self.lines = lines
        self.table = table
        self.decimals = decimals
        self.tasks = [task.name for task in study.tasks]
        self.groups = [_name_of(group, study) for group in table.groups]
        self.groups += [f"The site is in {name}" for name in environments]

        others = environments.values()
        self.constants = np.concatenate(
            [table.constants, *(other.constants[:1] - table.constants[:1] for other in others)]
        )
        weights = np.concatenate(
            [table.weights, *(other.weights[:1] - table.weights[:1] for other in others)]
        )
        self._of_values, self._of_products = lines.weights(weights)
        largest = np.abs(np.hstack([self._of_values, self._of_products])).max(axis=1, initial=0)
        least = np.repeat([0, NEGLIGIBLE, 0.5], [1, len(table.groups) - 1, len(environments)])
        self._adjusts = largest * 10.0 ** np.array(self.decimals) >= least[:, None]
        self.printed = weights * self._adjusts[:, None]
        """These are the weights of the columns and products, with 0 for those left out."""

    def fixed(self, value: float, task: int) -> Cell:
        return fixed(value, self.decimals[task])

    def by_group(self) -> PrintedTable:
        """Return the constants. A group that has none is left out."""
        cells = fixed_rows(self.constants, self.decimals)
        rows = [Row([name, *constants]) for name, constants in zip(self.groups, cells, strict=True)]
        has_any = [True, *(any(cell.values[""] for cell in constants) for constants in cells[1:])]
        return PrintedTable(["Group", *self.tasks], list(compress(rows, has_any)))

    def by_value(self) -> PrintedTable:
        """Return everyone's weight for each value of each variable."""
        lines = self.lines
        cells = fixed_rows(self._of_values[0], self.decimals)
        by_line = zip(lines.values, cells, lines.shapes, strict=True)
        rows = [
            Row([value, *weights, *shapes], heading)
            for (heading, value), weights, shapes in by_line
        ]
        return PrintedTable(["Value", *self.tasks, *lines.shape_columns], rows)

    def by_product(self) -> PrintedTable:
        """Return everyone's weight for each product."""
        cells = fixed_rows(self._of_products[0], self.decimals)
        by_line = zip(self.lines.products, cells, strict=True)
        rows = [Row([name, *weights]) for name, weights in by_line]
        return PrintedTable(["Product", *self.tasks], rows)

    def adjustments_by_value(self) -> PrintedTable:
        names, cells = self._adjustments(self._of_values)
        by_line = zip(self.lines.values, cells, strict=False)
        rows = [Row([value, *weights], heading) for (heading, value), weights in by_line]
        return PrintedTable(["Value", *names], rows)

    def adjustments_by_product(self) -> PrintedTable:
        names, cells = self._adjustments(self._of_products)
        by_line = zip(self.lines.products, cells, strict=False)
        rows = [Row([name, *weights]) for name, weights in by_line]
        return PrintedTable(["Product", *names], rows)

    def _adjustments(self, weights: Floats) -> tuple[list[str], list[list[Cell]]]:
        """Return a column for each task and group that has any. With no column, there is no row."""
        tasks, groups = np.nonzero((self._adjusts & weights.any(axis=1))[1:].T)
        groups = groups + 1  # Everyone was passed over.
        names = [
            f"{self.tasks[task]}: {self.groups[group]}"
            for task, group in zip(tasks, groups, strict=True)
        ]
        decimals = [self.decimals[task] for task in tasks]
        return names, fixed_rows(weights[groups, :, tasks].T, decimals) if names else []


def _name_of(group: Group, study: Study) -> str:
    def words(condition: Condition) -> str:
        first = condition.subgroups[0]
        values = [subgroup.name for subgroup in condition.subgroups]
        if not condition.inside:
            others = [
                subgroup.name
                for subgroup in declared_subgroups(study)
                if subgroup.attribute == first.attribute and subgroup.name not in values
            ]
            values = [*others, BLANK]
        return f"{study.feature_names[first.variable]} is {' or '.join(values)}"

    return "; ".join(map(words, group)) or "Everyone"
