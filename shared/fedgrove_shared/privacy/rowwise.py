"""Sums and matrix products along rows, in which no row's result depends on any other row.

NumPy and BLAS round a row differently as its place in the matrix changes, or the matrix's height or
its layout in memory. A request can magnify that last bit until adding one person changes other
people's terms. So whatever may enter a sum with noise adds along a row only through this module.
"""

import numpy as np

from fedgrove_shared.arrays import Floats

BLOCK_ROWS = 512


def rowwise(rows: Floats, matrix: Floats) -> Floats:
    """Return `rows @ matrix`, to about seven digits.

    Both factors are first rounded to whole numbers that are small enough for every sum to be exact
    (Ozaki and others, 2012).
    """
    bits = (53 - rows.shape[1].bit_length()) // 2
    right, right_unit = _whole(matrix, bits, 0)
    product = np.empty((len(rows), matrix.shape[1]))
    for start in range(0, len(rows) + 1, BLOCK_ROWS):  # even with no rows, a wrong shape raises
        left, left_unit = _whole(rows[start : start + BLOCK_ROWS], bits, 1)
        product[start : start + BLOCK_ROWS] = left @ right * left_unit * right_unit
    return product


def row_sums(rows: Floats) -> Floats:
    """Return `rows.sum(axis=1)`, with the additions in an order that the width alone fixes."""
    return _folded(np.array(rows.T, np.float64, order="C"))


def row_dots(left: Floats, right: Floats) -> Floats:
    """Return `row_sums(left * right)`."""
    return _folded(np.multiply(left.T, right.T, dtype=np.float64))


def _folded(columns: Floats) -> Floats:
    """Add the last half of these columns to the first, in place, until one is left."""
    width = len(columns)
    if not width:
        return np.zeros(columns.shape[1:])
    while width > 1:
        half = width // 2
        columns[:half] += columns[width - half : width]
        width -= half
    total: Floats = columns[0].copy()
    return total


def _whole(values: Floats, bits: int, axis: int) -> tuple[Floats, Floats]:
    largest = np.maximum(
        values.max(axis, keepdims=True, initial=1e-200), -values.min(axis, keepdims=True, initial=0)
    )
    # Whether an overflow ends as infinity or as NaN would depend on the order of the sum.
    unit = np.where(np.isfinite(largest), np.ldexp(1.0, np.frexp(largest)[1] - bits), np.nan)
    scaled = values * (1 / unit)
    return np.rint(scaled, out=scaled), unit
