"""Whose each row of an export is, and which of a person's rows comes after which."""

import re
from graphlib import CycleError

import numpy as np
import pandas as pd
import pyarrow as pa

from fedgrove_client.tables.cells import Column, as_text, distinct
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.readers.redcap.events import EventOrder, arm_of, is_name_of
from fedgrove_client.tables.readers.redcap.headings import EVENT, INSTANCE, INSTRUMENT
from fedgrove_shared.arrays import Flags, Ints
from fedgrove_shared.spelling import BLANK_WORDS, fold

NONE = -1
"""This stands in place of a row."""
_LIST_THE_EVENTS = (
    'the events from first to last in the mapping, such as event_order = ["baseline", "day_30"].'
)


class ExportTimeline:
    """An export's rows, sorted by person and then in time. Every array here is in that order.

    An *occasion* is one person's event, or one instance of a repeating event. A *series* is the
    instances of one repeating instrument on an occasion. The occasion's other forms share one row,
    which is a series of its own. Nothing says how two series of an occasion lie in time.
    """

    def __init__(self, columns: Columns, person: Ints, event_order: tuple[str, ...]) -> None:
        self._columns = columns
        self._event_names, event = _codes(self._system_column(EVENT))
        instruments, instrument = _codes(self._system_column(INSTRUMENT))
        repeats = np.array([bool(name) for name in instruments])[instrument]
        instance = self._instances()
        if event_order:
            rank = self._stated_ranks(event_order)[event]
        else:
            # Where this may be wrong, `rely_on_order` refuses it, so that no other row changes it.
            rank = first_of(np.ones(len(person), bool), group_numbers(person, event))
        occasion = group_numbers(person, rank, event, np.where(repeats, 0, instance))
        series = group_numbers(occasion, repeats, instrument)

        self.rows = np.lexsort((instance, series))
        """The sheet's row at each place."""
        self.person = person[self.rows]
        self.event = event[self.rows]
        self.occasion = occasion[self.rows]
        self.series = series[self.rows]
        self.instance = instance[self.rows]
        """0 unless the row is an instance of a repeating instrument or event."""
        self.repeats = repeats[self.rows]
        """This is set if the row is an instance of a repeating instrument."""
        self._order_is_stated = bool(event_order)
        self._order = EventOrder(person, event, instance > 0)
        only_instances = count_of(instance == 0, group_numbers(person, event)) == 0
        may_be_moved = not event_order and not self._order.is_interleaved
        self._unplaced = only_instances[self.rows] & may_be_moved
        """This is set if REDCap may have written the row's event after the person's later ones."""
        self._relied_on: set[tuple[int, int]] = set()
        self._at_event: dict[str, Flags] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def is_after(self, places: Ints, others: Ints) -> Flags:
        """Tell whether each place is later than another of the same person. `NONE` never is."""
        later_occasion = self.occasion[places] > self.occasion[others]
        later_instance = (self.series[places] == self.series[others]) & (places > others)
        return np.asarray((places != NONE) & (others != NONE) & (later_occasion | later_instance))

    def last_until(self, chosen: Flags, limits: Ints) -> Ints:
        """Give the person's last chosen place that is not after each limit, or `NONE`."""
        latest = np.maximum.accumulate(np.where(chosen, np.arange(len(self)), NONE))
        occasion_ends = np.searchsorted(self.occasion, self.occasion[limits], side="right") - 1
        places = latest[occasion_ends]
        places = np.where(self.is_after(places, limits), latest[limits], places)
        return np.where(self.person[places] == self.person[limits], places, NONE)

    def at_event(self, event: str, column: str) -> Flags:
        """Give the places of an event that the mapping names for a column."""
        if event not in self._at_event:
            matches = self._matches(event)
            if matches.any():
                self._warn_of_other_arms(event, matches)
            else:
                known = some([quoted(name) for name in self._event_names if name]) or "none"
                message = f"the mapping names the event {event!r}, and the table has {known}."
                self._columns.problem(message, column)
            self._at_event[event] = (matches | np.equal(self._event_names, ""))[self.event]
        return self._at_event[event]

    def _warn_of_other_arms(self, event: str, matches: Flags) -> None:
        arms = np.array([*map(arm_of, self._event_names)])
        in_its_arms = np.isin(arms, arms[matches])[self.event]
        elsewhere = np.unique(self.person[count_of(in_its_arms, self.person) == 0])
        if len(elsewhere):
            self._columns.warn(
                f"{len(elsewhere):,} people are in an arm that has no event {event!r}, so what is "
                "read there is blank for them. A name without its arm stands for every arm's."
            )

    def row_numbers(self, chosen: Flags) -> list[int]:
        return sorted(self._columns.sheet.row_numbers[self.rows[chosen]].tolist())

    def refuse_duplicates(self) -> None:
        """Refuse rows at the same place in time, since two people would be joined into one."""
        key = group_numbers(self.series, self.instance)
        if (duplicated := np.bincount(key)[key] > 1).any():
            self._columns.problem(
                "they have the same record id, event, instrument and instance. Export the file "
                "again, since it may have lost one of those columns, or a spreadsheet may have "
                "changed its ids. If they are of different sites, name the study's site column.",
                rows=self.row_numbers(duplicated),
            )

    def rely_on_order(self, chosen: Flags, others: Flags) -> None:
        """Note that a value rests on how a person's chosen places lie in time against others."""
        for placed, unplaced in ((chosen, others), (others, chosen)):
            if (unplaced & self._unplaced).any():
                earlier = self._events_by_person(placed & ~self._unplaced)
                later = self._events_by_person(unplaced & self._unplaced)
                pairs = earlier.merge(later, on="person").drop(columns="person").drop_duplicates()
                self._relied_on.update(pairs.itertuples(index=False, name=None))

    def _events_by_person(self, chosen: Flags) -> pd.DataFrame:
        events = pd.DataFrame({"person": self.person[chosen], "event": self.event[chosen]})
        return events.drop_duplicates()

    def refuse_unsettled_order(self) -> bool:
        """Refuse the file, and say so, unless it shows each order that was relied on."""
        for earlier, later in sorted(self._relied_on):
            if not self._order.settles(earlier, later):
                self._columns.problem(
                    f"the rows do not settle whether {quoted(self._event_names[later])} comes "
                    f"before or after {quoted(self._event_names[earlier])}, since REDCap may write "
                    f"a record's repeating rows last. List {_LIST_THE_EVENTS}"
                )
                return True
        return False

    def check_event_order(self) -> None:
        """Say in which order the file has its events, and refuse it if its records disagree."""
        if self._order_is_stated:
            return
        names = [*map(quoted, self._event_names)]
        try:
            in_time = [names[event] for event in self._order.in_time()]
        except CycleError as cycle:
            disputed = some([names[event] for event in cycle.args[1][1:]])
            self._columns.problem(
                f"its records disagree on the order of {disputed}, as after sorting in a "
                f"spreadsheet. Export it again, or list {_LIST_THE_EVENTS}"
            )
            return
        if in_time and not self._unplaced.any():
            self._columns.note(f"its events are in the order {some(in_time)}.")

    def _system_column(self, heading: str) -> Column:
        sheet = self._columns.sheet
        position = sheet.redcap_columns.get(heading)
        return pa.nulls(len(sheet)) if position is None else sheet.columns[position]

    def _instances(self) -> Ints:
        texts, positions = _codes(self._system_column(INSTANCE))
        numerals = [text or "0" for text in texts]
        valid = np.array([re.fullmatch(r"\d{1,9}", numeral) is not None for numeral in numerals])
        if not valid.all():
            self._columns.problem(
                "the repeat instance is not a whole number. Export the file again.",
                rows=self._columns.sheet.row_numbers[~valid[positions]].tolist(),
            )
        return np.where(valid, numerals, "0").astype(np.int64)[positions]

    def _matches(self, event: str) -> Flags:
        names = [name for name in self._event_names if is_name_of(event, name)]
        if len(set(map(arm_of, names))) < len(names):
            self._columns.problem(
                f"the mapping's event {event!r} could be any of {some([*map(quoted, names)])}. "
                "Name it in full, as the table does."
            )
        return np.isin(self._event_names, names)

    def _stated_ranks(self, event_order: tuple[str, ...]) -> Ints:
        matches = np.array([self._matches(event) for event in event_order])
        listed = np.asarray(matches.any(axis=0))
        unlisted = [
            name for code, name in enumerate(self._event_names) if name and not listed[code]
        ]
        if unlisted:
            events = some([*map(quoted, unlisted)])
            self._columns.problem(f"the mapping's event_order does not list {events}. Add each.")
        return np.asarray(matches.argmax(axis=0))


