"""Smoothing over the cells of each interval, for a survival outcome. Cells are the last axis."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import STAND_IN, is_small

CELL_SPREAD = 0.3
"""The expected standard deviation of a cell's multiplier about its interval's, as a share. The
cells' own events can overrule it, as they do when times are tied."""
AT_RISK_SLOPE, AT_RISK_SPREAD = 1.0, 0.1
"""Prior standard deviations, as shares: of the change in time at risk across an interval, and
of a cell's departure from that line."""
SCORING_STEPS = 8


class Trend(NamedTuple):
    """A normal prior on the change in the log hazard from one end of each interval to the other."""

    slopes: Floats
    spread: float


def denoised(sums: Floats, outline: Floats, noise: float) -> Floats:
    """Noisy denominators, drawn towards a rough outline of their course in each interval.

    Where events are tied, an interval's hazard rests on the denominator of one cell. But time at
    risk changes smoothly, so this is the posterior mean under a prior in which it departs from
    the outline mainly along a line. Each interval keeps the outline's total.
    """
    times = np.linspace(-0.5, 0.5, sums.shape[-1])
    identity = np.eye(len(times))
    # Where people begin to enter partway, any one cell may be as far out as a whole line.
    spread = np.where(outline.all(axis=-1), AT_RISK_SPREAD, AT_RISK_SLOPE)[..., None, None]
    as_shares = AT_RISK_SLOPE**2 * np.outer(times, times) + spread**2 * identity
    covariance = outline[..., :, None] * as_shares * outline[..., None, :]
    surprise = np.linalg.solve(covariance + noise * identity, (sums - outline)[..., None])
    posterior = outline + (covariance @ surprise)[..., 0]
    return shared_out(outline.sum(axis=-1, keepdims=True), posterior.clip(AT_RISK_SPREAD * outline))


def smoothed_ratios(
    observed: Floats,
    expected: Floats,
    noise: Floats | float,
    level_spread: Floats | float,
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
    level = _shrunk_ratio(in_interval, expected.sum(-1, keepdims=True), whole_noise, level_spread)
    smooth = level * _trend(observed, expected * level, noise, prior)
    fitted = expected * smooth
    in_sparse = np.where(too_few, STAND_IN, in_sparse)
    observed = np.where(sparse, shared_out(in_sparse, sparse * fitted), observed)

    return smooth * cell_ratios(observed, fitted, noise)


def cell_ratios(observed: Floats, fitted: Floats, noise: Floats | float) -> Floats:
    """Return each cell's observed ÷ fitted, shrunk towards 1. Each interval keeps its total."""
    departures = _shrunk_ratio(observed, fitted, noise, _cell_spreads(observed, fitted, noise))
    before = fitted.sum(axis=-1, keepdims=True) + 1e-300
    after = (fitted * departures).sum(axis=-1, keepdims=True) + 1e-300
    ratios: Floats = departures * before / after
    return ratios


def shared_out(total: Floats | float, weights: Floats) -> Floats:
    """Each interval's total, divided among its cells in proportion to the weights."""
    parts: Floats = total * (weights / weights.sum(axis=-1, keepdims=True).clip(1e-300))
    return parts


def _cell_spreads(observed: Floats, fitted: Floats, noise: Floats | float) -> Floats:
    """For each interval, the likeliest standard deviation of its cells' multipliers."""
    precision = fitted / (fitted + noise + 1e-300)
    information = precision * fitted
    score = precision * (observed - fitted)
    spreads = np.empty((*observed.shape[:-1], 1))
    for interval in np.ndindex(observed.shape[:-1]):
        spreads[interval] = likeliest_scale(information[interval], score[interval], CELL_SPREAD)
    return spreads


def _trend(observed: Floats, expected: Floats, noise: Floats | float, prior: Trend) -> Floats:
    """Multipliers that are log-linear in time, as Gompertz's hazard is, and keep each interval's
    expected total. Cells in which few are at risk rest on this trend."""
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
        step = (score - (slope - prior.slopes) / prior.spread**2) / (information + prior.spread**-2)
        slope = slope + step.clip(-1, 1)
    return multipliers()


def _shrunk_ratio(
    observed: Floats, expected: Floats, noise: Floats | float, spread: Floats | float
) -> Floats:
    """The best linear estimate of m, where m has a mean of 1 and this spread, and the observed
    count is Poisson with a mean of m·expected, plus noise of this variance."""
    gain = spread**2 * expected / (spread**2 * expected**2 + expected + noise + 1e-300)
    ratio: Floats = (1 + gain * (observed - expected)).clip(1e-3)
    return ratio
