"""A report: one HTML file that loads nothing and runs nothing, with a file for each exhibit.

Templates declare their parts with `section`, `table` and `figure`, which number them, list them in
the page's menu, and leave each table as a CSV file and each figure as an SVG file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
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
from fedgrove_shared.reporting import cells, charts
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
    _report.set(report := _Report(exact_counts))
    page = _environment(package).get_template(template)
    text = page.render(
        study=study,
        titles=task_titles(study),
        subgroups=declared_subgroups(study),
        report=report,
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


def people(records: float, among: float | None = None) -> cells.Cell:
    """A count and its share of `among`, which tell no more in the file than in the page."""
    if _report.get().exact_counts:
        text, value, part = f"{records:,.0f}", round(records), among and f"{records / among:.0%}"
    elif records < MIN_COUNT:
        return cells.shown(cells.count(records), None, withheld=f"under {MIN_COUNT}")
    else:
        text, value = cells.count(records), cells.rounded(records)
        part = among and cells.share(records, among)
    return cells.shown(text, value, f"({part})", share=part) if part else cells.shown(text, value)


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
    for own in (cells.breakable, cells.cell, cells.decimals, cells.number, cells.share, people):
        environment.filters[own.__name__] = own
    for part in (cells.estimate, cells.shown, cells.withheld, figure, section, table, zip):
        environment.globals[part.__name__] = part
    environment.globals.update(
        charts=charts, style=page_style(), version=release, MIN_COUNT=MIN_COUNT
    )
    return environment
