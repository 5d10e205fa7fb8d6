"""The files that a `describe` run leaves."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedgrove_server.reporting.adequacy import Adequacy, parameters_of, size_of
from fedgrove_server.reporting.participants import Count, apportioned, counted
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.cells import Cell, shown, to_within, withheld
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.reporting.withholding import fewer_than
from fedgrove_shared.stages.tabulate.column import HEADCOUNT, Column, Line
from fedgrove_shared.stages.tabulate.coordinator import EVERYONE, Table1, outcome_heading
from fedgrove_shared.stages.tabulate.messages import tabulated
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

TABLE_FILE = "table1.csv"
_SUMMARIES = {"mean (SD)": ("mean", "sd"), "median (quartiles)": ("median", "q1", "q3")}


def write_table1(
    folder: Path,
    plan: Plan,
    table: Table1,
    sizes: list[Adequacy],
    dropped: Collection[str],
    *,
    simulated: bool,
) -> None:
    groups = {
        heading: {
            n: column for n, column in columns.items() if heading != "site" or n not in dropped
        }
        for heading, columns in table.groups.items()
    }
    table = table._replace(groups=groups)
    write_table(folder / TABLE_FILE, [*_lines(table, noisy=bool(plan.epsilon))])
    write_report(
        folder,
        "fedgrove_server.reporting",
        "table1.html",
        plan.study,
        plan=plan,
        flow_counts=table.flow,
        simulated=simulated,
        grids={heading: _grid(plan.study, table, heading) for heading in groups},
        missing=_missing(plan.study, table),
        headcount=_columns(table, "")[0].cell(HEADCOUNT),
        took_part=_took_part(table),
        adequacy=sizes,
        sizes=[
            size_of(size.title, Count.of(size.known), _events(size), size.needed) for size in sizes
        ],
        parameters=parameters_of(plan.study),
        dropped=dropped,
    )


def _took_part(table: Table1) -> float | None:
    """With None, the flow diagram takes it from its own counts."""
    headcount = table.overall[HEADCOUNT]
    return headcount.value if headcount else None


def _events(size: Adequacy) -> Count | None:
    return None if size.events is None else Count.of(size.events)


class _Shown(NamedTuple):
    """This is a column, as the page shows its counts."""

    figures: Column
    small: Collection[Line] | None
    """With exact sums, the hidden counts that are marked as small. With noise, None."""

    def cell(self, line: Line, among: float = 0) -> Cell:
        """With its share of `among`, unless that is 0."""
        figure = self.figures[line]
        if not figure:
            return fewer_than(MIN_COUNT) if line in (self.small or ()) else withheld("hidden")
        if self.small is not None:
            return counted(round(figure.value), round(among))
        whole = Count.of(max(among, figure.value)) if among else None
        return Count.of(figure.value, figure.variance**0.5).cell(whole)

    def levels(self, name: str, levels: Sequence[str]) -> list[Cell]:
        """They add up to those who have a value."""
        lines = [Line(name, level, "count") for level in levels]
        figures = [self.figures[line] for line in lines]
        headcount = self.figures[HEADCOUNT]
        blanks = self.figures[Line(name, "", "missing")]
        people = max(headcount.value - blanks.value, 0) if headcount and blanks else 0
        if self.small is not None:
            # A share is given only if the counts that are shown give its denominator.
            among = sum(map(_value, figures)) if all(figures) else people
            return [self.cell(line, among) for line in lines]
        known = Count.of(people)
        noise = max(figure.variance for figure in figures if figure)
        if noise and known.unrounded < least_count(noise):
            return [withheld("mostly noise")] * len(levels)
        parts = apportioned(known, [*map(_value, figures)], noise**0.5)
        return [part.cell(known) for part in parts]


def _columns(table: Table1, heading: str) -> list[_Shown]:
    """Return everyone's column, and then any under this heading."""
    columns = {(heading, name): column for name, column in table.groups.get(heading, {}).items()}
    columns = {EVERYONE: table.overall} | columns
    return [_Shown(column, table.small.get(key)) for key, column in columns.items()]


