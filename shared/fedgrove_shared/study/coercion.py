"""Which kinds of value an operator takes, and how a value of one kind serves as another."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from fedgrove_shared.spelling import is_number, level_codebook, suggestion
from fedgrove_shared.study.expression import Expression, Kind
from fedgrove_shared.variables import Binary, Date, Declared, Number, Ordinal

EPOCH = date(1970, 1, 1)
BLANK = Expression("literal", "number")

_WORDS = {"number": "a number", "truth": "a condition", "text": "text", "date": "a date"}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def literal(value: float | str | bool) -> Expression:
    if isinstance(value, str):
        return Expression("literal", "text", value=value, levels=(value,))
    return Expression("literal", "truth" if isinstance(value, bool) else "number", value=value)


def column(name: str, variable: Declared | Date) -> Expression:
    if isinstance(variable, Number | Date):
        return Expression("column", variable.type, value=name)
    if isinstance(variable, Binary):
        return Expression("column", "truth", value=name)
    return Expression("column", "text", (), name, variable.levels, isinstance(variable, Ordinal))


def lookup(text: Expression, kind: Kind, result: Callable[[str], object]) -> Expression:
    """Text has few values, so any function of it is a table."""
    table = tuple((level, result(level)) for level in text.levels)
    levels = tuple(dict.fromkeys(str(value) for _, value in table)) if kind == "text" else ()
    return Expression("lookup", kind, (text,), table, levels)


def as_kind(kind: Kind, expression: Expression) -> Expression:
    if expression.kind == kind:
        return expression
    if expression.is_blank:
        return replace(expression, kind=kind)
    if (kind, expression.kind) == ("number", "truth"):
        return Expression("number", kind, (expression,))
    if kind == "number" and _is_numeric(expression):
        return lookup(expression, kind, float)
    if expression.kind == "text" and expression.operator == "literal":
        if kind == "date":
            return Expression("literal", kind, value=_days(expression.value))
        if kind == "truth":
            return literal(bool(_position(expression.value, ("no", "yes"))))
    name = repr(expression.value) if expression.operator in ("column", "literal") else "a part"
    raise ValueError(f"{name} is {_WORDS[expression.kind]}, where {_WORDS[kind]} is needed")


def of_one_kind(expressions: Sequence[Expression]) -> tuple[Expression, ...]:
    kinds = {expression.kind for expression in expressions if not expression.is_blank}
    order: tuple[Kind, ...] = ("date", "number", "truth", "text")
    kind = next((kind for kind in order if kind in kinds), BLANK.kind)
    return tuple(as_kind(kind, expression) for expression in expressions)


def ordered(expressions: Sequence[Expression]) -> tuple[Expression, ...]:
    """Return the operands as numbers or dates.

    Text has no order but an ordinal's, since databases differ on it.
    """
    kind: Kind = "date" if any(part.kind == "date" for part in expressions) else "number"
    return tuple(as_kind(kind, expression) for expression in expressions)


def choice(
    name: str, conditions: Sequence[Expression], results: Sequence[Expression]
) -> Expression:
    """Return an operator that gives one of `results`. Each condition goes before its own."""
    results = of_one_kind(results)
    truths = (as_kind("truth", condition) for condition in conditions)
    pairs = [part for pair in zip(truths, results, strict=False) for part in pair]
    levels = tuple(dict.fromkeys(level for result in results for level in result.levels))
    return Expression(name, results[0].kind, (*pairs, *results[len(conditions) :]), None, levels)


def comparison(sign: str, left: Expression, right: Expression) -> Expression:
    if left.is_blank or right.is_blank:
        return as_kind("truth", BLANK)
    if left.operator == "literal" and right.operator != "literal":
        return comparison(_MIRRORED.get(sign, sign), right, left)
    equality = sign in ("=", "<>")
    by_level = equality or (left.ordered and not _is_numeric(left))
    if by_level and left.kind == "text" and left.operator != right.operator == "literal":
        wanted = _position(_code(right.value), left.levels)
        return lookup(
            left, "truth", lambda level: _COMPARISONS[sign](left.levels.index(level), wanted)
        )
    if equality:
        return Expression(sign, "truth", of_one_kind((left, right)))
    if by_level and right.ordered and left.levels == right.levels:
        left, right = (lookup(side, "number", left.levels.index) for side in (left, right))
    return Expression(sign, "truth", ordered((left, right)))


def as_declared(expression: Expression, variable: Declared) -> Expression:
    """A number that is none of the variable's levels gives a blank, which the reader refuses."""
    like = column("", variable)
    if like.kind == "number" or like.kind == expression.kind == "truth":
        return as_kind(like.kind, expression)
    assert not isinstance(variable, Number)
    results = (False, True) if isinstance(variable, Binary) else variable.levels
    codes: Sequence[float | str] = expression.levels
    if expression.kind == "truth":
        expression = as_kind("number", expression)
        codes = (0.0, 1.0)
    elif expression.kind != "text":
        book = level_codebook(variable.levels)
        numbers = sorted({float(code) for code in (*variable.levels, "0", "1") if is_number(code)})
        codes = [number for number in numbers if _code(number) in book]
        expression = as_kind("number" if codes else "text", expression)
    table = tuple((code, results[_position(_code(code), variable.levels)]) for code in codes)
    return replace(like, operator="lookup", operands=(expression,), value=table)


def _is_numeric(expression: Expression) -> bool:
    return expression.kind == "text" and all(map(is_number, expression.levels))


def _code(value: float | str) -> str:
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")


def _position(code: str, levels: tuple[str, ...]) -> int:
    if (position := level_codebook(levels).get(code)) is None:
        hint = suggestion(code, levels)
        raise ValueError(f"{code!r} is not one of the levels {', '.join(levels[:12])}{hint}")
    return position


def _days(text: str) -> float:
    try:
        return float((date.fromisoformat(text) - EPOCH).days)
    except ValueError:
        raise ValueError(f"{text!r} is not a date, such as '2024-01-31'") from None
