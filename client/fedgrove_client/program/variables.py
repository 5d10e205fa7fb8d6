"""From a table's columns to the study's features, by way of `[derived]`.

`fedgrove_shared.study.expression` defines the operators. Here each one's blanks are spelt out.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial, reduce

from fedgrove_client.program.calendar import days_of, parts_of
from fedgrove_client.program.steps import UNREADABLE, Program
from fedgrove_client.program.terms import BLANK, Term, as_term, case, clip, total
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Date, Number

_ARITHMETIC = ("+", "-", "*", "number")
_MAX_DEPTH = 12
"""Arithmetic may nest this deeply within one step. SQLite's parser takes about 30 brackets inside
each other."""
_MAX_EXPONENT = math.log(sys.float_info.max)
_MIN_EXPONENT = math.log(sys.float_info.min)
"""PostgreSQL stops with an error where a result is too small to hold."""
_LENIENT = ("literal", "is_null", "coalesce", "case", "and", "or")


def values_of(program: Program, study: Study, names: Sequence[str]) -> tuple[list[Term], Term]:
    """Return the variables, and a count of the values for which `predict` would refuse the row."""
    values = program.variables
    checks = program.checks
    unreadable = list[Term]()
    for column in study.derivation.sources(names):
        values[column], fault = _read(program, column)
        unreadable.append(fault)
    any_unreadable = program.define("unreadable", total(unreadable))
    needed = study.derivation.needed_for(names)
    for name, formula in study.derivation.formulas.items():
        if name not in needed:
            continue
        translation = _FormulaSteps(program, values, name)
        values[name] = program.define(name, translation.step(formula))
        if name in study.features and formula.operator == "lookup":
            no_level = case((values[name].is_null(), 1), otherwise=0)
            code = translation.step(formula.operands[0])
            checks[name] = case((code.is_null(), 0), otherwise=no_level)
    for name, value in values.items():
        if isinstance(variable := study.variables.get(name), Number):
            low, high = variable.range
            outside = [(value.is_null(), 0), (value < low, 1), (value > high, 1)]
            checks[name] = case(*outside, otherwise=0)
    faults = program.define("faults", total([any_unreadable, *checks.values()]))
    return [values[name] for name in names], faults


def _read(program: Program, column: str) -> tuple[Term, Term]:
    """Return a column's value, and 1 where its cell cannot be read."""
    cell, source = program.read(column)
    define = partial(program.define, column)
    if isinstance(source.variable, Date):
        digits = define(case((cell.is_null(), 0), otherwise=clip(cell, 0, 1e8)))
        cell = define(case((cell.is_null(), BLANK), otherwise=days_of(digits, define, UNREADABLE)))
    # As numbers too, since a database may write the code 99 as 99.00.
    codes = source.missing_numbers if isinstance(source.variable, Number) else []
    blank = [cell.is_null(), cell < UNREADABLE / 2, *map(cell.equals, codes)]
    value = define(case(*((test, BLANK) for test in blank), otherwise=cell))
    return value, case((blank[0], 0), (blank[1], 1), otherwise=0)


