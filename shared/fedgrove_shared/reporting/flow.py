"""The flow of participants, as a diagram whose counts add up."""

import textwrap
from collections.abc import Iterator, Sequence

from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.reporting.definitions import rules_in_words
from fedgrove_shared.reporting.drawing import Drawing, box, rule, text
from fedgrove_shared.reporting.exhibits import current
from fedgrove_shared.reporting.withholding import people
from fedgrove_shared.study.definition import Study

WIDTH = 340
INDENT = 56
LINE = 16
GAP = 12
CHARACTERS = 40
"""A line holds this many characters."""


def flow_diagram(
    study: Study, counts: Sequence[float], took_part: float | None, known: float
) -> Drawing:
    """Draw the flow from `counts`, which are of those who are left, and then of those whose first
    failed rule is each of `Study.cohort_rules`.

    `took_part` is the report's own count of people, where it has one. `known` is the most that it
    shows as having an outcome, and the diagram ends with no fewer.
    """
    marks = []
    top = 1
    for sentence, left_out in _steps(study, counts, took_part, known):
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
    study: Study, counts: Sequence[float], took_part: float | None, known: float
) -> Iterator[tuple[str, bool]]:
    """Yield each box's words, and whether it leads out. Totals are sums of the parts as shown."""
    rules = rules_in_words(study)
    criteria = len(study.derivation.criteria)
    excluded = [_as_shown(count) for count in counts[1 : 1 + criteria]]
    set_aside = [_as_shown(count) for count in counts[1 + criteria :]]
    if took_part is None:
        summed = _as_shown(counts[0] + sum(counts[1 + criteria :]))
        inside = max(summed, round(known) + sum(set_aside))
    else:
        inside = _as_shown(took_part)
        set_aside = _at_most(set_aside, max(inside - round(known), 0))

    yield f"{_text(inside + sum(excluded))} were in the data", False
    for rule_words, count in zip(rules[:criteria], excluded, strict=True):
        yield f"{_text(count)} excluded, for not meeting: {rule_words}", True
    if excluded:
        yield f"{_text(inside)} took part", False
    for rule_words, count in zip(rules[criteria:], set_aside, strict=True):
        yield f"{_text(count)} with outcomes set aside, for not meeting: {rule_words}", True
    if set_aside:
        yield f"{_text(inside - sum(set_aside))} whose outcomes count", False


def _at_most(parts: Sequence[int], total: int) -> list[int]:
    """Return the parts, less whatever noise or rounding put beyond their total.

    It comes off the largest first, which it changes least.
    """
    reduced = list(parts)
    for place in sorted(range(len(parts)), key=lambda place: -parts[place]):
        excess = max(sum(reduced) - total, 0)
        reduced[place] = max(reduced[place] - excess, 0)
    return reduced


def _as_shown(count: float) -> int:
    """A count that its noise protects is not rounded to tens, here or elsewhere on its page."""
    if current.get().noisy and count >= MIN_COUNT:
        return round(count)
    return int(people(count).value or 0)


def _text(count: int) -> str:
    return f"{count:,}" if count >= MIN_COUNT else people(count).text
