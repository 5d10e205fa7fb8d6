"""A time to an event, as discrete-time hazards (Tutz and Schmid, 2016, chapters 3 and 8).

The horizons cut time into a few intervals, and each is a task: of those who enter it, who has the
event? A competing event adds another: of the rest, who has that? Together they give the cumulative
incidence.

Tasks say how predictors act, and are few so that each has many events. Time itself comes from a
life table on a finer grid. It gives the curve within each interval, and mends what a yes or no for
a whole interval gets wrong when people are censored inside it.

With `entry`, a task sets an interval's events against its time at risk, as `case_base` explains,
and `baseline_hazard` takes the life table's place. Risks are made from both in the same way.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from fedgrove_shared.arrays import Floats, Ints, Shapes
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, COMPETING, EVENT
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Scale, Scored, Tally
from fedgrove_shared.outcomes.algebra import ARRAYS, Algebra, Value
from fedgrove_shared.outcomes.baseline_hazard import BaselineHazard
from fedgrove_shared.outcomes.case_base import CASE_BASE, MOMENTS
from fedgrove_shared.outcomes.family import LOG_ODDS, Contradiction, Family, Task
from fedgrove_shared.outcomes.incidence import cumulative_incidence
from fedgrove_shared.outcomes.measures.at_risk import AtRisk
from fedgrove_shared.outcomes.measures.follow_up import FollowUp
from fedgrove_shared.outcomes.measures.measure import Measure
from fedgrove_shared.privacy.rowwise import row_dots
from fedgrove_shared.schema import added_key
from fedgrove_shared.variables import Binary, Declared, Number, duplicates

MAX_HORIZONS = 100
MAX_CUTS = 4
"""Of the horizons that end an interval. With more, an even choice of them does."""
CELLS = 10
"""In each interval. It is even, so that the middle is an edge."""
CURVE_STEPS = 25
"""The fewest in a whole curve. Each is 1, 2 or 5 times a power of ten."""
POOLED_EVENTS = 10
"""For each interval: the weight of all sites' life table beside a site's own."""


class SurvivalOutcome(Family):
    """The time to an event."""

    type: Literal["survival"]
    time: str
    """The column with the time from the start to the event or the end of follow-up, in any one
    unit. It may be 0, but not negative, nor blank beside an event."""
    event: str
    """A yes-or-no column: did the event happen at that time? With this or the time blank, a row
    is unlabelled."""
    competing: str | None = added_key(None)
    """A yes-or-no column: did follow-up end in something that rules the event out, such as
    death? A blank is no, and a row cannot have both kinds of event."""
    entry: str | None = added_key(None)
    """The column with the time at which a row comes under observation, on the scale of `time`.
    The row is at risk after it, up to and including `time`. It must be less than `time`, and may
    not be blank beside one."""
    horizons: tuple[FiniteFloat, ...] = Field(min_length=1, max_length=MAX_HORIZONS)
    """The rising times by which risks are predicted, in the unit of `time`. An event exactly at
    a horizon counts by that horizon."""

    pooled_what: ClassVar[str] = "people whose follow-up ended in each way in each span of time"

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if any(low >= high for low, high in pairwise((0, *self.horizons))):
            raise ValueError("horizons must be above zero, and rise")
        if repeated := duplicates([self.time, *self.causes]):
            raise ValueError(f"time, event and competing need a column each, not {repeated[0]!r}")
        if self.entry in (self.time, *self.causes):
            raise ValueError(f"entry needs a column of its own, not {self.entry!r}")
        return self

    @property
    def causes(self) -> tuple[str, ...]:
        return (self.event,) if self.competing is None else (self.event, self.competing)

    @property
    def ends(self) -> Floats:
        """Of the intervals. One that takes well over half of the whole time is cut in two."""
        ends = life_table.evenly_chosen(self.horizons, MAX_CUTS)
        long = (
            (start, end) for start, end in pairwise((0, *ends)) if end - start > 0.55 * ends[-1]
        )
        return np.array(sorted([*ends, *(end - (end - start) / 2 for start, end in long)]))

    @property
    def edges(self) -> Floats:
        """Of the cells, from 0."""
        return life_table.grid(self.ends, CELLS)

    def columns(self, name: str) -> dict[str, Declared]:
        time = Number(type="number", range=(0, sys.float_info.max), missing=self.missing)
        flag = Binary(type="binary", missing=self.missing)
        entry = {} if self.entry is None else {self.entry: time}
        return {self.time: time, **dict.fromkeys(self.causes, flag), **entry}

    def contradictions(self, name: str, values: Floats) -> Iterator[Contradiction]:
        time = values[:, 0]
        recorded = values[:, 1 : 1 + len(self.causes)] == 1
        for cause, happened in zip(self.causes, recorded.T, strict=True):
            untimed = np.isnan(time) & happened
            yield Contradiction(self.time, untimed, f"is blank, but {cause} records an event")
        if self.competing:
            message = f"records an event, as {self.event} does. Keep the one that came first"
            yield Contradiction(self.competing, recorded.all(axis=1), message)
        if self.entry:
            entry = values[:, -1]
            message = f"is blank, but {self.time} is not. Write 0 for a row followed from the start"
            yield Contradiction(self.entry, np.isnan(entry) & ~np.isnan(time), message)
            message = (
                f"is not less than {self.time}, so the row is never at risk. Count both from the "
                "same start, and give follow-up that ends on its first day a length, such as half "
                "a day"
            )
            yield Contradiction(self.entry, entry >= time, message)

    def follow_up(self, values: Floats) -> tuple[Floats, Ints]:
        """Each row's time, or NaN if its outcome is not known, and its `life_table` status."""
        status = np.where(values[:, 1] == 1, EVENT, COMPETING * (values[:, len(self.causes)] == 1))
        unknown = np.isnan(values[:, 1]) & (status == CENSORED)
        if self.entry:
            unknown |= ~(values[:, -1] < values[:, 0])
        return np.where(unknown, np.nan, values[:, 0]), status

    @property
    def has_entry(self) -> bool:
        return self.entry is not None

    def spells(self, values: Floats) -> Spells:
        """Of an outcome with `entry`."""
        time, status = self.follow_up(values)
        known = ~np.isnan(time)
        return Spells(*(np.where(known, part, 0) for part in (values[:, -1], time, status)))

    def weights(self, values: Floats, people: Ints) -> Floats:
        if self.entry:
            return self.spells(values).weights(people)
        return super().weights(values, people)

    def tasks(self, name: str) -> tuple[Task, ...]:
        """The event in each interval, and then a competing one in each but the last."""
        spans, title = list(pairwise((0, *self.ends))), self.label or name
        series = [(name, title, spans)]
        if self.competing:
            series.append((f"{name}_competing", f"{self.competing} before {title}", spans[:-1]))
        named = (
            (life_table.named(key, end), f"{words}, {start:g} to {end:g}", number)
            for number, (key, words, own) in enumerate(series)
            for start, end in own
        )
        likelihood = CASE_BASE if self.entry else self.likelihood
        unit = "log hazard" if self.entry else LOG_ODDS
        return tuple(
            Task(key, name, level, words, likelihood, number, unit)
            for level, (key, words, number) in enumerate(named, start=1)
        )

    def labels(self, values: Floats) -> Floats:
        """Someone censored in an interval is at risk in it if followed to its middle."""
        if self.entry:
            cases, controls = self._cases_and_controls(values)
            sizes = cases + controls
            return cases / np.where(sizes > 0, sizes, np.nan)
        time, status = (own[:, None] for own in self.follow_up(values))
        ends = self.ends
        starts = np.r_[0, ends[:-1]]
        entered = (time > starts) | (starts == 0) & (time == 0)
        at_risk = entered & ((status != CENSORED) | (time >= self.edges[CELLS // 2 :: CELLS]))
        event, competing = ((status == cause) & (time <= ends) for cause in (EVENT, COMPETING))
        labels = np.where(at_risk, event, np.nan)
        if not self.competing:
            return labels
        return np.hstack([labels, np.where(at_risk & ~event, competing, np.nan)[:, :-1]])

    def label_sizes(self, values: Floats) -> Floats:
        if not self.entry:
            return super().label_sizes(values)
        cases, controls = self._cases_and_controls(values)
        return cases + controls

    def label_weights(self, values: Floats, people: Ints, shared: Floats) -> Floats:
        """Under delayed entry a person's rows are spans of their time, and so add up."""
        by_row = self.weights(values, people) if self.entry else shared
        return super().label_weights(values, people, by_row)

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return tuple(life_table.named(name, horizon) for horizon in self.horizons)

    @property
    def summary(self) -> str:
        horizons = ", ".join(f"{horizon:g}" for horizon in self.horizons)
        rival = f", with {self.competing} as a competing event" if self.competing else ""
        late = f", with each row at risk only after {self.entry}" if self.entry else ""
        return f"the risk of {self.event} by {self.time} = {horizons}, from hazards{rival}{late}"

    def measures(self, name: str) -> tuple[Measure, ...]:
        measure = AtRisk if self.entry else FollowUp
        return (measure(name, name, self.label or name, self),)

    @property
    def pooled_size(self) -> int:
        if self.entry:
            return self.baseline.size
        return (1 + len(self.causes)) * len(self.edges) + len(self.ends)

    def pooled_tally(self, rows: Scored, scale: Scale) -> Tally:
        if self.entry:
            return self.baseline.tally(self.spells(rows.values), rows)
        return self._tally(rows)

    def pooled(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """The same counts, each shrunk towards its interval's mean, and then each task's spread.

        Censoring that could be noise alone is taken to be none. With `entry`, it is instead the
        multipliers of `BaselineHazard`.
        """
        if self.entry:
            return self.baseline.shared(sums, noise, scale, shift)
        table, early = self._split(sums)
        counts = table[:, :-1].reshape(len(table), -1, CELLS)
        are_events = (np.arange(len(table)) != CENSORED)[:, None, None]
        even = counts.mean(axis=-1, keepdims=True).clip(np.where(are_events, 0.5 / CELLS, 1e-9))
        errors = noise + even * are_events + 1e-30
        signal = np.maximum(counts.var(axis=-1, keepdims=True) - errors, (even / 4) ** 2)
        counts = (even + (counts - even) * signal / (signal + errors)).clip(even / 20 * are_events)
        real = (1 - 4 * noise / CELLS / even[CENSORED] ** 2).clip(0)
        counts[CENSORED] *= real
        outlasting = np.where(are_events[..., 0], 0, max(table[CENSORED, -1], 1))
        table = np.hstack([counts.reshape(len(table), -1), outlasting])
        return np.concatenate([table.ravel(), early.clip(0) * real[:, 0], scale.spread])

    def pooled_shapes(self, pooled: Floats) -> Shapes:
        if self.entry:
            yield pooled, self.baseline.shape
        else:
            yield pooled, (self.pooled_size + len(self.tasks("")),)

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        yield nuisance, (len(self.causes), len(self.ends), CELLS)

    def nuisance(self, means: Floats, pooled: Floats, own: Scored | None = None) -> Floats:
        """Causes × intervals × `CELLS`: a task's chance of no event, raised to this power, is the
        chance of none by the end of that cell.

        It is the life table's cumulative hazard over the one that the same people's labels imply.
        Both are a person's own, which outgrows a mixed crowd's as it does under a gamma frailty
        (Vaupel, Manton and Stallard, 1979). With `entry`, see `BaselineHazard.powers`.
        """
        if self.entry:
            if own:
                pooled = self.baseline.at_site(pooled, self.spells(own.values), own)
            return self.baseline.powers(pooled, means)
        (sums, spreads), intervals = np.split(pooled, [self.pooled_size]), len(self.ends)
        if own:
            weight = min(POOLED_EVENTS * intervals / self._split(sums)[0][EVENT].sum(), 1)
            sums = weight * sums + self._tally(own).total(len(sums))
        table, early = self._split(sums.copy())
        table[CENSORED, CELLS // 2 :: CELLS] += early
        hazards = life_table.hazards(table).reshape(-1, intervals, CELLS)
        chances = life_table.incidence(hazards.swapaxes(0, 1)).swapaxes(0, 1)
        counts = table[:, :-1].reshape(-1, intervals, CELLS)
        unlabelled = counts[CENSORED, :, 1 : CELLS // 2].sum(axis=-1) + early
        labelled = life_table.at_risk(table)[::CELLS] - unlabelled
        implied = counts[EVENT:].sum(axis=-1, keepdims=True) / labelled[:, None]
        if self.competing:
            chances[1] /= 1 - chances[0, :, -1:]
            implied[1] /= 1 - implied[0]
        variances = np.resize(spreads, implied.shape) ** 2 + 1e-6
        frailty = variances / (1 + variances)
        whole, labels = (np.expm1(-frailty * np.log1p(-one)) for one in (chances, implied))
        powers: Floats = whole / labels
        return powers

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        """A horizon that is not after the `start` has a blank, since nothing is known by then."""
        risks = cumulative_incidence(algebra, linear, nuisance, self.edges, np.array(self.horizons))
        blank = self.blank_horizons(nuisance)
        return [
            algebra.blank(risk) if horizon in blank else risk
            for horizon, risk in zip(self.horizons, risks, strict=True)
        ]

    def curve(
        self, linear: Floats, nuisance: Floats, times: Sequence[float]
    ) -> dict[float, Floats]:
        last = self.horizons[-1]
        if not len(times):
            sizes = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(last / CURVE_STEPS))
            step = sizes[max(np.searchsorted(sizes, last / CURVE_STEPS, "right") - 1, 0)]
            steps = (float(f"{time:.12g}") for time in np.arange(0, last, step))
            times = sorted({*steps, *self.horizons})
        if outside := [time for time in times if not 0 <= time <= last]:
            raise UserError(
                f"The model gives the risk of {self.event} from {self.time} = 0 to its last "
                f"horizon, {last:g}, and {outside[0]:g} is outside that."
            )
        risks = self.risks(linear, nuisance, np.array(times))
        if start := self.start(nuisance):
            risks[:, np.array(times) <= start] = np.nan
        return dict(zip(times, risks.T, strict=True))

    def risks(self, linear: Floats, nuisance: Floats, times: Floats) -> Floats:
        """Rows × times, from 0 to the last horizon: the chance of having had the event."""
        risks = cumulative_incidence(ARRAYS, list(linear.T), nuisance, self.edges, times)
        return np.column_stack(risks)

    def start(self, nuisance: Floats) -> float:
        """The time from which risks are counted. It is 0 unless no one entered until later."""
        return float(self.edges[np.argmax(nuisance[0] > 0)]) if self.entry else 0.0

    def blank_horizons(self, nuisance: Floats) -> tuple[float, ...]:
        """Those that are not after the `start`, and so have no risk."""
        start = self.start(nuisance)
        return tuple(horizon for horizon in self.horizons if horizon <= start)

    def why_blank(self, nuisance: Floats) -> str:
        """A sentence on the `blank_horizons`, or nothing if there is none."""
        if not (blank := self.blank_horizons(nuisance)):
            return ""
        return (
            f"The risk of {self.event} by {self.time} = {', '.join(f'{h:g}' for h in blank)} is "
            f"left blank. Too few people were under observation before {self.start(nuisance):g}, "
            "or for too short a time, so risks are counted from then."
        )

    def cell_hazards(self, linear: Floats, nuisance: Floats) -> Floats:
        """Rows × cells: the hazard of the event's cumulative incidence, as `risks` uses it."""
        by_interval = self.likelihood.cumulant(linear[:, : len(self.ends)])
        hazards: Floats = (
            by_interval.repeat(CELLS, axis=1) * np.diff(nuisance[0], prepend=0).ravel()
        )
        return hazards

    def expected_events(
        self, spells: Spells, linear: Floats, nuisance: Floats, times: Floats
    ) -> Floats:
        """Rows × times: each cell's chance of the event, times the share of the cell for which the
        row is `Spells.exposed`, added up until then."""
        chances = -np.expm1(-self.cell_hazards(linear, nuisance))
        if self.competing:
            # The incidence that `risks` gives comes from those whom the competing event has spared.
            untasked = np.full((len(linear), 1), 1 / MOMENTS)
            competing = np.hstack([self.likelihood.cumulant(linear[:, len(self.ends) :]), untasked])
            before = nuisance[1] - np.diff(nuisance[1], prepend=0)
            chances *= np.exp((competing.repeat(CELLS, axis=1) * before.ravel()).clip(max=30))
        exposed = spells.exposed(self.edges)
        until = (exposed._replace(time=np.minimum(exposed.time, time)) for time in times)
        return np.column_stack([row_dots(chances, cut.shares(self.edges)) for cut in until])

    @property
    def baseline(self) -> BaselineHazard:
        return BaselineHazard(self.edges, len(self.causes), len(self.ends))

    def _cases_and_controls(self, values: Floats) -> tuple[Floats, Floats]:
        """Rows × tasks, as in `case_base`."""
        spells = self.spells(values)
        edges = np.r_[0, self.ends]
        cases = spells.events(edges, EVENT).astype(float)
        controls = spells.shares(edges)
        if self.competing:
            cases = np.hstack([cases, spells.events(edges, COMPETING)[:, :-1]])
            controls = np.hstack([controls, controls[:, :-1]])
        return cases, controls

    def _tally(self, rows: Scored) -> Tally:
        """The life table. After it, for each interval, comes what it would count as censored at
        the middle of those who were censored just before, and so have no label."""
        (time, status), edges = self.follow_up(rows.values), self.edges
        cells, shares = life_table.tally(time, status, edges)
        (interval, cell), middles = np.divmod(cells[:, 1], CELLS), edges[CELLS // 2 :: CELLS]
        early = (status == CENSORED) & (cell == CELLS // 2)
        early &= time < middles[np.minimum(interval, len(middles) - 1)]
        cells[early, 1] = self.pooled_size - len(middles) + interval[early]
        return Tally(cells, shares * rows.weights[:, None])

    def _split(self, sums: Floats) -> tuple[Floats, Floats]:
        table, early = np.split(sums, [-len(self.ends)])
        return table.reshape(-1, len(self.edges)), early
