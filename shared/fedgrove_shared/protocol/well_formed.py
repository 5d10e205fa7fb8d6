"""What every message from a coordinator is checked for, before a handler sees it.

Each number is finite, and each array is float64 and has the shape that its message declares. An
array that no one declared is refused too, so a new field cannot slip past.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.schema import Packed, Schema
from fedgrove_shared.study.dimensions import Dimensions


class Shaped(Schema):
    """This is a request, or a method's parameters."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        """Yield every array that it holds, at any depth, but for those of packed parameters."""
        return iter(())


def checked_arrays(
    message: Shaped, sizes: Dimensions, parameters: type[Shaped] | None
) -> list[Floats]:
    """Return all the message's arrays, or raise `ValueError` if it is not well formed.

    Whatever it holds packed is read as `parameters`, and is checked in the same way.
    """
    declared = set()
    for array, shape in message.shapes(sizes):
        if array.shape != shape:
            raise ValueError(f"an array has the shape {array.shape}, and not {shape}")
        declared.add(id(array))
    arrays = []
    for leaf in _leaves(message):
        if isinstance(leaf, Packed):
            if parameters is None:
                raise ValueError("this kind of run sends no model")
            arrays += checked_arrays(leaf.unpack(parameters), sizes, None)
        elif isinstance(leaf, np.ndarray):
            if id(leaf) not in declared or leaf.dtype != np.float64:
                raise ValueError("an array is not one that the request declares")
            if not np.isfinite(leaf).all():
                raise ValueError("an array holds a number that is not finite")
            arrays.append(leaf)
        elif isinstance(leaf, float) and not math.isfinite(leaf):
            raise ValueError("a number is not finite")
    return arrays


def _leaves(message: Schema) -> Iterator[object]:
    """Return the arrays and packed records within a message, and any float that may be wrong."""
    pending: list[object] = [message]
    while pending:
        value = pending.pop()
        if isinstance(value, (str, int)):
            continue
        if isinstance(value, (float, np.ndarray)):
            yield value
        elif isinstance(value, (tuple, list)):
            if not _only_finite_floats(value):
                pending += value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, Packed):
            yield value
        elif isinstance(value, Schema):
            pending += (getattr(value, name) for name in type(value).model_fields)


def _only_finite_floats(values: Sequence[Any]) -> bool:
    """Check a long list of knots in one pass, which is much quicker than visiting each."""
    return set(map(type, values)) == {float} and all(map(math.isfinite, values))