class _FormulaSteps:
    def __init__(self, program: Program, values: dict[str, Term], hint: str) -> None:
        self._program = program
        self._values = values
        self._hint = hint
        self._steps: dict[Expression, Term] = {}

    def step(self, node: Expression) -> Term:
        """Return a step or a constant. A truth value is 0 or 1."""
        if node.operator == "column":
            return self._values[node.value]
        if node.operator == "literal" and not node.is_blank:
            return as_term(_stored(node, node.value))
        if node not in self._steps:
            blank_if: list[Term] = []
            term = self._known(node, blank_if) if node.operator not in _LENIENT else self._any(node)
            guards = {(test.operator, *map(_identity, test.operands)): test for test in blank_if}
            self._steps[node] = self._define(
                case(*((test, BLANK) for test in guards.values()), otherwise=term)
            )
        return self._steps[node]

    def _define(self, term: Term) -> Term:
        return self._program.define(self._hint, term)

    def _operands(self, node: Expression) -> list[Term]:
        """Return the operands, with all text as positions in one list that starts with the node's
        levels.
        """
        texts = (level for part in (node, *node.operands) for level in part.levels)
        common = {level: position for position, level in enumerate(dict.fromkeys(texts))}
        operands = []
        for operand in node.operands:
            value = self.step(operand)
            table = {position: common[level] for position, level in enumerate(operand.levels)}
            if any(old != new for old, new in table.items()):
                value = self._define(value)
                value = self._define(case((value.is_null(), BLANK), otherwise=value.lookup(table)))
            operands.append(value)
        return operands

    def _any(self, node: Expression) -> Term:
        """Translate one of the operators that can give a value for a blank operand."""
        operands = self._operands(node)
        match node.operator:
            case "is_null":
                return case((operands[0].is_null(), 1), otherwise=0)
            case "coalesce":
                known = ((Term.of("not", value.is_null()), value) for value in operands[:-1])
                return case(*known, otherwise=operands[-1])
            case "case":
                pairs = zip(operands[::2], operands[1::2], strict=False)
                return case(
                    *((_is(1, test), result) for test, result in pairs), otherwise=operands[-1]
                )
            case "and" | "or":
                decisive = 1.0 if node.operator == "or" else 0.0
                return case(
                    *((_is(decisive, value), decisive) for value in operands),
                    *((value.is_null(), BLANK) for value in operands),
                    otherwise=1 - decisive,
                )
        return BLANK

    def _inline(self, node: Expression, blank_if: list[Term], depth: int) -> Term:
        if node.operator in _ARITHMETIC and depth < _MAX_DEPTH:
            return self._known(node, blank_if, depth)
        value = self.step(node)
        if value.operator == "column":
            blank_if.append(value.is_null())
        return value

    def _known(self, node: Expression, blank_if: list[Term], depth: int = 0) -> Term:
        """Return the value where none of the conditions holds that this adds to `blank_if`."""
        name = node.operator
        if name in _ARITHMETIC:
            parts = [self._inline(operand, blank_if, depth + 1) for operand in node.operands]
            return parts[0] if name == "number" else Term.of(name, *parts)
        operands = [self.step(*node.operands)] if name == "lookup" else self._operands(node)
        if all(operand.operator == "literal" for operand in operands):
            # A database works out a constant before it looks at the guards.
            operands[0] = self._define(operands[0])
        blank_if += [operand.is_null() for operand in operands if operand.operator == "column"]
        x = operands[0]
        y = operands[-1]
        match name:
            case "lookup":
                return x.lookup(
                    {_stored(node.operands[0], k): _stored(node, v) for k, v in node.value}
                )
            case "=" | "<>" | "<" | "<=" | ">" | ">=":
                return case((Term.of(name, x, y), 1), otherwise=0)
            case "not":
                return 1 - x
            case "least" | "greatest":
                sign = "<=" if name == "least" else ">="
                return reduce(lambda best, value: self._better(sign, best, value), operands)
            case "/" | "mod":
                blank_if.append(y.equals(0))
                size = Term.of("abs", x / y).floor() * Term.of("abs", y)
                return x / y if name == "/" else case((x < 0, x + size), otherwise=x - size)
            case "sqrt" | "ln":
                blank_if.append(x < 0 if name == "sqrt" else x <= 0)
            case "log":
                blank_if += [x <= 0, x.equals(1), y <= 0]
                ratio = Term.of("ln", y) / Term.of("ln", x)
                whole = (ratio + 0.5).floor()  # or the logarithm of 1000 would be just under 3
                return case((Term.of("power", x, whole).equals(y), whole), otherwise=ratio)
            case "exp":
                return _exponential(x, Term.of("exp", x))
            case "power":
                blank_if += [x.equals(0) & (y < 0), (x < 0) & (y.floor() < y)]
                power = _exponential(y * Term.of("ln", Term.of("abs", x)), Term.of("power", x, y))
                return case((y.equals(0), 1), (x.equals(0), 0), otherwise=power)
            case "round":
                return _rounded(x, int(y.value))
            case "year" | "month" | "day":
                known = case((x.is_null(), 0), otherwise=x)
                return parts_of(known, self._define)[name]
        return Term.of(name, x)

    def _better(self, sign: str, first: Term, second: Term) -> Term:
        blank = [(first.is_null(), BLANK), (second.is_null(), BLANK)]
        return self._define(case(*blank, (Term.of(sign, first, second), first), otherwise=second))


def _is(truth: float, value: Term) -> Term:
    return case((value.is_null(), -1), otherwise=value).equals(truth)


def _exponential(logarithm: Term, value: Term) -> Term:
    return case((logarithm > _MAX_EXPONENT, BLANK), (logarithm < _MIN_EXPONENT, 0), otherwise=value)


def _rounded(number: Term, places: int) -> Term:
    """Round against the halfway point as it would be written, so that 2.675 becomes 2.68."""
    up = 10.0 ** max(places, 0)
    down = 10.0 ** max(-places, 0)
    size = Term.of("abs", number)
    units = (size * up / down).floor()
    rounded = case((size >= (units + 0.5) * down / up, units + 1), otherwise=units) * down / up
    return rounded * case((number < 0, -1), otherwise=1)


def _stored(node: Expression, value: str | float) -> float:
    return float(node.levels.index(value) if isinstance(value, str) else value)


def _identity(operand: Expression) -> object:
    return operand if operand.operands else operand.value
