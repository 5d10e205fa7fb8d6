"""A table of results, which a page and the terminal lay out each in its own way."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fedgrove_server.explore.figures import Figure, p_cell, p_text
from fedgrove_server.explore.vocabulary import capitalised
from fedgrove_shared.reporting.drawing import Range
from fedgrove_shared.reporting.table import Row


class Entry(NamedTuple):
    names: tuple[str, ...]
    figure: Figure
    group: str = ""
    """This is a heading over neighbouring entries."""
    total: bool = False


class Listing(NamedTuple):
    name: str
    """This goes into the names of its files."""
    caption: str
    keys: tuple[str, ...]
    """These head the columns of each entry's `names`."""
    heading: str
    """This heads the column of figures."""
    entries: Sequence[Entry]
    remarks: Sequence[str] = ()
    is_plotted: bool = False

    @property
    def has_tests(self) -> bool:
        return any(entry.figure.p_value is not None for entry in self.entries)

    @property
    def columns(self) -> list[str]:
        return [*self.keys, self.heading, *(["p"] if self.has_tests else [])]

    @property
    def rows(self) -> list[Row]:
        width = len(self.columns)
        return [
            Row([*names, figure.cell, p_cell(figure.p_value)][:width], group, total)
            for names, figure, group, total in self.entries
        ]

    @property
    def note(self) -> str:
        noted = ((", ".join(entry.names), entry.figure.note) for entry in self.entries)
        return " ".join([*self.remarks, *reasons(noted)])

    @property
    def plot(self) -> tuple[str, Range, float] | None:
        """Return the forest plot. Its scale holds the intervals of the estimates that are sure."""
        figures = [entry.figure for entry in self.entries]
        sure = [end for figure in figures if figure.ends and not figure.note for end in figure.ends]
        if not (self.is_plotted and sure):
            return None
        no_effect = figures[0].measure.no_effect
        ends = np.array([no_effect, *sure])
        margin = 0.05 * (float(np.ptp(ends)) or 1)
        return self.heading, (ends.min() - margin, ends.max() + margin), no_effect

    def lines(self) -> Iterator[str]:
        """Yield the table as plain text, under its caption."""
        header = [*self.keys, self.heading, "95% CI", "p" if self.has_tests else "", ""]
        table = [header, *map(_texts, self.entries)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]

        def aligned(texts: list[str]) -> str:
            numbers = range(len(self.keys), len(header) - 1)
            padded = [
                text.rjust(width) if column in numbers else text.ljust(width)
                for column, (text, width) in enumerate(zip(texts, widths, strict=True))
            ]
            return f"  {'  '.join(padded)}".rstrip()

        yield self.caption
        yield aligned(header)
        for group, entries in groupby(self.entries, attrgetter("group")):
            if group:
                yield f"{group}:"
            yield from (aligned(_texts(entry)) for entry in entries)


def reasons(noted: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield each note once, given each row's name and note. If they differ, each names its rows."""
    names_by_note: dict[str, list[str]] = {}
    for name, note in noted:
        if note:
            names_by_note.setdefault(note, []).append(name)
    for note, names in names_by_note.items():
        rows = f" ({'; '.join(dict.fromkeys(names))})" if len(names_by_note) > 1 else ""
        yield f"{capitalised(note)}{rows}."


def _texts(entry: Entry) -> list[str]:
    figure = entry.figure
    value, *ends = figure.texts or [""]
    p_value = "" if figure.p_value is None else p_text(figure.p_value)
    return [*entry.names, value, " to ".join(ends), p_value, figure.note]
