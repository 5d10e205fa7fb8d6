"""Making records of a person's rows, of which an export has one for each event and instance.

What a person's records hold depends on that person's rows alone. A *place* is a row's position
in the `ExportTimeline`, and a cell's *source* is the place that it is taken from.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.cells import as_text, distinct, is_blank
from fedgrove_client.tables.mapping import SiteMapping, shared_columns
from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.parsing.labels import means_no_answer
from fedgrove_client.tables.readers.redcap.headings import (
    has_occasions,
    is_one_of,
    record_id_position,
)
from fedgrove_client.tables.readers.redcap.timeline import (
    NONE,
    ExportTimeline,
    count_of,
    first_of,
    group_numbers,
)
from fedgrove_shared.arrays import Flags, Ints
from fedgrove_shared.spelling import BLANK_WORDS, fold, level_codebook
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


class _Cells(NamedTuple):
    """One column's cells at each place from which the mapping lets it be read."""

    filled: Flags
    """It has a value."""
    answered: Flags
    """It has a value or a missing code."""
    event: str | None
    """The mapping's choice: an event's name, `first` or `last`."""


def join_rows(columns: Columns, study: Study, mapping: SiteMapping) -> None:
    """Make one record of each person's rows, or in a study without an id, one of each visit."""
    sheet = columns.sheet
    person = _people(columns, study, mapping) if has_occasions(sheet) else None
    if person is None:
        _refuse_one_column_at_two_events(columns, study, mapping)
        return
    timeline = ExportTimeline(columns, person, mapping.event_order)
    timeline.refuse_duplicates()
    records, sources = _Join(columns, study, mapping, timeline).records_and_sources()

    rows = timeline.rows[records]
    in_table = np.argsort(rows)
    if len(records) < len(sheet):
        columns.note(
            f"{len(sheet):,} rows of REDCap's layout are joined into {len(records):,} records."
        )
    if not study.columns.group and len(records) > person.max() + 1:
        columns.warn("some people have several visits. Name the record id as the study's group.")
    source_rows = {
        name: np.where(places == NONE, NONE, timeline.rows[places])[in_table]
        for name, places in sources.items()
    }
    columns.select(rows[in_table], source_rows)
    columns.joined_people = person


def _refuse_one_column_at_two_events(columns: Columns, study: Study, mapping: SiteMapping) -> None:
    """Refuse to read a column at two events in a table that has no events."""
    readers: dict[str, str] = {}
    for name in columns if mapping.events else ():
        other = readers.setdefault(columns.heading(name), name)
        if mapping.event_of(name, study) != mapping.event_of(other, study):
            columns.problem(
                f"{other!r} and {name!r} are read from it at different events, and the table has "
                "no events or no record id. Export those too, or give each a column of its own.",
                columns.heading(name),
            )


def _people(columns: Columns, study: Study, mapping: SiteMapping) -> Ints | None:
    """Number each row's person from 0, if any column says who that is."""
    roles = study.columns
    no_one = set(BLANK_WORDS)
    record_id = record_id_position(columns.source, mapping)
    if roles.id and roles.id in columns:
        key = columns[roles.id]
    elif record_id is not None and record_id != columns.source_position(roles.group):
        key = columns.sheet.columns[record_id]
    elif roles.group and roles.group in columns:
        key = columns[roles.group]
        no_one.update(map(fold, mapping.missing.get(roles.group, ())))
    else:
        return None
    alone = -1 - np.arange(len(key))
    person = group_numbers(
        np.where(is_one_of(key, no_one), alone, distinct(as_text(key)).positions)
    )
    if not roles.site or roles.site not in columns:
        return person

    # Sites may number their records alike, and a site may be written on a record's first row alone.
    named = ~is_blank(columns[roles.site])
    site = distinct(as_text(columns[roles.site])).positions.astype(np.int64)
    first_site = site[first_of(named, person)]
    if (unplaced := ~named & (count_of(named & (site != first_site), person) > 0)).any():
        columns.problem(
            "it is blank, and several sites have this record id. Fill it in.",
            columns.heading(roles.site),
            columns.sheet.row_numbers[unplaced].tolist(),
        )
    return group_numbers(person, np.where(named, site, first_site))


