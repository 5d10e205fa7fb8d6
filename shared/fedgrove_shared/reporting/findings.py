"""What a report may conclude from many intervals at once.

Among dozens of 95% intervals, some miss by chance. So a departure counts only if it stands after
Bonferroni's correction for the number that were looked at.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.reporting.cells import number
from fedgrove_shared.reporting.withholding import informative

USEFUL = 0.6
"""A report calls a concordance better than chance from this value on."""


class IdealCheck(NamedTuple):
    """An estimate, and what it would be if all were well."""

    estimate: Estimate
    ideal: float
    below: str
    above: str
    """These are said if it is clearly below, or above. Nothing is said of a blank."""


def departures(checks: Sequence[IdealCheck]) -> list[str]:
    said = []
    for check in checks:
        corrected = check.estimate.among(len(checks))
        if corrected.high < check.ideal:
            said.append(check.below)
        elif corrected.low > check.ideal:
            said.append(check.above)
    return [*dict.fromkeys(filter(None, said))]


def calibration_checks(tasks: Sequence[Performance]) -> list[IdealCheck]:
    """A survival outcome is judged at its last horizon."""
    checks = []
    for task in tasks:
        level = task.measure.in_the_large
        for key, name, ideal, below, above in (
            (level.key, level.name.lower(), level.ideal or 0, "too high", "too low"),
            ("slope", "slope", 1, "too extreme", "too timid"),
        ):
            if (estimate := task.figures[key]) and informative(estimate, key):
                whose = f"for {task.measure.title} ({name} {number(estimate.value, 2)})"
                checks.append(IdealCheck(estimate, ideal, f"{below} {whose}", f"{above} {whose}"))
    return checks


def group_checks(tasks: Sequence[Performance], part: str, names: Sequence[str]) -> list[IdealCheck]:
    """Return each group's score less everyone's. `part` names the groups that go with `names`.

    Both scores have noise of their own. Taking their sampling errors to be independent too is
    cautious, since the group is a part of everyone.
    """
    return [
        IdealCheck(group.score.minus(task.score), 0, name, "")
        for task in tasks
        for name, group in zip(names, getattr(task, part), strict=False)
        if task.score and informative(group.score, task.measure.score_key)
    ]
