"""One equation between the rounds of a regression with noise.

After each round it weighs the `Evidence`, moves to the mode of the `Posterior`, and chooses the
bounds for the next. The reported estimate is one more step from the last mode, under a prior too
weak to shrink it (Le Cam's one-step estimator: van der Vaart, 1998, section 5.7).
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import moments
from fedgrove_shared.estimation.ratios import beyond_noise, denoised_about, updated_ratios
from fedgrove_shared.estimation.rounds import combined_total, round_weights, weighted_mean
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.methods.regression.coefficients import (
    SEPARATION_DEVIATION,
    UNSURE_ERROR,
    Fitted,
    Status,
)
from fedgrove_shared.methods.regression.design import deviations_of, spans_of
from fedgrove_shared.methods.regression.equations.glm import Equation
from fedgrove_shared.methods.regression.messages import COUNT_SHARE, Point, tents_of
from fedgrove_shared.methods.regression.noisy.bounds import (
    Bounds,
    best_bounds,
    sum_of_squares,
    tail_bound,
)
from fedgrove_shared.methods.regression.noisy.posterior import Evidence, Posterior, congruence
from fedgrove_shared.methods.regression.noisy.surrogate import Anchor, Surrogate
from fedgrove_shared.methods.regression.noisy.survey import (
    NORMAL_KURTOSIS,
    Space,
)
from fedgrove_shared.methods.regression.noisy.terms import LevelErrors, summed_variances
from fedgrove_shared.methods.regression.solution import Problem
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals

PRIOR_WIDENING = 3
"""Sums are taken under a prior so many times as wide as the likeliest, to be near the estimate."""
MODEL_ERROR = 0.15
"""The made-up people are expected to give a direction's information to within this share."""
LEAST_KEPT = 0.05
"""A fit has converged unless its last step was so long that the doubt about where it leads leaves
under this share of the information."""
COLLINEAR = 10
"""This is the customary variance inflation factor above which a term is called collinear."""


class Measurement(NamedTuple):
    """One step's sums, as they would be at the right levels and centres."""

    anchor: Anchor
    gradient: Floats
    noise: Floats
    information: Total
    level_error: float
    """This is the variance that the errors in the sites' levels give to the sum of the means."""


class Estimate(NamedTuple):
    fitted: Fitted
    weights: Floats
    """These are the coefficients that predict, in whitened directions, after shrinking."""
    reliability: float
    """Shrinking keeps this share of an estimate, on average over the directions."""
    converged: bool


