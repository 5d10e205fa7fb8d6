"""A table, as HTML that fits a phone or a sheet of A4 without scrolling, and as a CSV file."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape

from fedgrove_shared.files.spreadsheet import as_text
from fedgrove_shared.reporting.cells import LONGEST_WORD, Cell, Value, breakable, cell, pieces
from fedgrove_shared.reporting.drawing import Drawing
from fedgrove_shared.reporting.forest import Plot

PAPER, PHONE, GAP, STRIP = 96, 42, 2, 30
"""Widths, in characters."""

Entry = Cell | Value


class Row(NamedTuple):
    entries: Sequence[Entry]
    group: str = ""
    """A heading over this row and its neighbours of the same group."""
    total: bool = False


class Table:
    """Its first `keys` columns name the row."""

    def __init__(
        self, columns: Sequence[str], rows: Sequence[Row], keys: int, plot: Plot | None
    ) -> None:
        self.columns, self.rows, self.keys, self.plot = columns, rows, keys, plot
        cells = [[_as_cell(entry) for entry in row.entries] for row in rows]
        self.cells = dict(zip(range(len(columns)), zip(*cells, strict=True), strict=True))
        self.numeric = [
            not any(entry and isinstance(entry, str) for entry in entries)
            for entries in zip(*(row.entries for row in rows), strict=True)
        ]
        self.plotted = self.cells[columns.index(plot.column)] if plot else ()
        self.strips = [plot.strip(found) for found in self.plotted] if plot else []

    def html(self, label: str) -> Markup:
        """`label` is the id of its caption."""
        parts = [*self._parts()]
        return Markup("".join(self._part(*part, label, strips=part is parts[-1]) for part in parts))

    def csv(self) -> str:
        """A column for each value of a cell, so that an interval's ends are numbers too."""
        grouped = any(row.group for row in self.rows)
        columns: list[list[Value]] = [["Group", *(row.group for row in self.rows)]] * grouped
        for name, cells in zip(self.columns, self.cells.values(), strict=True):
            for part in {part: None for own in cells for part in own.values}:
                heading = f"{name} ({part})" if part else name
                columns.append([heading, *[own.values.get(part) for own in cells]])
        # Excel needs the byte order mark to read ≥ and ÷.
        content = io.StringIO()
        content.write("\N{BYTE ORDER MARK}")
        csv.writer(content).writerows(
            [as_text(value) if isinstance(value, str) else value for value in line]
            for line in zip(*columns, strict=True)
        )
        return content.getvalue()

    def forest(self, plot: Plot) -> Drawing:
        names = [
            ", ".join(filter(None, (row.group, *(cell(own.values[""]) for own in keys))))
            for row, *keys in zip(self.rows, *map(self.cells.get, range(self.keys)), strict=True)
        ]
        words = [Markup(own.html).striptags() for own in self.plotted]
        return plot.whole([*zip(names, words, self.strips, strict=True)])

    def _parts(self) -> Iterator[tuple[list[int], int]]:
        """Columns that fit on paper together, each time with the keys, and their width."""
        widths = [
            GAP + max(_heading_width(name), *[own.width for own in cells])
            for name, cells in zip(self.columns, self.cells.values(), strict=True)
        ]
        keys, room = [*range(self.keys)], PAPER - STRIP * bool(self.plot)
        part = keys
        for column in range(self.keys, len(widths)):
            if part != keys and sum(widths[own] for own in (*part, column)) > room:
                yield part, sum(widths[own] for own in part)
                part = keys
            part = [*part, column]
        yield part, sum(widths[own] for own in part)

    def _part(self, columns: list[int], width: int, label: str, *, strips: bool) -> str:
        stacked, plot = width > PHONE, self.plot if strips else None
        html = [f'<table aria-labelledby="{label}"', ' class="stacked"' * stacked, "><thead><tr>"]
        openings = []
        for column in columns:
            name, kind = self.columns[column], " class=n" * self.numeric[column]
            html.append(f"<th scope=col{kind}>{breakable(name)}")
            named = f' data-name="{escape(name)}"' * stacked
            openings.append(f"<th scope=row{kind}" if column < self.keys else f"<td{kind}{named}")
        if plot:
            html.append(f"<td class=strip>{plot.scale().inline()}")
        group = None
        for line, row in enumerate(self.rows):
            if row.group != group:
                group = row.group
                html.append("<tbody class=group>" if group else "<tbody>")
                if group:
                    span = len(columns) + bool(plot)
                    html.append(f"<tr><th scope=rowgroup colspan={span}>{breakable(group)}")
            html.append("\n<tr class=total>" if row.total else "\n<tr>")
            for column, opening in zip(columns, openings, strict=True):
                own = self.cells[column][line]
                html.append(f"{opening}{_tinted(own.tint) if own.tint else ''}>{own.html}")
            if plot:
                html.append(f"<td class=strip>{self.strips[line].inline()}")
        return "".join(html) + "</table>"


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
    return max((len(word) for piece in pieces(name) for word in piece.split()), default=0)


def _tinted(tint: float) -> str:
    colour = "20 160 135" if tint > 0 else "220 120 50"
    return f' style="background:rgb({colour}/{0.3 * min(abs(tint), 1):.2f})"'
