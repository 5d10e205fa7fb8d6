"""The files that a `describe` run leaves."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgrove_server.reporting.adequacy import Adequacy, parameters_of, size_of
from fedgrove_server.reporting.participants import Count, apportioned
from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.numerics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import least_count
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.cells import Cell, shown, to_within, withheld
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.stages.tabulate.column import HEADCOUNT, Column, Line
from fedgrove_shared.stages.tabulate.coordinator import Table1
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
        heading: {n: own for n, own in columns.items() if heading != "site" or n not in dropped}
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
        headcount=table.overall[HEADCOUNT],
        adequacy=sizes,
        sizes=[size_of(own.title, Count.of(own.known), _events(own), own.needed) for own in sizes],
        parameters=parameters_of(plan.study),
        dropped=dropped,
    )


def _events(size: Adequacy) -> Count | None:
    return None if size.events is None else Count.of(size.events)


def _grid(study: Study, table: Table1, heading: str) -> tuple[list[str], list[Row]]:
    """Its headings, and its rows. An outcome is not tabulated against itself."""
    columns = [table.overall, *table.groups[heading].values()]
    rows = [Row(["Number", "", *(_count(own[HEADCOUNT]) for own in columns)], total=True)]
    for name, variable, _ in tabulated(study):
        if heading == f"the outcome {name}":
            continue
        if isinstance(variable, Number):
            lines = {
                words: [_summary(own, table.overall, name, *keys) for own in columns]
                for words, keys in _SUMMARIES.items()
            }
        else:
            each = zip(*(_levels(own, name, variable.levels) for own in columns), strict=True)
            lines = dict(zip(variable.levels, map(list, each), strict=True))
        title = variable.label or name
        for place, (words, entries) in enumerate(lines.items()):
            rows.append(Row([shown("", title) if place else title, words, *entries]))
    return ["Characteristic", "Level", "Everyone", *table.groups[heading]], rows


def _missing(study: Study, table: Table1) -> tuple[list[str], list[Row]]:
    places = table.groups.get("site") or table.groups.get("environment", {})
    columns, rows = [table.overall, *places.values()], []
    for name, variable, _ in tabulated(study):
        blanks = (_count(own[Line(name, "", "missing")], _value(own[HEADCOUNT])) for own in columns)
        rows.append(Row([variable.label or name, *blanks]))
    return ["Variable", "Everyone", *places], rows


def _value(found: Estimate | None) -> float:
    return found.value if found else 0


def _levels(column: Column, name: str, levels: Sequence[str]) -> list[Cell]:
    """They add up to those who have a value."""
    known = Count.of(max(_value(column[HEADCOUNT]) - _value(column[Line(name, "", "missing")]), 0))
    found = [column[Line(name, level, "count")] for level in levels]
    noise = max(own.variance for own in found if own)
    if noise and known.found < least_count(noise):
        return [withheld("mostly noise")] * len(levels)
    return [own.cell(known) for own in apportioned(known, [*map(_value, found)], noise**0.5)]


def _count(found: Estimate | None, among: float = 0) -> Cell:
    if not found:
        return withheld()
    whole = Count.of(max(among, found.value)) if among else None
    return Count.of(found.value, found.variance**0.5).cell(whole)


def _summary(column: Column, overall: Column, name: str, *keys: str) -> Cell:
    """A middle and its spread. A middle whose interval is wider than everyone's quartiles are apart
    is mostly noise, and so is a standard deviation that may be 0."""
    found = {key: own for key in keys if (own := column[Line(name, "", key)])}
    if _value(column[Line(name, "", "count")]) < MIN_COUNT:
        return withheld()
    if len(found) < len(keys):
        return withheld("mostly noise")
    middle, sd = found.pop(keys[0]), found.get("sd")
    q1, q3 = (overall[Line(name, "", key)] for key in ("q1", "q3"))
    if q1 and q3 and middle.high - middle.low > q3.high - q1.low:
        return withheld("mostly noise")
    if sd and sd.high and not sd.low:
        return shown(_digits(middle), middle.value, "(unclear)")
    spread: dict[str, Any] = {key: own.value for key, own in found.items()}
    aside = f"({' to '.join(map(_digits, found.values()))})"
    return shown(_digits(middle), middle.value, aside, **spread)


def _digits(found: Estimate) -> str:
    """To the precision that it has, and to three figures at most."""
    reach = max((found.high - found.low) / 2, abs(found.value) / 100)
    return to_within(found.value, reach) if reach else "0"


def _lines(table: Table1, *, noisy: bool) -> Iterator[dict[str, str | float | None]]:
    columns = {"all": table.overall}
    for heading, own in table.groups.items():
        taken = {*Line._fields, *columns}
        columns |= {f"{heading}: " * (name in taken) + name: one for name, one in own.items()}
    for line in table.overall:
        for end in ("value", "low", "high") if noisy else ("value",):
            statistic = line.statistic + f"_{end}" * (end != "value")
            yield {
                "variable": line.variable,
                "level": line.level or None,
                "statistic": statistic,
                **{name: getattr(own[line], end, None) for name, own in columns.items()},
            }
