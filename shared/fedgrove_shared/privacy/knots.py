"""Points that are known to rise, among which rows' values are looked up.

NumPy starts each row's search from where the last row's ended. Among points that are out of order,
one row would then change the result of all that follow it. So any points that a request can
influence reach `np.interp` and `np.searchsorted` only through `Knots`.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, Field

from fedgrove_shared.arrays import Floats, Ints

Points = TypeVar("Points", Sequence[float], Floats)


class Knots:
    """A private copy of some finite points, none of which is below the one before."""

    def __init__(self, points: Sequence[float] | Floats) -> None:
        self._points = np.array(points, np.float64)
        if self._points.ndim != 1 or not np.isfinite(self._points).all():
            raise ValueError("knots must be a list of finite numbers")
        if (self._points[1:] < self._points[:-1]).any():
            raise ValueError("knots must rise")

    def locate(self, values: Floats, side: Literal["left", "right"] = "left") -> Ints:
        """For each value, how many knots are below it, or with "right", are not above it."""
        return np.searchsorted(self._points, values, side)

    def interpolate(self, values: Floats, heights: Sequence[float] | Floats) -> Floats:
        """Return the broken line through (knot, height), which is flat beyond the outer knots."""
        return np.interp(values, self._points, heights)


def require_rising(points: Points) -> Points:
    """Return the points unchanged, or raise `ValueError`."""
    Knots(points)
    return points


Rising = Annotated[tuple[float, ...], Field(min_length=1), AfterValidator(require_rising)]
"""This is a message's field of knots."""
