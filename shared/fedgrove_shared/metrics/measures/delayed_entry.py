"""A time to an event under delayed entry: figures that compare only those at risk at one time.

People who enter late have already been spared, and a row's predictors may hold for only part of
the time. So the Brier score, the calibration slope and the mean predicted risk are left out. What
remains is valid in either case: C among those at risk, the product-limit curve, and observed ÷
expected events, where a row expects its hazard over the time for which it was at risk.

The sums are the people at risk and the events, in each cell of time and at each knot. Within a
cell, time at risk is measured in the model's hazard, and not by the calendar. Where events are
found only at visits, it is then those at risk at the visit who count.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.metrics.accuracy import BRIER
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.calibration import (
    EXPECTED_RISK,
    OBSERVED_EXPECTED,
    OBSERVED_RISK,
    RISK_SLOPE,
)
from fedgrove_shared.metrics.discrimination import C
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.follow_up import AtRisk
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.measure import Predicted, as_rows, at_knots, dense, joined
from fedgrove_shared.metrics.measures.survival import (
    Horizon,
    Survival,
    TimeToEvent,
    spell_fields,
    tie_cells,
    tie_tally,
    untied_share,
)
from fedgrove_shared.privacy.knots import Knots

AT_RISK_GAIN = 0.55
EVENT_GAIN = 0.65
HEADCOUNT_GAIN = 0.3
EXPECTED_GAIN = 0.15
"""With these, a person's term has a length within 1, unless they expect two events or more."""
CALENDAR_SHARE = 1e-6
"""The clock runs this much by the calendar too, so that it never stops where the hazard is 0."""

RISK_BY_HORIZON = replace(OBSERVED_RISK, definition=lambda sample: sample.risk_by(sample.horizon))
NO_MEAN_RISK = replace(EXPECTED_RISK, definition=lambda sample: None)


class DelayedEntryMeasure(TimeToEvent, Protocol):
    """A survival outcome with `entry` provides these too."""

    @property
    def edges(self) -> Floats: ...

    def spells(self, values: Floats) -> Spells: ...

    def cell_hazards(self, linear: Floats, nuisance: Floats) -> Floats: ...

    def expected_events(
        self, spells: Spells, linear: Floats, nuisance: Floats, times: Floats
    ) -> Floats: ...


