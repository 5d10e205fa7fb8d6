"""Three operators that hold whole arrays, for an engine that has them.

| Operator | Operands | `value` |
| --- | --- | --- |
| `interpolate` | A number | The result for a blank, then the knots, then their heights |
| `vector` | Any | |
| `dot` | A step that is a `vector` | A weight for each of its elements |

An interpolation is flat beyond its outer knots.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fedgrove_client.program.terms import Term
from fedgrove_shared.arrays import Floats


class ArrayTerm(Term):
    def evaluate(self, columns: Mapping[str, Floats], rows: int) -> Floats:
        """A `vector` gives elements × rows."""
        values = self._values(columns)
        return np.broadcast_to(values, (*values.shape[:-1], rows))

    def _values(self, columns: Mapping[str, Floats]) -> Floats:
        operands = [operand._values(columns) for operand in self.operands]
        if self.operator == "vector":
            return np.array(np.broadcast_arrays(*operands))
        if self.operator == "dot":
            return np.asarray(self.value @ operands[0])
        knots, heights = np.split(self.value[1:], 2)
        known = np.interp(operands[0], knots, heights)
        return np.asarray(np.where(np.isnan(operands[0]), self.value[0], known))


def interpolate(
    value: Term, knots: Sequence[float], heights: Sequence[float], blank: float
) -> Term:
    return ArrayTerm("interpolate", "number", (value,), np.array([blank, *knots, *heights]))


def vector(elements: Iterable[Term]) -> Term:
    return ArrayTerm("vector", "number", tuple(elements))


def dot(elements: Term, weights: Floats) -> Term:
    return ArrayTerm("dot", "number", (elements,), weights)
