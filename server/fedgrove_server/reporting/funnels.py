"""A validation's funnel plots, and their table of each site's shrunk estimate."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.files.spreadsheet import write_table
from fedgrove_shared.metrics.calibration import BIAS
from fedgrove_shared.metrics.funnel import ALARM, WARNING, Funnel, FunnelPoint
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.performance import Performance
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.reporting.charts import axis_title
from fedgrove_shared.reporting.drawing import Chart, Drawing, plain
from fedgrove_shared.reporting.findings import unit_of

FUNNELS_FILE = "funnel.csv"
CURVE_POINTS = 200


class FunnelPlot(NamedTuple):
    measure: Measure
    funnel: Funnel
    sites: dict[str, FunnelPoint]

    @property
    def size_name(self) -> str:
        return "Records" if self.measure.in_the_large == BIAS else "Expected events"

    @property
    def heading(self) -> str:
        figure = self.measure.in_the_large
        return axis_title(figure.name, unit_of(self.measure, figure.key))

    def outliers(self, comparisons: int) -> list[str]:
        """Return the sites outside the outer limits, even after Bonferroni's correction."""
        least = max(ALARM, -ndtri(0.025 / comparisons))
        return [name for name, point in self.sites.items() if abs(point.deviate) > least]

    def place_of(self, point: FunnelPoint) -> str:
        """Say where a site lies in the funnel."""
        side = "above" if point.deviate > 0 else "below"
        for limit, name in ((ALARM, "99.8%"), (WARNING, "95%")):
            if abs(point.deviate) > limit:
                return f"{side} {name}"
        return "inside"

    def drawing(self) -> Drawing:
        figure = self.measure.in_the_large
        points = list(self.sites.values())
        sizes = np.array([point.size for point in points])
        values = np.array([point.value for point in points])
        ideal = figure.ideal or 0

        # The limits grow without bound towards 0, so the axis holds them only for a typical site.
        typical_limits = self.funnel.limits(np.median(sizes, keepdims=True), ALARM)
        held = np.concatenate([values, *typical_limits, [ideal]])
        margin = 0.1 * np.ptp(held)
        vertical = max(held.min() - margin, figure.limits[0]), held.max() + margin
        chart = Chart((0, 1.1 * sizes.max()), vertical, 340, 280)

        across = np.linspace(*chart.x, CURVE_POINTS + 1)[1:]
        lows, highs = self.funnel.limits(across, WARNING)
        chart.line(np.r_[across, across[::-1]], np.r_[highs, lows[::-1]], "area")
        for limit in self.funnel.limits(across, ALARM):
            inside = (chart.y[0] <= limit) & (limit <= chart.y[1])
            chart.line(across[inside], limit[inside], "guide")
        chart.line(chart.x, [ideal, ideal], "baseline")
        chart.line(chart.x, [self.funnel.centre] * 2, "curve")
        for point in points:
            chart.line([point.size] * 2, [point.value, point.shrunk.value], "whisker")
        chart.dots(sizes, [point.shrunk.value for point in points], 4, "ring")
        chart.dots(sizes, values)
        return chart.draw(self.size_name, self.heading, plain, plain)


def write_funnels(folder: Path, plan: Plan, tasks: Sequence[Performance]) -> list[FunnelPlot]:
    """Return a plot for each task that has a funnel."""
    plots = []
    for task in tasks:
        if task.funnel:
            sites = {plan.sites[position]: point for position, point in task.funnel.points.items()}
            plots.append(FunnelPlot(task.measure, task.funnel, sites))
    if plots:
        write_table(folder / FUNNELS_FILE, [line for plot in plots for line in _lines(plot)])
    return plots


def _lines(plot: FunnelPlot) -> Iterator[dict[str, str | float | None]]:
    for site, point in plot.sites.items():
        yield {
            "task": plot.measure.name,
            "figure": plot.measure.in_the_large.key,
            "site": site,
            "size": point.size,
            "value": point.value,
            "shrunk": point.shrunk.value,
            "low": point.shrunk.low,
            "high": point.shrunk.high,
            "place": plot.place_of(point),
        }
