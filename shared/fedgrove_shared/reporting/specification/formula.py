"""An outcome type's formula as text, for a type whose steps the page does not put in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.family import Family, Task
from fedgrove_shared.reporting.specification.digits import exactly


class Binding(IntEnum):
    """An operand is put in brackets if it binds less tightly than its operator needs."""

    SUM = 1
    PRODUCT = 2
    WHOLE = 3


@dataclass(frozen=True)
class Written:
    """This is a formula in the notation of a textbook."""

    text: str
    binding: Binding = Binding.WHOLE

    def __add__(self, other: "Written | float") -> "Written":
        return Written(f"{self.text} + {_operand(other, Binding.SUM)}", Binding.SUM)

    def __sub__(self, other: "Written | float") -> "Written":
        return Written(f"{self.text} − {_operand(other, Binding.PRODUCT)}", Binding.SUM)

    def __rsub__(self, other: float) -> "Written":
        return Written(exactly(other)) - self

    def __mul__(self, other: "Written | float") -> "Written":
        return self._product("×", other)

    def __truediv__(self, other: "Written | float") -> "Written":
        return self._product("÷", other)

    def __neg__(self) -> "Written":
        return Written(f"−{_operand(self, Binding.WHOLE)}", Binding.PRODUCT)

    def _product(self, sign: str, other: "Written | float") -> "Written":
        text = f"{_operand(self, Binding.PRODUCT)} {sign} {_operand(other, Binding.WHOLE)}"
        return Written(text, Binding.PRODUCT)


class WrittenAlgebra:
    """In this `Algebra`, each function writes itself out."""

    def exp(self, x: Written) -> Written:
        return _call("exp", x)

    def expm1(self, x: Written) -> Written:
        return self.exp(x) - 1

    def expit(self, x: Written) -> Written:
        return Written("1") / (self.exp(-x) + 1)

    def softplus(self, x: Written) -> Written:
        return _call("ln", self.exp(x) + 1)

    def at_most(self, x: Written, high: float) -> Written:
        return _call("min", x, high)

    def clip(self, x: Written, low: float, high: float) -> Written:
        return _call("min", _call("max", x, low), high)

    def interpolate(self, x: Written, knots: Floats, heights: Floats) -> Written:
        points = zip(knots.tolist(), heights.tolist(), strict=True)
        return _call("interpolate", x, *(_call("", knot, height) for knot, height in points))

    def running_minimum(self, values: Sequence[Written]) -> list[Written]:
        return _running("min", values)

    def running_maximum(self, values: Sequence[Written]) -> list[Written]:
        return _running("max", values)

    def blank(self, x: Written) -> Written:
        return Written("blank")


def written_formulas(name: str, outcome: Family, nuisance: Floats) -> dict[str, str]:
    """Return each prediction column's formula, in the printed linear predictors L[task]."""
    linear = [_linear_predictor(task) for task in outcome.tasks(name)]
    formulas = [formula.text for formula in outcome.formula(WrittenAlgebra(), linear, nuisance)]
    return dict(zip(outcome.prediction_columns(name), formulas, strict=True))


def _linear_predictor(task: Task) -> Written:
    """Return the linear predictor in terms of the printed L, which is in the task's unit."""
    printed = Written(f"L[{task.name}]")
    origin, span = task.line
    return printed if task.line == (0, 1) else (printed - origin) / span


def _operand(value: Written | float, least: Binding) -> str:
    if not isinstance(value, Written):
        return exactly(value)
    return value.text if value.binding >= least else f"({value.text})"


def _call(function: str, *arguments: Written | float) -> Written:
    return Written(f"{function}({', '.join(_operand(value, Binding.SUM) for value in arguments)})")


def _running(function: str, values: Sequence[Written]) -> list[Written]:
    return [values[0], *(_call(function, *values[:end]) for end in range(2, len(values) + 1))]
