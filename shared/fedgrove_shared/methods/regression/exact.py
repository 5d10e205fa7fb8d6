"""The pooled maximum likelihood, by Newton's method on exact sums. Each expansion is a round."""

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation import newton
from fedgrove_shared.methods.regression.coefficients import SEPARATION_SPREAD, Fitted, Status
from fedgrove_shared.methods.regression.design import indicators_of, spans_of
from fedgrove_shared.methods.regression.messages import Expand, Summary, from_two_words
from fedgrove_shared.methods.regression.solution import Problem, Solution
from fedgrove_shared.protocol.messages import Federation

MAX_STEPS = 30
ROUGH, TOLERANCE = 1e-3, 1e-13
"""Newton decrements, which are a step's squared length in standard errors."""
DRIFT = 0.3
"""Under separation, steps stay longer than this though the likelihood has stopped rising."""
MAX_STEP_LENGTH = 3.0
"""For a level. A rare one with a strong effect would otherwise overshoot by hundreds."""


def solve(federation: Federation, problem: Problem) -> Solution:
    sums, spans = _Sums(federation, problem), spans_of(problem.encoder)
    curved = np.array([[not equation.is_linear] for equation in problem.equations])
    start, separated, decrements = sums.start, np.zeros(sums.start.shape, bool), list[float]()
    while True:  # a prior on some terms can leave others to separate the classes instead
        rough = sums.maximise(start, ROUGH)
        decrements += rough.decrements
        drifting = (np.abs(rough.point - rough.at) * spans > DRIFT) & curved & (sums.penalty == 0)
        if not drifting.any():
            break
        separated |= drifting
        sums.penalty += drifting * (spans / SEPARATION_SPREAD) ** 2
        farthest = (np.abs(rough.at) * spans * drifting).max(axis=1, keepdims=True)
        start = np.where(drifting, rough.at / (farthest / SEPARATION_SPREAD).clip(1), rough.at)
    final = sums.maximise(rough.at, TOLERANCE) if rough.converged else rough

    found, estimates = sums.at(final.at), sums.with_intercepts(final.point)
    totals = Summary(*found["totals"].T)
    means, squares = np.array([totals.scores, totals.squared_scores]) / totals.rows.clip(1)
    return Solution(
        [sums.fitted(place, own, separated[place]) for place, own in enumerate(estimates)],
        estimates[:, 1:],
        means,
        np.sqrt((squares - means**2).clip(0)),
        final.converged,
        [*decrements, *final.decrements[1:]] if rough.converged else decrements,
    )


