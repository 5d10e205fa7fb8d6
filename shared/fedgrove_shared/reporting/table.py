"""A table, as HTML that fits a phone or a sheet of A4 without scrolling, and as a CSV file."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from markupsafe import Markup

from fedgrove_shared.files.spreadsheet import as_text
from fedgrove_shared.reporting.cells import (
    LONGEST_WORD,
    Cell,
    Value,
    breakable,
    cell,
    escaped,
    pieces,
)
from fedgrove_shared.reporting.drawing import Drawing
from fedgrove_shared.reporting.forest import Plot

# Widths are in characters.
PAPER = 96
PHONE = 40
GAP = 2
STRIP = 28

Entry = Cell | Value


class Row(NamedTuple):
    entries: Sequence[Entry]
    group: str = ""
    """This is a heading over this row and its neighbours of the same group."""
    total: bool = False


class ReportTable:
    """Its first `keys` columns name the row."""

    def __init__(
        self, columns: Sequence[str], rows: Sequence[Row], keys: int, plot: Plot | None
    ) -> None:
        self.columns = columns
        self.rows = rows
        self.keys = keys
        self.plot = plot
        entries = [*zip(*(row.entries for row in rows), strict=True)]
        self.cells = [
            [entry if type(entry) is Cell else _as_cell(entry) for entry in column]
            for column in entries
        ]
        """The cells are held column by column."""
        self.numeric = [
            not any(entry for entry in column if isinstance(entry, str)) for column in entries
        ]
        self.repeats = self._repeats()
        self.plotted = self.cells[columns.index(plot.column)] if plot else ()
        self.strips = [plot.strip(result) for result in self.plotted] if plot else []

    def html(self, label: str) -> Markup:
        """`label` is the id of its caption."""
        parts = [*self._parts()]
        html = []
        for place, (columns, width) in enumerate(parts):
            stacked = width > PHONE
            html += [f'<table aria-labelledby="{label}"', " class=stacked" if stacked else "", ">"]
            html.append("<caption>Continued</caption>" if place else "")
            html += self._part(columns, stacked=stacked, strips=place == len(parts) - 1)
        return Markup("".join(html))

    def csv(self) -> str:
        """Return a column for each value of a cell, so that an interval's ends are numbers too."""
        grouped = any(row.group for row in self.rows)
        columns: list[list[Value]] = []
        if grouped:
            columns.append(["Group", *(row.group for row in self.rows)])
        for name, cells in zip(self.columns, self.cells, strict=True):
            for part in dict.fromkeys(chain.from_iterable([entry.values for entry in cells])):
                heading = f"{name} ({part})" if part else name
                columns.append([heading, *[entry.values.get(part) for entry in cells]])
        safe = [
            [as_text(value) if isinstance(value, str) else value for value in column]
            for column in columns
        ]
        return csv_text(zip(*safe, strict=True))

    def forest(self, plot: Plot) -> Drawing:
        names = [
            ", ".join(filter(None, (row.group, *(cell(key.value) for key in keys))))
            for row, *keys in zip(self.rows, *self.cells[: self.keys], strict=True)
        ]
        words = [result.text for result in self.plotted]
        return plot.whole([*zip(names, words, self.strips, strict=True)])

    def _parts(self) -> Iterator[tuple[list[int], int]]:
        """Yield sets of columns that fit on paper, each time with the keys, and their width."""
        widths = [
            GAP + max(_heading_width(name), *[entry.width for entry in cells])
            for name, cells in zip(self.columns, self.cells, strict=True)
        ]
        keys = [*range(self.keys)]
        room = PAPER - STRIP if self.plot else PAPER
        part = keys
        for column in range(self.keys, len(widths)):
            if part != keys and sum(widths[place] for place in (*part, column)) > room:
                yield part, sum(widths[place] for place in part)
                part = keys
            part = [*part, column]
        yield part, sum(widths[place] for place in part)

    def _part(self, columns: list[int], *, stacked: bool, strips: bool) -> list[str]:
        heads = []
        bodies = []
        for column in columns:
            name = self.columns[column]
            kind = " class=n" if self.numeric[column] else ""
            heads.append(f"<th scope=col{kind}>{breakable(name)}")
            named = f' data-name="{escaped(name)}"' if stacked else ""
            tag = f"<th scope=row{kind}" if column < self.keys else f"<td{kind}{named}"
            cells = self.cells[column]
            bodies.append(
                [
                    f"{tag}{_tinted(entry.tint) if entry.tint else ''}>{entry.html}"
                    for entry in cells
                ]
            )
        if self.plot and strips:
            heads.append(f"<td class=strip>{self.plot.scale().inline()}")
            bodies.append([f"<td class=strip>{strip.inline()}" for strip in self.strips])
        html = ["<thead><tr>", *heads]
        group = None
        lines = zip(self.rows, self.repeats, zip(*bodies, strict=True), strict=True)
        for row, repeated, (first, *others) in lines:
            if row.group != group:
                group = row.group
                heading = f"<tr><th scope=rowgroup colspan={len(heads)}>{breakable(group)}"
                html.append(f"<tbody class=group>{heading}" if group else "<tbody>")
            if repeated:
                html.append(f'<tr class=more><th scope=row data-name="{escaped(repeated)}">')
            else:
                html += ["<tr class=total>" if row.total else "<tr>", first]
            html += others
        return [*html, "</table>"]

    def _repeats(self) -> list[str]:
        """Return each row's first key if it only repeats the row above, and otherwise nothing.

        Such rows, like a variable's levels, are named once and stay on one sheet of paper.
        """
        repeats = [""] * len(self.rows)
        if self.keys > 1:
            names = [
                (row.group, key.value) for row, key in zip(self.rows, self.cells[0], strict=True)
            ]
            for place, (above, (group, name)) in enumerate(pairwise(names), start=1):
                if above == (group, name) and not self.rows[place].total:
                    repeats[place] = cell(name)
        return repeats


def csv_text(rows: Iterable[Sequence[Value]]) -> str:
    content = io.StringIO()
    content.write("\N{BYTE ORDER MARK}")  # Excel needs it to read ≥ and ÷
    csv.writer(content).writerows(rows)
    return content.getvalue()


def _as_cell(entry: Entry) -> Cell:
    if isinstance(entry, Cell):
        return entry
    if isinstance(entry, str):
        return _text_cell(entry)
    text = cell(entry)
    return Cell(text, {"": entry}, len(text))


@lru_cache(maxsize=4096, typed=True)
def _text_cell(text: str) -> Cell:
    """A template's own markup stays markup."""
    plain = text.striptags() if isinstance(text, Markup) else text
    html = text if isinstance(text, Markup) else breakable(text)
    return Cell(html, {"": plain}, min(len(plain), LONGEST_WORD + 2))


@lru_cache(maxsize=4096)
def _heading_width(name: str) -> int:
    """It is in bold."""
    return 1 + max((len(word) for piece in pieces(name) for word in piece.split()), default=0)


def _tinted(tint: float) -> str:
    colour = "20 160 135" if tint > 0 else "220 120 50"
    return f' style="background:rgb({colour}/{0.3 * min(abs(tint), 1):.2f})"'
