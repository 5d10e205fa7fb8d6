"""The flow of participants, as a diagram whose counts add up."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from fedgrove_shared.reporting.drawing import Drawing, box, rule, text
from fedgrove_shared.study.definition import Study

WIDTH, INDENT, LINE, GAP = 340, 56, 16, 12
CHARACTERS = 40
"""In a line."""


def flow_diagram(
    study: Study, counts: Sequence[int], took_part: int, words: Callable[[int], str]
) -> Drawing:
    """`counts` is of those whose first failed rule is each of `Study.cohort_rules`."""
    marks, top = [], 1
    for sentence, left_out in _steps(study, counts, took_part, words):
        lines, left = textwrap.wrap(sentence, CHARACTERS), INDENT if left_out else 1
        height = LINE * len(lines) + GAP
        marks.append(rule(INDENT / 2, top + height / 2, left, top + height / 2, "baseline"))
        marks.append(box(left, top, WIDTH - 1 - left, height, "box out" if left_out else "box"))
        marks += [text(left + 9, top + 18 + LINE * n, own, "start") for n, own in enumerate(lines)]
        top += height + GAP
    spine = rule(INDENT / 2, 1, INDENT / 2, top - GAP, "baseline")
    return Drawing(WIDTH, top - GAP + 1, [spine, *marks])


def _steps(
    study: Study, counts: Sequence[int], took_part: int, words: Callable[[int], str]
) -> Iterator[tuple[str, bool]]:
    rules, criteria = (
        [*zip(study.cohort_rules, counts, strict=True)],
        len(study.derivation.criteria),
    )
    yield f"{words(took_part + sum(counts[:criteria]))} in the sites' tables", False
    for criterion, count in rules[:criteria]:
        yield f"{words(count)} excluded, for not meeting: {criterion}", True
    if criteria:
        yield f"{words(took_part)} took part", False
    for criterion, count in rules[criteria:]:
        yield f"{words(count)} with outcomes set aside, for not meeting: {criterion}", True
    if rules[criteria:]:
        yield f"{words(max(took_part - sum(counts[criteria:]), 0))} whose outcomes count", False
