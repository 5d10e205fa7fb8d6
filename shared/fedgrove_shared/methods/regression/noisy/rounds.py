"""The rounds of a regression with noise: a survey, and then as many steps as are allowed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.methods.regression.design import deviations_of
from fedgrove_shared.methods.regression.messages import Step, Survey
from fedgrove_shared.methods.regression.noisy.estimator import COLLINEAR, Estimator
from fedgrove_shared.methods.regression.noisy.pooling import level_mixing
from fedgrove_shared.methods.regression.noisy.reference import Reference, independent_reference
from fedgrove_shared.methods.regression.noisy.survey import space_of, survey_request
from fedgrove_shared.methods.regression.solution import RegressionProblem, RegressionSolution
from fedgrove_shared.privacy.mechanism import shares_of
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Request, Totals
from fedgrove_shared.stages.method import Allowance

ROUND_WEIGHTS = {3: (0.16, 0.14, 0.7), 4: (0.14, 0.08, 0.3, 0.48)}
"""These divide the budget among 3 or 4 rounds. The first two only find where to measure."""
GRADIENT_PART = 0.5
"""The gradients behind the estimates get about this part of the fit's budget."""
MIN_FILL = 1e-3
"""A number whose deviation is under this share of its range, and whose effect is unsure, may be
constant. It gets no weight, since a new patient could lie millions of its deviations away."""


class Start(NamedTuple):
    """This is what a synopsis says before any round."""

    reference: Reference
    weights: Floats
    """These are equations × columns: an estimate of the coefficients."""


class NoisyFit:
    """A fit as a series of requests and answers. It asks nothing itself, so fits can share rounds.

    Send `survey` and pass its totals to `read_survey`. Then send each `step`, and pass its totals
    to `read_step`. The totals must include those that sites keep, for the sake of their variances.
    """

    def __init__(
        self, problem: RegressionProblem, sites: int, noise: float, start: Start | None = None
    ) -> None:
        """`noise` is the deviation of that in one equation's gradient, for a bound of 1."""
        self.problem = problem
        self._sites = sites
        self._noise = noise
        self._start = start
        if start:
            self._reference = start.reference
        else:
            self._reference = independent_reference(problem.encoder, problem.description)
        self._decrements: list[float] = []
        self.survey: Survey = survey_request(problem, self._reference, sites, noise)
        if start:
            self.survey = self.survey.model_copy(update={"is_analysis": True})

    def read_survey(self, totals: Totals) -> None:
        problem = self.problem
        self._space = space_of(problem, self._reference, self.survey, totals, self._sites)
        self._estimators = []
        for place, equation in enumerate(problem.equations):
            estimator = Estimator(problem, equation, self._space, totals, self._noise)
            if self._start:
                estimator.move_to(np.linalg.solve(self._space.basis, self._start.weights[place]))
            else:
                start = totals["start"]
                bound = self.survey.residual_bounds[place]
                value = start.value[:, place] * bound
                estimator.start(start._replace(value=value, variance=start.variance * bound**2))
            self._estimators.append(estimator)

    def step(self, *, last: bool) -> Step:
        return Step(
            survey=self._space.survey,
            basis=self._space.basis,
            points=tuple(estimator.point() for estimator in self._estimators),
            number=len(self._decrements),
            last=last,
        )

    def read_step(self, step: Step, totals: Totals) -> None:
        self._last_step = step
        parts = zip(self.problem.equations, self._estimators, step.points, strict=True)
        decrements = [
            estimator.read(point, _totals_of(equation.name, totals))
            for equation, estimator, point in parts
        ]
        self._decrements.append(max(decrements))

    @property
    def dispersions(self) -> list[float]:
        """Return each equation's φ, as the last step measured it."""
        return [estimator.dispersion for estimator in self._estimators]

    def solution(self) -> RegressionSolution:
        estimates = [estimator.estimate() for estimator in self._estimators]
        reliabilities = np.array([estimate.reliability for estimate in estimates])
        mixing = level_mixing(self.problem.equations, reliabilities)
        weights = mixing @ np.array([estimate.weights for estimate in estimates])
        variances = (weights @ self._space.reference.covariance * weights).sum(axis=1)

        statuses = np.array([estimate.fitted.statuses[1:] for estimate in estimates])
        is_narrow = deviations_of(self.problem.encoder) < MIN_FILL
        constant = is_narrow & (statuses != Status.ESTIMATED).all(axis=0)
        of_the_site = self._space.within_shares < 1 / COLLINEAR
        constant |= of_the_site & (statuses == Status.COLLINEAR).all(axis=0)
        return RegressionSolution(
            fitted=[estimate.fitted.without(constant, Status.COLLINEAR) for estimate in estimates],
            weights=np.where(constant, 0, weights @ self._space.basis.T),
            score_means=np.zeros(len(estimates)),
            score_deviations=np.sqrt(variances),
            converged=all(estimate.converged for estimate in estimates),
            decrements=self._decrements,
            last_step=self._last_step,
            mixing=mixing,
        )


def solve(
    federation: Federation, problem: RegressionProblem, allowance: Allowance
) -> RegressionSolution:
    """Run one fit by itself."""
    plan = federation.plan
    weights: Sequence[float] = ROUND_WEIGHTS[int(np.clip(allowance.rounds, 3, 4))]
    survey_part, *step_parts = allowance.parts(weights)
    share = GRADIENT_PART * allowance.part * federation.remaining / len(problem.equations)
    noise = np.sqrt(plan.mechanism.variance(Statistic("", (), 1), share))

    fit = NoisyFit(problem, len(plan.sites), noise)
    fit.read_survey(ask_with_kept(federation, fit.survey, survey_part))
    for number, part in enumerate(step_parts, start=1):
        step = fit.step(last=number == len(step_parts))
        fit.read_step(step, ask_with_kept(federation, step, part))
    return fit.solution()


def ask_with_kept(federation: Federation, request: Request, part: float) -> Totals:
    """Return a round's totals. Those that stay at the sites have a variance, but no value."""
    statistics = request.statistics(federation.plan)
    shares = shares_of(statistics, part * federation.remaining)
    mechanism = federation.plan.mechanism
    kept = {
        name: Total(np.zeros(0), mechanism.variance(statistic, shares[name]), statistic.bound)
        for name, statistic in statistics.items()
        if statistic.scope == "kept"
    }
    return {**federation.ask(request, part), **kept}


def _totals_of(equation: str, totals: Totals) -> Totals:
    """Return one equation's totals, without its name in theirs."""
    named = ((name.partition(": "), total) for name, total in totals.items())
    return {key: total for (key, _, owner), total in named if owner == equation}
