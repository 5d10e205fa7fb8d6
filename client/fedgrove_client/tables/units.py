"""Holding the protected units to the source's own cells, whatever the reader did in between.

A study's names and codes, the mapping and the flags all have a say in how cells are rewritten and
rows are joined. So nothing here follows those steps. It compares the cells as the source holds them
with the units in which their rows ended. Every array has an entry for each row of the source, and
`NOTHING` where a row has no such cell, or was dropped.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedgrove_client.tables.cells import Column, as_text, distinct
from fedgrove_client.tables.findings import Problem, quoted, some
from fedgrove_client.tables.headings import may_name_a_person
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.parsing.keys import stands_alone
from fedgrove_client.tables.readers import redcap
from fedgrove_shared.arrays import Flags, Ints, Words

NOTHING = -1
FLAG_VALUES = 2
"""A column with so few values is a yes or no, such as whether someone is a participant."""


class Units:
    def __init__(
        self, columns: Columns, group: str | None, mapping: SiteMapping, keys: Words, sites: Ints
    ) -> None:
        """Trace each row of the source to its unit. `keys` and `sites` are those of the records.

        As in `Rows.persons`, a unit is a site's records with one key, or with no group, one record.
        """
        self._columns = columns
        self._source = columns.source
        self._group = group
        self._mapping = mapping
        self._people = columns.joined_people
        record_units = (
            _at_each_site(pd.factorize(keys)[0], sites) if group else np.arange(len(keys))
        )
        self._units = self._by_source_row(record_units)
        self._sites = self._by_source_row(sites)

    def group_problems(self) -> Iterator[Problem]:
        """Require that two rows are in one unit if and only if they have the same group cell.

        A cell that is empty, or that the mapping lists, is the same as no other. Such a row is in a
        unit by itself, or in that of the rows with which it was joined.
        """
        position = self._columns.source_position(self._group)
        if position is None:
            return
        no_group = self._mapping.missing.get(str(self._group), ())
        cells = _at_each_site(_cell_numbers(self._source.columns[position], no_group), self._sites)

        if (split := _differ_within(self._units, cells)).any():
            codes = [*map(quoted, self._cells_of(position, split))]
            message = (
                f"the rows that have {some(codes, 3)} are taken to have no group, so each is a "
                "unit. If such a code does mean no group here, say so under [missing] in the "
                f"mapping, as in {self._group} = [{codes[0]}]. If it is someone's, give them "
                "another."
            )
            yield self._problem(position, split, message)

        has_no_group = ~np.isin(self._people, self._people[cells != NOTHING], kind="table")
        owners = np.where(has_no_group, len(cells) + self._people, cells)
        if (merged := _differ_within(owners, self._units)).any():
            first_unit = self._units == self._units[merged][0]
            examples = [*map(quoted, self._cells_of(position, merged & first_unit))]
            message = (
                f"values such as {' and '.join(examples[:2])} count as one person, since letter "
                "case and leading zeros are ignored, a value goes by its label, and a REDCap "
                "record has one group. If they are one person, spell them alike, or list a code "
                "for no group under [missing] in the mapping. If not, make them plainly differ."
            )
            yield self._problem(position, merged, message)

    def signs_of_repeats(self) -> Iterator[str]:
        """Describe each way in which the source shows that a person may be in several units."""
        if self._source.person_ids is not None:  # the query gives each OMOP person one row
            return
        group_position = self._columns.source_position(self._group)
        if self._group and group_position is None:
            yield f"The mapping says that {self._group} is not collected, so each row is a unit."

        if (split := _differ_within(self._units, self._people)).any():
            yield (
                f"The rows of {len(np.unique(self._people[split])):,} REDCap records share values, "
                "and are in more than one unit."
            )

        record_id = redcap.record_id_position(self._source, self._mapping)
        if record_id is None and redcap.has_occasions(self._source):
            yield "The table has REDCap's events or instances, and no record id before them."
        for position, column in self._source.columns.items():
            heading = self._source.header[position]
            if position == group_position:
                continue
            if position == record_id:
                cells = _cell_numbers(column)
                if _differ_within(cells, self._people).any():
                    yield f"Rows with different values of {quoted(heading)} are joined."
                yield from self._about_split_values(heading, cells)
            elif may_name_a_person(heading):
                cells = np.where(stands_alone(as_text(column)), NOTHING, _cell_numbers(column))
                if len(np.unique(cells[cells != NOTHING])) > FLAG_VALUES:
                    yield from self._about_split_values(heading, cells)

    def _about_split_values(self, heading: str, cells: Ints) -> Iterator[str]:
        if (split := _differ_within(self._units, cells)).any():
            unit_counts = pd.Series(self._units[split]).groupby(cells[split]).nunique()
            unit = f"value of {self._group}" if self._group else "record"
            yield (
                f"The column {quoted(heading)} has {len(unit_counts):,} values that come with "
                f"more than one {unit}, and at most with {unit_counts.max():,}."
            )

    def _by_source_row(self, by_record: Ints) -> Ints:
        """Give each row its record's entry. A row that only lent cells gets its person's."""
        record_rows = self._columns.record_numbers - 1
        by_person = np.full(len(self._people), NOTHING)
        by_person[self._people[record_rows]] = by_record
        by_row: Ints = by_person[self._people]
        by_row[record_rows] = by_record
        return by_row

    def _cells_of(self, position: int, rows: Flags) -> list[str]:
        cells = as_text(self._source.columns[position].filter(rows))
        return [*cells.unique().to_pylist()]

    def _problem(self, position: int, rows: Flags, message: str) -> Problem:
        numbers = tuple(self._source.row_numbers[rows].tolist())
        return Problem(self._columns.file, message, self._source.header[position].strip(), numbers)


def _cell_numbers(column: Column, no_one: tuple[str, ...] = ()) -> Ints:
    """Number a column's distinct cells, but for those that are empty or among `no_one`."""
    texts, positions = distinct(column)
    is_no_one = np.asarray(pc.is_in(texts, pa.array(["", *no_one])))
    numbers = np.where(is_no_one, NOTHING, distinct(texts).positions).astype(np.int64)
    return numbers[positions]


def _at_each_site(numbers: Ints, sites: Ints) -> Ints:
    """Number things again, so that no two sites share a number."""
    if sites.max() < 1:
        return numbers
    pairs = numbers * (sites.max() + 1) + sites
    return np.where((numbers == NOTHING) | (sites == NOTHING), NOTHING, pd.factorize(pairs)[0])


def _differ_within(labels: Ints, sets: Ints) -> Flags:
    """Give the rows of each set in which there is more than one label."""
    counted = (labels != NOTHING) & (sets != NOTHING)
    example = np.full(sets.max(initial=0) + 1, NOTHING)
    example[sets[counted]] = labels[counted]
    mixed_sets = sets[counted & (labels != example[sets])]
    return np.asarray(counted & np.isin(sets, mixed_sets))
