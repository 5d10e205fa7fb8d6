"""One whole Newton step from noisy sums, and its covariance. All is in whitened directions.

The step keeps none of the shrinkage of the point from which it is taken (Le Cam's one-step
estimator: van der Vaart, 1998, section 5.7). Its sandwich holds the sampling variance, the noise in
the gradient and in the curvature, and the product of the errors in each site's intercept and mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.whitening import Space, denoised
from fedgrove_shared.privacy.statistic import Total

FAINT = 1.5
"""A direction's curvature must be so many times its own error, or no step along it is trusted."""


class Reading(NamedTuple):
    at: Floats
    gradient: Total
    curvature: Total
    shift_noise: float
    """Summed over sites and cells: the variance of the error that their intercepts leave."""


class OneStep(NamedTuple):
    at: Floats
    estimate: Floats
    inverse: Floats
    """Of the curvature, with any ridge."""
    curvature: Floats
    """As the rows' own centres give it, with no eigenvalue below its noise."""
    noise: Floats
    """The covariance of all but the sampling error in the gradient."""
    overshoot: float
    """The part of its diagonal that comes of taking this whole step with a noisy curvature."""
    faint: Floats
    """Projects on the directions whose curvature is lost in its noise."""


def bend(curvature: Floats, move: Floats) -> float:
    """About how far a logistic or Poisson gradient departs from a straight line over this move."""
    return float(abs(move @ curvature @ move) / 4)


def one_step(
    readings: Sequence[Reading],
    pattern: Floats,
    ridge: Floats,
    space: Space,
    *,
    curved: bool,
    scarce: bool,
) -> OneStep:
    """An earlier reading counts less as it lies further from the last."""
    errors = []
    for own in readings:
        move = readings[-1].at - own.at
        bent = curved * bend(own.curvature.value, move)
        errors.append(own.gradient.variance + own.curvature.variance * move @ move + bent**2)
    shares = np.reciprocal(errors) / np.reciprocal(errors).sum()
    gradient = _mean([own.gradient for own in readings], shares)
    total = _mean([own.curvature for own in readings], shares)
    at, (measured, error, *_) = shares @ [own.at for own in readings], denoised(total, pattern)

    # An error in a site's mean passes for variation within the site, which its intercept absorbs.
    blur = np.trace(measured) / space.variances.sum() * space.blur
    values, vectors = np.linalg.eigh(measured - blur + ridge)
    floors = 2 * total.variance**0.5 + np.abs(np.einsum("ji,jk,ki->i", vectors, blur, vectors))
    inverse = vectors / np.maximum(values, floors) @ vectors.T
    step = inverse @ (gradient.value - ridge @ at)
    faint = vectors * (values < FAINT * floors) @ vectors.T
    # With few people, denoising can miss real correlations and so understate its own error.
    overshoot = total.variance * step @ step if scarce else error * step @ (step - faint @ step)
    noise = (gradient.variance + overshoot) * np.eye(len(at))
    noise += shares**2 @ [own.shift_noise for own in readings] * space.blur
    curvature = floored(measured, total.variance**0.5)
    return OneStep(at, at + step, inverse, curvature, noise, float(overshoot), faint)


def floored(matrix: Floats, least: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    positive: Floats = vectors * values.clip(least) @ vectors.T
    return positive


def _mean(totals: Sequence[Total], shares: Floats) -> Total:
    value = np.tensordot(shares, [total.value for total in totals], 1)
    return Total(value, float(shares**2 @ [total.variance for total in totals]), totals[-1].bound)
