"""The one map from a study's variables to model columns, which every site applies.

Each column is a piecewise-linear function of one variable. That covers scaled numbers, splines,
level indicators and missing-value flags. Columns span at most 1, and are centred on the
federation's mean. For a value v between the knots k_i and k_{i+1}, with heights h, a column is

    x = h_i + (v − k_i)·(h_{i+1} − h_i) ÷ (k_{i+1} − k_i).

After the columns come some products of two of them, each times a gain that makes it span 1.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.schema import Schema

BLOCK_ROWS = 4096

Role = Literal["linear", "rank", "curve", "level", "missing"]
_Runs = list[tuple[int, slice]]


class Column(Schema):
    name: str
    variable: int
    """This is a position in `Study.feature_names`."""
    role: Role
    knots: Rising
    heights: tuple[float, ...]
    """This holds the column's value at each knot. It is flat beyond the outer two."""
    blank: float
    """This is its value where the variable is missing."""
    spread: float
    """This is its standard deviation over the federation, roughly."""

    @property
    def highest_at(self) -> float:
        """Return the value that an indicator marks: a level's position, or NaN for a blank."""
        if self.blank > max(self.heights):
            return np.nan
        return self.knots[self.heights.index(max(self.heights))]


class Subgroup(Schema):
    """A subgroup is the people with `low <= value < high`: a band of a number, or one level."""

    attribute: str
    name: str
    variable: int
    low: float
    high: float


def membership(subgroups: tuple[Subgroup, ...], values: Floats) -> Flags:
    """Return rows × subgroups: whether each row is in each.

    A row with a blank belongs to no subgroup of that attribute.
    """
    by_subgroup = values[:, [group.variable for group in subgroups]]
    low, high = np.array([(group.low, group.high) for group in subgroups]).reshape(-1, 2).T
    inside: Flags = (by_subgroup >= low) & (by_subgroup < high)
    return inside


class Encoder(Schema):
    columns: tuple[Column, ...]
    products: tuple[tuple[int, int], ...] = ()
    """These are pairs of columns, of two variables, whose products follow the columns."""
    subgroups: tuple[Subgroup, ...] = ()
    """These are the subgroups that have a population node."""

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.products)

    @property
    def variables(self) -> Ints:
        return np.array([column.variable for column in self.columns], dtype=np.int64)

    def product_gains(self, pairs: Sequence[tuple[int, int]] | Ints) -> Floats:
        """Return the factor that stretches each product to span 1, as other columns do."""
        ranges = [(0, column.blank, *column.heights) for column in self.columns if len(pairs)]
        ends = np.array([(min(heights), max(heights)) for heights in ranges]).reshape(-1, 2)
        first, second = ends[np.array(pairs, dtype=int).reshape(-1, 2).T]
        corners = first[:, :, None] * second[:, None, :]
        gains: Floats = 1 / np.ptp(corners, axis=(1, 2)).clip(0.25)
        return gains

    def encode(
        self, values: Floats, scales: Floats | float = 1.0, centre: Floats | float = 0.0
    ) -> Floats:
        """Return rows × `width`: each column times its scale, less its centre."""
        return self._tables.encode(values, scales, centre)

    @cached_property
    def _tables(self) -> "_Tables":
        return _Tables(self)