def group_numbers(*keys: Ints | Flags) -> Ints:
    """Number the combinations of some keys from 0, sorted by the first key, then the second."""
    numbers = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        if key.any():
            shifted = key.astype(np.int64) - int(key.min())
            numbers = np.unique(numbers * (shifted.max() + 1) + shifted, return_inverse=True)[1]
    return numbers


def first_of(chosen: Flags, group: Ints) -> Ints:
    """Give, for each row, the first chosen row of its group, or `NONE`."""
    rows = np.flatnonzero(chosen)
    first = np.full(len(group), len(group))
    np.minimum.at(first, group[rows], rows)
    return np.where(first == len(group), NONE, first)[group]


def count_of(chosen: Flags, group: Ints) -> Ints:
    """Give, for each row, the number of chosen rows in its group."""
    return np.bincount(group[chosen], minlength=len(group))[group]


def _codes(column: Column) -> tuple[list[str], Ints]:
    """Give a column's distinct names, with "" for any blank, and each row's place among them."""
    texts, positions = distinct(as_text(column))
    # Folded, so that how one person's row spells a name cannot matter to another's.
    folded = ["" if fold(text) in BLANK_WORDS else fold(text) for text in texts.to_pylist()]
    names, codes = np.unique([name.rstrip(".") for name in folded], return_inverse=True)
    return names.tolist(), codes[positions]
