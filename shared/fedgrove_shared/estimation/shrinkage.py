"""Empirical Bayes for effects that share a normal prior, whose scale the data choose.

Effects θⱼ are independent N(0, τ²). Each has a normal log-likelihood with information Iⱼ, and with
the score Uⱼ at zero. Integrating them out leaves the log marginal likelihood (MacKay, 1992)

    ℓ(τ) = ½ Σⱼ [τ²Uⱼ² ÷ (1 + τ²Iⱼ) − log(1 + τ²Iⱼ)].
"""

import numpy as np

from fedgrove_shared.arrays import Floats

LOG_RATIOS = np.linspace(-5, 4, 37)
"""This is the grid of log(τ ÷ τ₀) over which the posterior of τ is summed."""
HYPERPRIOR_DF = 4
"""log(τ ÷ τ₀) has Student's prior with so many degrees of freedom, so data can overrule τ₀."""
CLEAR = 3.0
"""An estimate stands clear of its noise if it passes so many standard deviations."""
ROUNDING = 1e-12
"""A variance that is this small, beside those that it is compared with, stands for zero."""


def likeliest_scale(
    information: Floats, score: Floats, expected: float, weight: float = 1, width: float = 1
) -> float:
    """Return τ, as the exponential of the posterior mean of log τ.

    That is not the τ that maximises ℓ. log(τ ÷ τ₀) has the prior `width` × Student's t, and the
    result nears the maximum only where the effects outweigh that prior.

    `information` and `score` hold Iⱼ and Uⱼ, in any one shape, and `expected` is τ₀. ℓ is
    multiplied by `weight`, which is below 1 where the effects partly repeat each other's evidence.
    """
    variances = (expected * np.exp(LOG_RATIOS[:, None])) ** 2
    growth = 1 + variances * information.ravel().clip(0)
    log_likelihood = (variances * score.ravel() ** 2 / growth - np.log(growth)).sum(axis=1) / 2
    log_prior = -(HYPERPRIOR_DF + 1) / 2 * np.log1p((LOG_RATIOS / width) ** 2 / HYPERPRIOR_DF)
    log_posterior = weight * log_likelihood + log_prior
    posterior = np.exp(log_posterior - log_posterior.max())
    return float(expected * np.exp(posterior @ LOG_RATIOS / posterior.sum()))


def shrinkage_factors(estimates: Floats, variances: Floats | float, expected: float) -> Floats:
    """Return τ² ÷ (τ² + σⱼ²) for estimates whose errors have `variances` σⱼ², which may be 0.

    τ is the `likeliest_scale` of these estimates, about the `expected` one.
    """
    errors = np.broadcast_to(variances, estimates.shape) + ROUNDING * expected**2
    scale = likeliest_scale(1 / errors, estimates / errors, expected)
    factors: Floats = scale**2 / (scale**2 + errors)
    return factors


def shrunk(estimates: Floats, variances: Floats | float, expected: float) -> Floats:
    """Return the effects' posterior means: each estimate times its shrinkage factor."""
    return estimates * shrinkage_factors(estimates, variances, expected)
