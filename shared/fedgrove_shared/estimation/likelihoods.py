"""Exponential families under their canonical links (McCullagh and Nelder, 1989, chapter 2).

With η the linear predictor, the log-likelihood is y·η − b(η). Its gradient in η is y − b′(η), the
label less its mean, and its curvature is b″(η), the variance. One solver therefore fits them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats


class Likelihood(Protocol):
    def cumulant(self, linear: Floats) -> Floats:
        """b(η)."""

    def mean(self, linear: Floats) -> Floats: ...

    def variance(self, mean: Floats) -> Floats:
        """At a dispersion of 1."""

    def link(self, mean: Floats) -> Floats: ...


class Bernoulli:
    def cumulant(self, linear: Floats) -> Floats:
        return np.maximum(linear, 0) + np.log1p(np.exp(-np.abs(linear)))

    def mean(self, linear: Floats) -> Floats:
        return expit(linear)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def link(self, mean: Floats) -> Floats:
        return logit(mean)

    def __reduce__(self) -> str:
        """Callers compare by identity, so a copy or a pickle must give the same object."""
        return "BERNOULLI"


class Gaussian:
    def cumulant(self, linear: Floats) -> Floats:
        return linear**2 / 2

    def mean(self, linear: Floats) -> Floats:
        return linear

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def link(self, mean: Floats) -> Floats:
        return mean

    def __reduce__(self) -> str:
        return "GAUSSIAN"


BERNOULLI, GAUSSIAN = Bernoulli(), Gaussian()


@dataclass(frozen=True)
class Mixed:
    """Its own likelihood for each place along the last axis."""

    parts: tuple[Likelihood, ...]

    def cumulant(self, linear: Floats) -> Floats:
        return self._each("cumulant", linear)

    def mean(self, linear: Floats) -> Floats:
        return self._each("mean", linear)

    def variance(self, mean: Floats) -> Floats:
        return self._each("variance", mean)

    def link(self, mean: Floats) -> Floats:
        return self._each("link", mean)

    def _each(self, function: str, values: Floats) -> Floats:
        results = np.empty(values.shape)
        for part in set(self.parts):
            own = [other is part for other in self.parts]
            results[..., own] = getattr(part, function)(values[..., own])
        return results


def side_by_side(parts: Sequence[Likelihood]) -> Likelihood:
    return parts[0] if len(set(parts)) == 1 else Mixed(tuple(parts))
