"""A frozen model's AUC against that of a published score, on the same people."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.counted import Counted
from fedgrove_shared.schema import Schema


class Comparison(Schema):
    """AUCs, among the people who have both scores."""

    model: Estimate
    other: Estimate
    difference: Estimate


def compared(model: Counted, other: Counted, gaps: Floats, noise: float) -> Comparison | None:
    """Paired, as by Hanley and McNeil (1983), through the scores' correlation within each class.

    `gaps` has each class's sums of the difference between a person's two places, and of its square.
    """
    if not (model.is_enough and other.is_enough):
        return None
    sizes, first, second = (model.sizes + other.sizes) / 2, model.auc(), other.auc()
    apart = (gaps[:, 1] + noise**0.5) / sizes - (gaps[:, 0] / sizes) ** 2
    ours, theirs = model.place_variances(), other.place_variances()
    within = ((ours + theirs - apart) / 2 / np.sqrt(ours * theirs)).clip(-1, 1)
    covariance = np.average(within, weights=1 / sizes) * (first.sampling * second.sampling) ** 0.5
    variance = (
        max(first.sampling + second.sampling - 2 * covariance, 0) + first.noise + second.noise
    )
    difference = Estimate.around(first.value - second.value, variance, -1, 1)
    return Comparison(model=first.estimate, other=second.estimate, difference=difference)
