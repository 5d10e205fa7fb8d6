"""Names for the kinds of array in use."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Words = NDArray[np.uint64]

Shapes = Iterator[tuple[Floats, tuple[int, ...]]]
"""This yields each array of a message, with the shape that it must have."""
