"""Means over a normal linear predictor, by Gauss-Hermite quadrature."""

from numpy.polynomial.hermite_e import hermegauss

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton

NODES, _WEIGHTS = hermegauss(24)
NODE_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
"""The mean of f over a standard normal is about `NODE_WEIGHTS @ f(NODES)`."""


def intercept_for(likelihood: Likelihood, mean: Floats, spread: Floats) -> Floats:
    """The centre of a normal linear predictor with this spread that gives this mean label."""

    def expand(point: Floats) -> Expansion:
        linear = point[:, 0] + NODES[:, None] * spread
        means = likelihood.mean(linear)
        value = mean * point[:, 0] - NODE_WEIGHTS @ likelihood.cumulant(linear)
        curvature = NODE_WEIGHTS @ likelihood.variance(means) + 1e-12
        return Expansion(value, (mean - NODE_WEIGHTS @ means)[:, None], curvature[:, None, None])

    start = likelihood.link(mean)[:, None]
    return newton(expand, start, what="An intercept", tolerance=1e-12).point[:, 0]
