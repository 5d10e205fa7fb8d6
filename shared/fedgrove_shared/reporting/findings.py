"""What a report may conclude from many intervals at once.

Among dozens of 95% intervals, some miss by chance. So a departure counts only if it stands after
Bonferroni's correction for the number that were looked at.
"""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import ndtri

from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.withholding import informative

_FAULTS = {
    "bias": ("observed − predicted", 0, "high", "low"),
    "observed_expected": ("observed ÷ expected", 1, "high", "low"),
    "slope": ("slope", 1, "extreme", "timid"),
}


class Check(NamedTuple):
    """An estimate, and what it would be if all were well."""

    found: Estimate
    ideal: float
    below: str
    above: str
    """What to say if it is clearly below, or above. Nothing is said of a blank."""


def departures(checks: Sequence[Check]) -> list[str]:
    stretch = -ndtri(0.025 / max(len(checks), 1)) / Z
    said = []
    for found, ideal, below, above in checks:
        if found.value + stretch * (found.high - found.value) < ideal:
            said.append(below)
        elif found.value - stretch * (found.value - found.low) > ideal:
            said.append(above)
    return [*dict.fromkeys(filter(None, said))]


def calibration_checks(tasks: Sequence[Performance]) -> list[Check]:
    """A survival outcome is judged at its last horizon."""
    checks = []
    for task in tasks:
        own = {key: one for entry in task.headlines().values() for key, one in entry.items()}
        for key in ("bias" if "bias" in own else "observed_expected", "slope"):
            if (found := own[key]) and informative(found, key):
                name, ideal, *ways = _FAULTS[key]
                figure = f"{task.measure.title} ({name} {number(found.value, 2)})"
                checks.append(Check(found, ideal, *(f"too {way} for {figure}" for way in ways)))
    return checks


def group_checks(tasks: Sequence[Performance], part: str, names: Sequence[str]) -> list[Check]:
    """`part` names the scores of each task that go with `names`."""
    return [
        Check(found, task.score.value, name, "")
        for task in tasks
        for name, found in zip(names, getattr(task, part), strict=False)
        if task.score and informative(found, task.measure.score_key)
    ]
