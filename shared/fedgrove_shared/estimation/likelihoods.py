"""Exponential families under their canonical links (McCullagh and Nelder, 1989, chapter 2).

A label y is the mean of m trials, or of m units of exposure. With η the linear predictor and φ the
dispersion, its log-likelihood is

    m·(y·η − b(η)) ÷ φ.

The mean is μ = b′(η), and the variance is φ·V(μ) ÷ m with V(μ) = b″(η). So the gradient in η is
m·(y − μ) ÷ φ, the information is m·V(μ) ÷ φ, and one solver fits every family.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats

MAX_LOG_MEAN = 30.0
"""A Poisson mean stops growing here, so that a wild step cannot overflow."""


class Likelihood(ABC):
    """A family with its link. Every method works entry by entry, on arrays of any shape."""

    @abstractmethod
    def cumulant(self, linear: Floats) -> Floats:
        """Return b(η)."""

    @abstractmethod
    def mean(self, linear: Floats) -> Floats:
        """Return μ = b′(η), the inverse of the link."""

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """Return the linear predictor η that has this mean."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """Return the variance function V(μ)."""

    @abstractmethod
    def variance_slope(self, mean: Floats) -> Floats:
        """Return its derivative V′(μ)."""

    @abstractmethod
    def dispersion(self, pearson: Floats) -> Floats:
        """Return the φ to fit with, given Pearson's estimate: the mean of m·(y − μ)² ÷ V(μ)."""

    @abstractmethod
    def unit(self, dispersion: Floats) -> Floats:
        """Return the change in η that is as large an effect as 1 on the scale of log-odds.

        Tasks of every family can share one prior on their weights in these units.
        """

    @abstractmethod
    def feasible(self, mean: Floats) -> Floats:
        """Return the nearest value to this that the family's mean can approach."""


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """A yes or no, under the logit link."""

    def cumulant(self, linear: Floats) -> Floats:
        return np.maximum(linear, 0) + np.log1p(np.exp(-np.abs(linear)))

    def mean(self, linear: Floats) -> Floats:
        return expit(linear)

    def link(self, mean: Floats) -> Floats:
        return logit(mean)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return 1 - 2 * mean

    def dispersion(self, pearson: Floats) -> Floats:
        return np.ones_like(pearson)

    def unit(self, dispersion: Floats) -> Floats:
        return np.ones_like(dispersion)

    def feasible(self, mean: Floats) -> Floats:
        return np.clip(mean, 0, 1)


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """A number, under the identity link. Its dispersion is its variance about the caller's μ.

    That is the errors' variance if μ is fitted, and the labels' own if μ is their overall mean.
    """

    def cumulant(self, linear: Floats) -> Floats:
        return linear**2 / 2

    def mean(self, linear: Floats) -> Floats:
        return linear

    def link(self, mean: Floats) -> Floats:
        return mean

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return np.zeros_like(mean)

    def dispersion(self, pearson: Floats) -> Floats:
        return pearson

    def unit(self, dispersion: Floats) -> Floats:
        """Return half a standard deviation, whose information is ¼, as is that of even odds."""
        return np.sqrt(dispersion) / 2

    def feasible(self, mean: Floats) -> Floats:
        return mean


@dataclass(frozen=True)
class Poisson(Likelihood):
    """A rate of events, under the log link.

    Counts usually vary more than Poisson's law allows, so the dispersion may pass 1, as in
    quasi-likelihood (Wedderburn, 1974).
    """

    def cumulant(self, linear: Floats) -> Floats:
        return self.mean(linear)

    def mean(self, linear: Floats) -> Floats:
        return np.exp(np.minimum(linear, MAX_LOG_MEAN))

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def variance(self, mean: Floats) -> Floats:
        return mean.copy()

    def variance_slope(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def dispersion(self, pearson: Floats) -> Floats:
        return np.maximum(pearson, 1)

    def unit(self, dispersion: Floats) -> Floats:
        return np.ones_like(dispersion)

    def feasible(self, mean: Floats) -> Floats:
        return np.maximum(mean, 0)


BERNOULLI = Bernoulli()
GAUSSIAN = Gaussian()
POISSON = Poisson()


@dataclass(frozen=True)
class Mixed(Likelihood):
    """Several tasks side by side. Each position along an array's last axis has its own family."""

    families: tuple[Likelihood, ...]

    def cumulant(self, linear: Floats) -> Floats:
        return self._by_family(lambda family: family.cumulant, linear)

    def mean(self, linear: Floats) -> Floats:
        return self._by_family(lambda family: family.mean, linear)

    def link(self, mean: Floats) -> Floats:
        return self._by_family(lambda family: family.link, mean)

    def variance(self, mean: Floats) -> Floats:
        return self._by_family(lambda family: family.variance, mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return self._by_family(lambda family: family.variance_slope, mean)

    def dispersion(self, pearson: Floats) -> Floats:
        return self._by_family(lambda family: family.dispersion, pearson)

    def unit(self, dispersion: Floats) -> Floats:
        return self._by_family(lambda family: family.unit, dispersion)

    def feasible(self, mean: Floats) -> Floats:
        return self._by_family(lambda family: family.feasible, mean)

    def _by_family(
        self, function_of: Callable[[Likelihood], Callable[[Floats], Floats]], values: Floats
    ) -> Floats:
        results = np.empty_like(values, float)
        for family in set(self.families):
            tasks = [other == family for other in self.families]
            results[..., tasks] = function_of(family)(values[..., tasks])
        return results


def side_by_side(families: Sequence[Likelihood]) -> Likelihood:
    """Return the likelihood of arrays whose last axis has one task of each of these families."""
    return families[0] if len(set(families)) == 1 else Mixed(tuple(families))
