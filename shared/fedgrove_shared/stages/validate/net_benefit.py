"""Decision curves: the net benefit of treating everyone at or above each of some risks."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy.special import logit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.counted import OUTCOMES
from fedgrove_shared.outcomes.measures.measure import least_count
from fedgrove_shared.schema import Schema
from fedgrove_shared.small_counts import well_spaced

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class NetBenefit(Schema):
    """For each person (Vickers and Elkin, 2006)."""

    threshold: float
    model: Estimate
    treat_all: float


def between_thresholds(log_odds: Floats, answers: Floats) -> Tally:
    """Into 2 × bands. Knots would blur a threshold, beside which many people may share a risk."""
    band = np.searchsorted(logit(THRESHOLDS), log_odds, side="right")[:, None]
    return Tally(band + np.array([0, len(THRESHOLDS) + 1]), answers * ~np.isnan(log_odds)[:, None])


def net_benefits(counts: Floats, noise: float) -> Iterator[NetBenefit]:
    """From 2 × the bands that `THRESHOLDS` cut, at each with enough people on either side."""
    if counts.sum(axis=1).min() + 1e-4 < least_count(noise * counts.shape[1]):
        return
    people, sizes = counts.sum(), counts.sum(axis=0)
    for place, threshold in enumerate(THRESHOLDS):
        treated = np.arange(len(sizes)) > place
        if min(sizes @ treated, sizes @ ~treated) >= max(MIN_COUNT, 3 * noise**0.5):
            worth = OUTCOMES - (1 - OUTCOMES) * threshold / (1 - threshold)
            value = (counts * worth * treated).sum() / people
            variance = ((counts.clip(0) + noise) * (worth * treated - value) ** 2).sum() / people**2
            model, everyone = Estimate.around(value, variance, -np.inf), (counts * worth).sum()
            yield NetBenefit(threshold=threshold, model=model, treat_all=everyone / people)


def safe_thresholds(counts: Floats) -> list[float]:
    """Those of `THRESHOLDS` that can be shown together, from the same counts, if they are exact.

    A net benefit gives the true and false positives at its threshold. So neither class may have
    a small count on either side of one, or between two.
    """
    untreated = counts.cumsum(axis=1).T
    kept = well_spaced(untreated[:-1], np.array([np.zeros(2), untreated[-1]]))
    return list(compress(THRESHOLDS, kept))
