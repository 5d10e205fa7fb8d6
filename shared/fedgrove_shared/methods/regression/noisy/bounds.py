"""How far one person may move an equation's sums.

A wider bound keeps more of what the rows say, and brings more noise. The bounds on a row's length
and variance only set weights, which bias nothing, so they are chosen to make the intervals short.
Clipping a residual does bias, so that bound follows the tail, and leaves only a few people beyond.
The intervals allow for what those people lose.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression.equations.glm import TINY, Equation
from fedgrove_shared.methods.regression.messages import OUTLIER_EDGE, TAIL_EDGES, WEIGHTS
from fedgrove_shared.methods.regression.noisy.surrogate import Surrogate, Unweighted
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.privacy.statistic import Total

LENGTHS = 2.0 ** (np.arange(-1, 7) / 3)
"""L is chosen among these multiples of the root mean square of |z|."""
VARIANCES = 2.0 ** (np.arange(-1, 12) / 2)
"""The bound on a variance is chosen among these multiples of the mean variance."""
THIN_TAIL = 5
"""The opening rounds may misplace a tail of under so many times the people that noise can hide."""
GROWTH = (1.2, 3)
"""A tail is taken to stretch by a factor between these while its people fall to a quarter."""


class Bounds(NamedTuple):
    """These are as in `Point`."""

    length: float
    variance: float
    residual: float


def best_bounds(
    surrogate: Surrogate,
    people: Unweighted,
    *,
    earlier: Bounds,
    dispersion: float,
    noise: float,
    prior: Floats,
) -> Bounds:
    """Return the bounds under which the made-up people give the least mean log variance.

    With the information J and the meat M of one direction, its estimate has the variance

        (φ·M + σ²c²L²) ÷ J² × (1 + (1.96·τ ÷ J)²).

    σ is `noise`, the standard deviation of a gradient's for a bound of 1. τ is that of the noise in
    J, which grows as L² times the bound on v. The last factor is what τ costs in
    `Posterior.covariance`. Each direction's `prior` precision is added, so that a hopeless one does
    not set the bounds.
    """
    equation = surrogate.equation
    squares = people.centred**2
    typical_length = np.sqrt(surrogate.shares @ squares.sum(axis=1))
    typical_variance = surrogate.shares @ people.variances
    information_noise = noise * np.sqrt(2 * WEIGHTS["gradient"] / WEIGHTS["information"])

    def under(length: float, variance: float) -> Bounds:
        return Bounds(
            length, variance, equation.residual_bound(variance, earlier.variance, earlier.residual)
        )

    def mean_log_variance(bounds: Bounds) -> float:
        anchor = surrogate.anchor(people, bounds.length, bounds.variance)
        variances = equation.likelihood.variance(anchor.means)
        information = (anchor.weights * variances) @ squares + TINY**0.25
        meat = dispersion * (anchor.meat_weights * variances) @ squares
        sandwich = (meat + (noise * bounds.residual * bounds.length) ** 2) / information**2
        fieller = (Z * information_noise * bounds.variance * bounds.length**2 / information) ** 2
        return float(-np.mean(np.log(1 / (sandwich * (1 + fieller)) + prior)))

    pairs = product(typical_length * LENGTHS, typical_variance * VARIANCES)
    return min((under(*pair) for pair in pairs), key=mean_log_variance)


def lopsidedness(equation: Equation, description: Description) -> float:
    """Return the size of the labels' skewness, up to 1.

    Clipping a symmetric error biases nothing (Huber, 1964). So this says how much width it is worth
    giving up, to guard against a tail that the noise may hide.
    """
    labels = description.numbers.get(equation.tasks[0])
    if labels is None:
        return 0
    cubes = (np.array(labels.points) - labels.mean) ** 3
    return float(min(abs(labels.shares @ cubes) / (labels.deviation**3 + TINY), 1))


def tail_bound(counts: Total, noise: float, caution: float) -> float:
    """Return where to clip, given the people in each band that `TAIL_EDGES` begin.

    Let q(m) be the point that m people pass, for the least m that stands out of the noise. Beyond
    it the tail is taken to fall as the power α = log 4 ÷ log(q(m) ÷ q(4m)) (Weissman, 1978). If k
    people pass the bound c, clipping then takes k·c ÷ (α − 1) from their sum. c is where that
    equals the deviation `noise`·c of the gradient's noise, or where k = m ÷ 4 if that is nearer.
    It is in the same unit as the edges.

    With a `caution` of 1, negative noise in an empty band cannot cancel the people in a nearer one.
    """
    inwards = np.cumsum(counts.value[::-1])
    inwards -= caution * np.minimum.accumulate(inwards).clip(max=0)
    beyond = np.minimum.accumulate(inwards[::-1]).clip(1)
    least = Z * np.sqrt(counts.variance * len(beyond) / 2) + 1

    def passed_by(people: float) -> float:
        # A tie is broken so that the counts fall strictly.
        falling = np.log(beyond) - np.finfo(float).resolution ** 0.5 * np.arange(len(beyond))
        return float(np.exp(np.interp(-np.log(people), -falling, np.log(TAIL_EDGES))))

    furthest = passed_by(least)
    power = np.log(4) / np.log(np.clip(furthest / passed_by(4 * least), *GROWTH))
    clipped = max(noise * (power - 1), least / 4)
    return float(furthest * (least / clipped) ** (1 / power))


def clipping_loss(outliers: Total, caution: float) -> Floats:
    """Return what clipping may have taken from the gradient, in units of its bound.

    `outliers` is D = Σ g ÷ |g| over those whose gradient g passes the share e of the bound. Those
    in a symmetric tail, or in one that is alike for everyone, cancel. If the rest fall off as the
    power α, they lose D·eᵅ ÷ (α − 1). That is D·e² for α = 2, the limit of tails with a variance.
    The noise's part of |D|² is σ² times a chi-square, whose mean and one deviation are taken out.
    But at least the share `caution` of D is kept.
    """
    freedom = len(outliers.value)
    by_noise = outliers.variance * (freedom + np.sqrt(2 * freedom))
    noise_share = by_noise / (outliers.value @ outliers.value + TINY)
    kept = np.sqrt(max(1 - noise_share, caution**2))
    loss: Floats = kept * outliers.value * OUTLIER_EDGE**2
    return loss


def least_residual_bound(equation: Equation, description: Description, noise: float) -> float:
    """Return the bound below which `tail_bound` is not followed.

    An outcome that is mostly one value has its signal in a tail that may be too thin for a step to
    see. So its bound stays beyond where the opening rounds saw that tail end. If it is too thin for
    them too, the bound is a part of the outcome's range, from which a step can look both ways.
    """
    task = equation.tasks[0]
    labels = description.numbers.get(task)
    if labels is None or labels.shares.max() <= 1 / 2:
        return 0
    tail_end = float(description.residual_bounds(equation.study, noise)[task] / 2)
    if sum(labels.counts) - max(labels.counts) > THIN_TAIL * labels.hidden:
        return tail_end
    return max(tail_end, (equation.task.span or 1) * TAIL_EDGES[0])


def sum_of_squares(counts: Total, bound: float) -> float:
    """Return roughly Σ s² over the same people, with each size s clipped at the bound."""
    middles = np.minimum(np.sqrt(2) * TAIL_EDGES, bound)
    noise = np.sqrt(counts.variance) * bound**2
    return float(max(counts.value @ middles**2, noise))
