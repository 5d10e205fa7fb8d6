"""Recalibration from sums: an intercept and a slope for each task (Cox, 1958).

The method's guess η becomes `middle` + a + δ + b·(η − `middle`), where δ is an environment's
shift. With μ the mean under the link, m a label's size and u a row's place, a, δ and b solve

    Σ m·(y − μ) = 0        over everyone,
    Σ m·(y − μ) = (δ − e) ÷ v   in each environment, where δ has prior mean e and variance v,
    Σ m·(y − μ)·u = 0      with each site's mean score taken out.

The sites sent those sums at the guess, with histograms of η. The histograms say how each sum moves
with a, δ and b, so one round solves the equations however far out the guess was. Each noisy sum
is first shrunk towards what it would be if the guess were right.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.estimation.quadrature import intercept_over
from fedgrove_shared.estimation.shrinkage import ROUNDING, likeliest_scale, shrinkage_factors

SHARED_SLOPE_SD = 0.15
TASK_SLOPE_SD = 0.08
"""A guess's slope is expected to be out by so much for all tasks alike, and for each one."""
ENVIRONMENT_SD = 0.3
"""An environment's shift is expected to be so many `Likelihood.unit`s."""
SLOPES = 2 ** np.linspace(-4, 2, 49)
"""The slope is sought among these, so it never turns the ranking round."""


class Histogram(NamedTuple):
    """The distribution of η over the labels. Both arrays are points × … × tasks."""

    offsets: Floats
    """These are values of η − `middle`."""
    sizes: Floats
    """These are the sums of m at each of them."""


class WithVariance(NamedTuple):
    """A value for each task, with the variance of its error."""

    value: Floats
    variance: Floats


def fit_slope(
    likelihood: Likelihood,
    middle: Floats,
    within: Histogram,
    places: Floats,
    mean: Floats,
    weighted_residuals: WithVariance,
    dispersion: Floats,
    prior_scale: float,
) -> WithVariance:
    """Return b, given the sum Σ m·(y − μ)·u at the guess, and the mean label.

    `places` holds u at each point of the histogram, as points × 1. The sum's variance is that of
    its noise, to which the sampling variance φ·Σ m·V(μ)·u² is added here. `prior_scale` multiplies
    both prior standard deviations.
    """
    offsets = within.offsets[:, None] * SLOPES[:, None]
    shares = (within.sizes / within.sizes.sum(axis=0))[:, None]
    fitted = likelihood.mean(intercept_over(likelihood, mean, offsets, shares) + offsets)
    guessed = likelihood.mean(middle + within.offsets)
    # Slopes × tasks: what the sum is expected to be, if each of `SLOPES` is the true one.
    expected = ((within.sizes * places)[:, None] * (fitted - guessed[:, None])).sum(axis=0)

    unchanged = np.searchsorted(SLOPES, 1)
    derivative = np.gradient(expected, SLOPES, axis=0)[unchanged]
    sampling = dispersion * (within.sizes * likelihood.variance(guessed) * places**2).sum(axis=0)
    change = _shrunk_slopes(
        WithVariance(
            (weighted_residuals.value - expected[unchanged]) / derivative,
            (weighted_residuals.variance + sampling) / derivative**2,
        ),
        prior_scale,
    )
    targets = expected[unchanged] + derivative * change.value
    slopes = [
        np.interp(target, by_slope, SLOPES)
        for target, by_slope in zip(targets, expected.T, strict=True)
    ]
    return WithVariance(np.array(slopes), change.variance)


def _shrunk_slopes(changes: WithVariance, prior_scale: float) -> WithVariance:
    """Return the posterior of b − 1, which is a part that all tasks share plus each one's own."""
    task_variance = (prior_scale * TASK_SLOPE_SD) ** 2
    precisions = 1 / (changes.variance + task_variance)
    shared_sd = likeliest_scale(
        np.array(precisions.sum()),
        np.array(precisions @ changes.value),
        prior_scale * SHARED_SLOPE_SD,
    )
    prior = shared_sd**2 + task_variance * np.eye(len(precisions))
    gain = prior @ np.linalg.inv(prior + np.diag(changes.variance))
    return WithVariance(gain @ changes.value, np.diag(prior - gain @ prior))