@dataclass(frozen=True)
class HorizonAtRisk(Horizon):
    family: DelayedEntryMeasure

    figures: ClassVar[tuple[Figure, ...]] = (RISK_BY_HORIZON, NO_MEAN_RISK, OBSERVED_EXPECTED)
    template: ClassVar[str] = "at_risk.html"
    what: ClassVar[str] = "time at risk and events by band of risk, and the events expected"
    most_groups: ClassVar[int] = 0
    exact_cells: ClassVar[int] = 60
    is_yes_or_no: ClassVar[bool] = False

    def size(self, bins: Bins) -> int:
        table = self._statuses * (len(bins.edges) - 1) * bins.knots
        return table + tie_cells(bins) + len(self.measured_times) + 1

    def tally(self, rows: Predicted, bins: Bins) -> Tally:
        spells = self.family.spells(rows.values)
        edges = np.array(bins.edges)
        cells = len(edges) - 1
        exposed = spells.exposed(edges)
        entry, time, ends = (
            self._clock(times, rows.nuisance) for times in (exposed.entry, exposed.time, edges)
        )
        at_risk = Spells(entry, time, spells.status).shares(ends) * AT_RISK_GAIN / math.sqrt(cells)
        has_ended = (spells.status != CENSORED) & (edges[0] < spells.time)
        has_ended &= spells.time <= edges[-1]
        endings = (spells.status - EVENT).clip(0) * cells + Knots(edges[1:-1]).locate(spells.time)
        ended = Tally(endings[:, None], EVENT_GAIN * has_ended[:, None])
        expected = np.diff(self._expected(spells, rows), prepend=0) * rows.weights[:, None]
        is_first = spells.earliest(rows.people) & (rows.weights > 0)
        return joined(
            at_knots(*dense(at_risk), rows, bins),
            at_knots(ended, len(self.family.causes) * cells, rows, bins),
            tie_tally(spells.time, spells.status * has_ended, rows, bins),
            dense(np.column_stack([EXPECTED_GAIN * expected, HEADCOUNT_GAIN * is_first])),
        )

    def from_rows(self, rows: Predicted) -> AtRisk:
        rows = rows.judged
        spells = self.family.spells(rows.values)
        start = self.family.start(rows.nuisance)
        design = rows.design
        expected = map(design.total, self._expected(spells, rows).T)
        headcount = design.total(spells.earliest(rows.people) / rows.weights)
        # Nothing is expected before the start, so no event before it is counted either.
        spells = spells._replace(status=np.where(spells.time > start, spells.status, CENSORED))
        return AtRisk(
            design=design,
            scores=rows.scores,
            strata=rows.folds,
            headcount=headcount,
            **self._expectations(list(expected), rows.nuisance),
            **spell_fields(spells, self.time),
        )

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> AtRisk:
        """Each cell's people become spells that span it, and end as they did or are censored."""
        edges = np.array(bins.edges)
        spans = len(self.measured_times)
        table, ties, by_span, (heads,) = np.split(
            sums, [-tie_cells(bins) - spans - 1, -spans - 1, -1]
        )
        at_risk_gain = AT_RISK_GAIN / math.sqrt(len(edges) - 1)
        mixing = np.eye(self._statuses) / EVENT_GAIN
        mixing[CENSORED] = -1 / EVENT_GAIN
        mixing[CENSORED, CENSORED] = 1 / at_risk_gain
        table = table.reshape(self._statuses, -1, bins.knots)
        design, (status, cells, places) = as_rows(table, noise, bins, mixing)

        def noisy_total(total: float, count: int, gain: float) -> Linearised:
            deviation = math.sqrt(count * noise) / gain
            return Linearised(total / gain, np.zeros(len(status)), design, deviation)

        expected = [
            noisy_total(total, count, EXPECTED_GAIN)
            for count, total in enumerate(by_span.cumsum(), start=1)
        ]
        return AtRisk(
            design=design,
            scores=bins.scores[places],
            headcount=noisy_total(heads, 1, HEADCOUNT_GAIN),
            at_risk_noise=bins.knots * noise / at_risk_gain**2,
            untied=untied_share(ties, noise),
            **self._expectations(expected, nuisance),
            **spell_fields(Spells(edges[cells], edges[cells + 1], status), self.time),
        )

    def _expected(self, spells: Spells, rows: Predicted) -> Floats:
        """Return rows × `measured_times`: the events that each row expects by then."""
        times = np.array(self.measured_times)
        return np.nan_to_num(self.family.expected_events(spells, rows.linear, rows.nuisance, times))

    def _expectations(self, expected: list[Linearised], nuisance: Floats) -> dict[str, Any]:
        """Return the fields of an `AtRisk` that come from the model."""
        start = self.family.start(nuisance)
        blank = self.family.blank_horizons(nuisance)
        by_time = zip(self.measured_times, expected, strict=True)
        return {
            "start": start,
            "latest_start": self.family.edges[self.family.edges > start][0],
            "expected_by": {time: total for time, total in by_time if time not in blank},
        }

    def _clock(self, times: Floats, nuisance: Floats) -> Floats:
        """Return a reading for each time, which runs as the hazard does within each interval."""
        edges = self.family.edges
        hazards = self.family.cell_hazards(np.zeros((1, len(self.family.ends))), nuisance)[0]
        steps = hazards.clip(0) + CALENDAR_SHARE * np.diff(edges) / edges[-1]
        return Knots(edges).interpolate(times, np.concatenate([[0], steps.cumsum()]))


@dataclass(frozen=True)
class SurvivalAtRisk(HorizonAtRisk, Survival):
    figures: ClassVar[tuple[Figure, ...]] = (C, OBSERVED_EXPECTED, RISK_SLOPE, BRIER)
    """The last two are never defined. They keep the keys that every survival outcome has."""
    horizon_type: ClassVar[type[Horizon]] = HorizonAtRisk

    @property
    def earlier(self) -> tuple[Horizon, ...]:
        return ()
