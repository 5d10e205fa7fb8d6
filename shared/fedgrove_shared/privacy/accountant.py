"""Gaussian differential privacy (Dong, Roth and Su, 2022).

A sum with sensitivity Δ and noise of standard deviation σ is μ-GDP with μ = Δ/σ. Sums and runs
compose by adding μ², even where each is chosen in the light of the last.
"""

import math
from collections.abc import Callable
from functools import cache

DELTA = 1e-6
DELTA_TEXT = "1e-6"
_GAUSSIAN_DELTA = DELTA * (1 - 1e-6)
"""The rest of δ covers the noise being discrete."""


def delta_of(mu: float, epsilon: float) -> float:
    """Return the least δ for which μ-GDP is (ε, δ)-differentially private.

    By corollary 2.13 of Dong, Roth and Su, with Φ the normal distribution function,

        δ = Φ(−ε/μ + μ/2) − exp(ε)·Φ(−ε/μ − μ/2).
    """
    first, second = (math.erfc((epsilon / mu + sign * mu / 2) / 2**0.5) / 2 for sign in (-1, 1))
    return first - math.exp(epsilon) * second


@cache
def mu_of(epsilon: float) -> float:
    """Return the largest μ that is (ε, δ)-differentially private."""
    return _boundary(lambda mu: delta_of(mu, epsilon) <= _GAUSSIAN_DELTA, 1e-6, 100)


def epsilon_of(mu: float) -> float:
    """Return the least ε that μ gives at δ."""
    return _boundary(lambda epsilon: delta_of(mu, epsilon) <= _GAUSSIAN_DELTA, 700, 0) if mu else 0


def _boundary(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Find where `holds` ends by bisection, which unlike a root finder stops on the safe side."""
    for _ in range(60):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
