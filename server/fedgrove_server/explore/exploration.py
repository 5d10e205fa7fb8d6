"""One question to a synopsis, and its answer. What the synopsis did not measure is refused."""

from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.account import Account
from fedgrove_server.explore.coefficients import coefficient_lines, joint_test_lines
from fedgrove_server.explore.curve_chart import CurveSet
from fedgrove_server.explore.curves import Curve, curves
from fedgrove_server.explore.effects import effect_lines
from fedgrove_server.explore.follow_up import refuse_start_stop
from fedgrove_server.explore.grouping import Grouping, arms, subgrouping
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.regression import Regression, regression
from fedgrove_server.explore.support import PLACES, Scope, word_for
from fedgrove_server.reporting.table1 import TABLE_FILE, table_lines
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.formula import Formula, parse_formula
from fedgrove_shared.synopsis.cohort import ENVIRONMENT, SITE
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.synopsis.table import Table1
from fedgrove_shared.synopsis.tabulation import table_one

COEFFICIENTS_FILE = "coefficients.csv"
TESTS_FILE = "tests.csv"
EFFECTS_FILE = "effects.csv"
CURVES_FILE = "curves.csv"


@dataclass
class Answer:
    synopsis: Synopsis
    effect: str | None
    by: str | None
    fitted: Regression | None = None
    coefficients: list[Line] = field(default_factory=list)
    tests: list[Line] = field(default_factory=list)
    effects: list[Line] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    table: Table1 | None = None
    account: Account | None = None
    """This is the regression as a reader is told of it."""
    omissions: list[str] = field(default_factory=list)
    """Each says why something that would have come unasked is not here."""

    @property
    def curve_sets(self) -> list[CurveSet]:
        by_outcome = groupby(self.curves, attrgetter("outcome"))
        return [CurveSet(self.synopsis.study, name, [*curves]) for name, curves in by_outcome]

    @property
    def tables(self) -> dict[str, list[Line]]:
        """Return the rows of each file that this answer has."""
        tables = {
            COEFFICIENTS_FILE: self.coefficients,
            TESTS_FILE: self.tests,
            EFFECTS_FILE: self.effects,
            CURVES_FILE: [line for curve in self.curves for line in curve.lines()],
            TABLE_FILE: table_lines(self.table) if self.table else [],
        }
        return {name: lines for name, lines in tables.items() if lines}


def explore(
    synopsis: Synopsis, formula: str | None = None, effect: str | None = None, by: str | None = None
) -> Answer:
    """Return the formula's regression, or with no formula, Table 1 and any survival curves."""
    answer = Answer(synopsis, effect, by)
    if formula is None:
        _describe(answer)
    else:
        _regress(answer, parse_formula(formula, synopsis.study, PLACES))
    return answer


def _describe(answer: Answer) -> None:
    synopsis = answer.synopsis
    outcomes = synopsis.study.outcomes
    survival = [
        name for name in outcomes if outcomes[name].type == "survival" and synopsis.has(name)
    ]
    if answer.effect is not None and not survival:
        raise UserError(
            f'--effect needs a formula, such as "{next(iter(outcomes))} ~ {answer.effect}".'
        )
    _tabulate(answer, answer.effect if answer.by is None else answer.by)
    # Curves split by an outcome would count the time before it as if it had already happened.
    if answer.effect is not None or answer.by not in outcomes:
        for name in survival:
            _draw_curves(answer, name, is_asked_for=answer.effect is not None)


