"""A protocol with noise, as the coordinator asks and reads it.

A synopsis gives each analysis its columns, its made-up people and its starting point. One round
then measures the columns' covariance within sites, and two or three more take steps, as in
`methods.regression.noisy`. The analyses share each round's budget by the sizes of their models.
"""

from dataclasses import replace

import numpy as np

from fedgrove_shared.analysis import site_effects
from fedgrove_shared.analysis.arms import target_count
from fedgrove_shared.analysis.life_tables import life_tables_of
from fedgrove_shared.analysis.messages import FitWithNoise, NoisyPart, part_of
from fedgrove_shared.analysis.noisy_effects import RealPeople, Standardiser
from fedgrove_shared.analysis.preview import Preview, drawn_from
from fedgrove_shared.analysis.results import NOT_CONVERGED, AnalysisFit, Result
from fedgrove_shared.analysis.terms import NoResultError
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods.regression.noisy.rounds import GRADIENT_PART, NoisyFit, ask_with_kept
from fedgrove_shared.methods.regression.noisy.survey import upper_quartile_length
from fedgrove_shared.methods.regression.solution import RegressionProblem
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.wald import Estimates, Wald
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.method import Allowance
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis
from fedgrove_shared.synopsis.table import Table1
from fedgrove_shared.synopsis.tabulation import table_one

MOST_ROUNDS = 6
"""This is for the whole run, with any synopsis's two and the last, which only lets the sites go."""
ROUND_WEIGHTS = {3: (0.1, 0.12, 0.78), 4: (0.1, 0.08, 0.32, 0.5)}
"""These divide the budget among the survey and the steps."""


def run(federation: Federation, synopsis: Synopsis) -> list[Result]:
    plan = federation.plan
    previews, results = _previews_of(plan, synopsis)
    shares = _budget_shares(previews)
    members = len(plan.members(federation.absent))
    fits = {
        position: _Analysis(
            preview,
            shares[position],
            members,
            _gradient_noise(plan, shares[position] * federation.remaining),
        )
        for position, preview in previews.items()
    }

    rounds = min(MOST_ROUNDS - 1 - federation.rounds, max(ROUND_WEIGHTS))
    for number, part in enumerate(Allowance(1, rounds).parts(ROUND_WEIGHTS[rounds])):
        if not fits:
            break
        parts = {place: fit.part(last=number == rounds - 1) for place, fit in fits.items()}
        totals = ask_with_kept(federation, FitWithNoise(parts=parts), part)
        for position, asked in parts.items():
            fits[position].read(asked, part_of(totals, position))

    sites = {site: plan.block_of(site, "site") for site in plan.members(federation.absent)}
    has_same_people = not plan.synopsis and set(federation.absent) <= set(synopsis.dropped)
    for position, fit in fits.items():
        results[position] = fit.result(sites, knows_eligible=has_same_people)
    return [results[position] for position in sorted(results)]


def table_by_arm(synopsis: Synopsis, study: Study) -> Table1:
    """Return Table 1 by each analysis's arms, or as `describe` has it if they were not measured."""
    try:
        return table_one(synopsis, study.arms or None)
    except UserError:  # too wide a study is measured in blocks, none of which has all it needs
        return table_one(synopsis)


def _previews_of(plan: Plan, synopsis: Synopsis) -> tuple[dict[int, Preview], dict[int, Result]]:
    """Return, by position, the analyses that can be tried, and the results of the others."""
    drawn = drawn_from(synopsis)
    previews = {}
    results = {}
    for position, analysis in enumerate(plan.study.protocol):
        try:
            previews[position] = Preview.of(analysis, plan.study, synopsis, drawn)
        except NoResultError as error:
            results[position] = Result(analysis, None, str(error))
    return previews, results


def _budget_shares(previews: dict[int, Preview]) -> dict[int, float]:
    """Return shares in proportion to the squared length of a row, which the noise grows with.

    Analyses of the same people and outcome are then widened about alike.
    """
    squares = {
        position: upper_quartile_length(preview.model.width + 1) ** 2
        for position, preview in previews.items()
    }
    return {position: square / sum(squares.values()) for position, square in squares.items()}


def _gradient_noise(plan: Plan, share: float) -> float:
    """Return the deviation of the noise in an analysis's gradient, for a bound of 1."""
    return float(np.sqrt(plan.mechanism.variance(Statistic("", (), 1), GRADIENT_PART * share)))


