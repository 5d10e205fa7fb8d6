"""A table's cells as its file holds them, before the study gives them a meaning."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.headings import may_name_a_person
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.limits import MAX_COLUMNS, MAX_ROWS
from fedgrove_shared.spelling import fold_name

HEADER_WITHIN = 50
"""The header must be among this many first rows."""
_BATCH_ROWS = 2_000


@dataclass(frozen=True)
class Headings:
    """The columns to look for, by their folded headings."""

    names: frozenset[str]
    """Each spelling of each column that is kept."""
    required: tuple[frozenset[str], ...]
    """The spellings of each column without which the table is refused."""
    with_identifiers: bool = False
    """If this is set, any column that may name a person is kept too, for approval to check."""

    def is_complete(self, row: Sequence[str]) -> bool:
        """Tell whether a row names every required column."""
        cells = set(map(fold_name, row))
        return all(spellings & cells for spellings in self.required)

    def __contains__(self, name: str) -> bool:
        return name in self.names or (self.with_identifiers and may_name_a_person(name))

    def __or__(self, further: Set[str]) -> "Headings":
        return replace(self, names=self.names | further)


Wanted = Headings | None
"""The columns to keep, or None for all."""


class OmopFollowUp(NamedTuple):
    """Each person of an OMOP cohort has these, in days from their index date."""

    period_end: Floats
    """This ends the observation period that holds the index date."""
    death_day: Floats
    """It is NaN for someone with no record of death."""
    last_day: Floats
    """Their records are followed to this day. If it is `death_day`, follow-up ended in death."""
    last_vital_day: Floats
    """This is the same for an outcome that is death."""


@dataclass
class Sheet:
    header: list[str]
    columns: dict[int, Column]
    """The wanted columns, by position in the header."""
    row_numbers: Ints
    value_labels: dict[int, dict[str, str]] = field(default_factory=dict)
    """SPSS and Stata show these for each of a column's codes."""
    variable_labels: dict[int, str] = field(default_factory=dict)
    """SAS, SPSS and Stata show these for a column's name."""
    settled: dict[str, Column] = field(default_factory=dict)
    """By the study's name, cells that replace a column's, and already say what its labels did."""
    decimal_commas: bool = False
    """This is set if some cells write 1,5 for one and a half. That can refuse 1.234, and reads no
    cell."""
    semicolons: bool = False
    """Whether semicolons part its cells, as where the decimal mark is a comma."""
    faults: list[tuple[str, int | None, list[int]]] = field(default_factory=list)
    """Problems with the file's form: a message, a column's position and row numbers."""
    warnings: list[str] = field(default_factory=list)
    multiline_rows: list[int] = field(default_factory=list)
    """The numbers of a text file's rows in which a quoted cell holds a line break."""
    outside: tuple[int, ...] = ()
    """Each of `Omop.entry_rules` left this many people of an OMOP database with no row."""
    person_ids: Column | None = None
    """An OMOP database has these, in the order of the rows that its query gave."""
    follow_up: OmopFollowUp | None = None
    deaths_stated: bool = False
    """This is set if the site of an OMOP database has said how far its record of deaths reaches."""
    source: "Sheet | None" = None
    """If headings or cells may have been rewritten, this is the sheet as it was before."""
    redcap_columns: dict[str, int] = field(default_factory=dict)
    """In a REDCap export, this gives the position of each of REDCap's own columns."""
    unsure_header_row: int | None = None
    """This is the number of the header's row, if a row above it could be the true header."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def without(self, rows: Ints) -> "Sheet":
        if not len(rows):
            return self
        kept = np.ones(len(self), bool)
        kept[rows] = False
        table = pa.table([*self.columns.values()], [*map(str, self.columns)])
        parts = (table[rows].filter(kept[rows]) for rows in spill.batches(len(self)))
        columns = dict(zip(self.columns, spill.gather(parts, table.schema).columns, strict=True))
        return replace(self, columns=columns, row_numbers=self.row_numbers[kept])


def rows_sheet(
    header: list[str], rows: Iterable[tuple[int, Sequence[str | None]]], wanted: Wanted
) -> Sheet:
    """Make a sheet of numbered rows as wide as the header. Empty ones are left out."""
    filled = (
        (number, row) for number, row in rows if any(cell and not cell.isspace() for cell in row)
    )
    positions = wanted_positions(header, wanted)
    numbers = array("q")
    schema = pa.schema([(str(position), pa.string()) for position in positions])

    def batches() -> Iterator[Any]:
        while batch := list(islice(filled, _BATCH_ROWS)):
            numbers.extend(number for number, _ in batch)
            refuse_if_too_large(rows=len(numbers))
            cells = [[row[position] or None for _, row in batch] for position in positions]
            yield pa.record_batch(cells, schema)

    columns = dict(zip(positions, spill.gather(batches(), schema).columns, strict=True))
    return Sheet(header, columns, np.array(numbers, np.int64))


def named_width(header: Sequence[str]) -> int:
    """Count the columns up to the last that has a heading."""
    return max((position for position, title in enumerate(header) if title.strip()), default=0) + 1


def wanted_positions(header: Sequence[str], wanted: Wanted) -> list[int]:
    """Give the columns to keep. The first always is, for a record's id or the label of a total."""
    refuse_if_too_large(columns=len(header))
    return [
        position
        for position, title in enumerate(header)
        if position == 0 or wanted is None or fold_name(title) in wanted
    ]


