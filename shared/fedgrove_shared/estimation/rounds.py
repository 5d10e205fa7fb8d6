"""Combining the gradients that several noisy rounds measured.

Round k measures a gradient gₖ at a point θₖ. Near the solution a gradient is linear in θ, so for
weights w that add up to 1, Σ wₖ·gₖ is the gradient at Σ wₖ·θₖ. Each round errs by its noise, and by
what the curvature's error makes of its distance from the solution. If E is the covariance of those
errors, the weights that minimise wᵀ·E·w are

    w = E⁻¹·1 ÷ (1ᵀ·E⁻¹·1).

This is the generalised least squares estimate of a common mean. For a diagonal E it is weighting by
inverse variances, and without noise it is Anderson acceleration (Walker and Ni, 2011).
"""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.statistic import Total

JITTER = 1e-8
"""This share of each variance is added to it, so that rounds with the same error can be solved."""


def round_weights(errors: Floats) -> Floats:
    """Return … × rounds of weights that add up to 1, given … × rounds × rounds of E.

    Rounds with no error at all share the whole weight equally.
    """
    variances = np.diagonal(errors, axis1=-2, axis2=-1)
    largest = variances.max(axis=-1, keepdims=True)
    scale = np.where(largest > 0, largest, 1)
    jitter = JITTER * (variances / scale + JITTER**2)
    regular = errors / scale[..., None] + jitter[..., None] * np.eye(variances.shape[-1])
    unscaled = np.linalg.solve(regular, np.ones((*variances.shape, 1)))[..., 0]
    weights: Floats = unscaled / unscaled.sum(axis=-1, keepdims=True)
    return weights


def weighted_mean(values: Sequence[Floats], weights: Floats) -> Floats:
    """Return Σ wₖ·valueₖ, for one array from each round."""
    return np.tensordot(weights, np.array(values), axes=1)


def combined_total(totals: Sequence[Total], weights: Floats) -> Total:
    """Return Σ wₖ·totalₖ. The rounds' noises are independent, so its variance is Σ wₖ²·σₖ²."""
    value = weighted_mean([total.value for total in totals], weights)
    variance = weights**2 @ [total.variance for total in totals]
    return totals[-1]._replace(value=value, variance=float(variance))
