"""Counts by outcome, indicator and cell, as a piece that any request can include."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints, Shapes
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.privacy.statistic import Scope, Statistic, Total
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.stages.subgroups.indicators import shares_on
from fedgrove_shared.study.dimensions import Dimensions

CLASS_WEIGHT, RECORD_WEIGHT = 0.1, 0.05
"""Of the budget, beside 1 for the errors."""
SHARE_SPREAD = 0.05
"""How far an indicator's share of the labelled people usually lies from its share of all."""
BLOCK_PEOPLE = 4096


class Counts(NamedTuple):
    """… × cells × tasks × indicators. The first two have one entry on that last axis."""

    labelled: Floats
    positives: Floats
    on: Floats
    positives_on: Floats
    class_variance: float = 0.0
    """Of the noise in a count of positives."""
    variance: float = 0.0
    """The same in `positives_on`."""


class IndicatorTally(Schema):
    """Indicators and labels are sent less their means, which halves a typical person's term."""

    name: str
    """Says in words how the people are divided, and sets its statistics apart from another's."""
    cells: CellGrid = CellGrid()
    indicators: Encoder = Encoder(columns=())
    prevalence: Array
    weight: float = 1.0
    scope: Scope = "all"

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)

    def statistics(self) -> dict[str, Statistic]:
        shares, tasks = shares_on(self.indicators), len(self.prevalence)
        length = np.sqrt(shares @ (1 - shares))
        error = np.sqrt(self.prevalence @ (1 - self.prevalence))
        parts = {
            "classes": ("people without and with each outcome", 1, 2, tasks**0.5, CLASS_WEIGHT),
            "records": (
                "people in each level or band",
                len(shares),
                1,
                1.2 * length * tasks**0.5,
                RECORD_WEIGHT,
            ),
            "errors": ("the same, weighted by each outcome", len(shares), 1, length * error, 1),
        }
        return {
            f"{part} {self.name}": Statistic(
                f"{what}, {self.name}",
                (rows, self.cells.count, classes * tasks),
                float(bound),
                self.weight * weight,
                self.scope,
            )
            for part, (what, rows, classes, bound, weight) in parts.items()
            if rows
        }

    def contributions(self, rows: Sample) -> Contributions:
        cell, weights = self.cells.of(rows.values), rows.weights[:, None]
        labels, heads = rows.labels, np.ones((len(rows), 1))
        parts = {"classes": (heads, np.hstack([1 - labels, labels]))}
        if self.indicators.width:
            on = self.centred(rows.values)
            parts |= {"records": (on, 1 + 0 * labels), "errors": (on, labels - self.prevalence)}
        for part, (left, right) in parts.items():
            terms = Outer(rows.people, left, np.nan_to_num(right) * weights)
            yield f"{part} {self.name}", _ByCell(terms, cell, self.cells.count)

    def centred(self, values: Floats) -> Floats:
        return (self.indicators.encode(values) > 0) - shares_on(self.indicators)

    def read(self, totals: Totals) -> Counts:
        classes = totals[f"classes {self.name}"]
        negatives, positives = np.split(np.moveaxis(classes.value, -3, -1).clip(0), 2, axis=-2)
        labelled, shares = negatives + positives, shares_on(self.indicators)
        if not len(shares):
            return Counts(
                labelled, positives, labelled * shares, labelled * shares, classes.variance
            )
        records, errors = (totals[f"{part} {self.name}"] for part in ("records", "errors"))
        surplus, people = np.moveaxis(records.value, -3, -1), labelled.clip(1)
        if records.variance:
            surplus = people * shrunk(surplus / people, records.variance / people**2, SHARE_SPREAD)
        on = (labelled * shares + surplus).clip(0)
        expected = positives * shares + self.prevalence[:, None] * surplus
        positives_on = expected + np.moveaxis(errors.value, -3, -1)
        return Counts(labelled, positives, on, positives_on, classes.variance, errors.variance)

    def exactly(self, rows: Sample) -> Counts:
        """For a site's own use."""
        sums = self.contributions(rows)
        return self.read({name: Total(terms.exact(), 0.0, np.inf) for name, terms in sums})


@dataclass(frozen=True)
class _ByCell:
    """An `Outer` whose right factor is placed in its row's cell: left × cells × right."""

    terms: Outer
    cell: Ints
    count: int

    def exact(self) -> Floats:
        inside = (self.cell == own for own in range(self.count))
        return np.stack([self.terms.left[own].T @ self.terms.right[own] for own in inside], axis=1)

    def on_grid(self, bound: float, step: float) -> Ints:
        """A few thousand whole people at a time, since the placed factor is wide."""
        people, left, right = self.terms.people, self.terms.left, self.terms.right
        total = np.zeros((left.shape[1], self.count * right.shape[1]), np.int64)
        for block in np.unique(people // BLOCK_PEOPLE):
            rows = people // BLOCK_PEOPLE == block
            placed = np.zeros((rows.sum(), self.count, right.shape[1]))
            placed[np.arange(len(placed)), self.cell[rows]] = right[rows]
            own = Outer(people[rows] % BLOCK_PEOPLE, left[rows], placed.reshape(len(placed), -1))
            total += own.on_grid(bound, step)
        return total
