"""The parts that a template declares: sections, tables and figures.

Each is declared once. That numbers it, or lists it in the page's menu, and leaves a table as a CSV
file and a figure as an SVG file.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from markupsafe import Markup, escape

from fedgrove_shared.reporting.drawing import Drawing, tiled
from fedgrove_shared.reporting.forest import Plot
from fedgrove_shared.reporting.table import Entry, ReportTable, Row

EXHIBITS_FOLDER = "report_files"


@dataclass
class ReportContents:
    """This is what a report has declared so far."""

    exact_counts: bool
    noisy: bool
    menu: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    numbers: Counter[str] = field(default_factory=Counter)

    def attach(self, name: str, kind: str, content: str) -> str:
        """Return the path of a new file. Its name is safe on any system, whatever `name` holds."""
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:60]
        if (file := f"{stem}.{kind}") in self.files:
            file = f"{stem}-{len(self.files)}.{kind}"
        self.files[file] = content
        return f"{EXHIBITS_FOLDER}/{file}"

    def caption(self, kind: str, words: str, paths: Sequence[str]) -> tuple[str, str]:
        """Return the id and the HTML of the next caption, with a link to each of its files."""
        self.numbers[kind] += 1
        label = f"{kind.lower()}-{self.numbers[kind]}"
        title = f"{kind} {self.numbers[kind]}"
        links = "".join(
            f' <a class="file" href="{path}">{title} as {path[-3:].upper()}</a>' for path in paths
        )
        return (
            label,
            f'<figcaption id="{label}"><b>{title}.</b> {escape(words)}{links}</figcaption>',
        )


# Imported macros do not see the variables of the template that calls them.
current: ContextVar[ReportContents] = ContextVar("report")


def section(
    anchor: str, heading: str, *, menu: str = "", tone: str = "", caller: Callable[[], str]
) -> Markup:
    """Return a heading, and the calling block's conclusion. `tone` is good, caution or bad."""
    current.get().menu[anchor] = menu or heading
    html = Markup('<h2 id="{}">{}</h2>\n<div class="conclusion {}">{}</div>\n')
    return html.format(anchor, heading, tone, caller())


def folded(summary: str, *, caller: Callable[[], str]) -> Markup:
    """Return the calling block behind one line that opens it. It is printed only when open."""
    content = caller()
    if not content.strip():
        return Markup()
    return Markup("<details><summary>{}</summary>\n{}</details>\n").format(summary, content)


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
    """Return a table of `rows`, or of a block that calls `row`.

    What else the block writes is its note.
    """
    lines = [entries if isinstance(entries, Row) else Row(entries) for entries in rows]

    def row(*entries: Entry, group: str = "", total: bool = False) -> str:
        lines.append(Row(entries, group, total))
        return ""

    note = caller(row).strip() if caller else ""
    if not lines:
        return Markup()
    report = current.get()
    whole = ReportTable([*columns], lines, keys, Plot(*plot) if plot else None)
    paths = [report.attach(name, "csv", whole.csv())]
    if whole.plot:
        paths.append(report.attach(name, "svg", whole.forest(whole.plot).standalone(caption)))
    label, heading = report.caption("Table", caption, paths)
    below = f'<p class="note">{note}</p>' if note else ""
    return Markup(f'<figure class="table">{heading}{whole.html(label)}{below}</figure>\n')


def figure(name: str, caption: str, *panels: Drawing) -> Markup:
    """In the page its panels wrap to the width that there is. In the file they are one drawing."""
    if not panels:
        return Markup()
    report = current.get()
    path = report.attach(name, "svg", tiled(panels).standalone(caption))
    label, heading = report.caption("Figure", caption, [path])
    drawn = "".join(panel.inline() for panel in panels)
    picture = f'<div class="panels" role="img" aria-labelledby="{label}">{drawn}</div>'
    return Markup(f'<figure class="chart">{picture}{heading}</figure>\n')
