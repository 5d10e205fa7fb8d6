"""How a statistic becomes integers, and how much noise those carry: Gaussian, or exact."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.contribution import SLACK, Contribution
from fedgrove_shared.privacy.statistic import Statistic, Total

GRID_BITS = 30
"""A bound is at least 2 to this power steps of its statistic's grid."""
EXACT_STEP = 2.0**-26
MAX_EXACT = 2.0**37
"""An exact total can reach this before it wraps."""


def max_colluders(sites: int) -> int:
    return math.ceil(sites / 3)


@dataclass(frozen=True)
class Mechanism(ABC):
    sites: int
    """This many sites are in the sum."""
    colluders: int
    """The coordinator may know the noise of this many of them."""

    @abstractmethod
    def bound(self, statistic: Statistic) -> float: ...

    @abstractmethod
    def step(self, statistic: Statistic) -> float: ...

    @abstractmethod
    def noise(self, statistic: Statistic, share: float) -> float:
        """Return σ, which the honest sites alone put in each opened entry.

        For this share of the run's μ², and the sensitivity Δ, it is σ = Δ ÷ (μ·√share).
        """

    @abstractmethod
    def subtotal(self, contribution: Contribution, statistic: Statistic) -> NDArray[Any]:
        """Return the total of some of a site's people. Those of different people add up."""

    @abstractmethod
    def _steps(self, total: NDArray[Any]) -> Ints: ...

    def sensitivity(self, statistic: Statistic) -> float:
        """Return Δ, the most that one person can move the total in L2.

        Adding a matrix's two triangles lengthens it by at most √2.
        """
        return self.bound(statistic) * SLACK * (2**0.5 if statistic.symmetric else 1)

    def site_noise(self, statistic: Statistic, share: float) -> float:
        """Return the standard deviation of one site's part, which is σ ÷ √(honest sites)."""
        honest = 1 if statistic.scope == "kept" else max(self.sites - self.colluders, 1)
        return self.noise(statistic, share) / math.sqrt(honest)

    def variance(self, statistic: Statistic, share: float) -> float:
        """Return the variance of the noise in an entry of the `Total`, from all the sites."""
        sites = 1 if statistic.scope == "kept" else self.sites
        return sites * self.site_noise(statistic, share) ** 2 / (4 if statistic.symmetric else 1)

    def encode(self, contribution: Contribution, statistic: Statistic) -> Ints:
        return self.in_steps(self.subtotal(contribution, statistic), statistic)

    def in_steps(self, total: NDArray[Any], statistic: Statistic) -> Ints:
        """Return the sum of a site's subtotals, flat."""
        steps = self._steps(total).reshape(statistic.shape)
        if statistic.symmetric:
            return (steps + np.triu(steps.T, 1))[np.triu_indices(len(steps))]
        return steps.ravel()

    def decode(self, steps: Ints, statistic: Statistic, share: float) -> Total:
        """Return the total that these steps stand for. They are … × `statistic.size`."""
        flat: Floats = steps.astype(float) * self.step(statistic)
        shape = (*steps.shape[:-1], *statistic.shape)
        if statistic.symmetric:
            upper = np.zeros(shape)
            upper[..., *np.triu_indices(shape[-1])] = flat
            flat = (upper + upper.mT) / 2
        return Total(flat.reshape(shape), self.variance(statistic, share), self.bound(statistic))


@dataclass(frozen=True)
class GaussianMechanism(Mechanism):
    mu: float
    """This is μ for the whole run."""

    def bound(self, statistic: Statistic) -> float:
        return statistic.bound

    def step(self, statistic: Statistic) -> float:
        return math.ldexp(1, math.floor(math.log2(statistic.bound)) - GRID_BITS)

    def noise(self, statistic: Statistic, share: float) -> float:
        return self.sensitivity(statistic) / (self.mu * math.sqrt(share))

    def subtotal(self, contribution: Contribution, statistic: Statistic) -> Ints:
        return contribution.on_grid(statistic.bound, self.step(statistic))

    def _steps(self, total: Ints) -> Ints:
        return total


@dataclass(frozen=True)
class ExactMechanism(Mechanism):
    """It neither clips nor adds noise."""

    def bound(self, statistic: Statistic) -> float:
        return math.inf

    def step(self, statistic: Statistic) -> float:
        return EXACT_STEP

    def noise(self, statistic: Statistic, share: float) -> float:
        return 0.0

    def subtotal(self, contribution: Contribution, statistic: Statistic) -> Floats:
        return contribution.exact()

    def _steps(self, total: Floats) -> Ints:
        most = MAX_EXACT / (2 * self.sites)
        if not np.abs(total).max(initial=0) <= most:
            raise OverflowError(f"a sum is not finite, or is beyond ±{most:.3g}")
        return np.rint(total / EXACT_STEP).astype(np.int64)


def shares_of(statistics: Mapping[str, Statistic], share: float) -> dict[str, float]:
    """Return a round's share of the run's μ², divided among its statistics."""
    weights = sum(statistic.weight for statistic in statistics.values())
    return {name: share * statistic.weight / weights for name, statistic in statistics.items()}
