"""What a report rounds or withholds. Those who hold the records see everything."""

import math

import numpy as np

from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics import precision
from fedgrove_shared.metrics.intervals import Estimate, Z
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


def counts(task: Performance) -> tuple[Cell, Cell | None]:
    """Return a task's records and any events. Noise cannot give it more cases than records.

    A noisy count that is too small to show may truly be larger, so its limit allows for that.
    """
    margin = Z * task.records_noise**0.5

    def count(value: float, most: float = math.inf) -> Cell:
        value = min(value, most)
        if not margin or value >= MIN_COUNT:
            return people(value)
        limit = MIN_COUNT * math.ceil(max(value + margin, MIN_COUNT) / MIN_COUNT)
        return fewer_than(limit) if limit <= most else withheld("mostly noise")

    if task.events is None:
        return count(task.records), None
    most = task.records if task.measure.is_risk else math.inf
    return count(task.records), count(task.events, most)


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
    if current.get().noisy:
        return withheld("mostly noise")
    return withheld("too imprecise" if estimated else "too few")


def slope(task: Performance) -> Cell:
    """Return the calibration slope, or why it is withheld."""
    if task.is_near_chance and measured(task):
        return withheld("near chance")
    return result("slope", task.figures["slope"])
