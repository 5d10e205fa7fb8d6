"""From the sites' noisy sums to the `ObservationModel`, and to one `Observation` of each level.

The package's docstring lists the symbols. `Total.scale` is the factor by which a sum was scaled up
to everyone: 1 over the part of the people who were summed, after sampling or the loss of sites.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import SITE_SPREAD, denoised, eigenvalue_noise, floored
from fedgrove_shared.estimation.rounds import round_weights
from fedgrove_shared.estimation.shrinkage import ROUNDING, shrunk
from fedgrove_shared.estimation.whitening import unwhitened
from fedgrove_shared.features.scaling import ScaledColumns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.posterior import (
    Observation,
    ObservationModel,
    Posterior,
    diagonal_in,
)
from fedgrove_shared.privacy.statistic import Total

# The model of an observation


def gram_of(total: Total, people: float, deviations: Floats) -> Floats:
    """Return G, given the sum of x·xᵀ over so many people.

    The sum is denoised towards the diagonal matrix of the columns' variances, which the histograms
    gave. No eigenvalue is left below half of the error that remains in the eigenvalues.
    """
    variances = deviations**2 + ROUNDING
    pattern = np.diag(variances)
    mean = total._replace(value=total.value / people, variance=total.variance / people**2)
    estimate = denoised(mean, pattern)
    # A floor above a typical column's variance would overstate the length of a row.
    floor = min(eigenvalue_noise(estimate.variance, len(pattern)) / 2, np.median(variances))
    gram = floored(estimate.value, floor + ROUNDING * variances.sum())
    if not np.isfinite(total.bound):
        return gram
    # Clipping takes most from the columns of long rows, so each is raised to its own variance.
    # That includes the variance between sites, so G is overstated where sites' means differ.
    factors = np.sqrt(np.maximum(variances / gram.diagonal(), 1))
    restored: Floats = gram * np.outer(factors, factors)
    return restored


def correlation_of(total: Total, information: Floats) -> Floats:
    """Return R, given the sum over people of the products of their residuals at scores of 0.

    The floor keeps any contrast between tasks from being taken as free of error.
    """
    covariance = denoised(total, np.diag(information)).value
    correlation = np.clip(covariance / np.sqrt(np.outer(information, information)), -1, 1)
    np.fill_diagonal(correlation, 1)
    return floored(correlation, constants.MIN_EIGENVALUE)


def task_means_of(total: Total, people: Floats, deviations: Floats) -> Floats:
    """Return columns × tasks of the mean row among each task's `people`, given their sums.

    Rows are centred on their site, so a mean is 0 unless the task's people are unusual, as those
    who are still at risk in a late interval are. The means are shrunk towards 0.
    """
    scales = np.outer(deviations + ROUNDING, people)
    from_sampling = (total.scale - 1) / people  # It is 0 if everyone was summed.
    variances = total.variance / scales**2 + from_sampling
    standardised = shrunk(total.value / scales, variances, SITE_SPREAD)
    return deviations[:, None] * standardised


def surplus_of(total: Total) -> Floats:
    """Return blocks × tasks of the people whom groups count for, beyond one each.

    A block is an environment, or all sites. Tasks are shrunk towards their mean, and a mean that
    noise could explain is shrunk towards 0 by the non-negative garrote (Breiman, 1995).
    """
    by_task = np.atleast_2d(total.value)
    if not total.variance:
        return by_task
    mean = by_task.mean(axis=1, keepdims=True)
    mean_variance = total.variance / by_task.shape[1]
    common = mean - mean_variance / np.maximum(mean, np.sqrt(mean_variance))
    departures = shrunk(by_task - mean, total.variance, np.sqrt(total.variance))
    surplus: Floats = (common + departures).clip(0)
    return surplus


# The gradients


class GradientEvaluation(NamedTuple):
    """This is one round's gradient for the root, or for each node of a level."""

    point: Floats
    """These are the weights W_k at which it was taken, as … × columns × tasks."""
    gradient: Floats
    """This is g_k·diag(ρ·I)⁻¹, in the same shape."""
    noise: Floats
    """This is C."""

    def observation(self, gram: Floats) -> Observation:
        """Return Y_k = G·W_k + the gradient. Columns that joined after this round are left at 0."""
        width = len(self.noise)
        value = gram[:width, :width] @ self.point + self.gradient
        return Observation(padded(value, len(gram)), np.pad(self.noise, (0, len(gram) - width)))


