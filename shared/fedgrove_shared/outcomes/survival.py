"""A time to an event, as discrete-time hazards (Tutz and Schmid, 2016, chapters 3 and 8).

The horizons cut time into a few intervals, and each is a task: of those who enter it, who has the
event? A competing event adds another: of the rest, who has that? Together they give the cumulative
incidence.

Tasks say how predictors act, and are few so that each has many events. The course of risk within an
interval comes from finer cells of time. A `Timing` makes both, in one way for people who are all
followed from time 0, and in another under delayed entry. `incidence` has the formula for a risk.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from fedgrove_shared.amounts import amount, with_unit
from fedgrove_shared.arrays import Flags, Floats, Ints, Shapes
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, COMPETING, EVENT
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import LabelTotals, Scale, Scored, Tally
from fedgrove_shared.metrics.bins import round_steps
from fedgrove_shared.metrics.measures.delayed_entry import SurvivalAtRisk
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.survival import Survival
from fedgrove_shared.outcomes.algebra import ARRAYS, Algebra, Value
from fedgrove_shared.outcomes.case_base import MOMENTS
from fedgrove_shared.outcomes.delayed_entry import DelayedEntry
from fedgrove_shared.outcomes.family import Contradiction, Family, PooledSums, Task
from fedgrove_shared.outcomes.from_origin import FromOrigin
from fedgrove_shared.outcomes.incidence import cumulative_incidence
from fedgrove_shared.outcomes.timing import CELLS, Timing
from fedgrove_shared.privacy.rowwise import row_dots
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.schema import added_key
from fedgrove_shared.variables import Binary, Declared, Number, duplicates

MAX_HORIZONS = 100
MAX_CUTS = 4
"""At most so many horizons end an interval. With more, an even choice of them does."""
MAX_INTERVAL = 0.55
"""An interval that takes more than this share of the whole time is cut in two."""
CURVE_STEPS = 25
"""A whole curve has at least so many steps. Each is 1, 2 or 5 times a power of ten."""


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
    competing_label: str | None = added_key(None)
    """What reports call the competing event, such as "Death"."""
    entry: str | None = added_key(None)
    """The column with the time at which a row comes under observation, on the scale of `time`.
    The row is at risk after it, up to and including `time`. It must be less than `time`, and may
    not be blank beside one."""
    horizons: tuple[FiniteFloat, ...] = Field(min_length=1, max_length=MAX_HORIZONS)
    """The rising times by which risks are predicted, in the unit of `time`. An event exactly at
    a horizon counts by that horizon."""
    unit: str | None = added_key(None)
    """The unit of `time`, such as "days". Reports show it; nothing is converted."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if any(low >= high for low, high in pairwise((0, *self.horizons))):
            raise ValueError("horizons must be above zero, and rise")
        if repeated := duplicates([self.time, *self.causes]):
            raise ValueError(f"time, event and competing need a column each, not {repeated[0]!r}")
        if self.entry in (self.time, *self.causes):
            raise ValueError(f"entry needs a column of its own, not {self.entry!r}")
        if self.competing_label is not None and self.competing is None:
            raise ValueError("competing_label is for a competing event, so name that column too")
        return self

    @property
    def causes(self) -> tuple[str, ...]:
        return (self.event,) if self.competing is None else (self.event, self.competing)

    def time_words(self, time: float) -> str:
        """Return a time with its unit, such as "90 days"."""
        return amount(time, self.unit)

    def moment(self, *times: float) -> str:
        """Return times as a sentence has them: "30, 90 days", or with no unit "stop = 30, 90"."""
        listed = ", ".join(f"{time:g}" for time in times)
        return with_unit(listed, self.unit) if self.unit else f"{self.time} = {listed}"

    @property
    def ends(self) -> Floats:
        """Return the ends of the intervals."""
        ends = life_table.evenly_chosen(self.horizons, MAX_CUTS)
        middles = [
            end - (end - start) / 2
            for start, end in pairwise((0, *ends))
            if end - start > MAX_INTERVAL * ends[-1]
        ]
        return np.array(sorted([*ends, *middles]))

    @property
    def edges(self) -> Floats:
        """Return 0 and then the ends of all the cells."""
        return life_table.grid(self.ends, CELLS)

    @property
    def timing(self) -> Timing:
        kind = DelayedEntry if self.entry else FromOrigin
        return kind(self.edges, len(self.causes))

    def columns(self, name: str) -> dict[str, Declared]:
        any_time = (0, sys.float_info.max)
        time = Number(type="number", range=any_time, missing=self.missing, unit=self.unit)
        flag = Binary(type="binary", missing=self.missing)
        entry = {} if self.entry is None else {self.entry: time}
        causes = {self.event: flag}
        if self.competing is not None:
            causes[self.competing] = flag.model_copy(update={"label": self.competing_label})
        return {self.time: time, **causes, **entry}

    def competing_title(self, name: str) -> str:
        """Return the words for the competing event's coming first, as in "Death before Relapse"."""
        return f"{self.competing_label or self.competing} before {self.label or name}"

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
        """Return each row's time, or NaN if it is not known, and its `life_table` status."""
        status = np.where(values[:, len(self.causes)] == 1, COMPETING, CENSORED)
        status[values[:, 1] == 1] = EVENT
        unknown = np.isnan(values[:, 1]) & (status == CENSORED)
        if self.entry:
            unknown |= ~(values[:, -1] < values[:, 0])
        return np.where(unknown, np.nan, values[:, 0]), status

    def is_known(self, values: Floats) -> Flags:
        """Someone who is censored early has the outcome, though no task may have their label."""
        time, _ = self.follow_up(values)
        return ~np.isnan(time)

    @property
    def has_entry(self) -> bool:
        return self.entry is not None

    def spells(self, values: Floats) -> Spells:
        """Return the rows as spells. Without `entry` each starts at 0, and an event that is at
        time 0 is taken to come just after it."""
        time, status = self.follow_up(values)
        known = ~np.isnan(time)
        if self.entry:
            entry = values[:, -1]
        else:
            entry = np.zeros(len(time))
            time = np.where(status == CENSORED, time, np.maximum(time, sys.float_info.min))
        return Spells(*(np.where(known, part, 0) for part in (entry, time, status)))

    def weights(self, values: Floats, people: Ints) -> Floats:
        return self.timing.row_weights(self.spells(values), people, super().weights(values, people))

    def tasks(self, name: str) -> tuple[Task, ...]:
        """Return the event in each interval, and then a competing one in each but the last."""
        timing = self.timing
        intervals = list(pairwise(timing.bounds))
        title = self.label or name
        causes = [(name, title, intervals)]
        if self.competing:
            causes.append((f"{name}_competing", self.competing_title(name), intervals[:-1]))
        tasks: list[Task] = []
        for series, (key, words, spans) in enumerate(causes):
            for start, end in spans:
                task = Task(
                    name=life_table.named(key, end),
                    outcome=name,
                    level=len(tasks) + 1,
                    title=f"{words}, {start:g} to {self.time_words(end)}",
                    likelihood=timing.likelihood,
                    series=series,
                    unit=timing.unit,
                )
                tasks.append(task)
        return tuple(tasks)

    def task_labels(self, values: Floats) -> Floats:
        cases, controls = self.timing.cases_and_controls(self.spells(values))
        sizes = cases + controls
        return cases / np.where(sizes > 0, sizes, np.nan)

    def label_sizes(self, values: Floats) -> Floats:
        cases, controls = self.timing.cases_and_controls(self.spells(values))
        return cases + controls

    def label_weights(self, values: Floats, people: Ints, shared: Floats) -> Floats:
        by_row = self.timing.row_weights(self.spells(values), people, shared)
        return super().label_weights(values, people, by_row)

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return tuple(life_table.named(name, horizon) for horizon in self.horizons)

    @property
    def summary(self) -> str:
        horizons = ", ".join(map(self.time_words, self.horizons))
        rival = f", with {self.competing} as a competing event" if self.competing else ""
        late = f", with each row at risk only after {self.entry}" if self.entry else ""
        event = f"the time ({self.time}) to an event ({self.event})"
        return f"{event}, predicted at {horizons}{rival}{late}"

    def measures(self, name: str) -> tuple[Measure, ...]:
        measure = SurvivalAtRisk if self.entry else Survival
        last = len(self.horizons) - 1
        return (measure(name, name, self.label or name, (last,), self, self.horizons[last]),)

    def residual_squares(self, name: str) -> int:
        """A person has one event at most, and their other residuals are together about as large."""
        return min(len(self.tasks(name)), 2)

    @property
    def pooled_sums(self) -> PooledSums:
        return PooledSums(self.timing.what, self.timing.size, self.timing.weight)

    def pooled_tally(self, rows: Scored, scale: Scale) -> Tally:
        return self.timing.tally(self.spells(rows.values), rows)

    def smoothed_means(self, events: LabelTotals, tally: Total) -> Floats:
        return self.timing.smoothed_means(events, tally)

    def pooled(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        return self.timing.powers(sums, noise, scale, shift)

    def restricted(self, pooled: Floats, observed: Flags) -> Floats:
        """Set the powers to 0 in the intervals that come after all follow-up."""
        followed = np.flatnonzero(observed[: len(self.ends)])
        powers = pooled.copy()
        if len(followed):
            powers[:, followed[-1] + 1 :] = 0
        return powers

    def pooled_shapes(self, pooled: Floats) -> Shapes:
        return self.nuisance_shapes(pooled)

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        yield nuisance, self.timing.shape

    def nuisance(self, means: Floats, pooled: Floats, at_site: Scored | None = None) -> Floats:
        """Return the powers of `incidence`, as causes × intervals × cells."""
        if at_site is None:
            return pooled
        return self.timing.at_site(pooled, self.spells(at_site.values), at_site)

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        """A horizon outside the time that was observed is blank, since nothing is known of it."""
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
            sizes = round_steps(last / CURVE_STEPS)
            step = sizes[sizes <= last / CURVE_STEPS].max(initial=sizes[0])
            steps = (float(f"{time:.12g}") for time in np.arange(0, last, step))
            times = sorted({*steps, *self.horizons})
        if outside := [time for time in times if not 0 <= time <= last]:
            raise UserError(
                f"The model gives the risk of {self.event} from {self.time} = 0 to its last "
                f"horizon, {last:g}, and {outside[0]:g} is outside that."
            )
        risks = self.risks(linear, nuisance, np.array(times))
        risks[:, self._unobserved(nuisance, np.array(times))] = np.nan
        return dict(zip(times, risks.T, strict=True))

    def risks(self, linear: Floats, nuisance: Floats, times: Floats) -> Floats:
        """Return rows × times: the chance of having had the event, up to the last horizon."""
        risks = cumulative_incidence(ARRAYS, list(linear.T), nuisance, self.edges, times)
        return np.column_stack(risks)

    def start(self, nuisance: Floats) -> float:
        """Return the time from which risks are counted, which is 0 unless entry begins later."""
        return float(self.edges[np.argmax(nuisance[0] > 0)]) if self.entry else 0.0

    def end(self, nuisance: Floats) -> float:
        """Return the time up to which risks are given. It is the last horizon, unless no one was
        followed into the intervals before that."""
        return float(self.ends[np.flatnonzero(nuisance[0, :, -1] > 0).max(initial=0)])

    def blank_horizons(self, nuisance: Floats) -> tuple[float, ...]:
        """Return those that are not after the `start`, or are after the `end`."""
        return tuple(compress(self.horizons, self._unobserved(nuisance, np.array(self.horizons))))

    def cautions(self, values: Floats) -> Iterator[str]:
        longest = self.spells(values).time.max(initial=0)
        if longest and (late := [time for time in self.horizons if time > longest]):
            yield (
                f"No one here was followed beyond {self.moment(longest)}. After that, the "
                f"{self._risk_by(late)} rests on the other sites' records."
            )

    def why_blank(self, nuisance: Floats) -> str:
        start = self.start(nuisance)
        end = self.end(nuisance)
        blank = self.blank_horizons(nuisance)
        early = (
            f"before {self.time_words(start)}, or for too short a time, so {self.risk_word}s are "
            "counted from then"
        )
        reasons = {
            early: [horizon for horizon in blank if horizon <= start],
            f"after {self.time_words(end)}": [horizon for horizon in blank if horizon > end],
        }
        return " ".join(
            f"The {self._risk_by(horizons)} is left blank. Too few people were under observation "
            f"{when}."
            for when, horizons in reasons.items()
            if horizons
        )

    def _risk_by(self, times: Sequence[float]) -> str:
        return f"{self.risk_word} of {self.label or self.event} by {self.moment(*times)}"

    def _unobserved(self, nuisance: Floats, times: Floats) -> Flags:
        start = self.start(nuisance)
        return ((times <= start) & (start > 0)) | (times > self.end(nuisance))

    def cell_hazards(self, linear: Floats, nuisance: Floats) -> Floats:
        """Return rows × cells: the hazard of the event's cumulative incidence, as in `risks`."""
        by_interval = self.likelihood.cumulant(linear[:, : len(self.ends)])
        hazards: Floats = (
            by_interval.repeat(CELLS, axis=1) * np.diff(nuisance[0], prepend=0).ravel()
        )
        return hazards

    def expected_events(
        self, spells: Spells, linear: Floats, nuisance: Floats, times: Floats
    ) -> Floats:
        """Return rows × times: the events that each row is expected to have by each time.

        Each cell adds its chance of the event, times the share of it for which the row is
        `Spells.exposed`.
        """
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
