"""Survival curves as a figure, and as a table at the study's horizons."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from fedgrove_server.explore.curves import Curve
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.support import Standing
from fedgrove_shared.reporting.drawing import LEFT, Chart, Drawing, percent, plain, rule, text

WIDTH = 340
HEIGHT = 250
SERIES = 4
"""The style sheet tells so many curves apart. Any more go on in further panels."""
LEGEND_ROW = 16
LEGEND_CHARACTERS = 36


def curve_panels(curves: Sequence[Curve], time_title: str) -> list[Drawing]:
    """Return one outcome's panels, on common axes, with one or more for each subgroup."""
    drawn = [curve for curve in curves if len(curve.times)]
    if not drawn:
        return []
    across = (min(curve.times[0] for curve in drawn), max(curve.times[-1] for curve in drawn))
    top = min(1.05 * max(curve.risks.max() for curve in drawn), 1)
    panels = []
    for subgroup, members in groupby(drawn, attrgetter("subgroup")):
        together = list(members)
        for first in range(0, len(together), SERIES):
            chart = Chart(across, (0, top), WIDTH, HEIGHT)
            panel = _panel(chart, together[first : first + SERIES], time_title)
            panels.append(panel.titled(subgroup) if subgroup else panel)
    return panels


def horizon_rows(curve: Curve, horizons: Sequence[float]) -> Iterator[Line]:
    """Yield the curve's line at its start and at each horizon, or why there is none."""
    lines = {line["time"]: line for line in curve.lines()}
    if not len(curve.times):
        yield lines[None]
        return
    start = float(curve.times[0])
    unfollowed: Line = {"at_risk": None, "risk": None, "note": Standing.NOT_FOLLOWED.note}
    yield lines[start]
    for horizon in horizons:
        if horizon > start:
            yield lines.get(horizon, unfollowed | {"time": horizon})


def _panel(chart: Chart, curves: Sequence[Curve], time_title: str) -> Drawing:
    """Draw each curve in its 95% band, with a legend below the axes."""
    legend = []
    down = HEIGHT
    for series, curve in enumerate(curves):
        risks, lows, highs = curve.risks.T
        chart.marks.append(f'<g class="series-{series}">')
        chart.line(np.r_[curve.times, curve.times[::-1]], np.r_[highs, lows[::-1]], "area")
        chart.line(curve.times, risks, "curve")
        chart.marks.append("</g>")
        if curve.group:
            key = rule(LEFT, down + 8, LEFT + 26, down + 8, "curve")
            legend.append(f'<g class="series-{series}">{key}</g>')
        for words in textwrap.wrap(curve.group, LEGEND_CHARACTERS):
            legend.append(text(LEFT + 32, down + 12, words, "start"))
            down += LEGEND_ROW
    axes = chart.draw(time_title, "Had the event", plain, percent)
    return Drawing(WIDTH, down, [*axes.marks, *legend])
