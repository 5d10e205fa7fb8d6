"""The delta method: a statistic, its derivative in each row's weight, and from those its variance.

For a statistic θ of rows with weights w, the influence of row i is φᵢ = ∂θ ÷ ∂wᵢ. The sampling
variance is the sum over people of (Σ wᵢ·φᵢ)², which is the infinitesimal jackknife. It is DeLong's
variance for an AUC, Greenwood's for a survival curve, and the sandwich for a regression. Noise of
variance σ² in each of some sums s adds σ²·Σ (∂θ ÷ ∂s)².
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints


class Variance(NamedTuple):
    sampling: float
    noise: float

    @property
    def total(self) -> float:
        return self.sampling + self.noise


@dataclass(frozen=True)
class SamplingDesign(ABC):
    """Some rows' weights, and how those would vary from one study to the next."""

    weights: Floats

    @abstractmethod
    def variance(self, influence: Floats) -> Variance: ...

    @property
    def is_noisy(self) -> bool:
        return True

    def by_row(self, influence: Floats) -> Floats:
        """Return wᵢ·φᵢ for each of the rows that were sampled."""
        return self.weights * influence

    def total(self, values: Floats) -> "Linearised":
        """Return Σ wᵢ·valuesᵢ."""
        return Linearised(float(self.weights @ values), values, self)


@dataclass(frozen=True)
class People(SamplingDesign):
    """Real rows. Those of one person are sampled together."""

    people: Ints

    @property
    def is_noisy(self) -> bool:
        return False

    def by_person(self, influence: Floats, count: int = 0) -> Floats:
        """Return each person's Σ wᵢ·φᵢ, for at least `count` people."""
        return np.bincount(self.people, self.by_row(influence), count).astype(float, copy=False)

    def variance(self, influence: Floats) -> Variance:
        by_person = self.by_person(influence)
        return Variance(float(by_person @ by_person), 0.0)


@dataclass(frozen=True)
class Counts(SamplingDesign):
    """Rows whose weights are linear in some sums over people, each with the same noise."""

    noise: float
    """This is the variance of the noise in each sum."""
    by_sum: Callable[[Floats], Floats]
    """This turns derivatives in the weights into derivatives in the sums."""
    variances: Floats | None = None
    """These are the weights' sampling variances. With None they are those of Poisson counts."""

    def variance(self, influence: Floats) -> Variance:
        variances = self.weights if self.variances is None else self.variances
        sampling = max(float(variances @ influence**2), 0.0)
        if not self.noise:
            return Variance(sampling, 0.0)
        return Variance(sampling, self.noise * float((self.by_sum(influence) ** 2).sum()))


@dataclass(frozen=True)
class Totals(SamplingDesign):
    """The sums over people of a few terms. Each sum stands as the weight of one row."""

    products: Floats
    """This is terms × terms: the sum over people of each product of two terms."""
    noises: Floats
    """These are the variances of the noise in the sums."""

    def variance(self, influence: Floats) -> Variance:
        sampling = max(float(influence @ self.products @ influence), 0.0)
        return Variance(sampling, float(self.noises @ influence**2))


@dataclass(frozen=True)
class Reweighted(SamplingDesign):
    """Rows whose weights are a smooth function of those of another design."""

    source: SamplingDesign
    by_source: Callable[[Floats], Floats]
    """This turns derivatives in these weights into derivatives in those of the source."""

    @property
    def is_noisy(self) -> bool:
        return self.source.is_noisy

    def variance(self, influence: Floats) -> Variance:
        return self.source.variance(self.by_source(influence))

    def by_row(self, influence: Floats) -> Floats:
        return self.source.by_row(self.by_source(influence))


@dataclass(slots=True)  # a frozen one is several times slower to make, and a report makes many
class Linearised:
    """A statistic with its derivatives. Arithmetic follows the chain rule, within one design."""

    value: float
    influence: Floats
    design: SamplingDesign
    outside: float = 0.0
    """This is how far it moves with a standard deviation of the noise in one further sum."""
    trials: float = field(default=math.inf, kw_only=True)
    """It rests on so many people. They set its interval where none of them differs from another."""
    _variance: Variance | None = field(default=None, init=False)

    @property
    def variance(self) -> Variance:
        if self._variance is None:
            sampling, noise = self.design.variance(self.influence)
            self._variance = Variance(sampling, noise + self.outside**2)
        return self._variance

    @property
    def noise(self) -> float:
        """Return the variance from noise alone, which takes no work where there is none."""
        return self.variance.noise if self.design.is_noisy else self.outside**2

    @property
    def by_row(self) -> Floats:
        """Return, to first order, how much it would fall without each row."""
        return self.design.by_row(self.influence)

    def mapped(self, value: float, derivative: float) -> "Linearised":
        """Return a function of the statistic, given that function's value and derivative."""
        influence = derivative * self.influence
        return Linearised(value, influence, self.design, derivative * self.outside)

    def __add__(self, other: "Linearised") -> "Linearised":
        return Linearised(self.value + other.value, *self._combined(1, other, 1))

    def __sub__(self, other: "Linearised") -> "Linearised":
        return Linearised(self.value - other.value, *self._combined(1, other, -1))

    def __mul__(self, other: "Linearised") -> "Linearised":
        return Linearised(self.value * other.value, *self._combined(other.value, other, self.value))

    def __rmul__(self, factor: float) -> "Linearised":
        return self.mapped(factor * self.value, factor)

    def __truediv__(self, other: "Linearised") -> "Ratio":
        """The result is NaN if the divisor is 0."""
        inverse = 1 / other.value if other.value else math.nan
        value = self.value * inverse
        derivatives = self._combined(inverse, other, -value * inverse)
        return Ratio(value, *derivatives, numerator=self, denominator=other, trials=other.value)

    def _combined(
        self, by_self: float, other: "Linearised", by_other: float
    ) -> tuple[Floats, SamplingDesign, float]:
        influence = by_self * self.influence + by_other * other.influence
        return influence, self.design, by_self * self.outside + by_other * other.outside


@dataclass(slots=True, kw_only=True)
class Ratio(Linearised):
    """A quotient that keeps its two parts, so that several can be pooled before dividing."""

    numerator: Linearised
    denominator: Linearised
