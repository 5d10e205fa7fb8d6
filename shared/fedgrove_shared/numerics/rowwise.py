"""A matrix product in which no row's result depends on any other row.

BLAS rounds a row differently as its place in the matrix changes. A request with vast weights that
cancel could magnify that until adding one person changed other people's terms. So both factors are
first rounded to whole numbers small enough for every sum to be exact (Ozaki and others, 2012).
That keeps about seven digits.
"""

import numpy as np

from fedgrove_shared.arrays import Floats

BLOCK_ROWS = 512


def rowwise(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, for anything that may enter a sum with noise."""
    bits = (53 - rows.shape[1].bit_length()) // 2
    (right, right_unit), product = _whole(matrix, bits, 0), np.empty((len(rows), matrix.shape[1]))
    for start in range(0, len(rows) + 1, BLOCK_ROWS):  # even with no rows, a wrong shape raises
        left, left_unit = _whole(rows[start : start + BLOCK_ROWS], bits, 1)
        product[start : start + BLOCK_ROWS] = left @ right * left_unit * right_unit
    return product


def _whole(values: Floats, bits: int, axis: int) -> tuple[Floats, Floats]:
    largest = np.maximum(
        values.max(axis, keepdims=True, initial=1e-200), -values.min(axis, keepdims=True, initial=0)
    )
    # Whether an overflow ends as infinity or as NaN would depend on the order of the sum.
    unit = np.where(np.isfinite(largest), np.ldexp(1.0, np.frexp(largest)[1] - bits), np.nan)
    scaled = values * (1 / unit)
    return np.rint(scaled, out=scaled), unit
