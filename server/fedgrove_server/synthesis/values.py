"""A variable's made-up values, as numbers and as the cells of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_shared.arrays import Floats
from fedgrove_shared.variables import Binary, Date, Declared, Number

DIGITS = 6
"""A number is written with so many significant figures."""
DATES = (-25_567, 21_915)
"""Made-up dates lie from 1900 to 2030, as days since 1970."""


def limits(variable: Number | Date) -> tuple[float, float]:
    return variable.range if isinstance(variable, Number) else DATES


def tidied(values: Floats, variable: Declared | Date, keep: Sequence[float] = ()) -> Floats:
    """Return values as they will be written, within their limits. Those in `keep` are unchanged."""
    if not isinstance(variable, Number | Date):
        return values
    low, high = limits(variable)
    if isinstance(variable, Date):
        return values.round().clip(low, high)
    sizes = np.fmin(np.abs(values), high - low)
    exponents = np.floor(np.log10(np.where(sizes > 0, sizes, 1)))
    # Powers of ten are exact up to 10²², so the quotient is the float nearest to its decimal.
    scales = 10 ** (DIGITS - 1 - exponents).clip(0, 22)
    rounded = np.where(np.isin(values, keep), values, np.round(values * scales) / scales)
    return rounded.clip(low, high)


def any_values(variable: Declared | Date, rows: int, random: np.random.Generator) -> Floats:
    """Return values that are spread evenly over all that the variable allows."""
    if isinstance(variable, Number | Date):
        low, high = limits(variable)
        places = random.random(rows)
        return tidied(low * (1 - places) + high * places, variable)
    return random.integers(len(variable.levels), size=rows).astype(float)


def cells(values: Floats, variable: Declared | Date) -> NDArray[Any]:
    """Return a column of a table. A yes or no is 1 or 0, which any statistical program can fit."""
    if isinstance(variable, Number | Binary):
        return values
    is_blank = np.isnan(values)
    whole = np.nan_to_num(values).astype(int)
    if isinstance(variable, Date):
        texts = whole.astype("datetime64[D]").astype(str).astype(object)
    else:
        texts = np.array(variable.levels, object)[whole]
    texts[is_blank] = None
    return texts