class _Analysis:
    """Call `part` and then `read` for each round, and last `result`."""

    def __init__(self, preview: Preview, weight: float, sites: int, noise: float) -> None:
        self._preview = preview
        self._weight = weight
        self._noise = noise
        model = preview.model
        problem = RegressionProblem(
            equations=[model.equation],
            description=preview.description,
            encoder=model.encoder,
            site_intercepts=model.analysis.declared.site_intercepts,
            ridge=np.zeros(model.width),
        )
        self._fit = NoisyFit(problem, sites, noise, preview.start())
        self._standardiser = None
        if model.analysis.arms:
            self._standardiser = Standardiser(model, preview.rows, preview.sample)
        self._last: tuple[NoisyPart, Totals] | None = None
        self._headcounts: list[Total] = []

    def part(self, *, last: bool) -> NoisyPart:
        model = self._preview.model
        if self._last is None:
            return NoisyPart(terms=model.terms, weight=self._weight, survey=self._fit.survey)
        step = self._fit.step(last=last)
        comparison = None
        if last and self._standardiser and target_count(model):
            (point,) = step.points
            bound = self._fit.problem.description.residual_bounds(model.study, self._noise)[0]
            weights = step.basis @ point.coefficients
            comparison = self._standardiser.request(weights, point.unit, float(bound))
        return NoisyPart(terms=model.terms, weight=self._weight, step=step, comparison=comparison)

    def read(self, part: NoisyPart, totals: Totals) -> None:
        self._last = part, totals
        if counted := totals.get("people"):
            self._headcounts.append(counted)
            self._preview = self._preview.recounted(counted)
        if part.step:
            self._fit.read_step(part.step, totals)
        else:
            self._fit.problem = self._fit.problem._replace(description=self._preview.description)
            self._fit.read_survey(totals)

    def result(self, sites: dict[str, int], *, knows_eligible: bool) -> Result:
        model = self._preview.model
        solution = self._fit.solution()
        if not solution.converged:
            return Result(model.analysis, None, NOT_CONVERGED)

        # A threshold of proportional odds is only a nuisance here, and has no estimate.
        (fitted,) = solution.fitted
        has_intercept = not model.analysis.declared.site_intercepts and not model.terms.cuts
        scale = model.to_study_scale(with_intercepts=has_intercept)
        estimates = Estimates.of(fitted.estimates, fitted.covariance)
        analysed = self._analysed()
        counts = self._preview.counts(max(analysed.value, 0))
        fit = AnalysisFit(
            model=model,
            counts=counts if knows_eligible else counts._replace(eligible=None),
            count_margin=Z * analysed.error,
            parameters=estimates,
            scale=scale._replace(matrix=scale.matrix[:, : 1 + model.width]),
            statuses=fitted.statuses[-len(scale.terms) :].astype(np.int64),
        )
        if self._standardiser:
            columns = estimates.chosen(list(range(1, 1 + model.width)))
            fit = self._with_effects(fit, self._standardiser, columns, sites)
        return Result(model.analysis, fit)

    def _analysed(self) -> Wald:
        """Return the mean of the sites' noisy counts of its people, weighted by their precisions.

        The synopsis is left out, since it takes blanks that noise hides to be none.
        """
        counts = [counted.value.item() for counted in self._headcounts]
        precisions = [1 / counted.variance for counted in self._headcounts]
        return Wald(float(np.average(counts, weights=precisions)), sum(precisions) ** -0.5)

    def _with_effects(
        self,
        fit: AnalysisFit,
        standardiser: Standardiser,
        columns: Estimates,
        sites: dict[str, int],
    ) -> AnalysisFit:
        model = fit.model
        assert self._last
        part, totals = self._last
        assert part.step
        dispersion = self._fit.dispersions[0]
        real = RealPeople(self._preview.people, self._preview.count_noise, dispersion)
        effects = standardiser.effects(columns, fit.statuses[-model.width :], totals, real)
        at_sites = []
        if total := totals.get(site_effects.NAME):
            (point,) = part.step.points
            contrasts = standardiser.contrasts()[0, 1:] @ part.step.basis @ point.coefficients
            at_sites = site_effects.noisy_site_effects(
                model, sites, point, contrasts, dispersion, total
            )
        life_tables = life_tables_of(model.analysis, model.whole_study, totals)
        return replace(fit, effects=effects, sites=at_sites, life_tables=life_tables)
