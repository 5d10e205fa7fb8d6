"""What a report rounds or withholds. Those who hold the records see everything."""

from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures import precision
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.reporting.cells import Cell, estimate, shown, withheld
from fedgrove_shared.reporting.exhibits import current
from fedgrove_shared.small_counts import nearest_tens


def rounded(records: float) -> int:
    """A tie goes the same way as in a model's counts, or the two would give the count exactly."""
    return int(nearest_tens(records))


def people(records: float) -> Cell:
    """A count, which tells no more in the file than in the page."""
    if current.get().exact_counts:
        return shown(f"{records:,.0f}", round(records))
    if records < MIN_COUNT:
        return fewer_than(MIN_COUNT)
    return shown(f"{rounded(records):,}", rounded(records))


def fewer_than(limit: int) -> Cell:
    return shown(f"<{limit:,}", None, withheld=f"under {limit}")


def informative(found: Estimate | None, key: str) -> bool:
    return bool(found if current.get().exact_counts else precision.informative(key, found))


def measured(task: Performance) -> bool:
    return informative(task.score, task.measure.score_key)


def result(key: str, found: Estimate | None, digits: int = 2, sign: str = "") -> Cell:
    """The figure that `key` names, or why it is withheld."""
    if informative(found, key):
        return estimate(found, digits, sign)
    return withheld("mostly noise" if found or current.get().noisy else "too few")