class _Join:
    def __init__(
        self, columns: Columns, study: Study, mapping: SiteMapping, timeline: ExportTimeline
    ) -> None:
        self._columns = columns
        self._study = study
        self._mapping = mapping
        self._timeline = timeline
        self._places = np.arange(len(timeline))
        self._roles = set(study.columns.roles.values())
        self._features = [name for name in study.feature_sources if name in columns]
        self._cells = {name: self._read_cells(name) for name in columns}

    def records_and_sources(self) -> tuple[Ints, dict[str, Ints]]:
        """Give each record's place, and by column, the source of each record's cell."""
        timeline = self._timeline
        on_visit = self._visit_rows()
        is_visit = self._visits(on_visit)
        is_first = first_of(np.ones(len(timeline), bool), timeline.person) == self._places
        records = np.flatnonzero(is_visit | is_first & (count_of(is_visit, timeline.person) == 0))
        visits = np.where(is_visit[records], records, NONE)
        sources = {name: self._sources(name, on_visit, is_visit)[records] for name in self._cells}

        for name in self._features:
            sources[name] = self._until(name, sources[name], visits)
        self._unlabel_shared_cells(sources)
        any_late = False
        for names in self._outcome_sources():
            outcomes = self._outcome_places(names, sources, records)
            outcomes = self._unlabel_later_visits(names, sources, outcomes, visits)
            any_late |= self._leave_out_later_features(sources, outcomes)
        self._rely_on_order(is_visit)
        by_order = any(cells.event in ("first", "last") for cells in self._cells.values())
        if not timeline.refuse_unsettled_order() and (any_late or by_order or is_visit.any()):
            timeline.check_event_order()
        return records, sources

    def _rely_on_order(self, is_visit: Flags) -> None:
        """Tell the timeline of each order that decides a value."""
        timeline = self._timeline
        features = np.zeros(len(timeline), bool)
        answers = np.zeros(len(timeline), bool)
        others = np.zeros(len(timeline), bool)
        answer_names = {name for names in self._outcome_sources() for name in names}
        for name, cells in self._cells.items():
            if cells.event in ("first", "last"):
                timeline.rely_on_order(cells.filled, cells.filled)
            if name in self._features:
                features |= self._moving_cells(name)
            elif name in answer_names:
                answers |= self._moving_cells(name)
            elif self._varies_by_visit(name):
                others |= self._moving_cells(name)
        timeline.rely_on_order(features, answers)
        timeline.rely_on_order(features | answers | others, is_visit)

    def _moving_cells(self, name: str) -> Flags:
        """Give the places from which a column's value may go to a record on another occasion."""
        cells = self._cells[name]
        if cells.event == "last":
            return cells.filled
        if self._varies_by_visit(name):
            return cells.filled & ~self._is_repeated(name)
        return np.asarray(first_of(cells.filled, self._timeline.person) == self._places)

    def _unlabel_shared_cells(self, sources: dict[str, Ints]) -> None:
        """Blank an outcome whose cell also gives a feature, as for someone seen only once."""
        for feature, answer in shared_columns(self._mapping, self._study):
            if feature in sources and answer in sources:
                is_value = (sources[answer] != NONE) & self._cells[answer].filled[sources[answer]]
                shared = is_value & (sources[answer] == sources[feature])
                sources[answer] = np.where(shared, NONE, sources[answer])
                if shared.any():
                    self._columns.warn(
                        f"{answer}: {shared.sum():,} values are left out, since each is the very "
                        f"cell that gives the feature {feature}."
                    )

    def _read_cells(self, name: str) -> _Cells:
        timeline = self._timeline
        column = self._columns[name]
        variable = self._study.variables.get(name)
        # As when a cell is parsed, a declared level or code such as NA is a value.
        levels = level_codebook(getattr(variable, "levels", ()))
        own_codes = set(map(fold, self._mapping.codes.get(name, {})))
        blanks = {word for word in BLANK_WORDS - own_codes if word not in levels}
        missing = set(map(fold, self._mapping.missing_codes(name, self._study)))
        for code, label in self._columns.value_labels(name).items():
            is_unknown = isinstance(variable, Number) and means_no_answer(label)
            if fold(label) in missing or (is_unknown and fold(code) not in own_codes):
                missing.add(fold(code))
        answered = ~is_one_of(column, blanks)[timeline.rows]
        filled = answered & ~is_one_of(column, missing)[timeline.rows]

        event = self._mapping.event_of(name, self._study)
        if event is not None and event not in ("first", "last"):
            allowed = timeline.at_event(event, name)
            return _Cells(filled & allowed, answered & allowed, event)
        return _Cells(filled, answered, event)

    def _varies_by_visit(self, name: str) -> bool:
        by_visit = self._study.columns.id is None
        return by_visit and name not in self._roles and self._cells[name].event is None

    def _is_repeated(self, name: str) -> Flags:
        return count_of(self._cells[name].answered, self._timeline.person) > 1

    def _visit_rows(self) -> Flags:
        """Give the rows that belong to one visit: instances, and those with a repeated column."""
        numbered = self._timeline.instance > 0
        on_visit = np.zeros(len(numbered), bool)
        for name in filter(self._varies_by_visit, self._cells):
            on_visit |= self._cells[name].answered & (numbered | self._is_repeated(name))
        return on_visit

    def _visits(self, on_visit: Flags) -> Flags:
        """Give one place for each occasion, or where an instrument repeats, for each instance."""
        timeline = self._timeline
        instances = on_visit & timeline.repeats
        in_series = count_of(instances, timeline.series)
        on_occasion = count_of(instances, timeline.occasion)
        if (unpaired := instances & (in_series > 1) & (on_occasion > in_series)).any():
            self._columns.problem(
                "the study's columns are on several repeating instruments, and nothing says which "
                "instances belong together. For the columns of all but one, choose first or last "
                "under [events] in the mapping.",
                rows=timeline.row_numbers(instances & (count_of(unpaired, timeline.occasion) > 0)),
            )
        candidates = np.where(on_occasion > 0, instances, on_visit)
        is_first = first_of(candidates, timeline.occasion) == self._places
        return np.asarray(is_first | instances & (in_series > 1))

    def _best(self, cells: _Cells, among: Flags, group: Ints) -> Ints:
        """Give each group's first value, or failing that, its first missing code."""
        value = first_of(cells.filled & among, group)
        return np.where(value == NONE, first_of(cells.answered & among, group), value)

    def _sources(self, name: str, on_visit: Flags, is_visit: Flags) -> Ints:
        """Give the source of a column's cell for a record at each place."""
        timeline = self._timeline
        cells = self._cells[name]
        everywhere = np.ones(len(timeline), bool)
        once = self._best(cells, everywhere, timeline.person)
        if cells.event == "last":
            ends = np.searchsorted(timeline.person, timeline.person, side="right") - 1
            last = timeline.last_until(cells.filled, ends)
            return np.where(last == NONE, once, last)
        if not self._varies_by_visit(name):
            roles = self._study.columns
            if cells.event != "first" and (roles.id or name != roles.site):
                self._refuse_conflicts(name, once)
            return once

        shared = self._best(cells, ~is_visit, timeline.occasion)
        at_visit = np.where(cells.answered, self._places, shared)
        carried = ~self._is_repeated(name) & self._is_carried(name, once, on_visit, is_visit)
        return np.where(is_visit, np.where(carried & (at_visit == NONE), once, at_visit), once)

    def _is_carried(self, name: str, source: Ints, on_visit: Flags, is_visit: Flags) -> Flags:
        """Tell whether a cell that was written once goes to a visit on another occasion."""
        timeline = self._timeline
        study = self._study
        if name in self._features:
            return ~timeline.is_after(source, self._places)
        if name not in study.derivation.sources(study.outcome_columns):
            return ~on_visit[source] | ~timeline.is_after(source, self._places)
        # An outcome that shares its occasion with a visit is that visit's, unless it is the last.
        visit_there = first_of(is_visit, timeline.occasion)[source]
        last_visit = np.full(len(timeline), NONE)
        np.maximum.at(last_visit, timeline.person[is_visit], self._places[is_visit])
        is_interim = (visit_there != NONE) & timeline.is_after(last_visit[timeline.person], source)
        return np.asarray(~on_visit[source] & ~(is_interim & (name in study.outcome_columns)))

    def _refuse_conflicts(self, name: str, source: Ints) -> None:
        timeline = self._timeline
        filled = self._cells[name].filled
        codes = distinct(as_text(self._columns[name])).positions[timeline.rows]
        torn = count_of(filled & (codes != codes[source]), timeline.person) > 0
        if torn.any():
            remedy = (
                "Choose one under [events] in the mapping, or to use every visit, name the id as "
                "the study's group."
            )
            if name in self._roles:
                remedy = "Give all its rows the same."
            self._columns.problem(
                f"one record has different values in several events or instances. {remedy}",
                self._columns.heading(name),
                timeline.row_numbers(torn & filled),
            )

    def _until(self, name: str, sources: Ints, limits: Ints) -> Ints:
        """Give a feature's sources, with none after its limit. `last` falls back on an earlier."""
        cells = self._cells[name]
        earlier = self._timeline.last_until(cells.filled, limits) if cells.event == "last" else NONE
        return np.where(self._timeline.is_after(sources, limits), earlier, sources)

    def _outcome_sources(self) -> Iterator[list[str]]:
        """Give the columns that each outcome is read or derived from, besides features."""
        for name, outcome in self._study.outcomes.items():
            sources = self._study.derivation.sources(outcome.columns(name))
            if names := [
                source
                for source in sources
                if source in self._cells and source not in self._features
            ]:
                yield names

    def _outcome_places(self, names: list[str], sources: dict[str, Ints], records: Ints) -> Ints:
        """Give the place at which each record's outcome was known: the last of its cells'."""
        timeline = self._timeline
        places = np.array(
            [
                np.where(self._cells[name].filled[sources[name]], sources[name], NONE)
                for name in names
            ]
        )
        latest = places.max(axis=0)
        # A date of entry alone, with no date of death, does not say when follow-up ended.
        entry = timeline.occasion[np.searchsorted(timeline.person, timeline.person[records])]
        only_entry = (places == NONE).any(axis=0) & (timeline.occasion[latest] == entry)
        return np.where(only_entry, NONE, latest)

    def _unlabel_later_visits(
        self, names: list[str], sources: dict[str, Ints], outcomes: Ints, visits: Ints
    ) -> Ints:
        """Take an outcome from the visits that follow it, and give its places at the others."""
        late = self._timeline.is_after(visits, outcomes)
        if late.any() and not self._study.outcome_columns.keys() >= set(names):
            # A blank would not do, since an expression can make "no" of it.
            self._columns.problem(
                f"the visit comes after its outcome, which is derived from {', '.join(names)}. "
                "Remove it, or make one record of each person by naming the study's id.",
                rows=self._timeline.row_numbers(np.isin(self._places, visits[late])),
            )
        for name in names:
            sources[name] = np.where(late, NONE, sources[name])
        return np.where(late, NONE, outcomes)

    def _leave_out_later_features(self, sources: dict[str, Ints], outcomes: Ints) -> bool:
        """Keep each feature from coming after an outcome, and tell whether any did."""
        late = {name: self._timeline.is_after(sources[name], outcomes) for name in self._features}
        for name in self._features:
            sources[name] = self._until(name, sources[name], outcomes)
            if late[name].any():
                self._columns.warn(
                    f"{name}: {late[name].sum():,} values are left out, since they come from "
                    "after the record's outcome."
                )
        any_late = any(flags.any() for flags in late.values())
        if any_late and all((sources[name][outcomes != NONE] == NONE).all() for name in late):
            self._columns.problem(
                "every feature comes from after its outcome. If the rows were sorted, export the "
                "file again, or list its events from first to last as the mapping's event_order."
            )
        return any_late
