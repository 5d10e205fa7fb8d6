"""How the numbers of a specification are written."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.reporting.cells import Cell, number

DECIMALS = 4
"""Of log-odds, of a shape, and of a number whose range spans 1 to 10."""


def decimals_for(span: float) -> int:
    return max(DECIMALS - math.floor(math.log10(span)), 0)


def fixed(value: float, decimals: int = DECIMALS) -> Cell:
    return _in_last_places(round(value * 10.0**decimals), decimals)


def fixed_rows(values: Floats, decimals: Sequence[int] | int = DECIMALS) -> list[list[Cell]]:
    """With one number of decimals, or one for each column."""
    each = np.broadcast_to(decimals, values.shape[1])
    units, places = np.rint(values * 10.0**each).tolist(), each.tolist()
    return [[*map(_in_last_places, row, places)] for row in units]


def exactly(value: float) -> str:
    return f"{value:z.12g}".replace("-", "−")


@lru_cache(maxsize=1 << 15)
def _in_last_places(units: float, decimals: int) -> Cell:
    """Cached, since a simulation prints millions of weights, and most are small."""
    value = units / 10.0**decimals + 0.0
    text = number(value, decimals)
    return Cell(text, {"": value}, len(text))
