"""The pooled maximum likelihood, by Newton's method on exact sums. Each expansion is a round.

Sites add up the gradient U and the information I of their profile log-likelihoods, and the update
is β ← β + I⁻¹·U. The covariance is I⁻¹·M·I⁻¹. The meat M is φ·I where the model's variance is
trusted, and otherwise the sum of each person's gradient times itself (Liang and Zeger, 1986).
"""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.dialogue import relayed
from fedgrove_shared.estimation import newton
from fedgrove_shared.methods.regression.coefficients import SEPARATION_DEVIATION, Status
from fedgrove_shared.methods.regression.design import spans_of
from fedgrove_shared.methods.regression.equations.glm import MAX_LINK_STEP, TINY
from fedgrove_shared.methods.regression.expansion import (
    Expand,
    Summary,
    from_two_words,
)
from fedgrove_shared.methods.regression.solution import RegressionProblem
from fedgrove_shared.protocol.messages import Totals

T = TypeVar("T")
Asking = Generator[Expand, Totals, T]
"""This yields each round's request, and is sent its totals."""

MAX_STEPS = 30
ROUGH = 1e-3
TOLERANCE = 1e-13
"""These two are Newton decrements, each of which is a step's squared length in standard errors."""
DRIFT = 0.3
"""Under separation, steps stay longer than this though the likelihood has stopped rising."""
ROUNDING = 1e-10
"""A term is aliased if the terms before it leave only this share of its information."""


class ExactFit(NamedTuple):
    """This is one equation. Each vector has a value for each term, and each matrix is square."""

    estimates: Floats
    statuses: Floats
    covariance: Floats
    least_covariance: Floats
    """No figure is given a smaller variance than this implies."""
    response: Floats
    """This is I⁻¹, with zeros for the terms that are not fitted."""
    dispersion: float
    sandwich_factor: float
    relations: Floats
    """This is terms × those aliased. Moving along any of its columns changes no prediction."""
    summary: Summary
    members: Floats
    """So many people have each column that is an indicator."""


class ExactSolution(NamedTuple):
    fits: list[ExactFit]
    converged: bool
    decrements: list[float]
    exact_ties: bool


def fit_exactly(problem: RegressionProblem) -> Asking[ExactSolution]:
    """Return the maximum, with a weak prior on each term that would otherwise be infinite."""
    likelihood = _PooledLikelihood(problem)
    yield from likelihood.begin()
    start = likelihood.start
    spans = np.r_[1, spans_of(problem.encoder), np.ones(problem.equations[0].further_terms)]
    prior = (spans / SEPARATION_DEVIATION) ** 2
    can_separate = np.array([[equation.can_separate] for equation in problem.equations])
    statuses = np.full(start.shape, Status.ESTIMATED)
    decrements: list[float] = []
    while True:  # a prior on some terms can leave others to drift instead
        rough = yield from likelihood.maximise(start, ROUGH)
        decrements += rough.decrements
        drifting = np.abs(rough.point - rough.at) * spans > DRIFT
        drifting &= can_separate & (likelihood.penalty == 0)
        if not rough.converged or not drifting.any():
            break
        # A term that separates by itself has lost its information, even with the others fixed.
        alone = np.diagonal(rough.expansion.curvature, axis1=1, axis2=2) < prior
        statuses[drifting] = np.where(alone, Status.SEPARATED, Status.ENTANGLED)[drifting]
        likelihood.penalty += np.where(drifting, prior, 0)
        farthest = np.where(drifting, np.abs(rough.at) * spans, 0).max(axis=1, keepdims=True)
        start = np.where(drifting, rough.at / (farthest / SEPARATION_DEVIATION).clip(1), rough.at)
        if not likelihood.is_possible(start):
            start = likelihood.start

    final = (yield from likelihood.maximise(rough.at, TOLERANCE)) if rough.converged else rough
    yield from likelihood.move_to(final.at)
    estimates = likelihood.with_intercepts(final.point)
    return ExactSolution(
        fits=[
            likelihood.fit(place, estimates[place], statuses[place])
            for place in range(len(estimates))
        ],
        converged=final.converged,
        decrements=[*decrements, *final.decrements[1:]],
        exact_ties=likelihood.exact_ties,
    )


