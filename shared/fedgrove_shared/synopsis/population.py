"""The weighted rows of cells that are fitted to one block, and the values that they stand for."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.schema import Array, RawArray, Schema
from fedgrove_shared.synopsis.grids import CLOSE, cell_edges, least_magnitude, likely_ties
from fedgrove_shared.synopsis.margins import Margin


class Dimension(Schema):
    """This is one variable of a population."""

    name: str
    points: tuple[float, ...]
    statuses: int
    whole: bool
    """Its values are whole numbers."""
    ties: tuple[float, ...]
    """Each of these points has a cell to itself."""
    scores: int
    """So many functions of it were multiplied with the other variables, blanks aside."""
    unscored_levels: tuple[int, ...]
    """These levels were counted, but nothing tells how their people differ from others."""
    hidden_blanks: tuple[float, float]
    """If it was given no blanks, these are the likeliest number in the noise, and the most."""
    is_faint: bool
    """Apart from any ties, the noise or too wide a range hides its values, so it has no mean."""

    @classmethod
    def of(cls, margin: Margin, table: Floats, unscored_levels: tuple[int, ...]) -> Self:
        narrowest = 2 * CLOSE * np.abs(margin.points).clip(least_magnitude(margin.variable))
        is_narrow = np.diff(cell_edges(margin.points)) < narrowest
        is_narrow |= margin.whole
        return cls(
            name=margin.variable.name,
            points=tuple(margin.points),
            statuses=margin.variable.statuses,
            whole=margin.whole,
            ties=tuple(np.intersect1d(likely_ties(margin.variable), margin.points[is_narrow])),
            scores=int(np.count_nonzero(table[-1] == 0)),
            unscored_levels=unscored_levels,
            is_faint=margin.is_faint,
            hidden_blanks=margin.hidden_blanks,
        )

    @property
    def cell_count(self) -> int:
        return self.statuses * len(self.points) + 1

    def values(self, cells: Ints) -> Floats:
        """Return each cell's point, or NaN for a blank."""
        return np.append(np.tile(self.points, self.statuses), np.nan)[cells]

    def status(self, cells: Ints) -> Floats:
        return np.append(np.arange(float(self.statuses)).repeat(len(self.points)), np.nan)[cells]

    def spread(self, cells: Ints, random: np.random.Generator) -> Floats:
        """Return a value for each cell, drawn evenly from the span that its point stands for."""
        edges = cell_edges(np.array(self.points))
        places = cells % len(self.points)
        values = random.uniform(edges[places], edges[places + 1])
        return np.where(cells + 1 < self.cell_count, self.tidied(values), np.nan)

    def tidied(self, values: Floats) -> Floats:
        """Round to whole numbers if they are, and so that a tie's cell gives just that value."""
        if self.whole:
            return values.round()
        for tie in self.ties:
            place = self.points.index(tie)
            low, high = cell_edges(np.array(self.points))[place : place + 2]
            values = np.where((low <= values) & (values <= high), tie, values)
        return values


class Population(Schema):
    dimensions: tuple[Dimension, ...]
    cells: RawArray
    """This is dimensions × rows."""
    weights: Array
    scaled_errors: RawArray
    """This is rows × draws of the error in a weight w, over √w, in half precision."""

    @classmethod
    def of(
        cls, dimensions: Sequence[Dimension], cells: Ints, weights: Floats, errors: Floats
    ) -> Self:
        largest = np.finfo(np.float16).max
        scaled = (errors / np.sqrt(weights)[:, None]).clip(-largest, largest)
        return cls(
            dimensions=tuple(dimensions),
            cells=cells.astype(np.uint16),
            weights=weights,
            scaled_errors=scaled.astype(np.float16),
        )

    @property
    def names(self) -> list[str]:
        return [dimension.name for dimension in self.dimensions]

    @property
    def errors(self) -> Floats:
        """Return rows × draws of the error in the weights, in single precision."""
        roots = np.sqrt(self.weights).astype(np.float32)[:, None]
        return np.asarray(self.scaled_errors.astype(np.float32) * roots)

    def dimension(self, name: str) -> Dimension:
        return self.dimensions[self.names.index(name)]

    def cells_of(self, name: str) -> Ints:
        cells: Ints = self.cells[self.names.index(name)].astype(np.int64)
        return cells
