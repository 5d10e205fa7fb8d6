"""First and second moments of the columns, estimated from sums that carry Gaussian noise."""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.shrinkage import ROUNDING, likeliest_scale, shrinkage_factors
from fedgrove_shared.privacy.statistic import Total

SITE_SPREAD = 0.5
"""A site's mean may well lie so many standard deviations from the mean of all sites."""
EXPECTED_DEPARTURE = 0.1
"""A matrix's entries are expected to lie this far from its pattern, as a share of the diagonal."""
DIAGONAL_NOISE = 4
"""A symmetric `Total` has so many times its stated variance on the diagonal."""


def site_mean(
    sums: Floats, people: float, noise_variance: float, deviations: Floats | float = 1.0
) -> Floats:
    """Return the posterior mean of a site's column means, given its own noisy total.

    That total is *kept*: it never leaves the site. It is noised because later sums depend on it.

    The columns are centred on all sites, and have the standard `deviations` s. A site's mean m has
    the prior N(0, τ²), with τ = `SITE_SPREAD`·s. Each of the `sums` is S = n·m + N(0, σ²), so

        E[m | S] = n·τ²·S ÷ (n²τ² + σ²).

    n is the site's noisy count of `people`. If it is not positive, the result is the prior mean.
    """
    people = max(people, 0)
    prior_variance = (SITE_SPREAD * deviations) ** 2
    sum_variance = people**2 * prior_variance + noise_variance
    mean: Floats = people * prior_variance * sums / np.where(sum_variance > 0, sum_variance, 1)
    return mean


def likeliest_site_spread(
    sums: Floats, people: float, noise_variance: float, deviations: Floats
) -> float:
    """Return the factor on `site_mean`'s τ that a site's own sums give, by `likeliest_scale`.

    With many columns, a site can tell that it is much like the others, and so that its sums are
    mostly noise.
    """
    slopes = max(people, 0) * SITE_SPREAD * deviations
    variance = noise_variance + ROUNDING
    return likeliest_scale(slopes**2 / variance, slopes * sums / variance, 1)


def site_mean_variance(people: float, noise_variance: float) -> float:
    """Return the posterior variance τ²σ² ÷ (n²τ² + σ²) of `site_mean`, in a column with s = 1."""
    return noise_variance / (people**2 + noise_variance / SITE_SPREAD**2)


def denoised(total: Total, pattern: Floats) -> Total:
    """Return a noisy symmetric matrix, drawn towards `pattern` as far as its noise warrants.

    `pattern` is what the matrix is expected to be up to a factor, and has a positive diagonal. The
    target T is its multiple with the trace that was observed. Each entry of the matrix A departs
    from T by d = (Aᵢⱼ − Tᵢⱼ) ÷ √(TᵢᵢTⱼⱼ), and keeps the part of d that `_kept_shares` gives. The
    diagonal and the other entries are treated as two separate sets.

    The result's variance is the mean posterior variance of an entry off the diagonal.
    """
    if not total.variance:
        return total
    trace = max(np.trace(total.value), np.sqrt(total.variance))
    target = pattern * trace / np.trace(pattern)
    scales = np.sqrt(np.outer(target.diagonal(), target.diagonal()))
    departures = (total.value - target) / scales
    variances = total.variance / scales**2

    def shares_at(entries: tuple[Ints, ...], noise_factor: float) -> Floats:
        return _kept_shares(departures[entries], noise_factor * variances[entries])

    upper = np.triu_indices(len(pattern), 1)
    shares = np.zeros(pattern.shape)
    shares[upper] = shares_at(upper, 1)
    shares += shares.T
    np.fill_diagonal(shares, shares_at(np.diag_indices(len(pattern)), DIAGONAL_NOISE))
    mean_share = shares[upper].mean() if len(pattern) > 1 else 1
    return total._replace(
        value=target + shares * departures * scales, variance=total.variance * mean_share
    )


def _kept_shares(departures: Floats, variances: Floats) -> Floats:
    """Return the share to keep of each of k estimates d, whose errors have the `variances` σ².

    Most true departures are slight, and suit the shrinkage factor of one normal prior. A few are
    large, and suit Breiman's (1995) garrote, 1 − λσ² ÷ d², here with λ = log(k + 1). Each estimate
    keeps the greater of the two.
    """
    threshold = np.log(len(departures) + 1) * variances
    garrote = 1 - threshold / np.maximum(departures**2, threshold)
    factors = shrinkage_factors(departures, variances, EXPECTED_DEPARTURE)
    shares: Floats = np.maximum(factors, garrote)
    return shares


def eigenvalue_noise(noise_variance: float, width: int) -> float:
    """Return σ√d, the standard deviation of the eigenvalues of a d × d symmetric matrix of noise.

    They follow Wigner's semicircle law, and so reach about twice as far. An eigenvalue of a noisy
    Gram matrix that is well below this says nothing, and should be `floored`.
    """
    return float(np.sqrt(noise_variance * width))


def floored(matrix: Floats, floor: float) -> Floats:
    """Return the symmetric matrix nearest to this one that has no eigenvalue below `floor`."""
    return matrix_power(matrix, 1, floor)


def matrix_power(matrix: Floats, power: float, floor: float = ROUNDING) -> Floats:
    """Return V·max(Λ, `floor`)^`power`·Vᵀ, for the symmetric matrix V·Λ·Vᵀ."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    powered: Floats = (eigenvectors * eigenvalues.clip(floor) ** power) @ eigenvectors.T
    return powered
