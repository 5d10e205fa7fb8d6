"""A scalar expression over one row, as a typed tree of a few operators, and its value.

Values follow ISO/IEC 9075 with every number in double precision. An operator gives a blank if an
operand is blank, but for `and` and `or` (three-valued logic), `is_null`, `coalesce` and `case`.
A result that is not a finite number, such as a division by zero, is blank too.

| Operator | Operands | Note |
| --- | --- | --- |
| `column` | | `value` is its name |
| `literal` | | `value` is a number, a level, or None for a blank |
| `lookup` | 1 | `value` pairs each level or number with its result. Any other gives a blank. |
| `+ - * / power` | 2 | |
| `mod` | 2 | It has the sign of the first |
| `log` | 2 | The base, then the number |
| `round` | 2 | Half away from zero, to the second's number of places |
| `abs sqrt ln exp floor ceil` | 1 | |
| `least greatest coalesce and or` | Any | |
| `= <> < <= > >=` | 2 | Text has only the first two |
| `not is_null` | 1 | |
| `case` | Odd | Condition, result, condition, result, ..., and the result otherwise |
| `number` | 1 | A truth value as 0 or 1 |
| `year month day` | 1 | Of a date |

A date is its number of days since 1970-01-01, so dates need no arithmetic of their own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from fedgrove_shared.arrays import Floats

Kind = Literal["number", "truth", "text", "date"]


@dataclass(frozen=True, eq=False)
class Expression:
    operator: str
    kind: Kind
    operands: tuple["Expression", ...] = ()
    value: Any = None
    levels: tuple[str, ...] = ()
    """These are the values that text can have. In an array, text is its position among them."""
    ordered: bool = False
    """This says whether the levels run from lowest to highest."""

    @cached_property
    def columns(self) -> frozenset[str]:
        if self.operator == "column":
            return frozenset({self.value})
        return frozenset().union(*(operand.columns for operand in self.operands))

    @cached_property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    @property
    def is_blank(self) -> bool:
        return self.operator == "literal" and self.value is None

    def evaluate(self, columns: Mapping[str, Floats], rows: int) -> Floats:
        """In `columns` and in the result, a blank is NaN and a truth value is 0 or 1."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._values(columns), rows) + 0.0

    def _values(self, columns: Mapping[str, Floats]) -> Floats:
        if self.operator == "column":
            return columns[self.value]
        if self.operator == "literal":
            return np.array([self._stored(self.value)])
        if self.operator == "lookup":
            (operand,) = self.operands
            table = {operand._stored(key): self._stored(result) for key, result in self.value}
            return _by_distinct(lambda key: table.get(key, np.nan))(operand._values(columns))
        operands = self._operand_values(columns)
        if self.operator == "case":
            return _case(operands, len(self.operands) // 2)
        if self.operator in _FOLDS:
            return reduce(_FOLDS[self.operator], operands)
        if self.operator == "is_null":
            return np.isnan(next(operands)).astype(float)
        values = list(operands)
        result = _STRICT[self.operator](*values)
        known = reduce(np.logical_and, map(np.isfinite, [*values, result]))
        return np.where(known, result, np.nan)

    def _operand_values(self, columns: Mapping[str, Floats]) -> Iterator[Floats]:
        """Yield the operands in turn, to save memory, with all text as positions in one list."""
        texts = (level for part in (self, *self.operands) for level in part.levels)
        common = {level: position for position, level in enumerate(dict.fromkeys(texts))}
        for operand in self.operands:
            values = operand._values(columns)
            if operand.kind == "text":
                positions = np.array([*map(common.get, operand.levels), np.nan], float)
                values = positions[np.nan_to_num(values, nan=-1).astype(int)]
            yield values

    def _stored(self, value: str | float | None) -> float:
        if value is None:
            return np.nan
        return float(self.levels.index(value) if isinstance(value, str) else value)


def _case(operands: Iterator[Floats], branches: int) -> Floats:
    result = np.array([np.nan])
    undecided = np.array([True])
    for _ in range(branches):
        taken = undecided & (next(operands) == 1)
        result = np.where(taken, next(operands), result)
        undecided = undecided & ~taken
    return np.where(undecided, next(operands), result)


def _by_distinct(function: Callable[..., float]) -> Callable[..., Floats]:
    """Vectorise a function of one or two numbers, by a call for each distinct complete row."""

    def apply(*operands: Floats) -> Floats:
        # A complex number holds a pair, and sorts much faster than rows do.
        pairs = operands[0] + 1j * operands[-1]
        distinct, positions = np.unique(pairs, return_inverse=True)
        results = [
            np.nan if pair != pair else function(*(pair.real, pair.imag)[: len(operands)])
            for pair in distinct.tolist()
        ]
        return np.array(results, float)[positions]

    return apply


_DIGITS = Context(prec=20, traps=[])
"""Logarithms and powers are worked out in decimal, since C libraries differ in their last bit.
Decimals do not."""


def _in_decimals(function: Callable[..., Decimal]) -> Callable[..., Floats]:
    return _by_distinct(lambda *numbers: float(function(*map(_DIGITS.create_decimal, numbers))))


def _power(base: Floats, exponent: Floats) -> Floats:
    """Squares are common, and quicker as products. Each row chooses for itself, since the two ways
    can differ in the last bit and no row's value may depend on another row."""
    others = _in_decimals(_DIGITS.power)(np.where(exponent == 2, 1.0, base), exponent)
    return np.select([exponent == 0, exponent == 2], [1.0, base * base], others)


def _log(base: Decimal, number: Decimal) -> Decimal:
    return _DIGITS.divide(_DIGITS.ln(number), _DIGITS.ln(base)) if base else Decimal("NaN")


def _round(number: float, places: float) -> float:
    """Round the number as it is written, so that 2.675 becomes 2.68."""
    shifted = _DIGITS.scaleb(Decimal(repr(number)), int(places))
    return float(_DIGITS.scaleb(shifted.to_integral_value(ROUND_HALF_UP), -int(places)))


def _calendar(days: Floats, unit: str) -> Any:
    return np.floor(days).astype("datetime64[D]").astype(f"datetime64[{unit}]")


_STRICT: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "mod": np.fmod,
    "power": _power,
    "log": _in_decimals(_log),
    "round": _by_distinct(_round),
    "abs": np.abs,
    "sqrt": np.sqrt,
    "ln": _in_decimals(_DIGITS.ln),
    "exp": _in_decimals(_DIGITS.exp),
    "floor": np.floor,
    "ceil": np.ceil,
    "=": np.equal,
    "<>": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "not": lambda truth: 1 - truth,
    "number": lambda truth: truth,
    "year": lambda days: _calendar(days, "Y").astype(float) + 1970,
    "month": lambda days: _calendar(days, "M").astype(float) % 12 + 1,
    "day": lambda days: (_calendar(days, "D") - _calendar(days, "M")).astype(float) + 1,
}
_FOLDS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "least": np.minimum,
    "greatest": np.maximum,
    "coalesce": lambda first, second: np.where(np.isnan(first), second, first),
    "and": lambda first, second: np.where((first == 0) | (second == 0), 0.0, first * second),
    "or": lambda first, second: np.where((first == 1) | (second == 1), 1.0, first + second),
}
