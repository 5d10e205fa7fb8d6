"""A protocol with exact sums, as the coordinator asks and reads it.

After one round of counts, every analysis takes its Newton steps in the same rounds, and then one
more for its effects. So the run is as long as its slowest analysis.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fedgrove_shared.analysis import site_effects
from fedgrove_shared.analysis.census import Census
from fedgrove_shared.analysis.exact_effects import NEGLIGIBLE, Conclusion, effects_of
from fedgrove_shared.analysis.imputation import IMPUTATIONS
from fedgrove_shared.analysis.life_tables import life_tables_of
from fedgrove_shared.analysis.messages import CountAnalyses, ExactPart, FitExactly, part_of
from fedgrove_shared.analysis.results import (
    NOT_CONVERGED,
    Analysed,
    AnalysisFit,
    Arms,
    GroupEffects,
    Headcounts,
    Result,
)
from fedgrove_shared.analysis.terms import FormulaModel, NoResultError, StudyScale, model_for
from fedgrove_shared.analysis.withholding import (
    at_most,
    near_copies,
    require_enough_people,
    require_small_model,
    rests_on_a_few,
    without_complements,
)
from fedgrove_shared.arrays import Ints
from fedgrove_shared.dialogue import conducted, relayed, together
from fedgrove_shared.features.formula_design import BLANK
from fedgrove_shared.limits import MAX_ROUNDS
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.methods.regression.exact import ExactFit, ExactSolution, fit_exactly
from fedgrove_shared.methods.regression.expansion import Expand
from fedgrove_shared.methods.regression.solution import RegressionProblem
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.small_counts import SLACK, to_tens
from fedgrove_shared.stages.describe.flow import flow_of
from fedgrove_shared.stages.tabulate.coordinator import counted_table, request_for
from fedgrove_shared.synopsis.table import HEADCOUNT

MOST_STEPS = 2 * MAX_ROUNDS - 2
"""An analysis is given up before it could take the run past the sites' limit."""

T = TypeVar("T")
Asking = Generator[ExactPart, Totals, T]
"""This yields one analysis's part of each round, and is sent that part's totals."""


def run(federation: Federation) -> Analysed:
    plan = federation.plan
    study = plan.study
    counted = federation.ask(CountAnalyses(), 0)
    overlaps = counted["overlaps"].value
    withheld = near_copies(study, overlaps)
    dialogues = {
        position: _result(
            Census(analysis, study, part_of(counted, position)),
            {site: plan.block_of(site, "site") for site in plan.members(federation.absent)},
            eligible=overlaps[1 + 2 * position, 0],
            withheld=withheld.get(position),
        )
        for position, analysis in enumerate(study.protocol)
    }

    tabulate = request_for(counted.get("located"), plan, by=study.arms or None)
    first_totals: dict[str, Total] = {}

    def ask(parts: dict[int, ExactPart]) -> dict[int, Totals]:
        """Ask one round. The first also counts Table 1."""
        request = FitExactly(parts=parts, table=None if first_totals else tabulate)
        totals = federation.ask(request, 0)
        if request.table:
            first_totals.update(totals)
        return {position: part_of(totals, position) for position in parts}

    results = conducted(together(dialogues), ask)
    if not first_totals:
        ask({})
    people = round(overlaps[0, 0])
    table, _ = counted_table(first_totals, tabulate, plan, people, federation.absent)
    everyone = table.overall[HEADCOUNT]
    most = everyone.value if everyone else np.inf
    within = [at_most(result, most) for result in results.values()]
    return Analysed(within, table, flow_of(counted), None)


def _result(
    census: Census, sites: dict[str, int], eligible: float, withheld: str | None
) -> Asking[Result]:
    try:
        if withheld:
            raise NoResultError(withheld)
        return Result(census.analysis, (yield from _fit(census, sites, eligible)))
    except NoResultError as error:
        return Result(census.analysis, None, str(error))


