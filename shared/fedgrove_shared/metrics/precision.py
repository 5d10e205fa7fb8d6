"""When a count or an estimate is so uncertain that it would mislead more than inform."""

from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.small_counts import SLACK

MAX_NOISE = 0.2
"""No figure rests on a count whose noise has a standard deviation above this share of it."""
WIDEST = {
    "auc": 0.3,
    "c": 0.3,
    "r2": 0.6,
    "deviance_explained": 0.6,
    "observed_expected": 1.0,
    "slope": 1.0,
}
"""These are the widest intervals that a report shows, by a figure's key. A score's may span three
fifths of the way from chance to perfect, and a ratio's may run from a half to one and a half.
Beyond 1, widths are relative to the figure."""


def least_count(noise: float) -> float:
    """Return the fewest people to show a figure for, if their count has noise of this variance."""
    return max(MIN_COUNT, float(noise**0.5) / MAX_NOISE)


def is_enough(count: Linearised) -> bool:
    return count.value + SLACK >= least_count(count.noise)


def is_clear(total: Linearised) -> bool:
    """Say whether a sum is above 0 by more than its noise could explain."""
    return bool(total.value > CLEAR * total.noise**0.5)


def informative(key: str, estimate: Estimate | None) -> Estimate | None:
    """Return the estimate, unless it is mostly noise, be that from sampling or for privacy."""
    if not estimate or key not in WIDEST:
        return estimate
    width = 2 * Z * estimate.variance**0.5  # as it was before any limit cut it short
    return estimate if width <= WIDEST[key] * max(abs(estimate.value), 1) else None
