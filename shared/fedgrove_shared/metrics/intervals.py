"""Estimates with 95% intervals, from sums that may carry noise."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.schema import Schema

Z = 1.959964


def wilson(share: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """The ends of Wilson's (1927) score interval, which holds up at 0 and 1 and for few trials."""
    middle = share * trials + Z**2 / 2
    reach = Z * np.sqrt((trials * share * (1 - share)).clip(0) + Z**2 / 4)
    low, high = (np.array([middle - reach, middle + reach]) / (trials + Z**2)).clip(0, 1)
    return low, high


class Estimate(Schema):
    value: float
    low: float
    high: float

    @property
    def variance(self) -> float:
        """That of a normal interval with this one's longer arm."""
        return (max(self.high - self.value, self.value - self.low) / Z) ** 2

    @classmethod
    def around(cls, value: float, variance: float, low: float = 0, high: float = 1) -> "Estimate":
        """A normal interval, kept between `low` and `high`."""
        arm = Z * variance**0.5
        value, lower, upper = (
            min(max(own, low), high) for own in (value, value - arm, value + arm)
        )
        return cls(value=value, low=lower, high=upper)

    @classmethod
    def of_ratio(cls, value: float, variance: float) -> "Estimate":
        """A normal interval for the logarithm of a positive ratio, by the delta method."""
        factor = np.exp(min(Z * variance**0.5 / value, 50))
        return cls(value=value, low=value / factor, high=value * factor)
