"""Wald intervals and tests."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Z

LARGEST_LOG = np.log(np.finfo(float).max) - 1

Line = dict[str, str | float | None]
"""This is one row of a table of results."""


class Wald(NamedTuple):
    """This is an estimate with its standard error, on a scale on which it is about normal."""

    value: float
    error: float

    @property
    def interval(self) -> Floats:
        """Return the estimate, and the ends of its 95% interval."""
        arm = Z * self.error
        return np.array([self.value, self.value - arm, self.value + arm])

    @property
    def ratios(self) -> Floats:
        """Return the same for the ratio of which this is the logarithm."""
        ratios: Floats = np.exp(self.interval.clip(-LARGEST_LOG, LARGEST_LOG))
        return ratios

    @property
    def p_value(self) -> float | None:
        return float(2 * ndtr(-abs(self.value) / self.error)) if self.error else None


def joint_test(estimates: Floats, covariance: Floats) -> tuple[float, float]:
    """Return χ² = θᵀ·V⁻¹·θ and its p-value, for the hypothesis that every estimate is 0."""
    errors = np.sqrt(covariance.diagonal())
    scores = estimates / errors
    correlations = covariance / np.outer(errors, errors)
    statistic = float(scores @ np.linalg.pinv(correlations, hermitian=True) @ scores)
    return statistic, float(chdtrc(len(estimates), statistic))


def risk_interval(risk: float, error: float) -> Floats:
    """Return a risk and its interval, made on the scale log(−log(1 − risk)) to stay within 0 to 1.

    That is the usual scale for a survival curve (Kalbfleisch and Prentice, 2002, section 1.4).
    """
    risk = min(max(risk, np.finfo(float).tiny), 1 - np.finfo(float).eps)
    hazard = -np.log1p(-risk)
    return -np.expm1(-Wald(np.log(hazard), error / (1 - risk) / hazard).ratios)
