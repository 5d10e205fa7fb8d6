"""The one map from a study's variables to model columns, which every site applies.

Each column is a piecewise-linear function of one variable. That covers scaled numbers, splines,
level indicators and missing-value flags. Columns span at most 1, so a record's share of any sum is
bounded whatever its values, and they are centred on the federation's mean.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedgrove_shared.records import Flags, Floats, Ints, Record

Role = Literal["linear", "rank", "curve", "level", "missing"]


class Column(Record):
    name: str
    variable: int
    """A position in `Study.feature_names`."""
    role: Role
    knots: tuple[float, ...]
    heights: tuple[float, ...]
    """The column's value at each knot. It is flat beyond the outer two."""
    blank: float
    """Its value where the variable is missing."""
    spread: float
    """Its standard deviation over the federation, roughly."""

    def evaluate(self, values: Floats) -> Floats:
        knots, heights = self.knots, self.heights
        if len(knots) == 2:  # most are, and this is several times quicker than searching
            column = values - knots[0]
            column *= (heights[1] - heights[0]) / (knots[1] - knots[0])
            column += heights[0]
            np.minimum(np.maximum(column, min(heights), out=column), max(heights), out=column)
        else:
            column = np.interp(values, knots, heights)
        column[np.isnan(values)] = self.blank
        return column


class Subgroup(Record):
    """The people with `low <= value < high`: a band of a number, or one level."""

    attribute: str
    name: str
    variable: int
    low: float
    high: float


def membership(subgroups: tuple[Subgroup, ...], values: Floats) -> Flags:
    """Rows × subgroups. A row with a blank belongs to no subgroup of that attribute."""
    own = values[:, [group.variable for group in subgroups]]
    low, high = np.array([(group.low, group.high) for group in subgroups]).reshape(-1, 2).T
    inside: Flags = (own >= low) & (own < high)
    return inside


class Encoder(Record):
    columns: tuple[Column, ...]
    products: tuple[tuple[int, int], ...] = ()
    """Pairs of columns, of two variables, whose products follow the columns."""
    subgroups: tuple[Subgroup, ...] = ()
    """The subgroups that have a population node."""

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.products)

    @property
    def variables(self) -> Ints:
        return np.array([column.variable for column in self.columns], dtype=np.int64)

    def product_gains(self, pairs: Sequence[tuple[int, int]] | Ints) -> Floats:
        """The factor that stretches each product to span 1, as other columns do."""
        ends = [(min(c.blank, *c.heights, 0), max(c.blank, *c.heights, 0)) for c in self.columns]
        first, second = np.array(ends)[np.array(pairs, dtype=int).reshape(-1, 2).T]
        corners = first[:, :, None] * second[:, None, :]
        gains: Floats = 1 / np.ptp(corners, axis=(1, 2)).clip(0.25)
        return gains

    def encode(self, values: Floats) -> Floats:
        """Rows × `width`."""
        by_variable = np.ascontiguousarray(values.T)
        encoded = np.empty((self.width, len(values)))
        for position, column in enumerate(self.columns):
            encoded[position] = column.evaluate(by_variable[column.variable])
        for position, (first, second) in enumerate(self.products, start=len(self.columns)):
            encoded[position] = encoded[first] * encoded[second]
        if self.products:
            encoded[len(self.columns) :] *= self.product_gains(self.products)[:, None]
        return encoded.T
