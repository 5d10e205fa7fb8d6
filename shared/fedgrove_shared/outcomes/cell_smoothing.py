"""Observed ÷ expected events in each cell of a survival outcome's intervals, shrunk towards 1.

Cells are the last axis of every array. `noise` is the variance of the noise in one cell's count.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import STAND_IN, is_small

HAZARD_SD = 0.3
"""A hazard is expected to depart from what its neighbours or the other sites suggest by this share.
Events can overrule it, as they do in a cell where times are tied."""
AT_RISK_SD = 0.1
"""A cell's time at risk is expected to depart from a smooth course by this share."""
TINY = np.finfo(float).tiny ** 0.5
"""This keeps a denominator from being 0."""


def smoothed_ratios(
    observed: Floats, expected: Floats, noise: Floats | float, level_sd: Floats | float
) -> Floats:
    """Return each interval's ratio, whose prior deviation is `level_sd`, times its cells' own."""
    level = _shrunk_ratio(
        observed.sum(axis=-1, keepdims=True),
        expected.sum(axis=-1, keepdims=True),
        noise * observed.shape[-1],
        level_sd,
    )
    return level * cell_ratios(observed, level * expected, noise)


def cell_ratios(observed: Floats, fitted: Floats, noise: Floats | float) -> Floats:
    """Return each cell's ratio, under the likeliest prior. Each interval keeps its fitted total."""
    reliability = fitted / (fitted + noise + TINY)
    information = reliability * fitted
    score = reliability * (observed - fitted)
    deviations = np.empty((*observed.shape[:-1], 1))
    for interval in np.ndindex(observed.shape[:-1]):
        deviations[interval] = likeliest_scale(information[interval], score[interval], HAZARD_SD)
    return keeping_total(_shrunk_ratio(observed, fitted, noise, deviations), fitted)


def towards_outline(sums: Floats, outline: Floats, noise: float) -> Floats:
    """Return noisy sums of time at risk, drawn towards a rough outline of their course.

    Where events are tied, an interval's hazard rests on the time at risk in one cell. That changes
    smoothly, so this is the posterior mean under a prior in which it departs from the outline along
    a line, by about its own size from end to end, and by `AT_RISK_SD` in each cell. Each interval
    keeps the outline's total.
    """
    times = np.linspace(-1 / 2, 1 / 2, sums.shape[-1])
    identity = np.eye(len(times))
    # Where people begin to enter partway, any one cell may be as far out as a whole line.
    deviation = np.where(outline.all(axis=-1), AT_RISK_SD, 1)[..., None, None]
    as_shares = np.outer(times, times) + deviation**2 * identity
    covariance = outline[..., :, None] * as_shares * outline[..., None, :]
    surprise = np.linalg.solve(covariance + noise * identity, (sums - outline)[..., None])
    posterior = outline + (covariance @ surprise)[..., 0]
    return shared_out(outline.sum(axis=-1, keepdims=True), posterior.clip(AT_RISK_SD * outline))


def keeping_total(ratios: Floats, fitted: Floats) -> Floats:
    """Rescale each interval's ratios, so that they leave its fitted total as it was."""
    before = fitted.sum(axis=-1, keepdims=True) + TINY
    after = (fitted * ratios).sum(axis=-1, keepdims=True) + TINY
    rescaled: Floats = ratios * before / after
    return rescaled


def without_small_counts(observed: Floats, expected: Floats) -> Floats:
    """Pool each interval's cells that have few events, and share the pool out as `expected` is.

    A pool that is itself small is taken to be `STAND_IN`.
    """
    sparse = observed < MIN_COUNT
    pooled = np.where(sparse, observed, 0).sum(axis=-1, keepdims=True)
    pooled = np.where(is_small(pooled), STAND_IN, pooled)
    return np.where(sparse, shared_out(pooled, np.where(sparse, expected, 0)), observed)


def shared_out(total: Floats | float, weights: Floats) -> Floats:
    """Divide each interval's total among its cells, in proportion to the weights."""
    parts: Floats = total * (weights / weights.sum(axis=-1, keepdims=True).clip(TINY))
    return parts


def _shrunk_ratio(
    observed: Floats, expected: Floats, noise: Floats | float, deviation: Floats | float
) -> Floats:
    """Return the best linear estimate of a multiplier m, with prior mean 1 and deviation s.

    The observed count O is Poisson with mean m·E, plus noise of variance v. So the estimate is

        1 + s²E·(O − E) ÷ (s²E² + E + v),

    as in Bühlmann's (1967) credibility. It is kept above 0, so that an event stays possible.
    """
    gain = deviation**2 * expected / (deviation**2 * expected**2 + expected + noise + TINY)
    ratio: Floats = (1 + gain * (observed - expected)).clip(1e-3)
    return ratio
