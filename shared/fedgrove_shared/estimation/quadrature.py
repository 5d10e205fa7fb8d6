"""Means over the distribution of a linear predictor, which is given as points with weights."""

from numpy.polynomial.hermite_e import hermegauss

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.estimation.shrinkage import ROUNDING

NODES, _WEIGHTS = hermegauss(24)
NODE_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
"""By Gauss and Hermite's rule, the mean of f(Z) for a standard normal Z is about
`NODE_WEIGHTS @ f(NODES)`."""


def intercept_for(likelihood: Likelihood, mean: Floats, deviation: Floats) -> Floats:
    """Return the centre of a normal linear predictor that has this mean label.

    `deviation` is the predictor's standard deviation. All three arrays have a value for each task.
    """
    return intercept_over(likelihood, mean, NODES[:, None] * deviation, NODE_WEIGHTS[:, None])


def intercept_over(likelihood: Likelihood, mean: Floats, offsets: Floats, shares: Floats) -> Floats:
    """Return the a that solves Σₖ sharesₖ·μ(a + offsetsₖ) = mean.

    `offsets` is points × … × tasks, and `shares` broadcasts to it and adds up to 1 over the points.
    The result has the shape of one point's offsets.
    """

    def expand(point: Floats) -> Expansion:
        intercept = point[..., 0]
        linear = intercept + offsets
        means = likelihood.mean(linear)
        value = mean * intercept - (shares * likelihood.cumulant(linear)).sum(axis=0)
        gradient = mean - (shares * means).sum(axis=0)
        information = (shares * likelihood.variance(means)).sum(axis=0) + ROUNDING * scale
        return Expansion(
            value / scale, (gradient / scale)[..., None], (information / scale)[..., None, None]
        )

    # A rate may be of any size, so the stopping rule is set against the information at the start.
    scale = likelihood.variance(mean)
    start = likelihood.link(mean) - (shares * offsets).sum(axis=0)
    return newton(expand, start[..., None], what="An intercept", tolerance=ROUNDING).point[..., 0]
