"""The flow of participants, as a diagram whose counts add up."""

import textwrap
from collections.abc import Iterator, Sequence

from fedgrove_shared.reporting.drawing import Drawing, box, rule, text
from fedgrove_shared.reporting.withholding import people
from fedgrove_shared.study.definition import Study

WIDTH = 340
INDENT = 56
LINE = 16
GAP = 12
CHARACTERS = 40
"""A line holds this many characters."""


def flow_diagram(study: Study, counts: Sequence[float], took_part: float | None) -> Drawing:
    """`counts` is of those who are left, and then of those whose first failed rule is each of
    `Study.cohort_rules`. `took_part` is the report's own count of people, where it has one."""
    marks = []
    top = 1
    for sentence, left_out in _steps(study, counts, took_part):
        lines = textwrap.wrap(sentence, CHARACTERS)
        left = INDENT if left_out else 1
        height = LINE * len(lines) + GAP
        marks.append(rule(INDENT / 2, top + height / 2, left, top + height / 2, "baseline"))
        marks.append(box(left, top, WIDTH - 1 - left, height, "box out" if left_out else "box"))
        marks += [
            text(left + 9, top + 18 + LINE * n, line, "start") for n, line in enumerate(lines)
        ]
        top += height + GAP
    spine = rule(INDENT / 2, 1, INDENT / 2, top - GAP, "baseline")
    return Drawing(WIDTH, top - GAP + 1, [spine, *marks])


def _steps(
    study: Study, counts: Sequence[float], took_part: float | None
) -> Iterator[tuple[str, bool]]:
    """Totals are sums of the parts as they are shown."""
    criteria = len(study.derivation.criteria)
    if took_part is None:
        took_part = counts[0] + sum(counts[1 + criteria :])
    inside, *parts = (int(people(count).value or 0) for count in (took_part, *counts[1:]))
    rules = [*zip(study.cohort_rules, parts, strict=True)]
    yield f"{people(inside + sum(parts[:criteria])).text} were in the data", False
    for criterion, count in rules[:criteria]:
        yield f"{people(count).text} excluded, for not meeting: {criterion}", True
    if criteria:
        yield f"{people(inside).text} took part", False
    for criterion, count in rules[criteria:]:
        yield f"{people(count).text} with outcomes set aside, for not meeting: {criterion}", True
    if rules[criteria:]:
        yield f"{people(inside - sum(parts[criteria:])).text} whose outcomes count", False
