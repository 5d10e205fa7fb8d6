"""Each group's constants and weights, calibrated and in the outcomes' units, as tables."""

from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.model.terms import Condition, Group, TermTable
from fedgrove_shared.reporting.cells import Cell
from fedgrove_shared.reporting.specification.digits import fixed, fixed_rows, rounded_rows
from fedgrove_shared.reporting.specification.filed import FiledTable
from fedgrove_shared.reporting.specification.lines import BLANK, KEY_COLUMNS, Lines, distinct_titles
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.titles import subgroup_words
from fedgrove_shared.study.definition import Study


class PrintedTable(NamedTuple):
    columns: list[str]
    rows: list[Row]


class Weights:
    """This is a table of terms, rounded and laid out for a report."""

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
        self.tasks = distinct_titles({task.name: task.title for task in study.tasks})
        self.groups = [_name_of(group, study, lines) for group in table.groups]
        self.groups += [f"The site is in {name}" for name in environments]

        others = environments.values()
        self.constants = np.concatenate(
            [table.constants, *(other.constants[:1] - table.constants[:1] for other in others)]
        )
        self.weights = np.concatenate(
            [table.weights, *(other.weights[:1] - table.weights[:1] for other in others)]
        )
        self._of_values, self._of_products = lines.weights(self.weights)

    def fixed(self, value: float, task: int) -> Cell:
        return fixed(value, self.decimals[task])

    def by_group(self) -> PrintedTable:
        """Return the constants. A group that has none is left out."""
        cells = fixed_rows(self.constants, self.decimals)
        rows = [Row([name, *constants]) for name, constants in zip(self.groups, cells, strict=True)]
        has_any = [True, *(any(cell.values[""] for cell in constants) for constants in cells[1:])]
        return PrintedTable(["Group", *self.tasks], list(compress(rows, has_any)))

    def by_value(self) -> FiledTable:
        """Return everyone's weight for each value of each variable."""
        lines = self.lines
        most = len(lines.shape_columns)
        weights = rounded_rows(self._of_values[0], self.decimals)
        figures = [
            [*row, *shapes, *[None] * (most - len(shapes))]
            for row, shapes in zip(weights, lines.shapes, strict=True)
        ]
        return FiledTable([*KEY_COLUMNS, *self.tasks, *lines.shape_columns], lines.keys, figures)

    def by_product(self) -> FiledTable:
        """Return everyone's weight for each product."""
        figures = rounded_rows(self._of_products[0], self.decimals)
        return FiledTable(["Product", *self.tasks], self._product_keys(), figures)

    def adjustments_by_value(self) -> FiledTable:
        names, figures = self._adjustments(self._of_values)
        return FiledTable([*KEY_COLUMNS, *names], self.lines.keys, figures)

    def adjustments_by_product(self) -> FiledTable:
        names, figures = self._adjustments(self._of_products)
        return FiledTable(["Product", *names], self._product_keys(), figures)

    def _product_keys(self) -> list[tuple[str]]:
        return [(product,) for product in self.lines.products]

    def _adjustments(self, weights: Floats) -> tuple[list[str], list[list[float]]]:
        """Return a column for each task and group whose weights do not all round to 0.

        With no column, there is no row.
        """
        in_last_places = np.rint(weights * 10.0 ** np.array(self.decimals))
        tasks, groups = np.nonzero(in_last_places.any(axis=1)[1:].T)
        groups = groups + 1  # Everyone was passed over.
        names = [
            f"{self.tasks[task]}: {self.groups[group]}"
            for task, group in zip(tasks, groups, strict=True)
        ]
        decimals = [self.decimals[task] for task in tasks]
        return names, rounded_rows(weights[groups, :, tasks].T, decimals) if names else []


def _name_of(group: Group, study: Study, lines: Lines) -> str:
    def words(condition: Condition) -> str:
        first = condition.subgroups[0]
        if condition.inside:
            values = [subgroup_words(study, subgroup) for subgroup in condition.subgroups]
        else:
            excluded = [subgroup.name for subgroup in condition.subgroups]
            others = [
                subgroup_words(study, subgroup)
                for subgroup in declared_subgroups(study)
                if subgroup.attribute == first.attribute and subgroup.name not in excluded
            ]
            values = [*others, BLANK]
        return f"{lines.variables[first.variable].title} is {' or '.join(values)}"

    return "; ".join(map(words, group)) or "Everyone"
