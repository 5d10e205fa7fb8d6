"""The gradient's sampling covariance, Σ g·gᵀ over the people, where the model does not fix it.

The model implies φ·M. The last step measures the trace, which gives φ, and then the whole matrix,
which shows where some people's residuals vary more than others'.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import floored
from fedgrove_shared.estimation.ratios import beyond_noise, updated_ratios
from fedgrove_shared.privacy.statistic import Total


def measured_dispersion(trace: Total, implied_meat: Floats, guess: float) -> float:
    """Return φ, given the noisy trace of the meat, the M that the model implies, and a guess.

    An uncertain variance widens an interval, as it does for Student's t. So φ is raised by about
    as much: by the variance of its relative error.
    """
    expected = guess * np.trace(implied_meat)
    ratio, error = updated_ratios(trace.value / expected, trace.variance / expected**2, 1)
    return guess * float(ratio[0] * (1 + min(error[0], 1)))


def measured_meat(total: Total, expected: Floats) -> Floats:
    """Return the matrix `expected`, with those departures from its shape that pass the noise."""
    departure = total.value - expected * np.trace(total.value) / np.trace(expected)
    least = min(np.linalg.eigvalsh(expected)[0], np.sqrt(total.variance))
    return floored(expected + beyond_noise(departure, total.variance), least)