def evaluation_of(
    total: Total, point: Floats, whitening: Floats | None, model: ObservationModel
) -> GradientEvaluation:
    """Return the evaluation at `point`, given the sites' sum of … × columns × tasks."""
    if whitening is None:
        whitening = np.eye(len(model.gram))
    gradient, noise = unwhitened(total.value, total.variance, whitening)
    # If only some people were summed, the error in scaling them up is this round's alone.
    sample_variance = (total.scale - 1) * np.median(model.information * model.signal_kept**2)
    noise = noise + sample_variance * model.gram
    return GradientEvaluation(point, gradient / model.clipped_information, noise)


def combined(
    evaluations: Sequence[GradientEvaluation],
    model: ObservationModel,
    solve: Callable[[Observation], Posterior],
) -> tuple[Observation, Floats]:
    """Return the mean Y = Σ ω_k·Y_k over the rounds, and the point Σ ω_k·W_k that it belongs to.

    Y has two errors of its own. Noise lessens with averaging. The error from taking G as the
    Hessian grows with the step from that point to the solution. The weights ω sum to 1 and minimise

        Σ ω_k²·E‖Ŵ(noise_k)‖² + `HESSIAN_ERROR`²·‖Σ ω_k·(Ŵ(Y_k) − W_k)‖².

    Ŵ is the linear map from an observation to the posterior mean, as `solve` gives it for the last
    round alone, and ‖W‖² = tr(WᵀGW·I). Without noise this is Anderson acceleration (Walker and Ni,
    2011), and under much noise it is a mean weighted by inverse variances.

    Where a column joined after round k, its row of Y_k is borrowed from the first round that has
    it, which was also taken with that column's weight at 0.
    """
    width = len(model.gram)
    observations = [evaluation.observation(model.gram) for evaluation in evaluations]
    points = np.array([padded(evaluation.point, width) for evaluation in evaluations])
    has_column = np.array([np.arange(width) < len(past.noise) for past in evaluations])
    first_with_column = has_column.argmax(axis=0)

    def mean_of(weights: Floats) -> Observation:
        by_column = np.where(has_column, weights[:, None], 0)
        by_column[first_with_column, np.arange(width)] += weights @ ~has_column
        pairs = list(zip(by_column, observations, strict=True))
        value = np.sum([weight[:, None] * past.value for weight, past in pairs], axis=0)
        noise = np.sum([np.outer(weight, weight) * past.noise for weight, past in pairs], axis=0)
        return Observation(value, noise)

    filled = [mean_of(weights) for weights in np.eye(len(evaluations))]
    weights = round_weights(_round_errors(filled, points, model, solve(observations[-1])))
    return mean_of(weights), np.tensordot(weights, points, 1)


def _round_errors(
    observations: Sequence[Observation], points: Floats, model: ObservationModel, pilot: Posterior
) -> Floats:
    """Return rounds × rounds: the matrix of the quadratic form that `combined` minimises."""
    spectrum = pilot.spectrum
    values = np.array([observation.value for observation in observations])
    steps = spectrum.weights(pilot.gains * spectrum.projected(values)) - points
    weighted_steps = model.gram @ steps * model.information
    step_products = steps.reshape(len(steps), -1) @ weighted_steps.reshape(len(steps), -1).T

    factor_norms = diagonal_in(spectrum.factors, np.diag(model.information))
    sensitivities = pilot.gains**2 * np.outer(spectrum.eigenvalues, factor_norms)
    noise = [(sensitivities * spectrum.noise_variances(past.noise)).sum() for past in observations]
    errors: Floats = np.diag(noise) + constants.HESSIAN_ERROR**2 * step_products
    return errors


def one_more_case(columns: ScaledColumns) -> Floats:
    """Return what to add to C for the sparse columns: levels, flags for blanks, and products.

    Where few people have such a column, one case among them outweighs the normal error. So each
    gets (½ × its scale)². An unscaled column spans 1, so that is the square of the gradient of one
    case, whose residual is 1 and whose value lies half of the span from the mean. This is an error
    of sampling, so it is added with exact sums too.
    """
    is_sparse = columns.with_role("level", "missing", "product")
    return np.diag(np.where(is_sparse, columns.scales / 2, 0) ** 2)


def padded(weights: Floats, width: int) -> Floats:
    """Return … × columns × tasks, with zeros for further columns up to `width`."""
    result = np.zeros((*weights.shape[:-2], width, weights.shape[-1]))
    result[..., : weights.shape[-2], :] = weights
    return result
