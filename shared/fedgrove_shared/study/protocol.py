"""A study's analyses, with their formulas and conditions parsed and checked against it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_ANALYSES, MAX_ARMS, MAX_COEFFICIENTS
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.study.analysis import Analysis
from fedgrove_shared.study.coercion import column
from fedgrove_shared.study.expression import Expression
from fedgrove_shared.study.formula import Declarations, Factor, Formula, parse_formula
from fedgrove_shared.variables import Number, duplicates

SLOW_OPERATORS = {"power", "log", "ln", "exp", "round"}
"""These take time for each distinct value. A `where` is worked out for every request, so with them
it could make a reply's time depend on one patient."""


@dataclass(frozen=True)
class ParsedAnalysis:
    declared: Analysis
    formula: Formula
    conditions: tuple[Expression, ...]
    """A row takes part if it makes them all true."""
    arms: tuple[str, ...]
    """These are the levels of its `effect`, if it has one."""

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def features(self) -> tuple[str, ...]:
        return self.formula.variables

    def variables(self, study: Declarations) -> set[str]:
        """Return the features and the outcomes that it reads, in its formula or its `where`."""
        columns = {name for condition in self.conditions for name in condition.columns}
        outcomes = {name for name, one in study.outcomes.items() if columns & {*one.columns(name)}}
        return {self.formula.outcome, *self.features, *outcomes, *(columns & {*study.features})}


def parse_protocol(analyses: Sequence[Analysis], study: Declarations) -> list[ParsedAnalysis | str]:
    """Return each analysis as parsed, or in its place what is wrong with it."""
    if len(analyses) > MAX_ANALYSES:
        return [f"[[analysis]]: there are {len(analyses):,}, and the limit is {MAX_ANALYSES}"]
    parsed: list[ParsedAnalysis | str] = [
        f"[[analysis]] {name}: two have this name"
        for name in duplicates(analysis.name for analysis in analyses)
    ]
    for analysis in analyses:
        try:
            formula = parse_formula(analysis.formula, study)
            if problem := next(_problems(analysis, formula, study), None):
                raise UserError(problem)
            arms = getattr(study.features.get(analysis.effect or ""), "levels", ())
            conditions = _conditions(analysis.where, study)
            parsed.append(ParsedAnalysis(analysis, formula, conditions, arms))
        except UserError as error:
            parsed.append(f"[[analysis]] {analysis.name}: {str(error).removesuffix('.')}")
    return parsed


def _problems(analysis: Analysis, formula: Formula, study: Declarations) -> Iterator[str]:
    def width(factor: Factor) -> int:
        feature = study.features[factor.name]
        columns = factor.degrees if isinstance(feature, Number) else len(feature.levels) - 1
        return columns + (analysis.missing == "indicator")

    outcome = study.outcomes[formula.outcome]
    count = sum(math.prod(map(width, term)) for term in formula.terms)
    count += len(outcome.tasks(formula.outcome)) - 1 if outcome.type == "ordinal" else 0
    if count > MAX_COEFFICIENTS:
        yield (
            f"the formula makes {count:,} coefficients, and the limit is {MAX_COEFFICIENTS}. Leave "
            "out an interaction, or a category with many levels"
        )
    if outcome.type == "survival" and not analysis.site_intercepts:
        yield (
            "Cox's model always has a stratum for each site, since a risk set that spans sites is "
            "no sum over them. Remove `site_intercepts = false`"
        )
    if (effect := analysis.effect) is None:
        return
    if effect not in formula.variables:
        hint = suggestion(effect, formula.variables)
        yield f"its effect, {effect!r}, is not on the right of its formula{hint}"
    elif isinstance(feature := study.features[effect], Number):
        yield (
            f"its effect, {effect!r}, is a number, so it has no arms. Its coefficient gives the "
            "effect of one unit"
        )
    elif len(feature.levels) > MAX_ARMS:
        yield f"its effect has {len(feature.levels):,} levels, and the limit is {MAX_ARMS}"


def _conditions(where: str | None, study: Declarations) -> tuple[Expression, ...]:
    if where is None:
        return ()
    # Imported here, since sqlglot is slow to load and most analyses have no `where`.
    from fedgrove_shared.study.sql_parser import ambiguities, parse_conditions

    held = study.features | study.outcome_columns
    scope = {name: column(name, variable) for name, variable in held.items()}
    try:
        conditions = parse_conditions(where, scope)
    except ValueError as error:
        # The parser speaks of what `[cohort] where` may name.
        problem = str(error).replace(", an input or an earlier line of [derived]", " or an outcome")
        raise UserError(f"where: {problem}") from None
    if ambiguity := next(ambiguities(where), None):
        raise UserError(f"where: {ambiguity}")
    if slow := sorted(SLOW_OPERATORS & _operators(*conditions.values())):
        raise UserError(
            f"where: it cannot use {slow[0].upper()}. Work the value out under [derived], and "
            "declare it as a feature"
        )
    return tuple(conditions.values())


def _operators(*expressions: Expression) -> set[str]:
    within = (_operators(*expression.operands) for expression in expressions)
    return {expression.operator for expression in expressions}.union(*within)
