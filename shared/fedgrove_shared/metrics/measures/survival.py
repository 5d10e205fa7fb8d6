"""A time to an event: C, the observed curve, and the risk by each horizon as a yes or no.

The sums are a `life_table` for each knot of the predicted risk. They are made from the raw times
and statuses, whatever labels the model was fitted to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.metrics.accuracy import BRIER
from fedgrove_shared.metrics.bins import Bins, round_edges
from fedgrove_shared.metrics.calibration import (
    EXPECTED_RISK,
    OBSERVED_EXPECTED,
    OBSERVED_RISK,
    RISK_SLOPE,
)
from fedgrove_shared.metrics.discrimination import AUC, C, harrells_c
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.follow_up import FollowUp, Timeline
from fedgrove_shared.metrics.intervals import rising
from fedgrove_shared.metrics.linearised import Ratio
from fedgrove_shared.metrics.measures.classification import (
    USUAL_LOG_ODDS,
    log_odds,
    risk_corrections,
)
from fedgrove_shared.metrics.measures.measure import (
    Curve,
    Measure,
    Outlook,
    Plots,
    Predicted,
    as_rows,
    at_knots,
    joined,
)
from fedgrove_shared.metrics.samples import Correction, Points, Sample
from fedgrove_shared.privacy.knots import Knots

MAX_HORIZONS = 12
"""With more, an even choice of them is measured."""
MAX_KNOTS = 129
"""Each has a whole life table."""
CURVE_POINTS = 25
"""A curve is read at about so many times."""
SUBCELLS = 4
TIE_GAIN = 0.3
TABLE_GAIN = math.sqrt(1 - TIE_GAIN**2)


class TimeToEvent(Protocol):
    """A survival outcome provides these."""

    def time_words(self, time: float) -> str: ...

    @property
    def horizons(self) -> tuple[float, ...]: ...

    @property
    def causes(self) -> tuple[str, ...]: ...

    @property
    def ends(self) -> Floats: ...

    def follow_up(self, values: Floats) -> tuple[Floats, Ints]: ...

    def risks(self, linear: Floats, nuisance: Floats, times: Floats) -> Floats: ...

    def start(self, nuisance: Floats) -> float: ...

    def blank_horizons(self, nuisance: Floats) -> tuple[float, ...]: ...


@dataclass(frozen=True)
class Horizon(Measure):
    """Did the event come by some time? Its scores are the log-odds of the predicted risk."""

    family: TimeToEvent
    time: float

    figures: ClassVar[tuple[Figure, ...]] = (
        AUC,
        OBSERVED_RISK,
        EXPECTED_RISK,
        OBSERVED_EXPECTED,
        RISK_SLOPE,
        BRIER,
    )
    observed: ClassVar[Figure] = OBSERVED_RISK
    accuracy: ClassVar[Figure] = BRIER
    template: ClassVar[str] = "follow_up.html"
    what: ClassVar[str] = "people by band of risk and by when and how follow-up ended"
    most_groups: ClassVar[int] = 5
    noisy_cells: ClassVar[int] = 4
    """With noise, time is cut into about so many cells, which is enough to allow for censoring."""
    exact_cells: ClassVar[int] = 400

    @property
    def measured_times(self) -> tuple[float, ...]:
        """Return the horizons that are measured, up to this one."""
        times = life_table.evenly_chosen(self.family.horizons, MAX_HORIZONS)
        return tuple(float(time) for time in times if time <= self.time)

    @property
    def noise_factor(self) -> float:
        return math.sqrt(self.noisy_cells)

    def is_known(self, values: Floats) -> Flags:
        return ~np.isnan(self.family.follow_up(values)[0])

    def answers(self, values: Floats) -> Flags:
        time, status = self.family.follow_up(values)
        is_yes = (status == EVENT) & (time <= self.time)
        is_lost = (status == CENSORED) & (time < self.time)
        return np.column_stack([~is_yes & ~is_lost, is_yes])

    def counts(self, classes: Floats) -> tuple[float, float]:
        """The events are those of the intervals that begin before its time."""
        intervals = 1 + int(np.searchsorted(self.family.ends, self.time))
        return classes[0].sum(), classes[:intervals, 1].sum()

    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        return log_odds(self.family.risks(linear, nuisance, np.array([self.time]))[:, 0])

    def score_range(self, nuisance: Floats) -> tuple[float, float]:
        return USUAL_LOG_ODDS

    def bins(self, outlook: Outlook, knots: int, *, is_exact: bool) -> Bins:
        cells = min(knots, self.exact_cells) if is_exact else max(self.noisy_cells, knots)
        edges = round_edges(self.family.start(outlook.nuisance), self.measured_times, cells)
        knots = min(knots, MAX_KNOTS)
        return super().bins(outlook, knots, is_exact=is_exact).model_copy(update={"edges": edges})

    def size(self, bins: Bins) -> int:
        return self._statuses * len(bins.edges) * bins.knots + tie_cells(bins) + 1

    def tally(self, rows: Predicted, bins: Bins) -> Tally:
        """Exact sums have short cells, and each time is put at the end of its own. Times that are
        tied then stay so. In the long cells of noisy sums, the actuarial method is the nearer."""
        time, status = self.family.follow_up(rows.values)
        edges = np.array(bins.edges)
        counted_at = time
        if bins.is_exact:
            cell_ends = np.append(edges, np.inf)[Knots(edges).locate(time)]
            counted_at = np.where(time <= edges[-1], cell_ends, time)
        cells, shares = life_table.tally(counted_at, status, edges)
        table = at_knots(Tally(cells, TABLE_GAIN * shares), self._statuses * len(edges), rows, bins)
        return joined(table, tie_tally(time, status, rows, bins), risk_corrections(rows, bins))

    def from_rows(self, rows: Predicted) -> FollowUp:
        rows = rows.judged
        time, status = self.family.follow_up(rows.values)
        spells = Spells(np.full(len(time), -np.inf), time, status)
        return FollowUp(
            design=rows.design,
            scores=rows.scores,
            strata=rows.folds,
            is_predicted=self.time not in self.family.blank_horizons(rows.nuisance),
            **spell_fields(spells, self.time),
        )

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> FollowUp:
        """An event is at the end of its cell, and censoring at the start of the cell it is in."""
        edges = np.array(bins.edges)
        table, ties, (correction,) = np.split(sums, [-tie_cells(bins) - 1, -1])
        table = table.reshape(self._statuses, len(edges), bins.knots)
        possible = np.ones((*table.shape[:2], 1), bool)
        possible[EVENT:, -1] = False
        mixing = np.eye(self._statuses) / TABLE_GAIN
        design, (status, cells, places) = as_rows(table, noise, bins, mixing, possible)
        time = edges[np.where(status == CENSORED, cells, cells + 1)]
        return FollowUp(
            design=design,
            scores=bins.scores[places],
            knots=bins.knots,
            correction=Correction(correction, noise),
            is_predicted=self.time not in self.family.blank_horizons(nuisance),
            untied=untied_share(ties, noise),
            **spell_fields(Spells(np.full(len(time), -np.inf), time, status), self.time),
        )

    def concordance(self, sample: Sample) -> Ratio:
        assert isinstance(sample, FollowUp)
        return harrells_c(sample)

    @property
    def _statuses(self) -> int:
        return 1 + len(self.family.causes)


@dataclass(frozen=True)
class Survival(Horizon):
    """The whole outcome. Its `time` is the last horizon, by whose risk it ranks people."""

    figures: ClassVar[tuple[Figure, ...]] = (C, AUC, OBSERVED_EXPECTED, RISK_SLOPE, BRIER)
    noisy_cells: ClassVar[int] = 8
    horizon_type: ClassVar[type[Horizon]] = Horizon

    @cached_property
    def horizons(self) -> tuple[Horizon, ...]:
        return tuple(
            self.horizon_type(
                name=life_table.named(self.name, time),
                outcome=self.outcome,
                title=f"{self.title} by {self.family.time_words(time)}",
                columns=(self.family.horizons.index(time),),
                family=self.family,
                time=time,
            )
            for time in self.measured_times
        )

    @property
    def earlier(self) -> tuple[Horizon, ...]:
        return self.horizons[:-1]

    def at_horizon(
        self, horizon: Measure, whole: Sample, separate: Sample | None
    ) -> tuple[Sample, Sample]:
        """The whole outcome's life table has the least noise, so it gives every observed risk."""
        assert isinstance(horizon, Horizon) and isinstance(whole, FollowUp)
        if isinstance(separate, FollowUp):
            return separate, whole.with_mean_risk_of(separate)
        until = whole if horizon.time == self.time else whole.until(horizon.time)
        return until, until

    def plots(self, sample: Sample, groups: Sequence[Points]) -> Plots:
        assert isinstance(sample, FollowUp)
        curves = (self._curve(group) for group in groups if isinstance(group, FollowUp))
        return Plots(
            incidence=self._curve(sample),
            incidence_by_risk=tuple(curve for curve in curves if curve),
            start=sample.start,
        )

    def _curve(self, sample: FollowUp) -> Curve | None:
        """It is read at the horizons and at the last times seen before some round ones, for as
        long as enough people are at risk."""
        seen = sample.timeline.times
        wanted = round_edges(sample.start, self.measured_times, CURVE_POINTS)[1:]
        latest = seen[seen.searchsorted(wanted, "right").clip(1) - 1]
        horizons = (time for time in self.measured_times if time > sample.start)
        times = sorted({*horizons, *latest[(latest > sample.start) & (latest < self.time)]})
        risks = []
        for time in times:
            if not (risk := self.observed.estimate(sample.risk_by(time))):
                break
            risks.append(risk)
        if not risks:
            return None
        times = times[: len(risks)]
        weighted = sample.design.weights * sample.outcomes
        events = (float(weighted @ (sample.spells.time <= time)) for time in times)
        return Curve(tuple(times), tuple(rising(risks)), tuple(events), sample.people.value)