class _Tables:
    """This holds each column's height and slope at every knot of its variable, and then for a
    blank.

    Only elementwise arithmetic touches the rows, so none affects how another's result is rounded.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._plain = len(encoder.columns)
        self._gains = encoder.product_gains(encoder.products)
        pairs = np.arange(self._plain)[np.array(encoder.products, int).reshape(-1, 2).T]
        factors, self._pairs = np.unique(pairs, return_inverse=True)
        # The factors of products come again at the end, where they are neither scaled nor centred.
        columns = [*encoder.columns, *(encoder.columns[place] for place in factors)]
        knot_sets: dict[int, set[float]] = {}
        for column in columns:
            knot_sets.setdefault(column.variable, set()).update(column.knots)
        self._variables = sorted(knot_sets, key=lambda variable: len(knot_sets[variable]))
        knots = {variable: np.unique([*knot_sets[variable]]) for variable in self._variables}
        counts = [len(points) for points in knots.values()]
        self._blank = max(counts, default=0)
        self._knots = np.full((len(knots), self._blank + 1), np.nan)
        for row, points in zip(self._knots, knots.values(), strict=True):
            row[: len(points)] = points
        self._highest = np.fmax.reduce(self._knots, axis=1, keepdims=True)
        self._heights, self._slopes = np.zeros((2, len(columns), self._blank + 1))
        for column, heights, slopes in zip(columns, self._heights, self._slopes, strict=True):
            points = knots[column.variable]
            heights[: len(points)] = np.interp(points, column.knots, column.heights)
            slopes[: len(points) - 1] = np.diff(heights[: len(points)]) / np.diff(points)
            heights[-1] = column.blank
        self._alike = [(span, counts[span.stop - 1]) for _, span in _runs(np.frexp(counts)[1])]
        """These are variables with about as many knots, and the most that any of them has."""
        places = [self._variables.index(column.variable) for column in columns]
        self._runs = _runs(places[: self._plain]), _runs(places[self._plain :])

    def encode(self, values: Floats, scales: Floats | float, centre: Floats | float) -> Floats:
        plain = self._plain
        width = self._plain + len(self._gains)
        scales, centre = (np.broadcast_to(factor, width)[:, None] for factor in (scales, centre))
        heights = self._heights.copy()
        slopes = self._slopes.copy()
        heights[:plain] = heights[:plain] * scales[:plain] - centre[:plain]
        slopes[:plain] *= scales[:plain]
        # Otherwise, skipping a variable whose values all lie on knots would tie rows together.
        if not np.isfinite(slopes).all():
            raise ValueError("a column's slope is not finite")
        encoded = np.empty((width, len(values)))
        for start in range(0, len(values) or 1, BLOCK_ROWS):
            block = encoded[:, start : start + BLOCK_ROWS]
            located = self._located(values[start : start + BLOCK_ROWS].T[self._variables])
            _interpolate(block, heights, slopes, self._runs[0], *located)
            if width > plain:
                factors = np.empty((len(heights) - plain, block.shape[1]))
                products = block[plain:]
                _interpolate(factors, heights[plain:], slopes[plain:], self._runs[1], *located)
                factors.take(self._pairs[0], 0, products, "clip")
                products *= factors[self._pairs[1]]
                products *= self._gains[:, None] * scales[plain:]
                products -= centre[plain:]
        return encoded.T

    def _located(self, values: Floats) -> tuple[Ints, Floats]:
        """Return the knot at or below each value, and the distance from it, as variables × rows."""
        inside = np.fmin(np.fmax(values, self._knots[:, :1]), self._highest)
        places = np.empty(values.shape, np.int64)
        for span, count in self._alike:  # counting is several times quicker than searching
            passed = inside[span] >= self._knots[span, 1:count].T[..., None]
            places[span] = passed.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(count))
        inside -= self._knots.take(places + np.arange(len(places))[:, None] * (self._blank + 1))
        places[np.isnan(values)] = self._blank
        return places, inside


def _interpolate(
    out: Floats, heights: Floats, slopes: Floats, runs: _Runs, places: Ints, beyond: Floats
) -> None:
    """Write each column's value into `out`, which is columns × rows.

    `take` is quickest in the mode "clip", and no place is out of range.
    """
    between = np.asarray(beyond.any(axis=1))
    for variable, columns in runs:
        heights[columns].take(places[variable], 1, out[columns], "clip")
        if between[variable]:
            rise = slopes[columns].take(places[variable], 1, mode="clip")
            rise *= beyond[variable]
            out[columns] += rise


def _runs(keys: Iterable[int]) -> _Runs:
    runs = []
    start = 0
    for key, run in groupby(keys):
        runs.append((key, slice(start, start := start + len([*run]))))
    return runs
