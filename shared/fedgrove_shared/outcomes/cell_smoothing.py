"""Smoothing over the cells of each interval, for a survival outcome. Cells are the last axis."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import STAND_IN, is_small

CELL_SD = 0.3
"""A cell's multiplier is expected to depart from its interval's by this share. The cells' own
events can overrule it, as they do when times are tied."""
AT_RISK_TREND_SD = 1.0
"""Time at risk is expected to change across an interval by this share of itself."""
AT_RISK_SD = 0.1
"""A cell's time at risk is expected to depart from that line by this share."""
SCORING_STEPS = 8


class Trend(NamedTuple):
    """A normal prior on the change in the log hazard from one end of each interval to the other."""

    slopes: Floats
    deviation: float


def denoised(sums: Floats, outline: Floats, noise: float) -> Floats:
    """Noisy denominators, drawn towards a rough outline of their course in each interval.

    Where events are tied, an interval's hazard rests on the denominator of one cell. But time at
    risk changes smoothly, so this is the posterior mean under a prior in which it departs from
    the outline mainly along a line. Each interval keeps the outline's total.
    """
    times = np.linspace(-0.5, 0.5, sums.shape[-1])
    identity = np.eye(len(times))
    # Where people begin to enter partway, any one cell may be as far out as a whole line.
    deviation = np.where(outline.all(axis=-1), AT_RISK_SD, AT_RISK_TREND_SD)[..., None, None]
    as_shares = AT_RISK_TREND_SD**2 * np.outer(times, times) + deviation**2 * identity
    covariance = outline[..., :, None] * as_shares * outline[..., None, :]
    surprise = np.linalg.solve(covariance + noise * identity, (sums - outline)[..., None])
    posterior = outline + (covariance @ surprise)[..., 0]
    return shared_out(outline.sum(axis=-1, keepdims=True), posterior.clip(AT_RISK_SD * outline))


def smoothed_ratios(
    observed: Floats,
    expected: Floats,
    noise: Floats | float,
    level_sd: Floats | float,
    prior: Trend,
    *,
    hide: bool = False,
) -> Floats:
    """Observed ÷ expected for each interval, then along it, and then for each of its cells.

    The cells share out their interval's events, and add none. With `hide`, no multiplier tells of
    just a few events: an interval's cells that have so few are pooled.
    """
    sparse = hide & (observed < MIN_COUNT)
    in_sparse = (sparse * observed).sum(axis=-1, keepdims=True)
    too_few = is_small(in_sparse)
    observed = np.where(sparse & too_few, shared_out(STAND_IN, sparse * expected), observed)

    in_interval = observed.sum(axis=-1, keepdims=True)
    whole_noise = noise * observed.shape[-1]
    level = _shrunk_ratio(in_interval, expected.sum(-1, keepdims=True), whole_noise, level_sd)
    smooth = level * _trend(observed, expected * level, noise, prior)
    fitted = expected * smooth
    in_sparse = np.where(too_few, STAND_IN, in_sparse)
    observed = np.where(sparse, shared_out(in_sparse, sparse * fitted), observed)

    return smooth * cell_ratios(observed, fitted, noise)


def cell_ratios(observed: Floats, fitted: Floats, noise: Floats | float) -> Floats:
    """Return each cell's observed ÷ fitted, shrunk towards 1. Each interval keeps its total."""
    departures = _shrunk_ratio(observed, fitted, noise, _cell_deviations(observed, fitted, noise))
    before = fitted.sum(axis=-1, keepdims=True) + 1e-300
    after = (fitted * departures).sum(axis=-1, keepdims=True) + 1e-300
    ratios: Floats = departures * before / after
    return ratios


def shared_out(total: Floats | float, weights: Floats) -> Floats:
    """Divide each interval's total among its cells, in proportion to the weights."""
    parts: Floats = total * (weights / weights.sum(axis=-1, keepdims=True).clip(1e-300))
    return parts


def _cell_deviations(observed: Floats, fitted: Floats, noise: Floats | float) -> Floats:
    """Return the likeliest standard deviation of the cells' multipliers, in each interval."""
    precision = fitted / (fitted + noise + 1e-300)
    information = precision * fitted
    score = precision * (observed - fitted)
    deviations = np.empty((*observed.shape[:-1], 1))
    for interval in np.ndindex(observed.shape[:-1]):
        deviations[interval] = likeliest_scale(information[interval], score[interval], CELL_SD)
    return deviations


def _trend(observed: Floats, expected: Floats, noise: Floats | float, prior: Trend) -> Floats:
    """Return multipliers that are log-linear in time, as Gompertz's hazard is.

    They keep each interval's expected total. Cells in which few are at risk rest on this trend.
    """
    times = np.linspace(0, 1, observed.shape[-1])
    total = expected.sum(axis=-1, keepdims=True) + 1e-300
    slope = prior.slopes

    def multipliers() -> Floats:
        rising = np.exp(slope * times)
        scaled: Floats = rising * total / ((expected * rising).sum(axis=-1, keepdims=True) + 1e-300)
        return scaled

    for _ in range(SCORING_STEPS):
        fitted = expected * multipliers()
        centred = times - (fitted * times).sum(axis=-1, keepdims=True) / total
        # The quasi-score, in which a cell counts by the share of its variance that is no noise.
        signal = fitted / (fitted + noise + 1e-300)
        score = (signal * centred * (observed - fitted)).sum(axis=-1, keepdims=True)
        information = (signal * centred**2 * fitted).sum(axis=-1, keepdims=True)
        step = (score - (slope - prior.slopes) / prior.deviation**2) / (
            information + prior.deviation**-2
        )
        slope = slope + step.clip(-1, 1)
    return multipliers()


def _shrunk_ratio(
    observed: Floats, expected: Floats, noise: Floats | float, deviation: Floats | float
) -> Floats:
    """Return the best linear estimate of a multiplier m, with prior mean 1 and deviation s.

    The observed count O is Poisson with mean m·E, plus noise of variance v. So the estimate is 1 +
    s²E·(O − E) ÷ (s²E² + E + v), as in Bühlmann's credibility.
    """
    gain = deviation**2 * expected / (deviation**2 * expected**2 + expected + noise + 1e-300)
    ratio: Floats = (1 + gain * (observed - expected)).clip(1e-3)
    return ratio
