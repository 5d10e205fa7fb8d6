"""The names of REDCap's events, and what the order of an export's rows says about theirs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np

from fedgrove_shared.arrays import Flags, Ints
from fedgrove_shared.spelling import fold_name

_ARM = re.compile(r"[ _]\(?arm[ _](\d+).*")
"""Each arm has its own copy of an event: baseline_arm_2, or "Baseline (Arm 2: Drug)"."""
_UNIQUE_NAME_LENGTH = 18


def arm_of(event: str) -> str:
    """Give the number of a folded event's arm. A labelled export of one arm does not write it."""
    arm = _ARM.search(event)
    return arm[1] if arm else "1"


def is_name_of(name: str, event: str) -> bool:
    """Tell whether a name in a mapping stands for a folded event of an export.

    REDCap makes an event's unique name from its label, with underscores for spaces, without other
    punctuation, and cut short. So "Screening & Enrollment" is `screening__enrollm_arm_1`.
    """
    label = _ARM.sub("", event)
    unique = re.sub(r"[^a-z0-9_]", "", label.replace(" ", "_"))[:_UNIQUE_NAME_LENGTH]
    spellings = [event, label]
    if label == event or "(arm " in event:
        spellings += [unique, f"{unique} arm {arm_of(event)}"]
    return fold_name(name).rstrip(".") in map(fold_name, spellings)


class EventOrder:
    """An export's rows show which events come before which.

    REDCap writes a record's rows in one of two ways: event by event, or the rows that do not repeat
    and then those that do, each part event by event. A file in which no repeating row comes before
    another of its record that does not repeat may be of the second kind. Its two parts then say
    nothing about each other.
    """

    def __init__(self, person: Ints, event: Ints, numbered: Flags) -> None:
        """Take the rows in the file's order. `numbered` gives the rows that have an instance."""
        by_person = np.argsort(person, kind="stable")
        person = person[by_person]
        event = event[by_person]
        numbered = numbered[by_person]
        same_person = np.diff(person) == 0
        self.is_interleaved = bool((same_person & numbered[:-1] & ~numbered[1:]).any())
        """This is set if the file is plainly written event by event."""

        part = 2 * person if self.is_interleaved else np.where(numbered, 2 * person + 1, 2 * person)
        first_rows = np.sort(np.unique(part * (event.max() + 1) + event, return_index=True)[1])
        follows = np.diff(part[first_rows]) == 0
        steps = np.column_stack([event[first_rows[:-1]], event[first_rows[1:]]])[follows]
        self._just_before = defaultdict[int, set[int]](set)
        for earlier, later in np.unique(steps, axis=0).tolist():
            self._just_before[later].add(earlier)

    def in_time(self) -> Iterable[int]:
        """Give the events from first to last, or raise `CycleError` if the records disagree."""
        return TopologicalSorter(self._just_before).static_order()

    def settles(self, earlier: int, later: int) -> bool:
        """Tell whether the rows show that one event comes before another, and never after it."""
        return earlier in self._all_before(later) and later not in self._all_before(earlier)

    def _all_before(self, event: int) -> set[int]:
        before: set[int] = set()
        waiting = [event]
        while waiting:
            further = self._just_before.get(waiting.pop(), set()) - before
            before |= further
            waiting += further
        return before
