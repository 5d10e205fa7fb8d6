"""Random-effects meta-analysis, as Debray and others (2017) apply it to a model's performance."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedgrove_shared.arrays import Floats

MIN_STUDIES = 3


class RandomEffects(NamedTuple):
    mean: float
    variance: float
    """Of `mean`."""
    between: float
    """τ², the variance of the true values."""
    interval: tuple[float, float]
    prediction: tuple[float, float]
    """For the true value in a new study (Higgins, Thompson and Spiegelhalter, 2009)."""


def random_effects(values: Floats, variances: Floats) -> RandomEffects:
    """τ² is Paule and Mandel's. The interval is Knapp and Hartung's, never the narrower for it."""
    from scipy.optimize import brentq  # slow to load, and few runs need it

    count = len(values)

    def mean_at(between: float) -> float:
        return float(np.average(values, weights=1 / (variances + between)))

    def excess(between: float) -> float:
        return float(((values - mean_at(between)) ** 2 / (variances + between)).sum() - count + 1)

    most = 2 * values.var(ddof=1)
    between = brentq(excess, 0, most, xtol=1e-12 * most) if excess(0) > 0 else 0.0
    mean, variance = mean_at(between), 1 / (1 / (variances + between)).sum()
    near = stdtrit(count - 1, 0.975) * variance**0.5
    far = stdtrit(count - 2, 0.975) * (variance + between) ** 0.5
    return RandomEffects(
        mean, variance, between, (mean - near, mean + near), (mean - far, mean + far)
    )
