"""The points on which a variable is counted.

Counting is by linear binning (Wand and Jones, 1995, appendix D): a value is divided between the
points on either side of it, in the shares that keep its mean. A variable's cells are its points
under each status in turn, and a last one for blanks. A value that many people may share, such as
zero or a horizon, has a neighbour close by on each side, and so a cell to itself.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.synopsis.variables import Variable

SURVEY_STEPS = 32
"""The first round divides a number's range into so many even steps."""
SURVEY_RATIO = 1.6
"""Nearer to zero its steps shrink, each point being this many times the one before."""
LEAST_MAGNITUDE = 1e-3
"""They shrink as far as this value, or this share of an even step if that is less."""
MAX_DECADES = 15
CLOSE = 1e-7
"""A value's close neighbours are this share of its size away."""


class Binned(NamedTuple):
    """Each row is in the cell `lower`, but for its `upper_share`, which is in the next."""

    lower: Ints
    upper_share: Floats

    def interpolate(self, table: Floats) -> Floats:
        """Return rows × columns, from a table of cells × columns."""
        share = self.upper_share[:, None]
        rows: Floats = table[self.lower] * (1 - share) + table[self.lower + 1] * share
        return rows


def cell_count(variable: Variable, points: Sequence[float] | Floats) -> int:
    return variable.statuses * len(points) + 1


def binned(variable: Variable, points: Floats, values: Floats, status: Ints) -> Binned:
    """Return the cells of some rows. A value beyond the points counts at the nearer end."""
    is_blank = np.isnan(values)
    inside = np.nan_to_num(values).clip(points[0], points[-1])
    below = Knots(points[1:-1]).locate(inside, "right")
    gaps = np.diff(points)[below]
    share = np.divide(inside - points[below], gaps, out=np.zeros(len(gaps)), where=gaps > 0)
    blank_cell = cell_count(variable, points) - 1
    lower = np.where(is_blank, blank_cell - 1, status * len(points) + below)
    return Binned(lower, np.where(is_blank, 1.0, share))


def binning_matrix(points: Floats, values: Floats) -> Floats:
    """Return values × points: the share of each value that each point takes."""
    return np.column_stack([np.interp(values, points, unit) for unit in np.eye(len(points))])


def survey_points(variable: Variable) -> Floats:
    """Return the points of the first round, which knows nothing of a number but its range."""
    low, high = variable.range
    if variable.has_levels:
        return np.arange(high + 1)
    step = high / SURVEY_STEPS - low / SURVEY_STEPS
    largest = step / (1 - 1 / SURVEY_RATIO)
    steps = np.log(largest / least_magnitude(variable)) / np.log(SURVEY_RATIO)
    magnitudes = largest / SURVEY_RATIO ** np.arange(np.ceil(steps))
    even = low + step * np.arange(SURVEY_STEPS)
    points = np.r_[even[np.abs(even) > largest + step / 2], magnitudes, -magnitudes]
    return with_cells_for(likely_ties(variable), points, variable, whole=False)


def least_magnitude(variable: Variable) -> float:
    low, high = variable.range
    step = high / SURVEY_STEPS - low / SURVEY_STEPS
    return max(LEAST_MAGNITUDE * min(step, 1), step / 10.0**MAX_DECADES)


def likely_ties(variable: Variable) -> Floats:
    """Return the values that many people may share: zero, the range's ends, and any horizons."""
    low, high = variable.range
    horizons = variable.cuts if variable.kind == "follow-up" else ()
    values = np.array([low, 0, high, *horizons])
    return np.unique(values[(low <= values) & (values <= high)])


def with_cells_for(
    ties: Iterable[float], points: Floats, variable: Variable, *, whole: bool
) -> Floats:
    """Return the points within the range, and those that give each tie a cell of its own."""
    added = [side for tie in ties for side in (tie, *neighbours(tie, variable, whole=whole))]
    every = np.r_[points, added]
    low, high = variable.range
    return np.unique(every[(low <= every) & (every <= high)])


def neighbours(value: float, variable: Variable, *, whole: bool) -> tuple[float, float]:
    """Return the nearest values below and above that a grid tells apart from this one."""
    if whole:
        return np.ceil(value) - 1, np.floor(value) + 1
    gap = CLOSE * max(abs(value), least_magnitude(variable))
    return value - gap, value + gap


def cell_edges(points: Floats) -> Floats:
    """Return the ends of the spans over which each point's people are taken to be spread.

    Under linear binning, the running total up to a point estimates that at the next midpoint.
    """
    return np.hstack([points[0], points[:-1] / 2 + points[1:] / 2, points[-1]])