def shrunk_residuals(residuals: WithVariance, prior_sd: Floats) -> WithVariance:
    """Return the posterior of Σ m·(y − μ), which was expected to lie within `prior_sd` of zero.

    The sums can widen that prior. They cannot narrow it, since it holds a noise that is known.
    """
    factors = np.maximum(
        shrinkage_factors(residuals.value / prior_sd, residuals.variance / prior_sd**2, 1),
        prior_sd**2 / (prior_sd**2 + residuals.variance),
    )
    return WithVariance(factors * residuals.value, factors * residuals.variance)


class Levels(NamedTuple):
    intercept: Floats
    """This is `middle` + a, for each task."""
    shifts: Floats
    """These are δ, as environments × tasks."""
    shift_sd: float
    """This is τ, in `Likelihood.unit`s."""
    shift_variance: Floats
    """This is the posterior variance of a typical environment's δ, for each task."""


def fit_levels(
    likelihood: Likelihood,
    scores: Histogram,
    totals: WithVariance,
    expected_shifts: Floats,
    dispersion: Floats,
) -> Levels:
    """Return the intercept and the environments' shifts.

    `scores` is points × blocks × tasks, with its offsets already multiplied by b. `totals` is
    blocks × tasks of Σ m·y. Each environment is a block, and the last block holds the other sites,
    whose shift is 0. The intercept has no prior, so the fitted labels add up to the observed ones.
    A shift has a normal prior about its entry e of `expected_shifts`, with variance τ² + e².
    """
    sizes = scores.sizes.sum(axis=(0, 1))
    pooled_shares = scores.sizes.sum(axis=1) / sizes
    mean = totals.value.sum(axis=0) / sizes
    intercept = intercept_over(likelihood, mean, scores.offsets[:, 0], pooled_shares)
    environments = len(totals.value) - 1
    if not environments:
        return Levels(intercept, np.zeros((0, len(mean))), ENVIRONMENT_SD, np.zeros(len(mean)))

    # Noise makes an environment's total less informative, which is the same as a narrower prior.
    prior_means = np.vstack([expected_shifts, np.zeros(len(mean))])
    fitted = likelihood.mean(intercept + prior_means + scores.offsets)
    information = (scores.sizes * likelihood.variance(fitted)).sum(axis=0)[:-1] / dispersion
    score = (totals.value - (scores.sizes * fitted).sum(axis=0))[:-1] / dispersion
    reliability = information / (information + totals.variance[:-1] / dispersion**2)
    units = likelihood.unit(dispersion)
    shift_sd = likeliest_scale(
        reliability * information * units**2,
        reliability * score * units,
        ENVIRONMENT_SD,
        weight=len(mean) ** -0.5,
    )
    prior_precision = 1 / ((shift_sd * units) ** 2 + expected_shifts**2)

    # Blocks × parameters: every block has the intercept, and each environment has its shift.
    design = np.column_stack([np.ones(environments + 1), np.eye(environments + 1, environments)])
    penalty = np.vstack([np.zeros(len(mean)), prior_precision / reliability]).T

    def expand(point: Floats) -> Expansion:
        levels = prior_means + design @ point.T
        linear = levels + scores.offsets
        means = likelihood.mean(linear)
        fits = totals.value * levels - (scores.sizes * likelihood.cumulant(linear)).sum(axis=0)
        residuals = (totals.value - (scores.sizes * means).sum(axis=0)) / dispersion
        weights = (scores.sizes * likelihood.variance(means)).sum(axis=0) / dispersion
        return Expansion(
            fits.sum(axis=0) / dispersion - (penalty * point**2).sum(axis=1) / 2,
            residuals.T @ design - penalty * point,
            np.einsum("bt,bi,bj->tij", weights, design, design)
            + penalty[:, None] * np.eye(environments + 1),
        )

    start = np.column_stack([intercept, np.zeros((len(mean), environments))])
    solution = newton(expand, start, what="Calibration", tolerance=ROUNDING**0.5).point.T
    shift_variance = (1 / (prior_precision + reliability * information)).mean(axis=0)
    return Levels(solution[0], expected_shifts + solution[1:], shift_sd, shift_variance)
