"""Arithmetic that every database and every PMML engine does alike.

Every value is a number or a blank: a level is its position, and a date its days since 1970.
Conditions occur only in `case`. Engines differ on blanks, so only `is_null` may be given one.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Self, TypeAlias

from fedgrove_shared.study.expression import Expression

Operand: TypeAlias = "Term | float"
Define: TypeAlias = Callable[["Term"], "Term"]
"""This makes a step of a term."""

_TERMS_IN_BRACKET = 32
"""A longer sum is bracketed, since parsers limit the depth of an expression."""


class Term(Expression):
    @classmethod
    def of(cls, operator: str, *operands: Expression | float) -> Self:
        parts = (part if isinstance(part, Expression) else as_term(part) for part in operands)
        return cls(operator, "number", tuple(parts))

    def __add__(self, other: Operand) -> "Term":
        return Term.of("+", self, other)

    def __sub__(self, other: Operand) -> "Term":
        return Term.of("-", self, other)

    def __rsub__(self, other: float) -> "Term":
        return Term.of("-", other, self)

    def __neg__(self) -> "Term":
        return 0 - self

    def __mul__(self, other: Operand) -> "Term":
        return Term.of("*", self, other)

    def __truediv__(self, other: Operand) -> "Term":
        return Term.of("/", self, other)

    def __lt__(self, other: Operand) -> "Term":
        return Term.of("<", self, other)

    def __le__(self, other: Operand) -> "Term":
        return Term.of("<=", self, other)

    def __gt__(self, other: Operand) -> "Term":
        return Term.of(">", self, other)

    def __ge__(self, other: Operand) -> "Term":
        return Term.of(">=", self, other)

    def __and__(self, other: "Term") -> "Term":
        return Term.of("and", self, other)

    def equals(self, other: Operand) -> "Term":
        return Term.of("=", self, other)

    def is_null(self) -> "Term":
        return Term.of("is_null", self)

    def floor(self) -> "Term":
        return Term.of("floor", self)

    def lookup(self, table: Mapping[int, float] | Mapping[float, float]) -> "Term":
        """A value that is not in the table gives a blank."""
        pairs = tuple((float(key), float(result)) for key, result in table.items())
        return Term("lookup", "number", (self,), pairs) if pairs else BLANK


BLANK = Term("literal", "number")


def as_term(operand: Operand) -> Term:
    return operand if isinstance(operand, Term) else Term("literal", "number", value=float(operand))


def case(*branches: tuple[Term, Operand], otherwise: Operand) -> Term:
    """Conditions are tried in turn, and nothing after the one that holds is worked out."""
    parts = [part for branch in branches for part in branch]
    last = as_term(otherwise)
    if not parts:
        return last
    return Term.of("case", *parts, *(last.operands if last.operator == "case" else [last]))


def total(operands: Iterable[Operand]) -> Term:
    terms = [*map(as_term, operands)] or [as_term(0)]
    if len(terms) <= _TERMS_IN_BRACKET:
        return reduce(add, terms)
    starts = range(0, len(terms), _TERMS_IN_BRACKET)
    return total(total(terms[start : start + _TERMS_IN_BRACKET]) for start in starts)


def clip(value: Term, low: float, high: float) -> Term:
    return case((value < low, low), (value > high, high), otherwise=value)


def interpolated(value: Term, knots: Iterable[float], heights: Iterable[float]) -> Term:
    """Return the broken line through (knot, height), which is flat beyond the outer knots."""
    points = list(zip(knots, heights, strict=True))
    branches: list[tuple[Term, Operand]] = (
        [(value <= points[0][0], points[0][1])] if points[1:] else []
    )
    for (start, low), (end, high) in pairwise(points):
        if start < end:
            ramp = low if low == high else (value - start) * ((high - low) / (end - start)) + low
            branches.append((value < end, ramp))
    return case(*branches, otherwise=points[-1][1])
