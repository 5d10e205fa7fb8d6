"""From SQL text to an `Expression`. Only what is listed here is allowed, and no SQL is run."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import sqlglot
from sqlglot import exp

from fedgrove_shared.limits import MAX_EXPRESSION, MAX_NESTING
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.study.coercion import (
    BLANK,
    as_kind,
    choice,
    comparison,
    literal,
    lookup,
    ordered,
)
from fedgrove_shared.study.expression import Expression

_DIALECT = "duckdb"
"""This is PostgreSQL's grammar, with the usual spellings of a difference of dates."""
_JULIAN_DAY_OF_EPOCH = 2440587.5

_ARITHMETIC: dict[type, str] = {
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "mod",
    exp.Pow: "power",
    exp.Log: "log",
    exp.Abs: "abs",
    exp.Sqrt: "sqrt",
    exp.Ln: "ln",
    exp.Exp: "exp",
    exp.Floor: "floor",
    exp.Ceil: "ceil",
}
_COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_LOGIC: dict[type, str] = {exp.And: "and", exp.Or: "or", exp.Not: "not"}
_ADVICE: dict[type, str] = {
    exp.Query: "it is a query, and an expression sees one row",
    exp.Window: "it is a window, and an expression sees one row",
    exp.Min: "it is an aggregate. LEAST gives the lowest of one row's values",
    exp.Max: "it is an aggregate. GREATEST gives the highest of one row's values",
    exp.AggFunc: "it is an aggregate, and an expression sees one row",
    exp.Log: "databases differ on its base. Write LN or LOG10",
    exp.Cast: "databases differ on how it rounds. Write ROUND or FLOOR, or cast to REAL or DATE",
    exp.Interval: "add or subtract a number of days",
    exp.DateDiff: "write later - earlier, which gives days",
    exp.Alias: 'put a name that has spaces in "double quotes"',
}


def parse(text: str, scope: Mapping[str, Expression]) -> Expression:
    """`scope` holds the column for each name. A `ValueError` says what is not allowed."""
    return _Translation(scope).of(_syntax_tree(text))


def parse_conditions(text: str, scope: Mapping[str, Expression]) -> dict[str, Expression]:
    """Return each condition that AND joins at the top, under its own text."""
    tree = _syntax_tree(text)
    translation = _Translation(scope)
    parts = list(tree.flatten(unnest=False)) if isinstance(tree, exp.And) else [tree]
    texts = _split_at_and(text)
    named = zip(texts, parts, strict=True) if len(texts) == len(parts) else [(text, tree)]
    return {
        " ".join(words.split()): as_kind("truth", translation.of(part)) for words, part in named
    }


def ambiguities(text: str) -> Iterator[str]:
    """Return the powers in a valid expression that SQL and mathematics read in different ways.

    SQL reads `-m ^ 2` as `(-m) ^ 2`, and `a ^ b ^ c` as `(a ^ b) ^ c`. So does `parse`, since a
    stored study must keep its meaning.
    """
    # The parser gives POWER(-m, 2), which is clear, the same tree as the operator.
    tree = _syntax_tree(re.sub(r"(?i)\bpow(er)?\s*\(", "raised(", text))
    for power in tree.find_all(exp.Pow):
        if isinstance(power.this, exp.Neg):
            yield "a minus sign before a power is ambiguous. Write -(x ^ 2) or (-x) ^ 2"
        elif isinstance(power.this, exp.Pow):
            yield "a power of a power is ambiguous. Write x ^ (y ^ z) or (x ^ y) ^ z"


def sql_name(column: str) -> str:
    """Return a name in quotes, unless it is one word that SQL has no use for."""
    is_word = re.fullmatch(r"[A-Za-z]\w*", column, re.ASCII)
    if is_word and sqlglot.tokenize(column, _DIALECT)[0].token_type.name == "VAR":
        return column
    return str(exp.to_identifier(column, quoted=True).sql(_DIALECT))


def sql_code(level: str) -> str:
    """Return a level as an expression writes it."""
    if re.fullmatch(r"0|[1-9]\d{0,5}", level, re.ASCII):
        return level
    return str(exp.Literal.string(level).sql(_DIALECT))


def _split_at_and(text: str) -> list[str]:
    """The parser keeps no positions, and would write the conditions back in other words."""
    parts: list[list[Any]] = [[]]
    depth = 0
    awaited = 0  # This counts the ANDs that belong to a BETWEEN.
    for token in sqlglot.tokenize(text, _DIALECT):
        kind = token.token_type.name
        depth += {"L_PAREN": 1, "CASE": 1, "R_PAREN": -1, "END": -1}.get(kind, 0)
        if not depth:
            awaited += {"BETWEEN": 1, "AND": -1}.get(kind, 0)
        if awaited < 0:
            parts = [*parts, []]
            awaited = 0
        else:
            parts[-1].append(token)
    return [text[tokens[0].start : tokens[-1].end + 1] for tokens in parts if tokens]