class _Sums:
    """With site intercepts, the likelihood does not hold the typical intercept, which is moved
    between rounds towards the value that predicts the mean outcome."""

    def __init__(self, federation: Federation, problem: Problem) -> None:
        self._federation, self._problem = federation, problem
        terms = len(problem.ridge)
        self.start = np.zeros((len(problem.equations), terms))
        for start, equation in zip(self.start, problem.equations, strict=True):
            if not equation.is_cox:
                start[:1] = equation.likelihood.link(problem.moments.means[equation.tasks])
        self.penalty = np.zeros(self.start.shape) + problem.ridge
        self._scales = 1 / problem.moments.dispersion[[own.tasks[0] for own in problem.equations]]
        self._ask(self.start, self.start)
        curvature, rows = self._found["curvature"], Summary(*self._found["totals"].T).rows
        self._aliased = np.array(
            [
                _aliased(own + np.diag(problem.ridge), n)
                for own, n in zip(curvature, rows, strict=True)
            ]
        )
        self._free = ~self._aliased
        self._free[:, 0] &= not problem.site_intercepts

    def maximise(self, start: Floats, tolerance: float) -> newton.Solution:
        what = "The regression"
        return newton.newton(
            self.expand, start, what=what, tolerance=tolerance, max_steps=MAX_STEPS, solve=self.step
        )

    def at(self, point: Floats) -> dict[str, Floats]:
        if not np.array_equal(point, self._point):
            self._ask(point, self.with_intercepts(point))
        return self._found

    def expand(self, point: Floats) -> newton.Expansion:
        found, scales, pull = self.at(point), self._scales, self.penalty * point
        curvature = found["curvature"] + self.penalty[:, None] * np.eye(point.shape[1])
        return newton.Expansion(
            (Summary(*found["totals"].T).log_likelihood - (pull * point).sum(axis=1) / 2) * scales,
            (found["gradient"] - pull) * scales[:, None],
            curvature * scales[:, None, None],
        )

    def step(self, curvature: Floats, gradient: Floats) -> Floats:
        parts = zip(curvature, self._free, gradient, strict=True)
        steps = np.array([_inverse(matrix, free) @ own for matrix, free, own in parts])
        levels = indicators_of(self._problem.encoder) > 0
        longest, size = (np.abs(own * levels).max(axis=1) for own in (steps, self._point))
        shortened: Floats = steps / (longest / np.maximum(size, MAX_STEP_LENGTH)).clip(1)[:, None]
        return shortened

    def with_intercepts(self, point: Floats) -> Floats:
        if not self._problem.site_intercepts:
            return point
        tilt, moves = self._found["tilt"], (point - self._weights)[:, 1:]
        error = self._found["gradient"][:, 0] - (tilt[:, 1:] * moves).sum(axis=1)
        longest = np.abs(self._weights[:, 0]) / 2 + MAX_STEP_LENGTH
        step = (error / tilt[:, 0].clip(1e-9)).clip(-longest, longest)
        return np.column_stack([self._weights[:, 0] + step, point[:, 1:]])

    def fitted(self, place: int, estimates: Floats, separated: Flags) -> Fitted:
        """With a `group`, the sandwich of Liang and Zeger (1986), with Stata's small-sample factor
        except for Cox's model, where it is not the custom."""
        equation, own = self._problem.equations[place], self._problem.site_intercepts
        found = {name: sums[place] for name, sums in self._found.items()}
        totals = Summary(*found["totals"])
        kept, prior = ~self._aliased[place], np.diag(self.penalty[place])
        response = _inverse(found["curvature"] + prior, self._free[place])
        if own and kept[0]:
            response[0] = np.r_[1, -found["tilt"][1:] @ response[1:, 1:]] / found["tilt"][0]
        freedom = max(totals.rows - self._free[place].sum() - own * totals.sites, 1)
        dispersion = totals.squared_errors / freedom if equation.is_linear else 1.0
        meat = found["curvature"] * dispersion
        if "meat" in found:
            factor = totals.people / max(totals.people - 1, 1) * (totals.rows - 1) / freedom
            meat = found["meat"] * (1 if equation.is_cox else factor)
        return Fitted.of(
            estimates=estimates,
            covariance=response @ (meat + prior * dispersion) @ response.T,
            statuses=np.where(kept, Status.SEPARATED * separated, Status.ALIASED),
            response=response,
            dispersion=dispersion,
        )

    def _ask(self, point: Floats, weights: Floats) -> None:
        encoder, own = self._problem.encoder, self._problem.site_intercepts
        request = Expand(encoder=encoder, site_intercepts=own, weights=weights)
        totals = self._federation.ask(request, 0)
        self._point, self._weights = point, weights
        self._found = {name: from_two_words(total.value) for name, total in totals.items()}
        for name in self._found.keys() & {"curvature", "meat"}:
            matrices = np.zeros((*weights.shape, weights.shape[1]))
            rows, columns = np.triu_indices(weights.shape[1])
            matrices[:, rows, columns] = matrices[:, columns, rows] = self._found[name]
            self._found[name] = matrices


def _aliased(curvature: Floats, rows: float) -> Flags:
    """Eliminate the terms in order, and mark each that has nothing left."""
    left, aliased = curvature.copy(), np.zeros(len(curvature), bool)
    for term in range(len(left)):
        aliased[term] = left[term, term] <= 1e-10 * curvature[term, term] + 1e-20 * (rows + 1)
        if not aliased[term]:
            left -= np.outer(left[term], left[term]) / left[term, term]
    return aliased


def _inverse(matrix: Floats, kept: Flags) -> Floats:
    """Over the kept terms, with zeros for the others."""
    inverse, block = np.zeros(matrix.shape), np.ix_(kept, kept)
    scale = np.outer(*[matrix.diagonal()[kept].clip(1e-100) ** -0.5] * 2)
    inverse[block] = np.linalg.pinv(matrix[block] * scale, hermitian=True) * scale
    return inverse
