"""Where to clip a person's gradient, and what that takes from each class."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.privacy.mechanism import Mechanism
from fedgrove_shared.privacy.statistic import Statistic


class Clipping(NamedTuple):
    bound: float
    """For a row of length 1."""
    response: Floats
    """For each task, the share of its gradient that is left."""
    class_weights: Floats
    gains: Floats
    noise: float
    """Its variance over the best-known task's sampling variance, in one round with all the budget
    and a typical term as the bound."""


def plan_clipping(
    mechanism: Mechanism, share: float, prevalence: Floats, people: Floats, row_length: float
) -> Clipping:
    """A rare outcome's signal is in its few large terms, so it is their size that sets the bound.

    Clipping below that would shrink the signal as fast as the noise.
    """
    variances = prevalence * (1 - prevalence)
    typical = np.sqrt(variances.sum() + variances @ (1 - 4 * variances) / variances.sum())
    noise = mechanism.variance(Statistic("", (), typical * row_length), share)
    noise /= (people * variances).max()
    clip = min(constants.CLIP / (noise + 1e-12) ** 0.25, constants.MAX_CLIP)
    bound = float(clip * typical)
    norms = np.sqrt(np.array([prevalence, 1 - prevalence]) ** 2 + variances.sum() - variances)
    # A smooth min(1, bound ÷ norm), since norms vary within a class.
    kept = (1 + (norms / mechanism.bound(Statistic("", (), bound))) ** 3) ** (-1 / 3)
    # A clipped term keeps its length however its own score moves, so some curvature is lost too.
    curvature = 1 - ((1 - kept**3) * (np.array([prevalence, 1 - prevalence]) / norms) ** 2).mean(
        axis=0
    )
    response = kept.min(axis=0)
    gains = np.minimum(1 / curvature, constants.MAX_GAIN)
    return Clipping(bound, response, response / kept, gains, float(noise))
