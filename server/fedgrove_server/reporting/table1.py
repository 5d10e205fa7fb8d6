"""Table 1 as a page shows it, and as the lines of `table1.csv`."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgrove_server.reporting.table1_titles import column_title, row_title, split_title
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.reporting.cells import Cell, shown, withheld
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.titles import in_sentence
from fedgrove_shared.reporting.withholding import fewer_than
from fedgrove_shared.study.definition import Study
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


def leading_headings(study: Study, table: Table1) -> list[str]:
    """Return the headings of the tables that a page shows first, with "" for everyone alone.

    They are a trial's arms, or else the only split that was asked for.
    """
    if arms := [heading for heading in table.groups if heading in study.arms]:
        return arms
    return [*table.groups] if len(table.groups) == 1 else [""]


def caption_of(study: Study, heading: str) -> str:
    by = f", by {in_sentence(split_title(study, heading))}" if heading else ""
    return f"Characteristics of the participants{by}"


def characteristics(study: Study, table: Table1, heading: str) -> Grid:
    """Return the table under one heading, or "" for everyone alone.

    Nothing is tabulated against itself.
    """
    columns = _columns(table, heading)
    rows = [Row(["Number", "", *(column.headcount() for column in columns)], total=True)]
    for tabulated in table.variables:
        name, variable, _ = tabulated
        if heading in (name, outcome_heading(name)) and not isinstance(variable, Number):
            continue
        if isinstance(variable, Number):
            lines = {
                words: [column.summary(table.overall, name, *keys) for column in columns]
                for words, keys in _SUMMARIES.items()
                if Line(name, "", keys[0]) in table.overall
            }
        else:
            everyone = columns[0].levels(name, variable.levels)
            parts = (column.levels(name, variable.levels, everyone) for column in columns[1:])
            each = zip(everyone, *parts, strict=True)
            lines = dict(zip(variable.level_words, map(list, each), strict=True))
        title = row_title(study, tabulated)
        for place, (words, entries) in enumerate(lines.items()):
            rows.append(Row([shown("", title) if place else title, words, *entries]))
    names = [column_title(study, heading, name) for name in table.groups.get(heading, {})]
    return ["Characteristic", "Level", "Everyone", *names], rows


def missing_values(study: Study, table: Table1) -> Grid:
    heading = "site" if table.groups.get("site") else "environment"
    columns = _columns(table, heading)
    rows = [
        Row([row_title(study, variable), *(column.blanks(variable.name) for column in columns)])
        for variable in table.variables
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
        """A noisy count that may be 0 is mostly noise, and only its upper limit is shown."""
        line = Line(name, "", "missing")
        figure = self.figures[line]
        if self.kind == "noisy" and figure and round(figure.low) <= 0 < figure.high:
            return withheld(f"mostly noise (0 to {math.ceil(figure.high):,})")
        return self._count(line, round(_value(self.figures[line])), _value(self.figures[HEADCOUNT]))

    def levels(self, name: str, levels: Sequence[str], within: Sequence[Cell] = ()) -> list[Cell]:
        """They add up to those who have a value, since it is their running total that is rounded.

        A share is given only if the counts that are shown give its denominator. A part of the
        people is given everyone's cells, to stay `within`.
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
        if self.kind == "noisy" and within and all(cell.value is not None for cell in within):
            whole = _kept_within(whole, [int(cell.value or 0) for cell in within])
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
            mean = figures["mean"]
            return shown(_fixed(mean.value, _decimals(mean, 0)), mean.value, "(hidden)")
        if len(figures) < len(keys):
            return withheld("mostly noise" if self.kind == "noisy" else "hidden")
        middle = figures.pop(keys[0])
        if middle.high - middle.low > max(_spreads(overall, name), default=np.inf):
            return withheld("mostly noise")
        others: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
        spread = others["sd"] if "sd" in others else others["q3"] - others["q1"]
        decimals = _decimals(middle, spread)
        if (sd := figures.get("sd")) and sd.high and not sd.low:
            others = {}
        if not sd:
            decimals = _without_zeros([middle.value, *others.values()], decimals)
        ends = " to ".join(_fixed(value, decimals) for value in others.values())
        aside = f"({ends or 'unclear'})"
        if self.kind != "counted" and (margin := _margin(middle)):
            rounded_up = math.ceil(margin * 10**decimals) / 10**decimals
            aside += f" ±{_fixed(rounded_up, decimals)}"
            others["within"] = margin
        return shown(_fixed(middle.value, decimals), middle.value, aside, **others)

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


def _kept_within(counts: Sequence[int], limits: Sequence[int]) -> list[int]:
    """Return the counts, with none left above its limit by rounding.

    The surplus goes to the level with the most room, so that they still add up.
    """
    kept = np.minimum(counts, limits)
    room = np.array(limits) - kept
    kept[room.argmax()] += min(sum(counts) - kept.sum(), room.max())
    return [int(count) for count in kept]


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


def _decimals(middle: Estimate, spread: float) -> int:
    """Return the decimals for a whole cell.

    They give the middle three significant figures and the spread two, but none finer than the
    middle's error, or than a thousandth of the spread.
    """
    steps = [step for step in (abs(middle.value) / 100, spread / 10) if step > 0]
    error = max((middle.high - middle.low) / 2, min(steps, default=1), spread / 1000)
    return max(-math.floor(math.log10(error)), 0)


def _without_zeros(values: Sequence[float], decimals: int) -> int:
    """Return fewer decimals if the last is 0 in every value, as for quartiles of whole years."""
    rounded = [round(value, decimals) for value in values]
    while decimals and all(value == round(value, decimals - 1) for value in rounded):
        decimals -= 1
    return decimals


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "−")
