"""Table 1 as a page shows it, and as the lines of `table1.csv`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.cells import Cell, shown, to_within, withheld
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.withholding import fewer_than
from fedgrove_shared.synopsis.table import (
    EVERYONE,
    HEADCOUNT,
    SUMMARIES,
    Column,
    Line,
    Table1,
    outcome_heading,
)
from fedgrove_shared.variables import Number

TABLE_FILE = "table1.csv"
_SUMMARIES = {"mean (SD)": ("mean", "sd"), "median (quartiles)": ("median", "q1", "q3")}

Grid = tuple[list[str], list[Row]]
"""These are a table's headings, and its rows."""


def table_lines(table: Table1) -> list[dict[str, str | float | None]]:
    """Return the rows of `table1.csv`. Unless it was counted, each figure has its interval."""
    columns = {"all": table.overall}
    for heading, group in table.groups.items():
        taken = {*Line._fields, *columns}
        columns |= {
            f"{heading}: {name}" if name in taken else name: column
            for name, column in group.items()
        }
    ends = ("value",) if table.kind == "counted" else ("value", "low", "high")
    return [
        {
            "variable": line.variable,
            "level": line.level or None,
            "statistic": line.statistic if end == "value" else f"{line.statistic}_{end}",
            **{name: _stored(line, column[line], end) for name, column in columns.items()},
        }
        for line in table.overall
        for end in ends
    ]


def _stored(line: Line, figure: Estimate | None, end: str) -> float | None:
    """A noisy count keeps a decimal, since whole numbers could not add up both across and down."""
    if figure is None:
        return None
    value: float = getattr(figure, end)
    return value if line.statistic in SUMMARIES else round(value, 1)


def characteristics(table: Table1, heading: str) -> Grid:
    """Return the table under one heading, or "" for everyone alone.

    Nothing is tabulated against itself.
    """
    columns = _columns(table, heading)
    rows = [Row(["Number", "", *(column.headcount() for column in columns)], total=True)]
    for name, variable, _ in table.variables:
        if heading in (name, outcome_heading(name)) and not isinstance(variable, Number):
            continue
        if isinstance(variable, Number):
            lines = {
                words: [column.summary(table.overall, name, *keys) for column in columns]
                for words, keys in _SUMMARIES.items()
                if Line(name, "", keys[0]) in table.overall
            }
        else:
            each = zip(*(column.levels(name, variable.levels) for column in columns), strict=True)
            lines = dict(zip(variable.levels, map(list, each), strict=True))
        title = variable.label or name
        for place, (words, entries) in enumerate(lines.items()):
            rows.append(Row([shown("", title) if place else title, words, *entries]))
    return ["Characteristic", "Level", "Everyone", *table.groups.get(heading, {})], rows


def missing_values(table: Table1) -> Grid:
    heading = "site" if table.groups.get("site") else "environment"
    columns = _columns(table, heading)
    rows = [
        Row([variable.label or name, *(column.blanks(name) for column in columns)])
        for name, variable, _ in table.variables
    ]
    return ["Variable", "Everyone", *table.groups.get(heading, {})], rows


def headcount(table: Table1) -> Cell:
    """Return everyone's number, for a sentence."""
    everyone = table.overall[HEADCOUNT]
    if everyone is None:
        return _columns(table, "")[0].headcount()
    return shown(f"{everyone.value:,.0f}", round(everyone.value))