def refuse_if_too_large(*, rows: int = 0, columns: int = 0) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise UnreadableError(f"it has more than {limit:,} {what}, which is the limit.")


class HeaderRow(NamedTuple):
    position: int
    is_complete: bool
    named: int
    """It names this many of the wanted columns."""


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> HeaderRow:
    """Find the first row that names every required column. No row below it has any say.

    If there is no such row, the table will be refused or is only being drafted from. The header is
    then the row that names most columns, or else the first that is mostly filled, as no title is.
    """
    refuse_if_too_large(columns=max(map(len, rows), default=0))
    counts = []
    if wanted is not None:
        for position, row in enumerate(rows):
            counts.append(len(wanted.names.intersection(map(fold_name, set(row)))))
            if counts[-1] and wanted.is_complete(row):
                return HeaderRow(position, True, counts[-1])
    if any(counts):
        return HeaderRow(counts.index(max(counts)), False, max(counts))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    mostly_filled = (position for position, count in enumerate(filled) if count > max(filled) / 2)
    return HeaderRow(next(mostly_filled, 0), False, 0)


def has_decimal_commas(rows: Sequence[Sequence[str]]) -> bool:
    return any(re.fullmatch(r"-?\d+,\d\d?", cell.strip()) for row in rows for cell in row)


def unsure_header_row(above: Sequence[Sequence[str]], header: Sequence[str]) -> int | None:
    """Give the header's number, unless each row above it is a title, which is a single phrase.

    The study's names find the header. A study that calls its columns `male` and `yes` would find a
    record, and then who comes first would decide how everyone is read.
    """

    def phrases(row: Sequence[str]) -> int:
        return sum(bool(part.strip()) for cell in row for part in re.split(r"[,;\t|]", cell))

    fewest_headings = min(phrases(header), 2)
    return len(above) + 1 if any(phrases(row) >= fewest_headings for row in above) else None


def about_rows_above(rows: Sequence[Sequence[str]], header: Sequence[str]) -> list[str]:
    """Warn if what lies above the header looks more like records than like a title."""
    half = max(sum(map(bool, header)) / 2, 2)
    filled = sum(sum(bool(cell.strip()) for cell in row) > half for row in rows)
    warning = (
        f"the header is in row {len(rows) + 1}, so {filled} filled rows above it are left out."
    )
    return [warning] if filled > 1 else []
