"""The calibration slope: a logistic regression of the outcome on predicted log-odds (Cox, 1958)."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.metrics.intervals import Estimate


class Slope(NamedTuple):
    value: float
    sampling: float
    """Its variance, from the curvature."""
    influence: Floats
    """2 × scores: what one more person without, or with, the outcome would add to it."""

    def estimate(self, variance: float) -> Estimate:
        return Estimate.around(self.value, variance, -np.inf, np.inf)


def calibration_slope(people: Floats, z: Floats, spread: float) -> Slope | None:
    """`people` is 2 × scores. `z` is each score's log-odds, centred and divided by `spread`."""
    everyone, sizes = people.sum(axis=0), people.sum(axis=1)
    if np.cov(z, aweights=everyone.clip(0), ddof=0) < 1e-4:
        return None
    x = np.column_stack([np.ones(len(z)), z])

    def expand(line: Floats) -> Expansion:
        linear, risks = x @ line, expit(x @ line)
        value = people[1] @ linear - everyone @ np.logaddexp(0, linear)
        weights = everyone.clip(0) * risks * (1 - risks) + 1e-15
        return Expansion(value, (people[1] - everyone * risks) @ x, x.T * weights @ x)

    start = np.array([np.log(sizes[1] / sizes[0]), 0])
    fit = newton(expand, start, what="A calibration slope", tolerance=1e-9)
    if not fit.converged:
        return None
    inverse = np.linalg.inv(fit.expansion.curvature)
    influence = (np.array([[0.0], [1.0]]) - expit(x @ fit.point)) * (x @ inverse[1]) / spread
    return Slope(fit.point[1] / spread, inverse[1, 1] / spread**2, influence)
