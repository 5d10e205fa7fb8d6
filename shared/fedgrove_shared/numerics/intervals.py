"""Estimates with 95% intervals, from sums that may carry noise."""

from fedgrove_shared.schema import Schema

Z = 1.959964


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
