"""What a report may conclude from many intervals at once.

Among dozens of 95% intervals, some miss by chance. So a departure counts only if it stands after
Bonferroni's correction for the number that were looked at.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from fedgrove_shared.amounts import with_unit
from fedgrove_shared.metrics.accuracy import COVERAGE
from fedgrove_shared.metrics.calibration import BIAS
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.count import Rates
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.number import Errors
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.outcomes import prediction_interval
from fedgrove_shared.reporting.cells import decimals, number
from fedgrove_shared.reporting.titles import in_sentence
from fedgrove_shared.reporting.withholding import informative, measured
from fedgrove_shared.study.definition import Study

FAIR = 0.7
"""Discrimination is customarily called acceptable from this concordance (Hosmer and Lemeshow)."""
USEFUL = 0.6
"""A report calls a concordance better than chance from this value on."""


class IdealCheck(NamedTuple):
    """An estimate, and what it would be if all were well."""

    estimate: Estimate
    ideal: float
    below: str
    above: str
    """These are said if it is clearly below, or above. Nothing is said of a blank."""


class OtherScore(Protocol):
    """A validation's comparison with another score provides these."""

    @property
    def other(self) -> Estimate: ...

    @property
    def reversed(self) -> bool: ...


def departures(checks: Sequence[IdealCheck]) -> list[str]:
    said = []
    for check in checks:
        corrected = check.estimate.among(len(checks))
        if corrected.high < check.ideal:
            said.append(check.below)
        elif corrected.low > check.ideal:
            said.append(check.above)
    return [*dict.fromkeys(filter(None, said))]


def digits_of(measure: Measure, key: str) -> int:
    """Return a figure's decimals. A number's mean error has those that suit its range."""
    return decimals(measure.range) if isinstance(measure, Errors) and key == BIAS.key else 2


def unit_of(measure: Measure, key: str) -> str:
    """Return a figure's unit. Of those that sites and sentences give, only a mean error has one."""
    return measure.unit if key == BIAS.key else ""


def rate_unit(measure: Rates) -> str:
    """Return a rate's unit in full, such as "visits per record"."""
    counted = getattr(measure.family, "unit", None) or "events"
    return f"{counted} {measure.unit}"


def probability_word(study: Study, tasks: Sequence[Performance]) -> str:
    """Return "risk", or "chance" for good outcomes, or "probability" if there are both kinds."""
    words = {study.outcomes[task.measure.outcome].risk_word for task in tasks}
    return words.pop() if len(words) == 1 else "probability"


def calibration_checks(tasks: Sequence[Performance]) -> list[IdealCheck]:
    """Return a check of each figure of calibration that the tables show, at every horizon."""
    checks: list[IdealCheck] = []
    for task in tasks:
        *earlier, last = task.questions
        for horizon in earlier:
            checks += _calibration_of(horizon, horizon.measure.title)
        checks += _calibration_of(task, last.measure.title)
    return checks


def _calibration_of(task: Performance, title: str) -> Iterator[IdealCheck]:
    """Yield the checks of the predictions' level and slope, and of a number's intervals."""
    level = task.measure.in_the_large
    nominal = prediction_interval.COVERAGE
    held = f"share inside the {nominal:.0%} interval"
    for key, name, ideal, below, above in (
        (level.key, level.name.lower(), level.ideal or 0, "too high", "too low"),
        ("slope", "slope", 1, "too extreme", "too timid"),
        (COVERAGE.key, held, nominal, "given too narrow an interval", "given too wide an interval"),
    ):
        if (estimate := task.figures.get(key)) and informative(estimate, key):
            value = number(estimate.value, digits_of(task.measure, key))
            amount = with_unit(value, unit_of(task.measure, key))
            whose = f"for {in_sentence(title)} ({name} {amount})"
            yield IdealCheck(estimate, ideal, f"{below} {whose}", f"{above} {whose}")


def clearly_reversed(comparisons: Mapping[str, OtherScore | None]) -> list[str]:
    """Return the outcomes for which the other score is clearly lower in those who have them.

    A score that tells nothing is turned round half the time, so being turned is no finding. Its
    AUC, once turned, must be clearly above one half.
    """
    checks = [
        IdealCheck(comparison.other, 0.5, "", name if comparison.reversed else "")
        for name, comparison in comparisons.items()
        if comparison
    ]
    return departures(checks)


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


def precise_groups(tasks: Sequence[Performance], part: str) -> int:
    """Return the most groups in `part` for which any one task's score is shown."""
    counts = (
        sum(informative(group.score, task.measure.score_key) for group in getattr(task, part))
        for task in filter(measured, tasks)
    )
    return max(counts, default=0)
