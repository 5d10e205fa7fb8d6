"""A study's `[derived]` and `[cohort] where`, parsed and checked against its variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from fedgrove_shared.study.coercion import as_declared, column
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.variables import Date, Declared

_TYPESET = dict(zip("–−×÷‘’“”≥≤≠", [*"--*/''\"\"", ">=", "<=", "<>"], strict=True))
"""What a word processor puts in a protocol's formulas, and what SQL has for it."""


@dataclass
class Derivation:
    formulas: dict[str, Expression] = field(default_factory=dict)
    """This holds each derived variable, after those that it uses, and of the type that the study
    gives it."""
    criteria: dict[str, Expression] = field(default_factory=dict)
    """These are the conditions of `where`, each under its text."""
    problems: list[str] = field(default_factory=list)

    @property
    def criteria_columns(self) -> frozenset[str]:
        return frozenset().union(*(criterion.columns for criterion in self.criteria.values()))

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """Return those variables, and every variable that goes into them."""
        needed = set(names)
        for name, formula in reversed(self.formulas.items()):
            if name in needed:
                needed |= formula.columns
        return needed

    def sources(self, names: Iterable[str]) -> list[str]:
        """Return the columns that a table needs, to give those variables."""
        return sorted(self.needed_for(names) - self.formulas.keys())


def derive(
    variables: Mapping[str, Declared | Date], derived: Mapping[str, str], where: str | None
) -> Derivation:
    derivation = Derivation()
    if not derived and where is None:
        return derivation
    # Imported here, since sqlglot is slow to load and most studies have no SQL.
    from fedgrove_shared.study.sql_parser import parse, parse_conditions

    scope = {name: column(name, kind) for name, kind in variables.items() if name not in derived}
    broken: list[str] = []

    def complain(place: str, text: str, error: ValueError) -> None:
        sign = next((sign for sign in _TYPESET if sign in text), None)
        hint = f". In place of {sign} type {_TYPESET[sign]}" if sign else ""
        if not any(str(error).startswith(f"{name!r} is not a feature") for name in broken):
            derivation.problems.append(f"{place}: {error}{hint}")

    for name, text in derived.items():
        try:
            formula = parse(text, scope)
            variable = variables.get(name)
            if variable is not None and not isinstance(variable, Date):
                formula = as_declared(formula, variable)
        except ValueError as error:
            complain(f"[derived] {name}", text, error)
            broken.append(name)
        else:
            derivation.formulas[name] = formula
            scope[name] = replace(formula, operator="column", operands=(), value=name)
    try:
        derivation.criteria = {} if where is None else parse_conditions(where, scope)
    except ValueError as error:
        complain("[cohort] where", where or "", error)
    return derivation


def ambiguous_lines(derived: Mapping[str, str], where: str | None) -> list[str]:
    """Return the problems with expressions that are valid.

    They refuse a new file, and never a stored study.
    """
    texts = {f"[derived] {name}": text for name, text in derived.items()}
    if where is not None:
        texts["[cohort] where"] = where
    if not texts:
        return []
    from fedgrove_shared.study.sql_parser import ambiguities

    problems = (
        f"{place}: {problem}" for place, text in texts.items() for problem in ambiguities(text)
    )
    return list(dict.fromkeys(problems))