def _grid(study: Study, table: Table1, heading: str) -> tuple[list[str], list[Row]]:
    """Return the table's headings, and its rows. An outcome is not tabulated against itself."""
    columns = _columns(table, heading)
    rows = [Row(["Number", "", *(column.cell(HEADCOUNT) for column in columns)], total=True)]
    for name, variable, _ in tabulated(study):
        if heading == outcome_heading(name):
            continue
        if isinstance(variable, Number):
            lines = {
                words: [_summary(column, table.overall, name, *keys) for column in columns]
                for words, keys in _SUMMARIES.items()
            }
        else:
            each = zip(*(column.levels(name, variable.levels) for column in columns), strict=True)
            lines = dict(zip(variable.levels, map(list, each), strict=True))
        title = variable.label or name
        for place, (words, entries) in enumerate(lines.items()):
            rows.append(Row([shown("", title) if place else title, words, *entries]))
    return ["Characteristic", "Level", "Everyone", *table.groups[heading]], rows


def _missing(study: Study, table: Table1) -> tuple[list[str], list[Row]]:
    heading = "site" if table.groups.get("site") else "environment"
    columns = _columns(table, heading)
    rows = []
    for name, variable, _ in tabulated(study):
        line = Line(name, "", "missing")
        blanks = (column.cell(line, _value(column.figures[HEADCOUNT])) for column in columns)
        rows.append(Row([variable.label or name, *blanks]))
    return ["Variable", "Everyone", *table.groups.get(heading, {})], rows


def _value(estimate: Estimate | None) -> float:
    return estimate.value if estimate else 0


def _summary(column: _Shown, overall: Column, name: str, *keys: str) -> Cell:
    """Return a middle and its spread.

    A middle whose interval is wider than everyone's quartiles are apart is mostly noise, and so is
    a standard deviation that may be 0.
    """
    figures = {key: figure for key in keys if (figure := column.figures[Line(name, "", key)])}
    count = column.figures[Line(name, "", "count")]
    if count and count.value < MIN_COUNT:
        return withheld()
    if [*figures] == ["mean"] and column.small is not None:
        return shown(_digits(figures["mean"]), figures["mean"].value, "(hidden)")
    if len(figures) < len(keys):
        return withheld("mostly noise" if column.small is None else "hidden")
    middle = figures.pop(keys[0])
    sd = figures.get("sd")
    q1, q3 = (overall[Line(name, "", key)] for key in ("q1", "q3"))
    if q1 and q3 and middle.high - middle.low > q3.high - q1.low:
        return withheld("mostly noise")
    if sd and sd.high and not sd.low:
        return shown(_digits(middle), middle.value, "(unclear)")
    others: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
    aside = f"({' to '.join(map(_digits, figures.values()))})"
    return shown(_digits(middle), middle.value, aside, **others)


def _digits(estimate: Estimate) -> str:
    """Return an estimate to the precision that it has, and to three figures at most."""
    error = max((estimate.high - estimate.low) / 2, abs(estimate.value) / 100)
    return to_within(estimate.value, error) if error else "0"


def _lines(table: Table1, *, noisy: bool) -> Iterator[dict[str, str | float | None]]:
    columns = {"all": table.overall}
    for heading, group in table.groups.items():
        taken = {*Line._fields, *columns}
        columns |= {
            f"{heading}: {name}" if name in taken else name: column
            for name, column in group.items()
        }
    for line in table.overall:
        for end in ("value", "low", "high") if noisy else ("value",):
            statistic = line.statistic if end == "value" else f"{line.statistic}_{end}"
            yield {
                "variable": line.variable,
                "level": line.level or None,
                "statistic": statistic,
                **{name: getattr(column[line], end, None) for name, column in columns.items()},
            }
