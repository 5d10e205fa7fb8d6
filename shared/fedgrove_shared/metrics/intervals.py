"""Estimates with 95% intervals, from sums that may carry noise."""

import math

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.schema import Schema

TAIL = 0.025
"""An interval leaves out this chance on each side."""
Z = 1.959964
"""This is Φ⁻¹(1 − `TAIL`)."""


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Return the ends of Wilson's (1927) interval, which holds up at 0 and 1 and for few trials."""
    centre = share * trials + Z**2 / 2
    margin = Z * math.sqrt(trials * share * (1 - share) + Z**2 / 4)
    return (centre - margin) / (trials + Z**2), (centre + margin) / (trials + Z**2)


class Estimate(Schema):
    value: float
    low: float
    high: float

    @property
    def variance(self) -> float:
        """Return that of a normal interval with this one's longer arm."""
        return (max(self.high - self.value, self.value - self.low) / Z) ** 2

    @classmethod
    def around(cls, value: float, variance: float, low: float = 0, high: float = 1) -> "Estimate":
        """Return a normal interval, kept between `low` and `high`."""
        arm = Z * variance**0.5
        return cls.within(value, value - arm, value + arm, (low, high))

    @classmethod
    def within(
        cls, value: float, low: float, high: float, limits: tuple[float, float]
    ) -> "Estimate":
        least, most = limits
        value, low, high = (min(max(end, least), most) for end in (value, low, high))
        return cls(value=value, low=low, high=high)

    def spanning(self, other: "Estimate") -> "Estimate":
        """Return the same value, with an interval that holds the other's too."""
        low = min(self.low, other.low)
        return Estimate(value=self.value, low=low, high=max(self.high, other.high))

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the difference from an independent estimate. The arms add in squares."""
        value = self.value - other.value
        below = math.hypot(self.value - self.low, other.high - other.value)
        above = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(value=value, low=value - below, high=value + above)

    def among(self, comparisons: int) -> "Estimate":
        """Return the interval after Bonferroni's correction for so many comparisons."""
        stretch = float(-ndtri(TAIL / max(comparisons, 1))) / Z
        low = self.value - stretch * (self.value - self.low)
        high = self.value + stretch * (self.high - self.value)
        return Estimate(value=self.value, low=low, high=high)


def rising(estimates: list[Estimate]) -> list[Estimate]:
    """Return the points of a curve that cannot fall, though noise may have made it seem to.

    Each value is put midway between the greatest up to it and the least from it on.
    """
    values = np.array([estimate.value for estimate in estimates])
    values = (np.maximum.accumulate(values) + np.minimum.accumulate(values[::-1])[::-1]) / 2
    return [
        Estimate(value=value, low=min(estimate.low, value), high=max(estimate.high, value))
        for estimate, value in zip(estimates, values.tolist(), strict=True)
    ]