def spell_fields(spells: Spells, horizon: float) -> dict[str, Any]:
    """Return the fields of a `FollowUp` that follow from its spells and its horizon."""
    had_event = (spells.status == EVENT) & (spells.time <= horizon)
    return {
        "spells": spells,
        "timeline": Timeline.of(spells),
        "horizon": horizon,
        "outcomes": had_event.astype(float),
        "sizes": np.ones(len(had_event)),
    }


def tie_cells(bins: Bins) -> int:
    return SUBCELLS * (len(bins.edges) - 1)


def tie_tally(time: Floats, status: Ints, rows: Predicted, bins: Bins) -> tuple[Tally, int]:
    """Return, for `joined`, the events in each of `SUBCELLS` equal parts of every cell."""
    edges = np.array(bins.edges)
    time = np.nan_to_num(time)
    position = Knots(edges).interpolate(time, SUBCELLS * np.arange(len(edges), dtype=float))
    parts = (np.ceil(np.nan_to_num(position)) - 1).clip(0, tie_cells(bins) - 1).astype(np.int64)
    is_counted = (status == EVENT) & (edges[0] <= time) & (time <= edges[-1])
    amounts = TIE_GAIN * is_counted * rows.weights
    return Tally(parts[:, None], amounts[:, None]), tie_cells(bins)


def untied_share(ties: Floats, noise: float) -> float:
    """Return the share of the pairs of events in one cell whose times differ.

    Two tied events are always in one part of their cell. Two others are so once in `SUBCELLS`.
    """
    events = ties.reshape(-1, SUBCELLS) / TIE_GAIN
    # Each event is paired with itself once, and so is the noise in each sum.
    with_itself = events.sum() + events.size * noise / TIE_GAIN**2
    in_one_cell = (events.sum(axis=1) ** 2).sum() - with_itself
    in_one_part = (events**2).sum() - with_itself
    if in_one_cell <= 0:
        return 1.0
    return float(np.clip((1 - in_one_part / in_one_cell) / (1 - 1 / SUBCELLS), 0, 1))
