"""The one choice of prior: by marginal likelihood (MacKay, 1992), under a weak hyperprior."""

import numpy as np

from fedgrove_shared.arrays import Floats

_LOG_RATIOS = np.linspace(-5, 4, 37)
HYPERPRIOR_DF = 4
"""The log of a scale has a Student prior about the one expected, so that data can overrule it."""


def likeliest_scale(
    information: Floats, score: Floats, expected: float, weight: float = 1
) -> float:
    """The standard deviation of some independent effects, as the posterior mean of its log.

    Each effect has a normal log-likelihood with this curvature, and this gradient at zero. Their
    evidence is multiplied by `weight`, which is below 1 where they partly repeat each other.
    """
    variances = (expected * np.exp(_LOG_RATIOS[:, None])) ** 2
    growth = 1 + variances * information.ravel().clip(0)
    evidence = (variances * score.ravel() ** 2 / growth - np.log(growth)).sum(axis=1) / 2
    log_posterior = weight * evidence - (HYPERPRIOR_DF + 1) / 2 * np.log1p(
        _LOG_RATIOS**2 / HYPERPRIOR_DF
    )
    posterior = np.exp(log_posterior - log_posterior.max())
    return float(expected * np.exp(posterior @ _LOG_RATIOS / posterior.sum()))


def shrunk(estimates: Floats, variances: Floats | float, expected: float) -> Floats:
    """Posterior means of effects that are centred on zero. A variance of 0 leaves one as it is."""
    errors = np.broadcast_to(variances, estimates.shape) + 1e-12 * expected**2
    scale = likeliest_scale(1 / errors, estimates / errors, expected)
    means: Floats = estimates * scale**2 / (scale**2 + errors)
    return means
