"""Wald intervals and tests, for one fit or for the fits to several imputed data sets.

Over M imputations, an estimate is the mean of theirs. With W the mean of their variances and B the
variance between them, its variance is T = W + (1 + 1 ÷ M)·B, and it follows Student's t on
(M − 1)·(T ÷ (T − W))² degrees of freedom (Rubin, 1987, section 3.1).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Z

LARGEST_LOG = np.log(np.finfo(float).max) - 1
TINY = float(np.finfo(float).tiny)
EPSILON = float(np.finfo(float).eps)


class Wald(NamedTuple):
    """This is an estimate with its standard error, on a scale on which it is about normal."""

    value: float
    error: float
    freedom: float = math.inf

    @property
    def interval(self) -> Floats:
        """Return the estimate, and the ends of its 95% interval."""
        quantile = Z if math.isinf(self.freedom) else stdtrit(self.freedom, 0.975)
        arm = quantile * self.error
        return np.array([self.value, self.value - arm, self.value + arm])

    @property
    def ratios(self) -> Floats:
        """Return the same for the ratio of which this is the logarithm."""
        ratios: Floats = np.exp(self.interval.clip(-LARGEST_LOG, LARGEST_LOG))
        return ratios

    @property
    def risks(self) -> Floats:
        """Return the same for a risk, made on the scale log(−log(1 − risk)) to stay within 0 to 1.

        That is the usual scale for a survival curve (Kalbfleisch and Prentice, 2002, section 1.4).
        """
        risk = min(max(self.value, TINY), 1 - EPSILON)
        hazard = -np.log1p(-risk)
        error = self.error / (1 - risk) / hazard
        return -np.expm1(-Wald(np.log(hazard), error, self.freedom).ratios)

    @property
    def p_value(self) -> float | None:
        if not self.error:
            return None
        return float(2 * stdtr(self.freedom, -abs(self.value) / self.error))


@dataclass(frozen=True)
class Estimates:
    """These are k figures that were estimated together, in each of one or more imputations."""

    values: Floats
    """This is imputations × k."""
    covariances: Floats
    """This is imputations × accounts × k × k. Where there are several accounts of the covariance,
    each interval and test takes the most cautious. A later one that is all 0 says nothing."""

    @classmethod
    def of(cls, values: Floats, *covariances: Floats) -> "Estimates":
        """Return those of one fit."""
        return cls(values[None], np.array(covariances)[None])

    @classmethod
    def over_imputations(cls, each: "list[Estimates]") -> "Estimates":
        values = np.concatenate([estimates.values for estimates in each])
        return cls(values, np.concatenate([estimates.covariances for estimates in each]))

    @property
    def covariance(self) -> Floats:
        """Return T, by the first account."""
        within, between = self._variances()
        total: Floats = within[0] + between
        return total

    def mapped(self, matrix: Floats, offsets: Floats | float = 0) -> "Estimates":
        """Return the estimates of `matrix`·θ + `offsets`."""
        return Estimates(self.values @ matrix.T + offsets, matrix @ self.covariances @ matrix.T)

    def chosen(self, positions: list[int]) -> "Estimates":
        covariances = self.covariances[:, :, positions][:, :, :, positions]
        return Estimates(self.values[:, positions], covariances)

    def log(self) -> "Estimates":
        """Return the estimates of log θ, by the delta method."""
        values = self.values.clip(TINY**0.25)
        products = values[:, None, :, None] * values[:, None, None, :]
        return Estimates(np.log(values), self.covariances / products)

    def wald(self, position: int, less: int | None = None) -> Wald:
        """Return one figure, or its difference from another."""
        figure = self.chosen([position])
        if less is not None:
            figure = self.chosen([position, less]).mapped(np.array([[1.0, -1.0]]))
        within, between = (max(float(part.max()), 0) for part in figure._variances())
        freedom = math.inf
        if between > EPSILON * within:
            freedom = (len(self.values) - 1) * (1 + within / between) ** 2
        return Wald(float(figure.values.mean()), math.sqrt(within + between), freedom)

    def joint_test(self, hypothesis: Floats) -> tuple[float, float]:
        """Return Wald's χ² and its p-value, for the `hypothesis` L·θ = 0.

        L's rows are first made orthonormal, which changes nothing but the rounding. For those
        figures with the covariance V, χ² = θᵀ·V⁻¹·θ.

        Over imputations V is (1 + r)·W, where r is the mean relative increase in variance, and
        χ² ÷ k follows an F distribution. That is D₁ of Li, Raghunathan and Rubin (1991).
        """
        count = len(hypothesis)
        chosen = self.mapped(np.linalg.qr(hypothesis.T)[0].T)
        means = chosen.values.mean(axis=0)
        withins, between = chosen._variances()
        tests = []
        for within in [withins[0], *filter(np.any, withins[1:])]:
            errors = np.sqrt(within.diagonal().clip(TINY**0.5))
            scaling = np.outer(errors, errors)
            precision = np.linalg.pinv(within / scaling, hermitian=True) / scaling
            increase = float(np.vdot(between, precision)) / count
            tests.append((float(means @ precision @ means) / (1 + increase), increase))
        statistic, increase = min(tests)
        if increase < EPSILON**0.5:
            return statistic, float(chdtrc(count, statistic))
        t = count * (len(self.values) - 1)
        freedom = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
        return statistic, float(fdtrc(count, freedom, statistic / count))

    def _variances(self) -> tuple[Floats, Floats]:
        """Return accounts × k × k of W, and k × k of (1 + 1 ÷ M)·B."""
        imputations = len(self.values)
        departures = self.values - self.values.mean(axis=0)
        between = departures.T @ departures / max(imputations - 1, 1)
        return self.covariances.mean(axis=0), (1 + 1 / imputations) * between
