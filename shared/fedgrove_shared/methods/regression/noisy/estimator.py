"""One equation between the rounds of a regression with noise.

After each round it weighs the `Evidence`, moves to the posterior mode, and chooses the bounds for
the next. The reported estimate is one more step from the last mode, under a prior too weak to
shrink it (Le Cam's one-step estimator: van der Vaart, 1998, section 5.7).
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.rounds import combined_total, round_weights, weighted_mean
from fedgrove_shared.methods.regression.coefficients import (
    SEPARATION_DEVIATION,
    UNSURE_ERROR,
    Fitted,
    Status,
)
from fedgrove_shared.methods.regression.design import spans_of
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.messages import COUNT_SHARE, Point
from fedgrove_shared.methods.regression.noisy import bounds, meat
from fedgrove_shared.methods.regression.noisy.information import (
    Information,
    denoised_information,
)
from fedgrove_shared.methods.regression.noisy.nuisance import Measurement, Nuisance
from fedgrove_shared.methods.regression.noisy.posterior import (
    CoefficientPosterior,
    Evidence,
    congruence,
)
from fedgrove_shared.methods.regression.noisy.priors import Priors
from fedgrove_shared.methods.regression.noisy.surrogate import Anchor, Surrogate
from fedgrove_shared.methods.regression.noisy.survey import Space
from fedgrove_shared.methods.regression.noisy.terms import LevelErrors, summed_variances
from fedgrove_shared.methods.regression.solution import RegressionProblem
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals

PRIOR_WIDENING = 3
"""Sums are taken under a prior so many times as wide as the likeliest, to be near the estimate."""
REPORTING_DEVIATION = 2 * SEPARATION_DEVIATION
"""The reported effects have this prior, which moves one with a standard error of 1 by only 4%."""
LEAST_KEPT = 0.05
"""A fit has converged unless its last step was so long that the uncertainty of where it leads
leaves under this share of the information."""
COLLINEAR = 10
"""This is the customary variance inflation factor above which a term is called collinear."""


class EquationEstimate(NamedTuple):
    fitted: Fitted
    weights: Floats
    """These are the coefficients that predict, in whitened directions, after shrinking."""
    reliability: float
    """Shrinking keeps this share of an estimate, on average over the directions."""
    converged: bool


class Estimator:
    """Call `start`, then `point` and `read` for each step, and last `estimate`.

    To begin from an earlier estimate, call `move_to` in place of `start`.
    """

    def __init__(
        self,
        problem: RegressionProblem,
        equation: Equation,
        space: Space,
        totals: Totals,
        noise: float,
    ) -> None:
        """`totals` are the survey's. `noise` is the deviation of a gradient's, for a bound of 1."""
        self._problem = problem
        self._equation = equation
        self._space = space
        self._noise = noise
        description = problem.description
        baseline = equation.baseline(description, totals)
        row_noise = noise * space.length
        self._least_residual_bound = bounds.least_residual_bound(equation, description, row_noise)
        self._caution = bounds.lopsidedness(equation, description)
        residual_bound = equation.first_residual_bound(description, row_noise)
        residual_bound = max(residual_bound, self._least_residual_bound)

        # The opening rounds may have missed a tail that holds as many people as their noise hides.
        likelihood = equation.likelihood
        variances = baseline.people * baseline.mean_size
        self._variances = float(variances * likelihood.variance(np.array(baseline.mean_label)))
        hidden = row_noise * self._least_residual_bound**2 / self._variances
        self.dispersion = max(
            description.moments(equation.study).dispersion[equation.tasks[0]], hidden
        )
        self._unit = float(likelihood.unit(np.array(self.dispersion)))

        self._ridge = space.basis.T * problem.ridge @ space.basis
        self._priors = Priors(problem.encoder, space.basis, self._unit)
        self._surrogate = Surrogate(equation, space.reference, baseline)
        self._nuisance = Nuisance(self._surrogate, space, self._unit)
        self._variance_scales: list[float] = []
        self._measurements: list[Measurement] = []

        at_zero = self._surrogate.unweighted(np.zeros(len(space.basis)))
        self._bounds = bounds.Bounds(space.length, at_zero.variances.max(), residual_bound)
        self._anchor = self._surrogate.anchor(at_zero, space.length, self._bounds.variance)

    def start(self, gradient: Total) -> None:
        """Take the first step, from the survey's gradient at β = 0 in its scaled columns."""
        space = self._space
        study = self._equation.study
        tasks = self._problem.description.moments(study)
        variances = tasks.known * tasks.sizes * study.likelihood.variance(tasks.means)
        information = variances[list(self._equation.tasks)].sum() * space.survey_gram
        implied = self._surrogate.implied(self._anchor, self._anchor.coefficients)
        evidence = Evidence(
            anchor=self._anchor,
            gradient=gradient.value @ space.whitening,
            noise=gradient.variance * space.whitening.T @ space.whitening,
            information=Information(information, space.variance_errors, 0),
            meat_root=np.sqrt(self.dispersion) * congruence(implied.information, information),
        )
        self._move_to_mode(evidence)

    def move_to(self, coefficients: Floats) -> None:
        """Take the next sums at these coefficients, under the bounds that suit them."""
        people = self._surrogate.unweighted(coefficients)
        self._bounds = bounds.best_bounds(
            self._surrogate,
            people,
            earlier=self._bounds,
            dispersion=self.dispersion,
            noise=self._noise,
            prior=self._priors.of_effects(UNSURE_ERROR).diagonal(),
        )
        length = self._bounds.length
        self._people = self._surrogate.recentred(people, length, self._bounds.variance)
        self._anchor = self._surrogate.anchor(self._people, length, self._bounds.variance)

    def point(self) -> Point:
        """Return where the next step's sums are to be taken."""
        baseline = self._surrogate.baseline
        levels, centres, centre_slopes = self._nuisance.at(self._people, self._bounds)
        variances = self._surrogate.cell_variances(self._anchor) @ self._nuisance.tents
        variance_scale = COUNT_SHARE * self._bounds.residual / self._bounds.variance
        return Point(
            coefficients=self._anchor.coefficients,
            grid=baseline.timeline.grid,
            levels=levels,
            centres=centres,
            centre_slopes=centre_slopes,
            intercept=self._anchor.level,
            unit=self._unit,
            length=self._bounds.length,
            variance_bound=self._bounds.variance,
            residual_bound=self._bounds.residual,
            mean_variances=variances / baseline.people,
            variance_scales=np.array([*self._variance_scales, variance_scale]),
        )

    def read(self, point: Point, totals: Totals) -> float:
        """Take in this equation's totals at the point, and return the Newton decrement."""
        self._point = point
        self._totals = totals
        # The first step is taken too far from the answer, and from the sites' levels, to keep.
        if len(self._variance_scales) == 1:
            self._measurements.clear()
        self._variance_scales = list(point.variance_scales)
        self._measurements.append(self._nuisance.read(point, self._anchor, totals))
        self._move_to_mode(self._evidence())
        move = self._tangent.point - point.coefficients
        return float(move @ self._tangent.precision @ move)

    def estimate(self) -> EquationEstimate:
        basis = self._space.basis
        tangent = self._tangent
        weak_prior = self._priors.of_effects(REPORTING_DEVIATION)
        # The loss to clipping is put back, and is so rough that all of it also counts as error.
        restored = self._clipping_correction(weak_prior)
        estimates = tangent.mode(weak_prior) + restored

        # The intercept is the first term. It falls by the centre times any error in β.
        intercept, intercept_variance = self._intercept(estimates)
        to_terms = np.vstack([-self._point.centres[0], basis])
        squared_error = self._posterior.covariance(tangent, weak_prior)
        squared_error += np.outer(restored, restored)
        covariance = to_terms @ squared_error @ to_terms.T
        covariance[0, 0] += intercept_variance

        errors = np.sqrt(covariance.diagonal()[1:]) * spans_of(self._problem.encoder) / self._unit
        collinear = (errors > SEPARATION_DEVIATION) & (self._space.inflation > COLLINEAR)
        statuses = np.select([collinear, errors > UNSURE_ERROR], [Status.COLLINEAR, Status.UNSURE])

        prior = self._priors.of_effects(SEPARATION_DEVIATION) + self._likeliest_prior
        extrapolated = self._posterior.with_extrapolation(tangent)
        response = np.linalg.solve(extrapolated.precision + prior, extrapolated.gain)
        fitted = Fitted.of(
            estimates=np.r_[intercept, basis @ estimates],
            covariance=covariance,
            statuses=np.r_[Status.ESTIMATED, statuses],
            response=np.insert(basis @ response, 0, 0, axis=0),
            dispersion=self._equation.dispersion(self.dispersion),
        )
        settled = bool(np.trace(extrapolated.precision) > LEAST_KEPT * np.trace(tangent.precision))
        reliability = np.trace(response @ tangent.jacobian) / len(basis)
        return EquationEstimate(
            fitted, extrapolated.mode(prior), reliability, self._found_mode and settled
        )

    def _move_to_mode(self, evidence: Evidence) -> None:
        self._posterior = CoefficientPosterior(self._surrogate, evidence, self._ridge)
        at_anchor = self._posterior.tangent(evidence.anchor.coefficients)
        self._likeliest_prior = self._priors.likeliest(at_anchor)
        widened = self._likeliest_prior / PRIOR_WIDENING**2
        mode = self._posterior.mode(self._priors.of_effects(SEPARATION_DEVIATION) + widened)
        self._found_mode = mode.converged
        self._tangent = self._posterior.tangent(mode.point)
        self.move_to(mode.point)

    def _evidence(self) -> Evidence:
        """Return the steps so far as one."""
        steps = self._measurements
        shares = self._round_weights()
        anchor = Anchor.mean_of([step.anchor for step in steps], shares)
        implied = self._surrogate.implied(anchor, anchor.coefficients)
        information = denoised_information(
            measured=combined_total([step.information for step in steps], shares),
            implied=implied.information,
            variances=float(anchor.weights @ implied.variances),
            count_error=self._count_error(),
            space=self._space,
        )

        # The map that takes the implied information to the measured one corrects the meat too.
        rescaling = congruence(implied.information, information.matrix)
        implied_meat = rescaling @ self._surrogate.meat(anchor, implied) @ rescaling.T
        for_lost_sites = np.sqrt(self._totals["gradient"].scale)
        return Evidence(
            anchor=anchor,
            gradient=weighted_mean([step.gradient for step in steps], shares),
            noise=weighted_mean([step.noise for step in steps], shares**2),
            information=information,
            meat_root=for_lost_sites * self._read_meat(implied_meat) @ rescaling,
        )

    def _round_weights(self) -> Floats:
        """Return each step's weight. An earlier one must be carried to the latest point."""
        errors = np.array([step.noise.diagonal().mean() for step in self._measurements])
        if len(errors) > 1:
            errors[:-1] += self._posterior.extrapolation_errors(self._point.coefficients).max()
        return round_weights(np.diag(errors))

    def _count_error(self) -> float:
        """Return the variance of the relative error that the opening count gives to Σ v.

        One more event raises Σ v by V′(μ).
        """
        mean = np.array(self._surrogate.baseline.mean_label)
        per_event = self._equation.likelihood.variance_slope(mean) / self._variances
        return float((self._problem.description.class_noise * per_event) ** 2)

    def _read_meat(self, implied_meat: Floats) -> Floats:
        """Return D, such that the gradient's sampling covariance is D·`implied_meat`·Dᵀ.

        An early step's tail gives the next bound on a residual, and a rough dispersion. The last
        step measures the meat itself. All these totals are in units of the gradient's bound.
        """
        point = self._point
        implied_meat = implied_meat / point.gradient_bound**2
        if tail := self._totals.get("tail"):
            bound = bounds.tail_bound(tail, self._noise * point.length, self._caution)
            bound = max(bound, self._least_residual_bound / point.residual_bound)
            self._bounds = self._bounds._replace(residual=bound * point.residual_bound)
            self.dispersion = bounds.sum_of_squares(tail, bound) / np.trace(implied_meat)
        if trace := self._totals.get("meat size"):
            self.dispersion = meat.measured_dispersion(trace, implied_meat, self.dispersion)
        measured = self.dispersion * implied_meat
        if total := self._totals.get("meat"):
            measured = meat.measured_meat(total, measured)
        return congruence(implied_meat, measured)

    def _clipping_correction(self, prior: Floats) -> Floats:
        """Return how far the mode under this prior would move, were no residual clipped."""
        outliers = self._totals.get("outliers")
        if outliers is None:
            return np.zeros(len(prior))
        loss = bounds.clipping_loss(outliers, self._caution) * self._point.gradient_bound
        tangent = self._tangent
        return np.asarray(np.linalg.solve(tangent.precision + prior, tangent.gain @ loss))

    def _intercept(self, estimates: Floats) -> tuple[float, float]:
        """Return the one intercept that fits all sites, and its variance were β known."""
        total = self._totals.get("intercept")
        if total is None:
            return 0, 0
        guess = np.array([self._point.intercept])
        scale = self._point.variance_scales[-1]
        variances = summed_variances(total, scale, self._surrogate.cell_variances(self._anchor))
        errors = LevelErrors.of(total, variances, self._unit)
        correction = (errors.corrected(self._equation.likelihood, guess) - guess)[0]

        # The correction is the residuals over the variances, and both of those are noisy.
        sampling = variances[0] * self.dispersion * total.scale
        noise = total.variance * (1 + (correction / scale) ** 2)
        intercept = self._surrogate.level(estimates) + correction
        return float(intercept), float((sampling + noise) / variances[0] ** 2)
