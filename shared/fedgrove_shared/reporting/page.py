"""A report: one HTML file that loads nothing, with a file for each exhibit.

It runs no script, except that of a `calculator` among its facts.
"""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from jinja2 import (
    ChoiceLoader,
    Environment,
    FileSystemBytecodeCache,
    PackageLoader,
    StrictUndefined,
)
from jinja2.bccache import Bucket

from fedgrove_shared.amounts import with_unit
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.files.storage import remove, write_atomically
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.precision import WIDEST
from fedgrove_shared.reporting import cells, charts, definitions, findings, titles, tripod
from fedgrove_shared.reporting.exhibits import (
    EXHIBITS_FOLDER,
    ReportContents,
    current,
    figure,
    folded,
    section,
    table,
)
from fedgrove_shared.reporting.flow import flow_diagram
from fedgrove_shared.reporting.theme import page_style
from fedgrove_shared.reporting.withholding import (
    brier_of_prevalence,
    counts,
    informative,
    measured,
    people,
    result,
    slope,
)
from fedgrove_shared.study.definition import Study

REPORT_FILE = "report.html"

_FILTERS = (
    cells.cell,
    cells.decimals,
    cells.figures,
    cells.listed,
    cells.mid_sentence,
    cells.number,
    titles.in_sentence,
    with_unit,
)
_CALLS = (
    cells.code,
    cells.estimate,
    cells.interval,
    cells.shown,
    cells.withheld,
    figure,
    flow_diagram,
    folded,
    result,
    section,
    table,
)


def write_report(
    folder: Path,
    package: str,
    template: str,
    study: Study,
    *,
    exact_counts: bool = False,
    others: tuple[str, ...] = (),
    **facts: Any,
) -> None:
    """`template` is in the `templates` folder of `package`. Every fact is escaped.

    `exact_counts` is for a report that stays with those who hold the records. `others` are further
    packages whose templates it imports.
    """
    current.set(report := ReportContents(exact_counts, study.privacy.noise and not exact_counts))
    page = _environment(package, *others).get_template(template)
    text = page.render(
        study=study,
        titles=titles.task_titles(study),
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


def rendered(package: str, template: str, **facts: Any) -> str:
    """Return a page that stands alone, and so declares no sections, tables or figures."""
    return _environment(package).get_template(template).render(**facts)


class _CompiledTemplates(FileSystemBytecodeCache):
    """Compiling takes far longer than rendering. Like Python's own compiled files, these are kept
    in `__pycache__`, if that can be written."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@cache
def _environment(*packages: str) -> Environment:
    release = version("fedgrove")
    compiled = Path(cache_from_source(__file__)).parent
    environment = Environment(
        loader=ChoiceLoader([*map(PackageLoader, packages), PackageLoader(__package__)]),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_CompiledTemplates(str(compiled), f"templates-{release}-%s.cache"),
    )
    environment.filters.update(
        {function.__name__: function for function in _FILTERS}, people=people
    )
    environment.tests.update(informative=informative, measured=measured)
    environment.globals.update(
        {function.__name__: function for function in _CALLS},
        zip=zip,
        imported=import_module,
        brier_of_prevalence=brier_of_prevalence,
        counts=counts,
        slope=slope,
        charts=charts,
        definitions=definitions,
        findings=findings,
        words=titles,
        style=page_style(),
        version=release,
        MIN_COUNT=MIN_COUNT,
        tripod=tripod,
        USEFUL=findings.USEFUL,
        WIDEST=WIDEST,
    )
    return environment
