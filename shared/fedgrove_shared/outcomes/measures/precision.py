"""When an interval is so wide that its estimate would mislead more than inform."""

from fedgrove_shared.metrics.intervals import Estimate, Z

WIDEST = {"auc": 0.3, "c": 0.3, "r2": 0.6, "observed_expected": 1.0, "slope": 1.0}
"""By a figure's key. A score's interval may span three fifths of the way from chance to perfect,
and a ratio's may run from a half to one and a half. Beyond 1, widths are relative to the figure."""


def informative(key: str, found: Estimate | None) -> Estimate | None:
    """The estimate, unless it is mostly noise, be that from sampling or for privacy."""
    if not found or key not in WIDEST:
        return found
    width = 2 * Z * found.variance**0.5  # as it was before any limit cut it short
    return found if width <= WIDEST[key] * max(abs(found.value), 1) else None