class Estimator:
    """Call `start` once, then `point` and `read` for each step, and last `estimate`."""

    def __init__(
        self, problem: Problem, equation: Equation, space: Space, totals: Totals, noise: float
    ) -> None:
        """`totals` are the survey's. `noise` is the deviation of a gradient's, for a bound of 1."""
        self._problem = problem
        self._equation = equation
        self._space = space
        self._baseline = equation.baseline(problem.description, totals)
        self._surrogate = Surrogate(equation, space.reference, self._baseline)
        self._ridge = space.basis.T * problem.ridge @ space.basis
        self._task_moments = problem.description.moments(equation.study)
        task = equation.tasks[0]
        self._unit = float(self._task_moments.units[task])
        self._dispersion = float(self._task_moments.dispersion[task])
        self._noise = noise

        # An outcome that is mostly one value has its signal in a tail that may be too thin for a
        # step to see. So its bound never falls below where the opening rounds saw that tail end.
        description = problem.description
        labels = description.numbers.get(task)
        tail_end = description.residual_bounds(equation.study, noise * space.length)[task] / 2
        self._least_bound = tail_end if labels and labels.shares.max() > 1 / 2 else 0
        bound = equation.first_residual_bound(description, noise * space.length)

        width = len(space.basis)
        self._coefficients = np.zeros(width)
        at_zero = self._surrogate.unweighted(self._coefficients)
        self._bounds = Bounds(space.length, at_zero.variances.max(), bound)
        self._anchor = self._surrogate.anchor(at_zero, space.length, self._bounds.cap)
        # The sites' sums correct the levels and centres that the made-up people imply.
        cells = self._baseline.timeline.grid.cells
        self._tents = tents_of(cells, self._baseline.knots)
        self._level_corrections = np.zeros(cells)
        self._centre_corrections = np.zeros((self._baseline.knots, width))
        self._drift_covariance = equation.expected_drift**2 * np.eye(self._baseline.knots)
        self._variance_scales: list[float] = []
        self._measurements: list[Measurement] = []

    def start(self, gradient: Total) -> None:
        """Take the first step, from the survey's gradient at β = 0 in its scaled columns."""
        space = self._space
        tasks = list(self._equation.tasks)
        known, means, sizes, *_ = self._task_moments
        variances = known * sizes * self._equation.study.likelihood.variance(means)
        information = variances[tasks].sum() * space.survey_gram
        implied = self._surrogate.implied(self._anchor, self._coefficients).information
        evidence = Evidence(
            anchor=self._anchor,
            gradient=gradient.value @ space.whitening,
            noise=gradient.variance * space.whitening.T @ space.whitening,
            information=information,
            diagonal_errors=space.variance_errors,
            entry_error=0,
            dispersion=np.sqrt(self._dispersion) * congruence(implied, information),
        )
        self._move_to_mode(evidence)

    def point(self) -> Point:
        """Return where the next step's sums are to be taken."""
        length, cap, residual_bound = self._bounds
        variance_scale = COUNT_SHARE * residual_bound / cap
        people = self._surrogate.unweighted(self._coefficients)
        levels, centres = self._surrogate.over_time(people)
        _, higher = self._surrogate.over_time(people, self._unit)
        _, lower = self._surrogate.over_time(people, -self._unit)
        to_knots = np.linalg.pinv(self._tents)
        return Point(
            coefficients=self._coefficients,
            grid=self._baseline.timeline.grid,
            levels=levels + self._level_corrections,
            centres=to_knots @ centres + self._centre_corrections,
            centre_slopes=to_knots @ (higher - lower) / (2 * self._unit),
            intercept=self._anchor.level,
            unit=self._unit,
            length=length,
            cap=cap,
            residual_bound=residual_bound,
            mean_variances=self._expected_variances() @ self._tents / self._baseline.people,
            variance_scales=np.array([*self._variance_scales, variance_scale]),
        )

    def read(self, point: Point, totals: Totals) -> float:
        """Take in this equation's totals at the point, and return the Newton decrement."""
        self._point = point
        self._totals = totals
        self._variance_scales = list(point.variance_scales)
        # The first step is taken too far from the answer, and from the sites' levels, to keep.
        if len(self._variance_scales) == 2:
            self._measurements.clear()
        variances = summed_variances(
            totals["level"], point.variance_scales[-1], self._expected_variances()
        )
        level_errors = LevelErrors.of(totals["level"], variances, self._unit)
        self._measurements.append(self._recentred(point, totals, variances, level_errors))
        levels = level_errors.corrected(self._equation.likelihood, point.levels)
        self._level_corrections += levels - point.levels
        self._move_to_mode(self._evidence(point, totals))
        move = self._coefficients - point.coefficients
        return float(move @ self._tangent.precision @ move)

    def estimate(self) -> Estimate:
        basis = self._space.basis
        tangent = self._tangent
        weak_prior = self._prior(2 * SEPARATION_DEVIATION)
        estimates = tangent.mode(weak_prior)
        covariance = self._posterior.covariance(tangent, weak_prior)

        # The intercept is the first term. Given the others, its error is independent of theirs.
        intercept, intercept_variance, intercept_slopes = self._intercept(estimates)
        to_terms = np.vstack([intercept_slopes, basis])
        covariance = to_terms @ covariance @ to_terms.T
        covariance[0, 0] += intercept_variance

        errors = np.sqrt(covariance.diagonal()[1:]) * spans_of(self._problem.encoder) / self._unit
        collinear = (errors > SEPARATION_DEVIATION) & (self._space.inflation > COLLINEAR)
        statuses = np.select([collinear, errors > UNSURE_ERROR], [Status.COLLINEAR, Status.UNSURE])

        prior = self._prior(SEPARATION_DEVIATION) + self._likeliest_prior
        response = np.linalg.solve(tangent.precision + prior, tangent.gain)
        fitted = Fitted.of(
            estimates=np.r_[intercept, basis @ estimates],
            covariance=covariance,
            statuses=np.r_[Status.ESTIMATED, statuses],
            response=np.insert(basis @ response, 0, 0, axis=0),
            dispersion=self._equation.dispersion(self._dispersion),
        )
        extrapolated = self._posterior.with_extrapolation(tangent)
        settled = bool(np.trace(extrapolated.precision) > LEAST_KEPT * np.trace(tangent.precision))
        reliability = np.trace(response @ tangent.jacobian) / len(basis)
        return Estimate(fitted, tangent.mode(prior), reliability, self._found_mode and settled)

    def _expected_variances(self) -> Floats:
        """Return each cell's Σ w·v, as the made-up people imply it."""
        anchor = self._anchor
        whole = anchor.weights @ self._equation.likelihood.variance(anchor.means)
        variances: Floats = whole * self._baseline.timeline.event_shares
        return variances

    def _recentred(
        self, point: Point, totals: Totals, variances: Floats, level_errors: LevelErrors
    ) -> Measurement:
        """Return the sums with the public levels profiled out, and correct the centres.

        At the knots, the drift is G = Σ w·v·t·(z − c)ᵀ, where t is a cell's `Point.tents`. With
        M = Σ w·v·t·tᵀ, the centres are out by E = M⁻¹G. The gradient then holds too much by Eᵀ
        times the residuals, and the information by Gᵀ times the true centres' offsets.
        """
        drift = totals["drift"]
        tents = point.tents
        gram = tents.T * variances @ tents
        gain = self._drift_covariance @ gram
        gain = gain @ np.linalg.inv(gram @ gain + drift.variance * np.eye(len(gram)))
        errors = gain @ drift.value
        self._drift_covariance = self._drift_covariance - gain @ gram @ self._drift_covariance
        self._centre_corrections += errors

        by_cell = tents @ errors
        gradient = totals["gradient"].value - (variances * level_errors.mean) @ by_cell
        noise = totals["gradient"].variance * np.eye(len(gradient))
        per_error = variances[:, None] * by_cell
        noise += per_error.T @ level_errors.covariance @ per_error
        residuals = (variances * level_errors.mean) @ tents
        noise += residuals @ self._drift_covariance @ residuals * np.eye(len(gradient))
        offsets = tents @ (point.centres + errors) - point.centres.mean(axis=0)
        surplus = by_cell.T * variances @ offsets
        information = totals["information"].value - (surplus + surplus.T) / 2

        # The error in each site's mean multiplies the residual that the error in its level leaves.
        level_error = 0.0
        if kept := totals.get(f"site level {len(point.variance_scales) - 1}"):
            levels = self._space.sites * len(point.centres)
            uncorrected = (variances.sum() / levels * self._unit) ** 2
            level_error = levels * kept.variance * uncorrected / (kept.variance + uncorrected)
            noise += level_error * self._space.mean_error
        total = totals["information"]._replace(value=information)
        return Measurement(self._anchor, gradient, noise, total, level_error)

    def _evidence(self, point: Point, totals: Totals) -> Evidence:
        """Combine the steps, and draw their information towards the one that the model implies."""
        measurements = self._measurements
        shares = self._round_weights()
        anchor = Anchor.mean_of([each.anchor for each in measurements], shares)
        implied = self._surrogate.implied(anchor, anchor.coefficients)
        total = combined_total([each.information for each in measurements], shares)

        # The noise in a site's mean passes for variation within the site, but tells nothing.
        deviation = np.sqrt(total.variance)
        whole = anchor.weights @ implied.variances
        blur = whole * self._space.mean_noise
        level_error = float(shares**2 @ [each.level_error for each in measurements])
        total, scale, scale_error = self._to_scale(total, implied.information + blur, level_error)
        total = total._replace(value=total.value - scale * blur)
        tails = np.sqrt(self._space.reference.kurtoses / NORMAL_KURTOSIS).clip(1)
        prior_errors = self._space.variance_errors + MODEL_ERROR**2 * tails
        total, _, errors = denoised_about(total, scale * implied.information, prior_errors)
        information = moments.floored(
            total.value, min(deviation, np.abs(total.value.diagonal()).min()) / 2
        )
        # So does what shrinking a site's mean leaves of the differences between sites. Neither
        # is known well: the noise is a mean of squares over the sites, and their sizes are secret.
        by_means = 2 / self._space.sites * blur.diagonal() ** 2
        by_means += (whole * self._space.mean_leftover.diagonal()) ** 2
        errors += by_means * (scale / information.diagonal()) ** 2

        rescaling = congruence(implied.information, information)
        meat = rescaling @ self._surrogate.meat(anchor, implied) @ rescaling.T
        dispersion = self._read_dispersion(meat, point, totals) @ rescaling
        return Evidence(
            anchor=anchor,
            gradient=weighted_mean([each.gradient for each in measurements], shares),
            noise=weighted_mean([each.noise for each in measurements], shares**2),
            information=information,
            diagonal_errors=errors + scale_error,
            entry_error=total.variance,
            dispersion=np.sqrt(totals["gradient"].scale) * dispersion,
        )

    def _to_scale(
        self, total: Total, expected: Floats, level_error: float
    ) -> tuple[Total, float, float]:
        """Return the information at the sites' true levels, its ratio to the one expected, and the
        variance of that ratio's relative error.

        The measured trace errs by its noise, and by the errors in the sites' levels. The expected
        one errs by the noise in the opening count of the outcome.
        """
        likelihood = self._equation.likelihood
        people, mean, size, *_ = self._baseline
        means = np.array(mean)
        per_event = likelihood.variance_slope(means) / (people * size * likelihood.variance(means))
        trace = np.trace(expected)
        noise = moments.DIAGONAL_NOISE * total.variance * len(expected) / trace**2
        by_levels = level_error * per_event**2
        prior = MODEL_ERROR**2 + (self._problem.description.class_noise * per_event) ** 2
        measured = np.trace(total.value) / trace
        scale, error = updated_ratios(measured, noise + by_levels, prior)
        surplus = (measured / scale - 1) * by_levels / (noise + by_levels)
        value = total.value / max(1 + surplus, 1 / 2)
        return total._replace(value=value), float(scale), float(error)

    def _round_weights(self) -> Floats:
        """Return each step's weight. An earlier one must be carried to the latest point."""
        errors = np.array([each.noise.diagonal().mean() for each in self._measurements])
        errors[:-1] += self._posterior.extrapolation_errors(self._coefficients).max()
        return round_weights(np.diag(errors))

    def _read_dispersion(self, implied_meat: Floats, point: Point, totals: Totals) -> Floats:
        """Return D, such that the gradient's sampling covariance is D·`implied_meat`·Dᵀ.

        Its size is measured in each step, and its shape in the last. The shape departs from the
        model's only by eigenvalues that pass those of noise alone.
        """
        implied_meat = implied_meat / point.gradient_bound**2
        if tail := totals.get("tail"):
            bound = max(
                tail_bound(tail, self._noise * point.length),
                self._least_bound / point.residual_bound,
            )
            self._bounds = self._bounds._replace(residual=bound * point.residual_bound)
            self._dispersion = sum_of_squares(tail, bound) / np.trace(implied_meat)
        if size := totals.get("meat size"):
            expected = self._dispersion * np.trace(implied_meat)
            ratio, error = updated_ratios(
                size.value / expected, size.variance / expected**2, np.ones(1)
            )
            # An uncertain variance widens an interval about so much, as it does for Student's t.
            self._dispersion *= float(ratio[0] * (1 + min(error[0], 1)))
        meat = self._dispersion * implied_meat
        if total := totals.get("meat"):
            departure = total.value - meat * np.trace(total.value) / np.trace(meat)
            least = min(np.linalg.eigvalsh(meat)[0], np.sqrt(total.variance))
            meat = moments.floored(meat + beyond_noise(departure, total.variance), least)
        return congruence(implied_meat, meat)

    def _move_to_mode(self, evidence: Evidence) -> None:
        self._posterior = Posterior(self._surrogate, evidence, self._ridge)
        self._likeliest_prior = self._empirical_prior(evidence.anchor.coefficients)
        prior = self._prior(SEPARATION_DEVIATION) + self._likeliest_prior / PRIOR_WIDENING**2
        mode = self._posterior.mode(prior)
        self._found_mode = mode.converged
        self._tangent = self._posterior.tangent(mode.point)

        self._coefficients = mode.point
        self._bounds = best_bounds(
            self._equation,
            self._surrogate,
            mode.point,
            self._bounds,
            self._dispersion,
            self._noise,
            self._prior(UNSURE_ERROR).diagonal(),
        )
        people = self._surrogate.unweighted(mode.point)
        self._anchor = self._surrogate.anchor(people, self._bounds.length, self._bounds.cap)

    def _prior(self, deviation: float) -> Floats:
        """Return the precision under which a term's effect over its span has this deviation."""
        effects = spans_of(self._problem.encoder)[:, None] * self._space.basis
        precision: Floats = effects.T @ effects / (deviation * self._unit) ** 2
        return precision

    def _empirical_prior(self, point: Floats) -> Floats:
        """Return the precision of the likeliest normal prior on the standardised coefficients."""
        tangent = self._posterior.tangent(point)
        encoder = self._problem.encoder
        # Blanks come a form at a time, so the flags' rarity must not license a large effect each.
        is_flag = [column.role == "missing" for column in encoder.columns]
        deviations = np.where(is_flag, 1 / 2, deviations_of(encoder))
        standardising = deviations[:, None] * self._space.basis
        inverse = np.linalg.inv(standardising)
        information, rotation = np.linalg.eigh(inverse.T @ tangent.precision @ inverse)
        scores = rotation.T @ inverse.T @ tangent.score
        scale = likeliest_scale(information, scores, self._unit / np.sqrt(len(point)))
        precision: Floats = standardising.T @ standardising / scale**2
        return precision

    def _intercept(self, estimates: Floats) -> tuple[float, float, Floats]:
        """Return the intercept that fits all sites, its variance given β, and its slope on β."""
        total = self._totals.get("intercept")
        if total is None:
            return 0, 0, np.zeros(len(estimates))
        point = self._point
        scale = point.variance_scales[-1]
        information = summed_variances(total, scale, self._expected_variances())
        guess = np.array([point.intercept])
        measured = LevelErrors.of(total, information, self._unit).corrected(
            self._equation.likelihood, guess
        )
        intercept = measured[0] + self._surrogate.level(estimates) - point.intercept
        information = information[0]
        sampling = information * self._dispersion * total.scale
        variance = (sampling + total.variance) / information**2
        variance += (
            (measured[0] - point.intercept) ** 2 * total.variance / (scale * information) ** 2
        )
        return float(intercept), float(variance), -self._point.centres[0]
