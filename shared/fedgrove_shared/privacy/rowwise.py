"""Sums and matrix products along rows, in which no row's result depends on any other row.

NumPy and BLAS round a row differently as its place in the matrix changes, or the matrix's height or
its layout in memory. A request can magnify that last bit until adding one person changes other
people's terms. So whatever may enter a sum with noise adds along a row only through this module.
"""

import numpy as np

from fedgrove_shared.arrays import Floats

CACHED_ENTRIES = 2**16


def rowwise(rows: Floats, matrix: Floats) -> Floats:
    """Return `rows @ matrix`, to about seven digits.

    Both factors are first rounded to whole numbers that are small enough for every sum to be exact
    (Ozaki and others, 2012).
    """
    if rows.shape[1] != len(matrix):
        raise ValueError(f"cannot multiply the shapes {rows.shape} and {matrix.shape}")
    bits = (53 - rows.shape[1].bit_length()) // 2
    left = np.ascontiguousarray(rows.T)  # NumPy is quickest with the long axis last
    left_unit = _unit(left, bits)
    left_scale = 1 / left_unit
    right_unit = _unit(matrix, bits)
    right = _whole(matrix, 1 / right_unit).T

    # Exact sums may be taken in parts. A part stays in the processor's cache while it is rounded,
    # which repays adding it to the product only if it is the larger of the two.
    size = max(CACHED_ENTRIES // max(len(rows), 1), 2 * len(right), 1)
    product: Floats = right[:, :size] @ _whole(left[:size], left_scale)
    for start in range(size, len(left), size):
        part = slice(start, start + size)
        product += right[:, part] @ _whole(left[part], left_scale)
    product *= left_unit
    product *= right_unit[:, None]
    return product.T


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


def _unit(columns: Floats, bits: int) -> Floats:
    """Return for each column a power of two, in which no entry takes more than so many bits."""
    largest = np.maximum(columns.max(axis=0, initial=1e-200), -columns.min(axis=0, initial=0))
    # Whether an overflow ends as infinity or as NaN would depend on the order of the sum.
    return np.where(np.isfinite(largest), np.ldexp(1.0, np.frexp(largest)[1] - bits), np.nan)


def _whole(columns: Floats, scales: Floats) -> Floats:
    scaled: Floats = columns * scales
    return np.rint(scaled, out=scaled)