def _regress(answer: Answer, formula: Formula) -> None:
    synopsis = answer.synopsis
    _require_measured(synopsis, formula)
    cohort = synopsis.cohort([formula.outcome, *formula.variables])
    scope = _scope(synopsis)
    effect = None if answer.effect is None else arms(answer.effect, scope)
    by = None if answer.by is None or effect is None else subgrouping(answer.by, scope)
    if effect is not None:
        _require_terms(synopsis, formula, effect, by)
    elif answer.by is not None:
        _tabulate(answer, answer.by)

    answer.fitted = regression(cohort, scope, formula)
    answer.coefficients = coefficient_lines(answer.fitted.fitted_terms)
    answer.tests = joint_test_lines(answer.fitted.fitted_terms)
    if effect is not None:
        answer.effects = effect_lines(answer.fitted, effect, by)
    answer.account = Account(
        study=synopsis.study,
        fitted=answer.fitted.fitted_terms,
        test_lines=answer.tests,
        effect=effect.column if effect else None,
        effect_lines=answer.effects,
        task_titles={target.name: target.title for target in answer.fitted.model.targets},
        subgroups=by.wording if by else {},
    )
    outcomes = synopsis.study.outcomes
    has_groups = effect is not None or answer.by not in (None, *outcomes)
    if outcomes[formula.outcome].type == "survival" and has_groups:
        _draw_curves(answer, formula.outcome, is_asked_for=False)


def _scope(synopsis: Synopsis) -> Scope:
    study = synopsis.study
    places = {SITE: synopsis.sites, ENVIRONMENT: synopsis.environments}
    names = filter(synopsis.has, [*study.features, *study.outcomes, *places])
    unmeasured = {name: synopsis.unmeasured_levels(name) for name in names}
    return Scope(study, places, unmeasured, is_exact=synopsis.epsilon is None, is_pairwise=True)


def _tabulate(answer: Answer, by: str | None) -> None:
    study = answer.synopsis.study
    if by is not None and by not in (*study.features, *study.outcomes, *study.population):
        by = PLACES.get(by, by)
    answer.table = table_one(answer.synopsis, None if by is None else [by])


def _draw_curves(answer: Answer, outcome: str, *, is_asked_for: bool) -> None:
    synopsis = answer.synopsis
    scope = _scope(synopsis)
    try:
        refuse_start_stop(synopsis.study, outcome)
        effect = None if answer.effect is None else arms(answer.effect, scope)
        by = None if answer.by is None else subgrouping(answer.by, scope)
        if effect and by:
            _require_different(effect, by)
            synopsis.require_crossed(effect.column, by.column)
        columns = [grouping.column for grouping in (effect, by) if grouping]
        cohort = synopsis.cohort([outcome, *columns])
    except UserError as error:
        if is_asked_for:
            raise
        words = vocabulary.phrase(synopsis.study, outcome)
        answer.omissions.append(f"There are no curves for {words}. {error}")
    else:
        answer.curves += curves(cohort, scope, outcome, effect or by, by if effect else None)


def _require_measured(synopsis: Synopsis, formula: Formula) -> None:
    """Refuse a term that the synopsis has no sums for, which would come out near 0 in silence."""
    refuse_start_stop(synopsis.study, formula.outcome)
    for term in formula.terms:
        written = ":".join(word_for(factor.name) for factor in term)
        if len(term) > 2:
            raise UserError(
                f"A synopsis measures interactions of two variables, and not "
                f"{written}. Keep to pairs, or define the combination of "
                "two as a feature under [derived], and cross that."
            )
        if len(term) == 2 and any(factor.is_spline for factor in term):
            raise UserError(
                "A synopsis measures how a number's slope differs between people, and not how its "
                f"curve does. Keep the spline as a term of its own, and add {written}."
            )
    for name, degrees in formula.splines.items():
        synopsis.require_curve(name, degrees)
    for first, second in (term for term in formula.terms if len(term) == 2):
        synopsis.require_crossed(first.name, second.name)


def _require_terms(
    synopsis: Synopsis, formula: Formula, effect: Grouping, by: Grouping | None
) -> None:
    if effect.column not in formula.variables:
        raise UserError(f"--effect {effect.name}: add {effect.name} to the formula.")
    if by is None:
        return
    _require_different(effect, by)
    if by.column in (SITE, ENVIRONMENT):
        synopsis.require_crossed(effect.column, by.column)
    if not formula.crosses(effect.column, by.column):
        raise UserError(
            f"--by {by.name}: the effect can differ between subgroups only if the formula lets it. "
            f"Add {effect.name} * {word_for(by.column)}."
        )


def _require_different(effect: Grouping, by: Grouping) -> None:
    if effect.column == by.column:
        raise UserError(f"--effect and --by both name {word_for(by.column)}. Give only one.")
