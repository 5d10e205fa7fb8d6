"""A time to an event under delayed entry: figures that compare only those at risk at one time.

People who enter late have already been spared, and a row's predictors may hold for only part of
the time. So there is no fixed cohort in which to count who had the event by a horizon, and the
Brier score, the calibration slope and the mean predicted risk are left out. What remains is valid
in either case:

- C: the chance that someone with the event outranks another who was at risk at that time.
- Observed ÷ expected events, where a row expects its hazard over the time for which it was at risk.
- The observed curve: the product-limit estimate, from each cell's events over those exposed in it.

Within a cell, time at risk is measured in the model's hazard, and not by the calendar. Where events
are found only at visits, it is then those at risk at the visit who count.

Events are a counting process, so sampling variances are those of Poisson counts given who was at
risk.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import EVENT, incidence
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.follow_up import (
    MAX_TABLES,
    Curve,
    FollowUp,
    Horizon,
    TimeToEvent,
    horizon_headlines,
)
from fedgrove_shared.outcomes.measures.measure import (
    MAX_KNOTS,
    Frame,
    Headlines,
    Performance,
    least_count,
    mutual_training,
)
from fedgrove_shared.outcomes.measures.places import nearest_knots, outranking
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.small_counts import well_spaced

IN_TIME, IN_EVENT, IN_HEADCOUNT, IN_EXPECTED = 0.55, 0.65, 0.3, 0.15
"""What each part of a person's term is multiplied by. Its length is then within 1, unless the
person expects about three events or more."""


class DelayedEntry(TimeToEvent, Protocol):
    """What this needs of a survival outcome."""

    @property
    def edges(self) -> Floats: ...

    def spells(self, values: Floats) -> Spells: ...

    def start(self, nuisance: Floats) -> float: ...

    def cell_hazards(self, linear: Floats, nuisance: Floats) -> Floats: ...

    def expected_events(
        self, spells: Spells, linear: Floats, nuisance: Floats, times: Floats
    ) -> Floats: ...


class _Sums(NamedTuple):
    at_risk: Floats
    """Knots × cells: the mean number of people who are `Spells.exposed`."""
    events: Floats
    """Knots × causes × cells."""
    expected: Floats
    """Events, from each horizon to the next."""
    people: float
    at_risk_noise: float
    event_noise: float
    """The variances of the noise in one entry of the first two."""


@dataclass(frozen=True, kw_only=True)
class AtRiskPerformance(Performance):
    horizons: tuple[Horizon, ...]
    competing: bool
    curve: Curve | None
    start: float
    """The time from which both predicted and observed risks are counted."""

    @property
    def has_blank_horizon(self) -> bool:
        return self.horizons[0].time <= self.start

    def headlines(self) -> Headlines:
        """With the keys of any survival outcome, and observed ÷ expected by the last horizon."""
        name = self.measure.name
        ratio = self.horizons[-1].observed_expected
        overall = {"c": self.score, "brier": None, "slope": None, "observed_expected": ratio}
        return {name: overall} | horizon_headlines(name, self.horizons)


@dataclass(frozen=True)
class AtRisk(FollowUp):
    family: DelayedEntry

    template: ClassVar[str] = "at_risk.html"
    what: ClassVar[str] = "time at risk and events by band of risk, and the events expected"

    def size(self, knots: int) -> int:
        return min(knots, MAX_TABLES) * self._knot_size(knots) + len(self.horizons) + 1

    def tally(self, rows: Scored, frame: Frame) -> Tally:
        spells = self.family.spells(rows.values)
        edges = self._edges_from_start(frame)
        risks = self.ranking(rows.linear, frame.nuisance)
        scored = ~np.isnan(risks)
        weights = rows.weights * scored
        count = min(frame.knots, MAX_TABLES)
        knots, shares = nearest_knots(self.standardised(risks, frame), weights, count)

        causes = range(EVENT, EVENT + len(self.family.causes))
        exposed = spells.exposed(edges)
        entry, time, ends = (self._clock(t, frame) for t in (exposed.entry, exposed.time, edges))
        at_risk = Spells(entry, time, spells.status).shares(ends)
        at_risk *= IN_TIME / np.sqrt(len(edges) - 1)
        in_table = np.hstack(
            [at_risk, *(IN_EVENT * spells.events(edges, cause) for cause in causes)]
        )
        width = in_table.shape[1]
        shape = len(weights), 2 * width
        table_cells = (width * knots[..., None] + np.arange(width)).reshape(shape)
        table_amounts = (shares[..., None] * in_table[:, None]).reshape(shape)

        by_horizon = self.family.expected_events(spells, rows.linear, frame.nuisance, self.horizons)
        expected = np.nan_to_num(np.diff(by_horizon, prepend=0)) * weights[:, None]
        heads = spells.earliest(rows.persons) & scored
        totals = np.column_stack([IN_EXPECTED * expected, IN_HEADCOUNT * heads])
        total_cells = np.broadcast_to(count * width + np.arange(totals.shape[1]), totals.shape)
        return Tally(np.hstack([table_cells, total_cells]), np.hstack([table_amounts, totals]))

    def pairs(self, values: Floats) -> Floats:
        """In each cell, those with the event are set against the rows at risk as it ends."""
        spells = self.family.spells(values)
        edges = self.edges(MAX_KNOTS)
        events = spells.events(edges, EVENT)
        at_risk = (spells.entry[:, None] < edges[1:]) & (edges[1:] <= spells.time[:, None])
        return np.array([(at_risk & ~events).T, events.T], float)

    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        counts = self._read(sums, noise, frame)
        events = counts.events[:, 0]
        # Of two events in one cell, the later was at risk at the earlier, unless they are tied.
        gone = (1 + self._tied_shares(frame)) / 2
        at_risk = counts.at_risk - gone * events - (1 - gone) * counts.events[:, 1:].sum(axis=1)
        pairs = events.sum(axis=0) @ at_risk.sum(axis=0)
        if events.sum() < least_count(counts.event_noise * events.size) or pairs < MIN_COUNT**2:
            return None
        order = outranking(len(events))
        value = (events * (order @ at_risk)).sum() / pairs
        # The derivatives of C by each count.
        by_events = (order - value) @ at_risk / pairs
        by_at_risk = (order - value).T @ events / pairs
        sampling = max((events * by_events**2).sum(), 1 / events.sum() ** 2)
        sampling *= mutual_training((value - 0.5) ** 2 * 12 * events.sum())
        added = counts.event_noise * ((by_events - gone * by_at_risk) ** 2).sum()
        added += counts.at_risk_noise * (by_at_risk**2).sum()
        return Estimate.around(value, sampling + added)

    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        return None

    def performance(self, sums: Floats, noise: float, frame: Frame) -> AtRiskPerformance:  # type: ignore[override]
        counts = self._read(sums, noise, frame)
        edges = self._edges_from_start(frame)
        # The model knows its start only to within one of its own cells.
        latest_start = self.family.edges[self.family.edges > edges[0]][0]
        curve = _observed_curve(counts, edges, latest_start)
        shown = self._shown_times(counts, edges, frame)
        points = zip(curve.times.tolist(), curve.risks, strict=True)
        observed_by = {time: risk for time, risk in points if time in shown}
        curve = Curve(np.array([*observed_by]), (*observed_by.values(),))
        horizons = []
        for spans, time in enumerate(self.horizons.tolist(), start=1):
            events = counts.events[:, 0, (edges[:-1] < edges[1:]) & (edges[1:] <= time)]
            event_noise = counts.event_noise * events.size
            expected = counts.expected[:spans].sum()
            if events.sum() < least_count(event_noise) or time not in shown:
                horizons.append(Horizon(time))
                continue
            ratio = event_ratio(events.sum(), expected, event_noise, spans * noise / IN_EXPECTED**2)
            horizons.append(Horizon(time, observed_by.get(time), observed_expected=ratio))
        return AtRiskPerformance(
            measure=self,
            records=counts.people,
            events=counts.events[:, 0].sum(),
            score=self.score(sums, noise, frame),
            horizons=tuple(horizons),
            competing=len(self.family.causes) > 1,
            curve=curve if any(horizon.observed for horizon in horizons) else None,
            start=float(edges[0]),
        )

    def _clock(self, times: Floats, frame: Frame) -> Floats:
        """A typical row's cumulative hazard by each time."""
        hazards = self.family.cell_hazards(frame.middle[None], frame.nuisance)[0]
        return Knots(self.family.edges).interpolate(times, np.r_[0, hazards.clip(0).cumsum()])

    def _tied_shares(self, frame: Frame) -> Floats:
        """For each cell, the chance that two of its events fall in one of the model's cells."""
        edges = self._edges_from_start(frame)
        ends = self._clock(edges, frame)
        cells = Spells(ends[:-1], ends[1:], np.zeros(len(edges) - 1, np.int64))
        model_ends = self._clock(self.family.edges, frame)
        pieces = cells.shares(model_ends) * np.diff(model_ends)
        tied: Floats = ((pieces / np.diff(ends).clip(1e-300)[:, None]) ** 2).sum(axis=1)
        return tied

    def _shown_times(self, counts: _Sums, edges: Floats, frame: Frame) -> set[float]:
        """To hide small counts, no two edges at which figures are shown are a few events apart."""
        if not frame.hides_small_counts:
            return set(edges.tolist())
        events = np.r_[0, counts.events[:, 0].sum(axis=0).cumsum()]
        horizons = np.flatnonzero(np.isin(edges, self.horizons))
        ends = np.array([[0], [counts.people]])
        return set(edges[well_spaced(events[:, None], ends, first=horizons[::-1])].tolist())

    def _edges_from_start(self, frame: Frame) -> Floats:
        """As many as `edges`. Up to a horizon that comes before the start, cells are empty."""
        cells = (len(self.edges(frame.knots)) - 1) // len(self.horizons)
        ends = np.maximum(np.r_[0, self.horizons], self.family.start(frame.nuisance))
        spans = (np.linspace(start, end, cells + 1)[1:] for start, end in pairwise(ends))
        return np.concatenate([ends[:1], *spans])

    def _knot_size(self, knots: int) -> int:
        return (1 + len(self.family.causes)) * (len(self.edges(knots)) - 1)

    def _read(self, sums: Floats, noise: float, frame: Frame) -> _Sums:
        tables, expected, people = np.split(sums, [-len(self.horizons) - 1, -1])
        tables = tables.reshape(min(frame.knots, MAX_TABLES), 1 + len(self.family.causes), -1)
        in_time = IN_TIME / np.sqrt(tables.shape[-1])
        tables = tables * (np.diff(self._edges_from_start(frame)) > 0)
        return _Sums(
            at_risk=tables[:, 0] / in_time,
            events=tables[:, 1:] / IN_EVENT,
            expected=expected / IN_EXPECTED,
            people=float(people[0]) / IN_HEADCOUNT,
            at_risk_noise=noise / in_time**2,
            event_noise=noise / IN_EVENT**2,
        )