class _Shown(NamedTuple):
    """This is a column, as the page shows it."""

    figures: Column
    small: Collection[Line]
    kind: str

    def headcount(self) -> Cell:
        return self._count(HEADCOUNT, round(_value(self.figures[HEADCOUNT])), 0)

    def blanks(self, name: str) -> Cell:
        line = Line(name, "", "missing")
        return self._count(line, round(_value(self.figures[line])), _value(self.figures[HEADCOUNT]))

    def levels(self, name: str, levels: Sequence[str]) -> list[Cell]:
        """They add up to those who have a value, since it is their running total that is rounded.

        A share is given only if the counts that are shown give its denominator.
        """
        lines = [Line(name, level, "count") for level in levels]
        figures = [self.figures[line] for line in lines]
        everyone = self.figures[HEADCOUNT]
        blanks = self.figures[Line(name, "", "missing")]
        counts = np.array([_value(figure) for figure in figures])
        among = max(everyone.value - blanks.value, 0) if everyone and blanks else 0
        if all(figures):
            among = counts.sum()
        if self.kind == "noisy" and everyone and blanks and all(figures) and among:
            counts *= max(round(everyone.value) - round(blanks.value), 0) / among
            among *= bool(everyone.low)
        whole = np.diff(np.round(counts.cumsum()), prepend=0).astype(int).tolist()
        return [self._count(line, count, among) for line, count in zip(lines, whole, strict=True)]

    def summary(self, overall: Column, name: str, *keys: str) -> Cell:
        """Return a middle and its spread.

        A middle whose interval is wider than everyone's quartiles are apart is mostly noise, and so
        is a standard deviation that may be 0.
        """
        figures = {key: figure for key in keys if (figure := self.figures[Line(name, "", key)])}
        count = self.figures[Line(name, "", "count")]
        if count and count.value < MIN_COUNT and self.kind != "noisy":
            return withheld()
        if [*figures] == ["mean"]:
            return shown(_digits(figures["mean"]), figures["mean"].value, "(hidden)")
        if len(figures) < len(keys):
            return withheld("mostly noise" if self.kind == "noisy" else "hidden")
        middle = figures.pop(keys[0])
        if middle.high - middle.low > max(_spreads(overall, name), default=np.inf):
            return withheld("mostly noise")
        others: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
        aside = f"({' to '.join(map(_digits, figures.values()))})"
        if (sd := figures.get("sd")) and sd.high and not sd.low:
            aside = "(unclear)"
            others = {}
        if self.kind != "counted" and (margin := _margin(middle)):
            aside += f" ±{to_within(margin, margin / 2)}"
            others["within"] = margin
        return shown(_digits(middle), middle.value, aside, **others)

    def _count(self, line: Line, count: int, among: float) -> Cell:
        """Return a count with its share of `among`, unless that is 0, and its margin of error."""
        figure = self.figures[line]
        if not figure and self.kind == "noisy":
            return withheld("not measured")
        if not figure:
            return fewer_than(MIN_COUNT) if line in self.small else withheld("hidden")
        asides = []
        values = {}
        if among:
            percent = values["percent"] = 100 * figure.value / among
            asides.append("(<1%)" if 0 < percent < 1 else f"({percent:.0f}%)")
        if self.kind == "noisy":
            margin = values["within"] = int(np.ceil(_margin(figure)))
            asides.append(f"±{margin:,}")
        return shown(f"{count:,}", count, " ".join(asides), **values)


def _columns(table: Table1, heading: str) -> list[_Shown]:
    """Return everyone's column, and then any under this heading."""
    columns = {(heading, name): column for name, column in table.groups.get(heading, {}).items()}
    columns = {EVERYONE: table.overall} | columns
    return [_Shown(column, table.small.get(key, ()), table.kind) for key, column in columns.items()]


def _spreads(overall: Column, name: str) -> Iterator[float]:
    """Yield how far apart everyone's quartiles are, and a normal number's with the same SD."""
    q1, q3, sd = (overall.get(Line(name, "", key)) for key in ("q1", "q3", "sd"))
    if q1 and q3:
        yield q3.high - q1.low
    if sd:
        yield 1.35 * sd.value


def _value(estimate: Estimate | None) -> float:
    return estimate.value if estimate else 0


def _margin(estimate: Estimate) -> float:
    return max(estimate.high - estimate.value, estimate.value - estimate.low)


def _digits(estimate: Estimate) -> str:
    """Return an estimate to the precision that it has, and to three figures at most."""
    error = max((estimate.high - estimate.low) / 2, abs(estimate.value) / 100)
    return to_within(estimate.value, error) if error else "0"