def _fit(census: Census, sites: dict[str, int], eligible: float) -> Asking[AnalysisFit]:
    declared = census.analysis.declared
    model = _model(census)
    problem = RegressionProblem(
        equations=[model.equation],
        description=census.description(model.terms.cuts),
        encoder=model.encoder,
        site_intercepts=declared.site_intercepts,
        ridge=np.zeros(model.width),
        always_efron=declared.ties == "efron",
    )
    imputations = IMPUTATIONS if declared.missing == "impute" and census.incomplete else 1
    steps = together({number: fit_exactly(problem) for number in range(imputations)})
    solutions = yield from relayed(steps, partial(_expanded, model, iter(range(MOST_STEPS))))
    if not all(solution.converged for solution in solutions.values()):
        raise NoResultError(NOT_CONVERGED)

    fits = [solution.fits[0] for solution in solutions.values()]
    scale = model.to_study_scale(with_intercepts=not declared.site_intercepts)
    each = [Estimates.of(fit.estimates, fit.covariance, fit.least_covariance) for fit in fits]
    statuses = np.max([_statuses(model, census, fit, scale) for fit in fits], axis=0)
    has_events = model.equation.can_separate and not model.terms.cuts
    fit = AnalysisFit(
        model=model,
        counts=Headcounts(
            eligible=float(to_tens(eligible)),
            analysed=float(to_tens(census.people)),
            events=float(to_tens(census.events)) if has_events else None,
            incomplete=float(to_tens(census.incomplete)),
        ),
        parameters=Estimates.over_imputations(each),
        scale=scale,
        statuses=statuses,
        exact_ties=solutions[0].exact_ties,
        advice=" ".join(
            f"Too few people have the first level of {name}, with which its others are compared. "
            "Declare a commoner level first."
            for name in census.lacking_references
        ),
    )
    if not census.analysis.arms:
        return fit
    exposure = problem.description.exposures.get(0, 1.0)
    fit = yield from _with_effects(fit, solutions, exposure, sites)
    return replace(fit, effects=without_complements(fit.effects, census))


def _model(census: Census) -> FormulaModel:
    """Return the analysis's model, unless its sums would come close to being its records."""
    analysis = census.analysis
    require_enough_people(census)
    flagged = []
    if analysis.declared.missing == "indicator":
        flagged = [name for name in analysis.features if census.count(((name, BLANK),)) > SLACK]
    features = census.made_up(flagged)
    model = model_for(analysis, census.study, features, census.people, flagged, census.cuts)
    require_small_model(census, model)
    return model


def _expanded(
    model: FormulaModel, steps_left: Iterator[int], expansions: dict[int, Expand]
) -> Asking[Mapping[int, Totals]]:
    """Ask for each imputation's sums, if a step is left."""
    if next(steps_left, None) is None:
        raise NoResultError(NOT_CONVERGED)
    totals = yield ExactPart(terms=model.terms, expansions=expansions)
    return {number: part_of(totals, number) for number in expansions}


def _statuses(model: FormulaModel, census: Census, fit: ExactFit, scale: StudyScale) -> Ints:
    """Return the status of each of the scale's terms."""
    matrix = scale.matrix
    intercepts = len(matrix) - model.width
    statuses = np.r_[np.full(intercepts, fit.statuses[0]), fit.statuses[1 : 1 + model.width]]

    # A column is dropped in favour of an earlier one, whose coefficient then stands for both.
    moves = matrix @ fit.relations / np.linalg.norm(matrix, axis=1, keepdims=True)
    statuses[(np.abs(moves) > NEGLIGIBLE).any(axis=1)] = Status.COLLINEAR

    statuses[rests_on_a_few(census, model, intercepts)] = Status.TOO_FEW
    return np.asarray(statuses, np.int64)


def _with_effects(
    fit: AnalysisFit, solutions: Mapping[int, ExactSolution], exposure: float, sites: dict[str, int]
) -> Asking[AnalysisFit]:
    model = fit.model
    conclusions = {
        number: Conclusion(
            coefficients=solution.fits[0].estimates,
            exposure=exposure,
            exact_ties=solution.exact_ties,
        )
        for number, solution in solutions.items()
    }
    totals = yield ExactPart(terms=model.terms, conclusions=conclusions)
    statuses = fit.statuses[-model.width :]
    each = []
    at_sites = []
    for number, solution in solutions.items():
        sums = part_of(totals, number)
        each.append(effects_of(model, conclusions[number], solution.fits[0], statuses, sums))
        if total := sums.get(site_effects.NAME):
            at_sites.append((solution.fits[0], each[-1][0].linear.estimates, total))
    return replace(
        fit,
        effects=[_over_imputations(groups) for groups in zip(*each, strict=True)],
        sites=site_effects.exact_site_effects(model, sites, at_sites) if at_sites else [],
        life_tables=life_tables_of(model.analysis, model.whole_study, totals),
    )


def _over_imputations(each: tuple[GroupEffects, ...]) -> GroupEffects:
    def pooled(arms: tuple[Arms, ...]) -> Arms:
        estimates = Estimates.over_imputations([one.estimates for one in arms])
        return Arms(estimates, np.max([one.statuses for one in arms], axis=0))

    means = [pooled(arms) for arms in zip(*(group.means for group in each), strict=True)]
    return GroupEffects(each[0].title, means, pooled(tuple(group.linear for group in each)))
