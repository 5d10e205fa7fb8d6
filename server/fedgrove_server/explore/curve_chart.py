"""Survival curves as a figure, and as a table at the study's horizons."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np

from fedgrove_server.explore import vocabulary
from fedgrove_server.explore.curves import Curve
from fedgrove_server.explore.figures import Figure, Measure, measure_of
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.listings import Entry, Listing, reasons
from fedgrove_server.explore.support import Standing
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.cells import shown
from fedgrove_shared.reporting.drawing import LEFT, Chart, Drawing, percent, plain, rule, text
from fedgrove_shared.reporting.table import Row
from fedgrove_shared.study.definition import Study

WIDTH = 340
HEIGHT = 250
SERIES = 4
"""The style sheet tells so many curves apart. Any more go on in further panels."""
LEGEND_ROW = 16
LEGEND_CHARACTERS = 36


@dataclass(frozen=True)
class CurveSet:
    """These are all the curves of one outcome."""

    study: Study
    name: str
    curves: Sequence[Curve]

    @property
    def outcome(self) -> SurvivalOutcome:
        outcome = self.study.outcomes[self.name]
        assert isinstance(outcome, SurvivalOutcome)
        return outcome

    @property
    def measure(self) -> Measure:
        return measure_of(self.study, self.name, "risk")

    @property
    def subject(self) -> str:
        """Return what is drawn, such as "risk of death"."""
        return f"{self.measure.name} of {vocabulary.phrase(self.study, self.name)}"

    @property
    def caption(self) -> str:
        method = "one minus the Kaplan-Meier estimate"
        if competing := self.outcome.competing:
            event = vocabulary.phrase(self.study, competing)
            method = f"the Aalen-Johansen cumulative incidence, with a competing event ({event})"
        return (
            f"The {self.subject} over time, as {method}. It is not adjusted for any variable. "
            "Bands are 95% intervals at each time."
        )

    def panels(self) -> list[Drawing]:
        """Return the panels, on common axes, with one or more for each subgroup."""
        drawn = [curve for curve in self.curves if len(curve.times)]
        if not drawn:
            return []
        across = (min(curve.times[0] for curve in drawn), max(curve.times[-1] for curve in drawn))
        top = min(1.05 * max(curve.risks.max() for curve in drawn), 1)
        time_title = f"Time ({self.outcome.unit or self.outcome.time})"
        risk_title = vocabulary.capitalised(self.subject)
        panels = []
        for subgroup, members in groupby(drawn, attrgetter("subgroup_words")):
            together = list(members)
            for first in range(0, len(together), SERIES):
                chart = Chart(across, (0, top), WIDTH, HEIGHT)
                panel = _panel(chart, together[first : first + SERIES], time_title, risk_title)
                panels.append(panel.titled(subgroup) if subgroup else panel)
        return panels

    def figure(self, line: Line) -> Figure:
        return Figure.of(self.measure, line, "risk")

    def horizon_lines(self, curve: Curve) -> list[Line]:
        """Return the curve's line at its start and at each horizon, or why there is none."""
        lines = {line["time"]: line for line in curve.lines()}
        if not len(curve.times):
            return [lines[None]]
        start = float(curve.times[0])
        unfollowed: Line = {"at_risk": None, "risk": None, "note": Standing.NOT_FOLLOWED.note}
        later = [horizon for horizon in self.outcome.horizons if horizon > start]
        return [lines[start], *(lines.get(time, unfollowed | {"time": time}) for time in later)]

    def rows(self) -> list[Row]:
        """Return the time, the number at risk and the risk. A curve's start has no risk to give."""
        rows = []
        for curve in self.curves:
            for position, line in enumerate(self.horizon_lines(curve)):
                time = line["time"]
                at_risk = line["at_risk"]
                is_start = position == 0 and time is not None
                entries = [
                    None if time is None else shown(self.outcome.time_words(float(time)), time),
                    None if at_risk is None else shown(f"{at_risk:,.0f}", at_risk),
                    None if is_start else self.figure(line).cell,
                ]
                rows.append(Row(entries, _group_words(curve)))
        return rows

    @property
    def note(self) -> str:
        remarks = []
        if self.outcome.entry:
            remarks.append(
                f"A {self.measure.name} is for someone free of the event at their group's first "
                "time. Groups whose first times differ cannot be compared by it."
            )
        noted = [
            (_group_words(curve) or "Everyone", str(line["note"]))
            for curve in self.curves
            for line in self.horizon_lines(curve)
        ]
        return " ".join([*remarks, *reasons(noted)])

    def period(self, curve: Curve, end: float) -> str:
        """Return "by 90 days", or under delayed entry "from 30 days to 90 days"."""
        words = self.outcome.time_words
        if start := float(curve.times[0]):
            return f"from {_time(words(start), self.outcome)} to {words(end)}"
        return f"by {_time(words(end), self.outcome)}"

    def ends(self) -> Listing:
        """Return each curve's last figure."""
        entries = []
        for curve in self.curves:
            *_, last = curve.lines()
            period = self.period(curve, curve.times[-1]) if len(curve.times) else ""
            entries.append(Entry((_group_words(curve) or "Everyone", period), self.figure(last)))
        caption = f"The unadjusted {self.subject}"
        return Listing("curves", caption, ("Group", "Time"), self.measure.heading, entries)


def _time(words: str, outcome: SurvivalOutcome) -> str:
    """A time with no unit would read as a bare number, so it is called a time."""
    return words if outcome.unit else f"time {words}"


def _group_words(curve: Curve) -> str:
    return "; ".join(filter(None, (curve.subgroup_words, curve.group_words)))


def _panel(chart: Chart, curves: Sequence[Curve], time_title: str, risk_title: str) -> Drawing:
    """Draw each curve in its 95% band, with a legend below the axes."""
    legend = []
    down = HEIGHT
    for series, curve in enumerate(curves):
        risks, lows, highs = curve.risks.T
        chart.marks.append(f'<g class="series-{series}">')
        chart.line(np.r_[curve.times, curve.times[::-1]], np.r_[highs, lows[::-1]], "area")
        chart.line(curve.times, risks, "curve")
        chart.marks.append("</g>")
        if curve.group_words:
            key = rule(LEFT, down + 8, LEFT + 26, down + 8, "curve")
            legend.append(f'<g class="series-{series}">{key}</g>')
        for words in textwrap.wrap(curve.group_words, LEGEND_CHARACTERS):
            legend.append(text(LEFT + 32, down + 12, words, "start"))
            down += LEGEND_ROW
    axes = chart.draw(time_title, risk_title, plain, percent)
    return Drawing(WIDTH, down, [*axes.marks, *legend])