def event_ratio(
    observed: float, expected: float, observed_noise: float = 0, expected_noise: float = 0
) -> Estimate | None:
    """Observed ÷ expected events, for a Poisson count. The noises are variances."""
    if observed <= 0 or expected <= 3 * expected_noise**0.5:
        return None
    ratio = observed / expected
    variance = (observed + observed_noise + ratio**2 * expected_noise) / expected**2
    return Estimate.of_ratio(ratio, variance)


def _observed_curve(counts: _Sums, edges: Floats, latest_start: float) -> Curve:
    """For as long as enough people are at risk. It is empty unless they are by `latest_start`."""
    knots = len(counts.at_risk)
    at_risk = counts.at_risk.sum(axis=0)
    at_risk_noise = knots * counts.at_risk_noise
    enough = at_risk >= max(3 * at_risk_noise**0.5, MIN_COUNT / 2)
    first = int(enough.argmax())
    if not enough.any() or edges[first] > latest_start:
        return Curve(edges[:0], ())
    used = slice(first, first + int(np.cumprod(enough[first:]).sum()))
    at_risk = at_risk[used]
    events = counts.events.sum(axis=0)[:, used]
    hazards = events / np.maximum(at_risk, events.sum(axis=0))
    binomial = (events * (1 - hazards)).clip(0)
    errors = (binomial + knots * counts.event_noise + hazards**2 * at_risk_noise) / at_risk**2

    risks = incidence(hazards)[0]
    step = 1e-6
    nudges = step * np.eye(hazards.size).reshape(-1, *hazards.shape)
    derivatives = (incidence(hazards + nudges)[:, 0] - risks) / step
    # The least variance must not give a small number at risk away.
    variances = np.maximum(errors.ravel() @ derivatives**2, 1 / max(at_risk[0], MIN_COUNT) ** 2)
    rising = (np.maximum.accumulate(risks) + np.minimum.accumulate(risks[::-1])[::-1]) / 2
    estimates = map(Estimate.around, np.r_[0, rising], np.r_[0, variances])
    return Curve(edges[used.start : used.stop + 1], tuple(estimates))
