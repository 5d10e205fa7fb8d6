"""A report: one HTML file that loads nothing and runs nothing, with a file for each exhibit.

Templates declare their parts with `section`, `table` and `figure`, which number them, list them in
the page's menu, and leave each table as a CSV file and each figure as an SVG file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import (
    ChoiceLoader,
    Environment,
    FileSystemBytecodeCache,
    PackageLoader,
    StrictUndefined,
)
from markupsafe import Markup, escape

from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.files.storage import remove, write_atomically
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.numerics.intervals import Estimate
from fedgrove_shared.outcomes.measures import precision
from fedgrove_shared.outcomes.measures.measure import Performance
from fedgrove_shared.reporting import charts, findings, flow, tripod
from fedgrove_shared.reporting.cells import (
    Cell,
    breakable,
    cell,
    decimals,
    estimate,
    figures,
    listed,
    number,
    rounded_count,
    shown,
    withheld,
)
from fedgrove_shared.reporting.drawing import Drawing, tiled
from fedgrove_shared.reporting.forest import Plot
from fedgrove_shared.reporting.table import Entry, Row, Table
from fedgrove_shared.reporting.theme import page_style
from fedgrove_shared.reporting.titles import task_titles
from fedgrove_shared.study.definition import Study

REPORT_FILE = "report.html"
EXHIBITS_FOLDER = "report_files"


@dataclass
class _Report:
    """What a report has declared so far."""

    exact_counts: bool
    noisy: bool
    menu: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    numbers: Counter[str] = field(default_factory=Counter)

    def attach(self, name: str, kind: str, content: str) -> str:
        """A link to a new file. Its name is safe on any system, whatever `name` holds."""
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:60]
        if (file := f"{stem}.{kind}") in self.files:
            file = f"{stem}-{len(self.files)}.{kind}"
        self.files[file] = content
        return f' <a class="file" href="{EXHIBITS_FOLDER}/{file}">{kind.upper()}</a>'

    def caption(self, kind: str, words: str, links: str) -> tuple[str, str]:
        """Its id, and its HTML."""
        self.numbers[kind] += 1
        label, title = f"{kind.lower()}-{self.numbers[kind]}", f"{kind} {self.numbers[kind]}."
        return label, f'<figcaption id="{label}"><b>{title}</b> {escape(words)}{links}</figcaption>'


# Imported macros do not see the variables of the template that calls them.
_report: ContextVar[_Report] = ContextVar("report")


def write_report(
    folder: Path,
    package: str,
    template: str,
    study: Study,
    *,
    exact_counts: bool = False,
    **facts: Any,
) -> None:
    """`template` is in the `templates` folder of `package`. Every fact is escaped.

    `exact_counts` is for a report that stays with those who hold the records.
    """
    _report.set(report := _Report(exact_counts, study.privacy.noise and not exact_counts))
    page = _environment(package).get_template(template)
    text = page.render(
        study=study,
        titles=task_titles(study),
        subgroups=declared_subgroups(study),
        report=report,
        date=f"{(today := datetime.now(UTC)).day} {today:%B %Y}",
        **facts,
    )
    exhibits = folder / EXHIBITS_FOLDER
    exhibits.mkdir(parents=True, exist_ok=True)
    for stale in exhibits.iterdir():
        if stale.suffix in (".csv", ".svg"):
            remove(stale)
    for name, content in report.files.items():
        (exhibits / name).write_bytes(content.encode())
    write_atomically(folder / REPORT_FILE, text)


def section(
    anchor: str, heading: str, *, menu: str = "", tone: str = "", caller: Callable[[], str]
) -> Markup:
    """A heading, and the conclusion from the calling block. `tone` is good, caution or bad."""
    _report.get().menu[anchor] = menu or heading
    html = Markup('<h2 id="{}">{}</h2>\n<div class="conclusion {}">{}</div>\n')
    return html.format(anchor, heading, tone, caller())


def table(
    name: str,
    caption: str,
    columns: Sequence[str],
    rows: Iterable[Row | Sequence[Entry]] = (),
    *,
    keys: int = 1,
    plot: tuple[str, tuple[float, float], float] | None = None,
    caller: Callable[[Callable[..., str]], str] | None = None,
) -> Markup:
    """From `rows`, or from a block that calls `row`. What else the block writes is its note."""
    found = [own if isinstance(own, Row) else Row(own) for own in rows]

    def row(*entries: Entry, group: str = "", total: bool = False) -> str:
        found.append(Row(entries, group, total))
        return ""

    note = caller(row).strip() if caller else ""
    if not found:
        return Markup()
    report, whole = _report.get(), Table([*columns], found, keys, Plot(*plot) if plot else None)
    links = report.attach(name, "csv", whole.csv())
    if whole.plot:
        links += report.attach(name, "svg", whole.forest(whole.plot).standalone(caption))
    label, heading = report.caption("Table", caption, links)
    below = f'<p class="note">{note}</p>' if note else ""
    return Markup(f'<figure class="table">{heading}{whole.html(label)}{below}</figure>\n')


def figure(name: str, caption: str, *panels: Drawing) -> Markup:
    """In the page its panels wrap to the width that there is. In the file they are one drawing."""
    if not panels:
        return Markup()
    report = _report.get()
    link = report.attach(name, "svg", tiled(panels).standalone(caption))
    label, heading = report.caption("Figure", caption, link)
    drawn = "".join(panel.inline() for panel in panels)
    picture = f'<div class="panels" role="img" aria-labelledby="{label}">{drawn}</div>'
    return Markup(f'<figure class="chart">{picture}{heading}</figure>\n')


def people(records: float, among: float | None = None) -> Cell:
    """A count and its share of `among`, which tell no more in the file than in the page."""
    if not _report.get().exact_counts:
        return rounded_count(records, among)
    if not among:
        return shown(f"{records:,.0f}", round(records))
    share = records / among
    return shown(f"{records:,.0f}", round(records), f"({share:.0%})", percent=100 * share)


def informative(found: Estimate | None, key: str) -> bool:
    """Those who hold the records see every figure, however wide its interval."""
    return bool(found if _report.get().exact_counts else precision.informative(key, found))


def measured(task: Performance) -> bool:
    return informative(task.score, task.measure.score_key)


def result(key: str, found: Estimate | None, digits: int = 2, sign: str = "") -> Cell:
    """The figure that `key` names, or why it is withheld."""
    if informative(found, key):
        return estimate(found, digits, sign)
    return withheld("mostly noise" if found or _report.get().noisy else "too few")


def flow_diagram(study: Study, counts: Sequence[float], took_part: float | None) -> Drawing:
    """`counts` is of those who are left, and then of those whom each rule leaves out."""
    if took_part is None:
        took_part = counts[0] + sum(counts[1 + len(study.derivation.criteria) :])
    whole, *parts = (int(people(own).value or 0) for own in (took_part, *counts[1:]))
    return flow.flow_diagram(study, parts, whole, lambda own: people(own).text)


_FILTERS = (breakable, cell, decimals, figures, listed, number, people)
_CALLS = (estimate, figure, flow_diagram, result, section, shown, table, withheld, zip)


@cache
def _environment(package: str) -> Environment:
    release = version("fedgrove")
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        # Compiling the templates takes far longer than filling them in.
        bytecode_cache=FileSystemBytecodeCache(pattern=f"fedgrove-{release}-%s.cache"),
    )
    environment.filters.update({own.__name__: own for own in _FILTERS})
    environment.tests.update(informative=informative, measured=measured)
    environment.globals.update(
        {own.__name__: own for own in _CALLS},
        charts=charts,
        findings=findings,
        style=page_style(),
        version=release,
        MIN_COUNT=MIN_COUNT,
        TRIPOD=tripod.ITEMS,
        WIDEST=precision.WIDEST,
    )
    return environment
