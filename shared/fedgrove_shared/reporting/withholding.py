"""What a report rounds or withholds. Those who hold the records see everything."""

import numpy as np

from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics import precision
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.reporting.cells import Cell, estimate, number, shown, withheld
from fedgrove_shared.reporting.exhibits import current
from fedgrove_shared.small_counts import nearest_tens, parts_to_tens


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


def informative(estimated: Estimate | None, key: str) -> bool:
    return bool(estimated if current.get().exact_counts else precision.informative(key, estimated))


def measured(task: Performance) -> bool:
    return informative(task.score, task.measure.score_key)


def brier_of_prevalence(task: Performance) -> Cell:
    """Return the Brier score of giving everyone the same risk, from the counts as shown."""
    counts = np.array([task.records - (task.events or 0), task.events or 0])
    if not current.get().exact_counts:
        counts = parts_to_tens(counts)
    score = float((counts / counts.sum()).prod())
    return shown(number(score), score)


def result(key: str, estimated: Estimate | None, digits: int = 2, sign: str = "") -> Cell:
    """The figure that `key` names, or why it is withheld."""
    if informative(estimated, key):
        return estimate(estimated, digits, sign)
    return withheld("mostly noise" if estimated or current.get().noisy else "too few")


def slope(task: Performance) -> Cell:
    """Return the calibration slope, or why it is withheld."""
    if task.is_near_chance and measured(task):
        return withheld("near chance")
    return result("slope", task.figures["slope"])
