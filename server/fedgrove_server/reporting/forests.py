"""The shared model's performance at each site, summed up as TRIPOD-Cluster asks."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.charts import axis_title
from fedgrove_shared.reporting.findings import digits_of, unit_of

FORESTS_FILE = "by_site.csv"
LEFT_OUT_FILE = "left_out.csv"


class Forest(NamedTuple):
    task: str
    figure: str
    title: str
    name: str
    """These two are the outcome's and the figure's, in words."""
    reference: float
    sites: dict[str, Estimate | None]
    records: dict[str, float]
    """These weigh the sites against each other, and are never written."""
    summary: Estimate | None = None
    new_site: Estimate | None = None
    """This is the 95% prediction interval."""
    pooled: int = 0
    """So many sites are in the summary."""
    digits: int = 2
    unit: str = ""
    is_score: bool = False
    """Otherwise it is a figure of calibration."""

    @property
    def heading(self) -> str:
        return axis_title(self.name, self.unit)

    @property
    def judged(self) -> dict[str, Estimate]:
        """Return the sites that have a figure of their own."""
        return {site: estimate for site, estimate in self.sites.items() if estimate}

    @property
    def span(self) -> tuple[float, float]:
        shown = [estimate for estimate in (*self.sites.values(), self.summary) if estimate]
        ends = [self.reference, *(end for row in shown for end in (row.low, row.high))]
        margin = 0.1 * (float(np.ptp(ends)) or 1)
        return min(ends) - margin, max(ends) + margin


def write_forests(
    folder: Path,
    plan: Plan,
    tasks: Sequence[Performance],
    dropped: Collection[str],
    file: str = FORESTS_FILE,
) -> list[Forest]:
    """Return discrimination and then calibration for each task, if the sites were measured."""
    forests = [
        _forest(task, figure, plan.sites, dropped)
        for task in tasks
        for figure in task.measure.figures
        if figure.key in task.pooled
    ]
    if forests:
        write_table(folder / file, [line for forest in forests for line in _lines(forest)])
    return forests


def _forest(
    task: Performance, figure: Figure, names: Sequence[str], dropped: Collection[str]
) -> Forest:
    by_name = zip(names, task.by_site, strict=True)
    sites = {name: site for name, site in by_name if name not in dropped}
    reference = figure.chance or figure.ideal or 0
    measure = task.measure
    forest = Forest(
        task=measure.name,
        figure=figure.key,
        title=measure.title,
        name=figure.name,
        reference=reference,
        sites={name: site.figures[figure.key] for name, site in sites.items()},
        records={name: site.records for name, site in sites.items()},
        digits=digits_of(measure, figure.key),
        unit=unit_of(measure, figure.key),
        is_score=figure == measure.score,
    )
    if not (pooled := task.pooled[figure.key]):
        return forest
    return forest._replace(summary=pooled.summary, new_site=pooled.new_site, pooled=pooled.sites)


def _lines(forest: Forest) -> Iterator[dict[str, str | float | None]]:
    rows = [("site", site, estimate) for site, estimate in forest.sites.items()]
    summaries = [("summary", None, forest.summary), ("new site", None, forest.new_site)]
    for kind, site, estimate in (*rows, *summaries):
        ends = {end: getattr(estimate, end, None) for end in ("value", "low", "high")}
        yield {"task": forest.task, "figure": forest.figure, "kind": kind, "site": site, **ends}
