"""Finding the study's columns in a sheet, and reporting on their cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedgrove_client.tables.cells import Column, as_text, distinct
from fedgrove_client.tables.findings import Findings, Problem, quoted, some
from fedgrove_client.tables.mapping import Convention
from fedgrove_client.tables.sheet import Sheet
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.spelling import fold_name, suggestion

VALUES_SHOWN = 20


Fault = tuple[Flags, str]
"""The rows at fault, and the rest of a sentence that starts with the cell's text."""


class Parsed(NamedTuple):
    """The result of giving one column its meaning."""

    values: Floats
    """A number, a level's position, or NaN."""
    faults: list[Fault]
    blank_words: int = 0
    """This many cells were taken as blank for holding a word such as NA."""
    warning: str = ""
    convention: Convention | None = None
    """The one by which cells such as 1,234 or 01/02/2024 were read, if there are any."""
    conflict: Fault | None = None
    """The cells that leave that convention in doubt. They are an error even in a row outside the
    cohort, since they would otherwise change how other people's rows are read."""


class Columns:
    """One sheet's columns, under the study's names."""

    def __init__(
        self, file: str, sheet: Sheet, titles: Mapping[str, str], findings: Findings
    ) -> None:
        """Find the columns.

        `titles` gives the heading to look for under each of the study's names.
        """
        self.file = file
        self.sheet = sheet
        self._titles = titles
        self.findings = findings
        self.header = [title.strip() for title in sheet.header]
        self._positions: dict[str, int] = {}
        self._cell_rows: dict[str, Ints] = {}
        self.record_numbers = np.arange(1, len(sheet) + 1)
        self.source = sheet if sheet.source is None else sheet.source
        """This is the sheet as it was read, before any cell was rewritten or row joined."""
        self.joined_people = np.arange(len(sheet))
        """Rows of the source have the same number here if they were joined, or lent values."""
        alike = defaultdict(list)
        for position in sheet.columns:
            if heading := self.header[position]:
                alike[fold_name(heading)].append(position)
        claimed = set(titles.values())
        for name, title in titles.items():
            near = alike[fold_name(title)]
            exact = [i for i in near if self.header[i] == title]
            matches = exact or [i for i in near if self.header[i] not in claimed]
            if len(matches) > 1:
                places = some([position + 1 for position in matches])
                self.problem(f"columns {places} all have this name. Keep one.", column=title)
            elif exact and (others := [i for i in near if self.header[i] not in claimed]):
                self.warn(f"{title!r} is used, and {quoted(self.header[others[0]])} is not.")
            if matches:
                self._positions[name] = matches[0]
        self._source_positions = dict(self._positions)
        self._give_each_name_a_column()
        for message, at, rows in sheet.faults:
            self.problem(message, None if at is None else self.header[at], rows)
        for warning in sheet.warnings:
            self.warn(warning)

    def _give_each_name_a_column(self) -> None:
        """Copy a column that two names read, since at two events they come to hold other cells."""
        sheet = self.sheet
        taken = set()
        for name, position in self._positions.items():
            if position in taken:
                copy = len(self.header)
                self._positions[name] = copy
                self.header.append(self.header[position])
                sheet.header = [*sheet.header, sheet.header[position]]
                sheet.columns[copy] = sheet.columns[position]
                sheet.value_labels[copy] = sheet.value_labels.get(position, {})
            taken.add(position)
        for name in sheet.settled.keys() & self._positions.keys():
            sheet.columns[self._positions[name]] = sheet.settled[name]
            sheet.value_labels[self._positions[name]] = {}

    def __contains__(self, name: str | None) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __getitem__(self, name: str) -> Column:
        return self.sheet.columns[self._positions[name]]

    def add(self, name: str, cells: Column) -> None:
        """Add a column that is derived, and not read."""
        self._positions[name] = len(self.header)
        self.sheet.columns[len(self.header)] = cells
        self.header.append(f"{name} (derived)")

    def source_position(self, name: str | None) -> int | None:
        return None if name is None else self._source_positions.get(name)

    def value_labels(self, name: str) -> dict[str, str]:
        return self.sheet.value_labels.get(self._positions[name], {})

    def variable_label(self, name: str) -> str:
        return self.sheet.variable_labels.get(self._positions[name], "")

    def heading(self, name: str) -> str:
        return self.header[self._positions[name]] if name in self else self._titles.get(name, name)

    def row_numbers(self, name: str) -> Ints:
        """Give the row of the file in which each record's cell stands."""
        return self._cell_rows.get(name, self.sheet.row_numbers)

    def drop(self, records: Ints) -> None:
        self.sheet = self.sheet.without(records)
        self.record_numbers = np.delete(self.record_numbers, records)
        self._cell_rows = {name: np.delete(rows, records) for name, rows in self._cell_rows.items()}

    def select(self, records: Ints, sources: Mapping[str, Ints]) -> None:
        """Keep some rows. `sources` gives each cell of a column another row, or with −1 a blank."""
        sheet = self.sheet
        cells = {}
        for name, position in self._positions.items():
            rows = sources.get(name, records)
            cells[position] = sheet.columns[position].take(pa.array(rows, mask=rows < 0))
            self._cell_rows[name] = self.row_numbers(name)[np.where(rows < 0, records, rows)]
        self.sheet = replace(sheet, columns=cells, row_numbers=sheet.row_numbers[records])
        self.record_numbers = self.record_numbers[records]

    def require(self, names: Iterable[str]) -> None:
        absent = [self._titles[name] for name in names if name not in self]
        if absent and not self._positions:
            self.problem(
                f"it has none of the study's columns, such as {some([*map(quoted, absent)], 3)}. "
                f"Its header seems to be {some([*map(quoted, self.header)], 5)}."
            )
            return
        unused = set(self.header) - {self.header[i] for i in self._positions.values()}
        for title in absent:
            self.problem(
                f"there is no such column{suggestion(title, unused)}. Add it, or use a mapping "
                "to rename one or to declare it not collected.",
                column=title,
            )

    def complain(self, name: str, at_fault: Flags, complaint: str) -> None:
        """Report one problem for each distinct cell among the rows at fault."""
        if not at_fault.any():
            return
        rows = np.flatnonzero(at_fault)
        title = self.heading(name)
        texts, positions = distinct(self[name].take(rows))
        numbers = self.row_numbers(name)[rows]
        labels = self.value_labels(name)
        for position, text in enumerate(texts[:VALUES_SHOWN].to_pylist()):
            cell = quoted(text) if text else "a blank"
            cell += f" ({quoted(labels[text])})" if text in labels else ""
            self.problem(f"{cell} {complaint}", title, numbers[positions == position].tolist())
        if len(texts) > VALUES_SHOWN:
            others = f"each of {len(texts) - VALUES_SHOWN:,} other values {complaint}"
            self.problem(others, title, numbers[positions >= VALUES_SHOWN].tolist())

    def problem(self, message: str, column: str | None = None, rows: Iterable[int] = ()) -> None:
        rows = tuple(rows)
        people = []
        if rows and self.sheet.person_ids is not None:
            people = as_text(self.sheet.person_ids.take(np.subtract(rows, 1))).to_pylist()
        self.findings.problems.append(Problem(self.file, message, column, rows, tuple(people)))

    def warn(self, message: str) -> None:
        self.findings.warnings.append(f"{self.file}: {message}")

    def note(self, message: str) -> None:
        self.findings.notes.append(f"{self.file}: {message}")
