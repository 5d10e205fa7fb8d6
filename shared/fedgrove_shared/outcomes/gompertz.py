"""The intervals' hazards under delayed entry, drawn towards one log-linear trend in time.

An interval that people enter only near its end has few events, and with noise may have no hazard
but the noise's. So each interval's log baseline rate has the prior

    θ = a + b·t + ε,

which is Gompertz's law with a departure ε of the interval's own. Its events have a mean of
μ = exp(θ + c)·(time at risk), and a variance of μ plus the noise's. Fisher scoring finds the
posterior mode, in which an interval with many clear events keeps its own rate.

The offset c is the log of the mean relative hazard of those at risk. The frail die first, so crude
rates rise ever more slowly (Vaupel and others, 1979), and their trend would overstate early ones.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.cell_smoothing import HAZARD_SD

TREND_SD = 2.0
"""This is the prior standard deviation of the change in θ from one interval to the next."""
STEPS = 30
FLAT = 10.0
"""The prior standard deviation of a, which is so wide as to say nothing."""


def smoothed_hazards(
    hazards: Floats, at_risk: Floats, case_mix: Floats, noise: Floats, ends: Floats, start: float
) -> Floats:
    """Return each interval's hazard over its whole width, given its own rough one.

    `at_risk` is each one's mean number of people at risk, `case_mix` is c, and `noise` is the
    variance in its events. An interval that ends by the `start` is left as it is.
    """
    used = ends > start
    if not used.any():
        return hazards
    widths = np.diff(ends, prepend=0)[used]
    times = centres(ends, start)[used]
    mean_width = (ends[-1] - start) / len(times)
    times = (times - times.mean()) / mean_width
    covariance = FLAT**2 + TREND_SD**2 * np.outer(times, times)
    precision = np.linalg.inv(covariance + HAZARD_SD**2 * np.eye(len(times)))

    events = (hazards * at_risk)[used]
    weighted_widths = widths * np.exp(case_mix[used])
    exposures = at_risk[used] * weighted_widths
    overall = events.sum() / exposures.sum()
    log_ratios = np.zeros(len(times))
    for _ in range(STEPS):
        means = overall * np.exp(log_ratios) * exposures
        # The number at risk has the same noise, which the hazard multiplies.
        signal = means / (means + noise[used] * (1 + (means / at_risk[used]) ** 2))
        score = signal * (events - means) - precision @ log_ratios
        log_ratios += np.linalg.solve(precision + np.diag(signal * means), score).clip(-1, 1)
    smoothed = hazards.copy()
    smoothed[used] = overall * np.exp(log_ratios) * weighted_widths
    return smoothed


def centres(ends: Floats, start: float) -> Floats:
    """Return the middle of each interval's time at risk.

    Where people begin to enter partway, time at risk is taken to grow steadily, so its centre is a
    third of the way back to the `start`.
    """
    beginnings = np.r_[0, ends[:-1]]
    return np.where(beginnings < start, ends - (ends - start) / 3, (beginnings + ends) / 2)