def _syntax_tree(text: str) -> Any:
    if len(text) > MAX_EXPRESSION:
        raise ValueError(f"{len(text):,} characters, and the limit is {MAX_EXPRESSION:,}")
    try:
        trees = sqlglot.parse(text, dialect=_DIALECT)
    except sqlglot.ParseError as error:
        near = next(iter(error.errors), {}).get("highlight")
        where = f", near {near!r}" if near else ""
        raise ValueError(f"it is not one scalar SQL expression{where}") from None
    except Exception:  # noqa: BLE001  (a function with wrong arguments can raise anything)
        raise ValueError("it is not valid SQL. Check its quotes, brackets and arguments") from None
    if len(trees) != 1 or trees[0] is None:
        raise ValueError("write one SQL expression")
    return trees[0]


class _Translation:
    def __init__(self, scope: Mapping[str, Expression]) -> None:
        self._scope = scope
        self._depth = 0

    def of(self, node: Any) -> Expression:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ValueError(f"it is over {MAX_NESTING} steps deep. Split it over several lines")
        result = self._translated(node)
        self._depth -= 1
        if result is None:
            reasons = (words for kind, words in _ADVICE.items() if isinstance(node, kind))
            reason = next(
                reasons, "only arithmetic, comparisons and CASE over one row's values are"
            )
            shown = node.sql(comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE)
            raise ValueError(f"{shown[:60]} is not allowed: {reason}")
        if result.size > MAX_EXPRESSION:
            raise ValueError("it has too many steps. Split it over several lines")
        return _not(result) if node.args.get("negate") else result

    def _translated(self, node: Any) -> Expression | None:
        """Each pattern counts the node's parts, so that none can be passed over."""
        kind = type(node)
        match node, list(node.iter_expressions()):
            case exp.Paren(), [inner]:
                return self.of(inner)
            case exp.Column(), [exp.Identifier() as name]:
                return self._column(name.name, name.quoted)
            case exp.Null(), []:
                return BLANK
            case exp.Boolean(), []:
                return literal(bool(node.this))
            case exp.Literal(), [] if node.is_string:
                return literal(node.name)
            case exp.Literal(), [] if math.isfinite(float(node.name)):
                return literal(float(node.name))
            case exp.Neg(), [operand]:
                return _negative(as_kind("number", self.of(operand)))
            case exp.Add() | exp.Sub(), [_, _]:
                sign = "+" if kind is exp.Add else "-"
                return _sum(sign, self.of(node.this), self.of(node.expression))
            case _, parts if kind in _ARITHMETIC and len(parts) == _arity(node):
                return _arithmetic(_ARITHMETIC[kind], *self._all(node.this, node.expression))
            case exp.Round(), [number, *places] if len(places) < 2:
                return _rounded(*self._all(number, *places))
            case exp.Sign(), [operand]:
                number = self.of(operand)
                zero = literal(0.0)
                return _arithmetic(
                    "-", comparison(">", number, zero), comparison("<", number, zero)
                )
            case exp.Least() | exp.Greatest(), parts:
                return choice(node.key, (), ordered(self._all(*parts)))
            case _, [_, _] if kind in _COMPARISONS:
                return comparison(_COMPARISONS[kind], *self._all(node.this, node.expression))
            case _, parts if kind in _LOGIC:
                parts = node.flatten() if len(parts) > 1 else parts
                return _logic(_LOGIC[kind], *self._all(*parts))
        return self._predicate(node) or self._conditional(node) or self._conversion(node)

    def _predicate(self, node: Any) -> Expression | None:
        match node, list(node.iter_expressions()):
            case exp.Between(), [_, _, _] if not node.args.get("symmetric"):
                value, low, high = self._all(node.this, node.args["low"], node.args["high"])
                return _logic("and", comparison(">=", value, low), comparison("<=", value, high))
            case exp.In(), [_, *listed] if listed and listed == node.expressions:
                value = self.of(node.this)
                return _logic(
                    "or",
                    *(comparison("=", value, listed_value) for listed_value in self._all(*listed)),
                )
            case exp.In(), [_, query]:
                self.of(query)
            case exp.Is(), [operand, exp.Null()]:
                return _is_null(self.of(operand))
            case exp.Is(), [operand, exp.Boolean() as truth]:
                return _same(as_kind("truth", self.of(operand)), self.of(truth))
            case exp.NullSafeEQ(), [left, right]:
                return _same(*self._all(left, right))
            case exp.NullSafeNEQ(), [left, right]:
                return _not(_same(*self._all(left, right)))
            case exp.Like(), [operand, exp.Literal(is_string=True) as pattern]:
                wild = {"%": "*", "_": "?"}
                glob = re.sub(
                    r"[%_*?[]", lambda sign: wild.get(sign[0], f"[{sign[0]}]"), pattern.name
                )
                text = as_kind("text", self.of(operand))
                return lookup(text, "truth", lambda level: fnmatchcase(level, glob))
        return None

    def _conditional(self, node: Any) -> Expression | None:
        match node, list(node.iter_expressions()):
            case exp.Coalesce(), parts:
                return choice("coalesce", (), self._all(*parts))
            case exp.Nullif(), [left, right]:
                value = self.of(left)
                return choice("case", [comparison("=", value, self.of(right))], [BLANK, value])
            case exp.If(), [condition, *results] if len(results) == 2:
                return choice("case", [self.of(condition)], self._all(*results))
            case exp.Case(), _:
                branches = node.args["ifs"]
                otherwise = node.args.get("default") or exp.Null()
                conditions = self._all(*(branch.this for branch in branches))
                if node.this is not None:
                    value = self.of(node.this)
                    conditions = [comparison("=", value, option) for option in conditions]
                results = self._all(*(branch.args["true"] for branch in branches), otherwise)
                return choice("case", conditions, results)
        return None

    def _conversion(self, node: Any) -> Expression | None:
        match node, list(node.iter_expressions()):
            case exp.Cast(), [operand, _] if node.is_type("float", "double"):
                return as_kind("number", self.of(operand))
            case exp.Cast(), [operand, _] if node.is_type(*exp.DataType.INTEGER_TYPES):
                value = self.of(operand)
                whole = value.kind == "truth" or value.operator in ("floor", "ceil")
                return as_kind("number", value) if whole else None
            case exp.Cast(), [operand, _] if node.is_type("date"):
                return self._date(operand)
            case exp.Date(), [operand]:
                return self._date(operand)
            case exp.Lower() | exp.Upper(), [operand]:
                return lookup(as_kind("text", self.of(operand)), "text", getattr(str, node.key))
            case exp.Year() | exp.Month() | exp.Day(), [operand]:
                return Expression(node.key, "number", (self._date(operand),))
            case exp.Extract(), [unit, operand] if _unit(unit) in ("year", "month", "day"):
                return Expression(_unit(unit), "number", (self._date(operand),))
            case exp.Interval(), [exp.Literal() as days, unit] if _unit(unit) == "day":
                return as_kind("number", literal(days.name))
            case exp.DateDiff(), [_, _, _] if _unit(node.args["unit"]) == "day":
                return _sum("-", self._date(node.this), self._date(node.expression))
            case exp.Anonymous(), [operand] if node.name.lower() == "julianday":
                return Expression(
                    "+", "number", (self._date(operand), literal(_JULIAN_DAY_OF_EPOCH))
                )
        return None

    def _all(self, *nodes: Any) -> list[Expression]:
        return [self.of(node) for node in nodes if node is not None]

    def _date(self, node: Any) -> Expression:
        return as_kind("date", self.of(node))

    def _column(self, name: str, quoted: bool) -> Expression:
        alike = [known for known in self._scope if not quoted and known.lower() == name.lower()]
        if name in self._scope or len(alike) == 1:
            return self._scope[name if name in self._scope else alike[0]]
        hint = suggestion(name, self._scope) or (". Text goes in 'single quotes'" if quoted else "")
        raise ValueError(
            f"{name!r} is not a feature, an input or an earlier line of [derived]{hint}"
        )


