"""The operations in which an outcome type writes its predictions, once for every use.

`Family.formula` takes one value for each task and returns one for each prediction column. It may
use arithmetic and the functions of `Algebra`, and nothing else. With `ARRAYS` a value is a column
of numbers, and the formula predicts. With export's algebra it builds SQL or PMML, and with that of
the printed model it writes itself out as text.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy.special import expit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.privacy.knots import Knots


class Arithmetic(Protocol):
    """The other operand is a value of the same algebra, or a float."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __rsub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __neg__(self) -> Any: ...


Value = TypeVar("Value", bound=Arithmetic)


class Algebra(Protocol[Value]):
    """These are the functions that a formula may call. Each works on one person at a time."""

    def exp(self, x: Value) -> Value:
        """Return exp(x)."""

    def expm1(self, x: Value) -> Value:
        """Return exp(x) − 1."""

    def expit(self, x: Value) -> Value:
        """Return 1 ÷ (1 + exp(−x))."""

    def softplus(self, x: Value) -> Value:
        """Return ln(1 + exp(x))."""

    def at_most(self, x: Value, high: float) -> Value:
        """Return the lesser of x and `high`."""

    def clip(self, x: Value, low: float, high: float) -> Value:
        """Return the nearest value to x from `low` to `high`."""

    def interpolate(self, x: Value, knots: Floats, heights: Floats) -> Value:
        """Return the broken line through (knot, height) at x. It is flat beyond the outer knots."""

    def running_minimum(self, values: Sequence[Value]) -> list[Value]:
        """Return, for each of the values, the least of it and those before it."""

    def running_maximum(self, values: Sequence[Value]) -> list[Value]:
        """Return, for each of the values, the greatest of it and those before it."""

    def blank(self, x: Value) -> Value:
        """Return a missing value in place of x."""


class ArrayAlgebra:
    """A value has one entry for each row, and no row affects how another's is rounded."""

    def exp(self, x: Floats) -> Floats:
        return np.exp(x)

    def expm1(self, x: Floats) -> Floats:
        return np.expm1(x)

    def expit(self, x: Floats) -> Floats:
        return expit(x)

    def softplus(self, x: Floats) -> Floats:
        return BERNOULLI.cumulant(x)

    def at_most(self, x: Floats, high: float) -> Floats:
        return np.minimum(x, high)

    def clip(self, x: Floats, low: float, high: float) -> Floats:
        return x.clip(low, high)

    def interpolate(self, x: Floats, knots: Floats, heights: Floats) -> Floats:
        return Knots(knots).interpolate(x, heights)

    def running_minimum(self, values: Sequence[Floats]) -> list[Floats]:
        return list(accumulate(values, np.minimum))

    def running_maximum(self, values: Sequence[Floats]) -> list[Floats]:
        return list(accumulate(values, np.maximum))

    def blank(self, x: Floats) -> Floats:
        return np.full(len(x), np.nan)


ARRAYS: Algebra[Floats] = ArrayAlgebra()
