"""Noisy measurements of positive quantities, as ratios to the values that were expected."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import DIAGONAL_NOISE, denoised, eigenvalue_noise
from fedgrove_shared.privacy.statistic import Total

SURPRISE = 2
"""A measurement widens its prior once it is so many of the noise's standard deviations from 1."""


def updated_ratios(
    measured: Floats, noise_variances: Floats, prior_variances: Floats | float
) -> tuple[Floats, Floats]:
    """Return the ratios' posterior means, and the variances of their relative errors.

    Each has a normal prior with mean 1 and variance τ², and is measured with noise of variance σ².
    The mean is 1 + g·(measured − 1), with Kalman's gain g = τ² ÷ (τ² + σ²). τ² is raised to take in
    a measurement that the noise cannot explain, so a wrong expectation is never held to. And since
    a ratio is positive, its mean is at least half of its standard deviation.
    """
    unexplained = (measured - 1) ** 2 - SURPRISE**2 * noise_variances
    widened = np.maximum(prior_variances, unexplained)
    gains = widened / (widened + noise_variances)
    variances = gains * noise_variances
    ratios = np.maximum(1 + gains * (measured - 1), np.sqrt(variances) / 2)
    return ratios, variances / ratios**2


def denoised_about(
    total: Total, pattern: Floats, prior_variances: Floats
) -> tuple[Total, Floats, Floats]:
    """Return a noisy symmetric matrix drawn towards `pattern`, and its diagonal's `updated_ratios`.

    `prior_variances` are those of the relative errors in the pattern's diagonal, some of which may
    be far better known than others. The entries off the diagonal are left to `moments.denoised`.
    """
    diagonal = pattern.diagonal()
    noise_variances = DIAGONAL_NOISE * total.variance / diagonal**2
    measured = total.value.diagonal() / diagonal
    ratios, errors = updated_ratios(measured, noise_variances, prior_variances)
    matrix = total.value.copy()
    np.fill_diagonal(matrix, diagonal * ratios)
    rescaled = pattern * np.sqrt(np.outer(ratios, ratios))
    return denoised(total._replace(value=matrix), rescaled), ratios, errors


def beyond_noise(matrix: Floats, noise_variance: float) -> Floats:
    """Return the part of a symmetric matrix whose eigenvalues pass those of its noise alone.

    Noise reaches the edge e = 2σ√d, to which a little is added for its larger diagonal. An
    eigenvalue λ beyond that keeps √(λ² − e²), which gives the least squared error (Gavish and
    Donoho, 2017).
    """
    edge = 2 * eigenvalue_noise(noise_variance, len(matrix) + 2 * DIAGONAL_NOISE)
    values, vectors = np.linalg.eigh(matrix)
    kept = np.sign(values) * np.sqrt((values**2 - edge**2).clip(0))
    part: Floats = vectors * kept @ vectors.T
    return part