class _PooledLikelihood:
    """The sum of the sites' log-likelihoods, for all equations at once.

    With site intercepts it does not hold the intercept that is reported. That is moved between
    rounds, towards the value that predicts the mean outcome.
    """

    def __init__(self, problem: RegressionProblem) -> None:
        self._problem = problem
        equations = problem.equations
        moments = problem.description.moments(equations[0].study)
        first_tasks = [equation.tasks[0] for equation in equations]
        self._dispersions = moments.dispersion[first_tasks]
        spans = np.array([equation.task.span or 1 for equation in equations])
        self._square_units = spans * moments.units[first_tasks]
        further = (0, equations[0].further_terms)
        is_indicator = [column.role != "linear" for column in problem.encoder.columns]
        self._is_indicator = np.pad(is_indicator, further)

        width = problem.encoder.width
        self.start = np.array([each.null_coefficients(moments.means, width) for each in equations])
        self.penalty = np.zeros(self.start.shape) + np.pad(np.r_[0, problem.ridge], further)
        self.exact_ties = False

    def begin(self) -> Asking[None]:
        """Take the sums at the start, which choose the rule for ties and show what is aliased."""
        problem = self._problem
        yield from self._ask(self.start, self.start)
        if not problem.always_efron and (Summary(*self._sums["summary"].T).excess_ties > 0).any():
            self.exact_ties = True
            yield from self._ask(self.start, self.start)
        rows = Summary(*self._sums["summary"].T).rows
        informations = self._sums["information"] + np.diag(self.penalty[0])
        self._aliased = np.array([_aliased(*pair) for pair in zip(informations, rows, strict=True)])
        self._free = ~self._aliased
        if problem.site_intercepts:
            self._free[:, 0] = False
        self._relations = [
            _relations(*parts)
            for parts in zip(informations, self._free, self._aliased, strict=True)
        ]

    def is_possible(self, point: Floats) -> bool:
        pairs = zip(self._problem.equations, point, strict=True)
        return all(equation.is_possible(coefficients) for equation, coefficients in pairs)

    def maximise(self, start: Floats, tolerance: float) -> Asking[newton.Solution]:
        steps = newton.newton_steps(
            start,
            what="The regression",
            tolerance=tolerance,
            max_steps=MAX_STEPS,
            solve=self._short_steps,
        )
        return relayed(steps, self._expand)

    def move_to(self, point: Floats) -> Asking[None]:
        """Take the sums at this point, unless they are the latest."""
        if not np.array_equal(point, self._point):
            yield from self._ask(point, self.with_intercepts(point))

    def with_intercepts(self, point: Floats) -> Floats:
        """Return the point, with each reported intercept one Newton step on from the last round."""
        if not self._problem.site_intercepts:
            return point
        intercept_rows = self._sums["intercept row"]
        moves = (point - self._asked)[:, 1:]
        residuals = self._sums["gradient"][:, 0] - (intercept_rows[:, 1:] * moves).sum(axis=1)
        intercepts = self._asked[:, 0]
        longest = np.abs(intercepts) / 2 + MAX_LINK_STEP
        steps = (residuals / intercept_rows[:, 0].clip(ROUNDING)).clip(-longest, longest)
        return np.column_stack([intercepts + steps, point[:, 1:]])

    def fit(self, place: int, estimates: Floats, statuses: Floats) -> ExactFit:
        """Return one equation's estimates with their covariance, from the last round's sums."""
        problem = self._problem
        equation = problem.equations[place]
        sums = {name: of_all[place] for name, of_all in self._sums.items()}
        summary = Summary(*sums["summary"])
        prior = np.diag(self.penalty[place])
        response = _inverse(sums["information"] + prior, self._free[place])
        parameters = self._free[place].sum()
        if problem.site_intercepts:
            parameters += summary.sites
        if problem.site_intercepts and not self._aliased[place, 0]:
            intercept_row = sums["intercept row"]
            response[0] = np.r_[1, -intercept_row[1:] @ response[1:, 1:]]
            response[0] /= max(intercept_row[0], ROUNDING)

        square_unit = self._square_units[place]
        freedom = max(summary.rows - parameters, 1)
        dispersion = equation.dispersion(summary.squared_residuals * square_unit / freedom)
        model_based = dispersion * response @ (sums["information"] + prior) @ response.T
        covariance = model_based
        factor = equation.sandwich_factor(summary.people, summary.rows, freedom)
        if equation.uses_sandwich:
            meat = factor * sums["meat"] * square_unit
            covariance = response @ (meat + prior * dispersion) @ response.T
        return ExactFit(
            estimates=estimates,
            statuses=np.where(self._aliased[place], Status.ALIASED, statuses),
            covariance=covariance,
            least_covariance=equation.errors_at_least(model_based),
            response=response,
            dispersion=dispersion,
            sandwich_factor=factor,
            relations=self._relations[place],
            summary=summary,
            members=sums["members"],
        )

    def _expand(self, point: Floats) -> Asking[newton.Expansion]:
        """Return the penalised log-likelihoods, each over its rough dispersion."""
        if not self.is_possible(point):  # so Newton's method refuses the step, with no round
            return newton.Expansion(np.full(len(point), -np.inf), point, self._sums["information"])
        yield from self.move_to(point)
        sums = self._sums
        pull = self.penalty * point
        values = Summary(*sums["summary"].T).log_likelihood - (pull * point).sum(axis=1) / 2
        information = sums["information"] + self.penalty[:, None] * np.eye(point.shape[1])
        return newton.Expansion(
            values / self._dispersions,
            (sums["gradient"] - pull) / self._dispersions[:, None],
            information / self._dispersions[:, None, None],
        )

    def _short_steps(self, informations: Floats, gradients: Floats) -> Floats:
        """Return Newton steps that at most double a level's effect, or move it `MAX_LINK_STEP`."""
        parts = zip(informations, self._free, gradients, strict=True)
        steps = np.array([_inverse(matrix, free) @ gradient for matrix, free, gradient in parts])
        longest = np.abs(steps[:, 1:]).max(axis=1, where=self._is_indicator, initial=0)
        allowed = np.abs(self._point[:, 1:]).max(
            axis=1, where=self._is_indicator, initial=MAX_LINK_STEP
        )
        shortened: Floats = steps / (longest / allowed).clip(1)[:, None]
        return shortened

    def _ask(self, point: Floats, coefficients: Floats) -> Asking[None]:
        request = Expand(
            encoder=self._problem.encoder,
            site_intercepts=self._problem.site_intercepts,
            coefficients=coefficients,
            square_units=self._square_units,
            exact_ties=self.exact_ties,
        )
        totals = yield request
        self._point = point
        self._asked = coefficients
        self._sums = {name: from_two_words(total.value) for name, total in totals.items()}
        rows, columns = np.triu_indices(point.shape[1])
        for name in self._sums.keys() & {"information", "meat"}:
            matrices = np.zeros((*point.shape, point.shape[1]))
            matrices[:, rows, columns] = self._sums[name]
            matrices[:, columns, rows] = self._sums[name]
            self._sums[name] = matrices


def _aliased(information: Floats, rows: float) -> Flags:
    """Eliminate the terms in order, and mark each that has nothing left."""
    left = information.copy()
    aliased = np.zeros(len(information), bool)
    for term in range(len(left)):
        least = ROUNDING * information[term, term] + ROUNDING**2 * (rows + 1)
        aliased[term] = left[term, term] <= least
        if not aliased[term]:
            left -= np.outer(left[term], left[term]) / left[term, term]
    return aliased


def _relations(information: Floats, free: Flags, aliased: Flags) -> Floats:
    """Return for each aliased term the move of 1 in it, and of the free terms that undo that."""
    moves = np.eye(len(free)) - _inverse(information, free) @ information
    relations: Floats = moves[:, aliased]
    return relations


def _inverse(matrix: Floats, kept: Flags) -> Floats:
    """Return the inverse over the kept terms, with zeros for the others."""
    block = np.ix_(kept, kept)
    scales = matrix.diagonal()[kept].clip(np.sqrt(TINY)) ** (-1 / 2)
    scaling = np.outer(scales, scales)
    inverse = np.zeros(matrix.shape)
    inverse[block] = np.linalg.pinv(matrix[block] * scaling, hermitian=True) * scaling
    return inverse
