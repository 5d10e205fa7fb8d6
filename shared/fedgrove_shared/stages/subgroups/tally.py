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

CLASS_WEIGHT = 0.1
RECORD_WEIGHT = 0.05
"""The classes and the records get these weights in the budget, beside 1 for the errors."""
SHARE_DEVIATION = 0.05
"""An indicator's share of the labelled people usually lies this far from its share of all."""
BLOCK_PEOPLE = 4096


class IndicatorCounts(NamedTuple):
    """Each array is … × cells × tasks × indicators. The first two have one entry on that axis."""

    labelled: Floats
    positives: Floats
    on: Floats
    positives_on: Floats
    class_variance: float = 0.0
    """This is the variance of the noise in a count of positives."""
    variance: float = 0.0
    """This is the variance of the noise in `positives_on`."""


class IndicatorTally(Schema):
    """A tally has three sums in each cell, from which `read` rebuilds the counts.

    With u an indicator, q its share of all people, y a label and p its prevalence, they are

        classes = Σ (1 − y, y),    records = Σ (u − q),    errors = Σ (u − q)·(y − p).

    Taking the means away halves a typical person's term, and with it the noise.
    """

    name: str
    """This says in words how people are divided, and keeps two tallies' statistics apart."""
    cells: CellGrid = CellGrid()
    indicators: Encoder = Encoder(columns=())
    prevalence: Array
    weight: float = 1.0
    scope: Scope = "all"

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)

    def statistics(self) -> dict[str, Statistic]:
        shares = shares_on(self.indicators)
        tasks = len(self.prevalence)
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
        cell = self.cells.of(rows.values)
        weights = rows.weights[:, None]
        labels = rows.labels
        heads = np.ones((len(rows), 1))
        parts = {"classes": (heads, np.hstack([1 - labels, labels]))}
        if self.indicators.width:
            on = self.centred(rows.values)
            known = np.where(np.isnan(labels), 0.0, 1.0)
            parts |= {"records": (on, known), "errors": (on, labels - self.prevalence)}
        for part, (left, right) in parts.items():
            terms = Outer(rows.people, left, np.nan_to_num(right) * weights)
            yield f"{part} {self.name}", _ByCell(terms, cell, self.cells.count)

    def centred(self, values: Floats) -> Floats:
        """Return u − q, as rows × indicators."""
        on: Floats = (self.indicators.encode(values) > 0).astype(float)
        return on - shares_on(self.indicators)

    def read(self, totals: Totals) -> IndicatorCounts:
        """Return the counts. The one that matters is Σ u·y = errors + q·Σ y + p·records."""
        classes = totals[f"classes {self.name}"]
        negatives, positives = np.split(np.moveaxis(classes.value, -3, -1).clip(0), 2, axis=-2)
        labelled = negatives + positives
        shares = shares_on(self.indicators)
        if not len(shares):
            return IndicatorCounts(
                labelled, positives, labelled * shares, labelled * shares, classes.variance
            )
        records, errors = (totals[f"{part} {self.name}"] for part in ("records", "errors"))
        surplus = np.moveaxis(records.value, -3, -1)
        people = labelled.clip(1)
        if records.variance:
            surplus = people * shrunk(
                surplus / people, records.variance / people**2, SHARE_DEVIATION
            )
        on = (labelled * shares + surplus).clip(0)
        expected = positives * shares + self.prevalence[:, None] * surplus
        positives_on = expected + np.moveaxis(errors.value, -3, -1)
        return IndicatorCounts(
            labelled, positives, on, positives_on, classes.variance, errors.variance
        )

    def exactly(self, rows: Sample) -> IndicatorCounts:
        """Return the counts of these rows without noise, for a site's own use."""
        sums = self.contributions(rows)
        return self.read({name: Total(terms.exact(), 0.0, np.inf) for name, terms in sums})


@dataclass(frozen=True)
class _ByCell:
    """This is an `Outer` with its right factor placed in the row's cell: left × cells × right."""

    terms: Outer
    cell: Ints
    count: int

    def exact(self) -> Floats:
        in_cells = (self.cell == cell for cell in range(self.count))
        sums = [self.terms.left[rows].T @ self.terms.right[rows] for rows in in_cells]
        return np.stack(sums, axis=1)

    def on_grid(self, bound: float, step: float) -> Ints:
        """Sum a few thousand whole people at a time, since the placed factor is wide."""
        people = self.terms.people
        left = self.terms.left
        right = self.terms.right
        total = np.zeros((left.shape[1], self.count * right.shape[1]), np.int64)
        for block in np.unique(people // BLOCK_PEOPLE):
            rows = people // BLOCK_PEOPLE == block
            placed = np.zeros((rows.sum(), self.count, right.shape[1]))
            placed[np.arange(len(placed)), self.cell[rows]] = right[rows]
            terms = Outer(people[rows] % BLOCK_PEOPLE, left[rows], placed.reshape(len(placed), -1))
            total += terms.on_grid(bound, step)
        return total