def _arity(node: Any) -> int:
    return 2 if isinstance(node, exp.Binary | exp.Log) else 1


def _unit(node: Any) -> str:
    return str(node.name).lower().removesuffix("s")


def _arithmetic(name: str, *operands: Expression) -> Expression:
    return Expression(name, "number", tuple(as_kind("number", operand) for operand in operands))


def _negative(number: Expression) -> Expression:
    if number.operator == "literal" and not number.is_blank:
        return replace(number, value=-number.value)
    return _arithmetic("-", literal(0.0), number)


def _rounded(number: Expression, places: Expression = literal(0.0)) -> Expression:  # noqa: B008
    if places.operator != "literal" or places.value not in range(-15, 16):
        raise ValueError("ROUND takes a whole number of places, up to 15")
    return _arithmetic("round", number, places)


def _sum(sign: str, left: Expression, right: Expression) -> Expression:
    """A date less a date is days, and a date moved by days is a date."""
    if "date" not in (left.kind, right.kind):
        return _arithmetic(sign, left, right)
    if sign == "-" and right.kind in ("date", "text"):
        return Expression(sign, "number", ordered((left, right)))
    if sign == "+" and right.kind == "date":
        left, right = right, left
    return Expression(sign, "date", (left, as_kind("number", right)))


def _logic(name: str, *operands: Expression) -> Expression:
    return Expression(name, "truth", tuple(as_kind("truth", operand) for operand in operands))


def _not(condition: Expression) -> Expression:
    return _logic("not", condition)


def _is_null(value: Expression) -> Expression:
    return Expression("is_null", "truth", (value,))


def _same(left: Expression, right: Expression) -> Expression:
    """Return whether the two are equal, or are both blank."""
    both_blank = _logic("and", _is_null(left), _is_null(right))
    return choice("coalesce", (), [comparison("=", left, right), both_blank])
