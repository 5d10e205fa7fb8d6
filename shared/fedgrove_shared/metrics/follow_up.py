"""Times to an event as a sample: the observed risk, and the weights that allow for censoring.

At each distinct time s, Y(s) rows are at risk. Of those, the shares λ₁(s) and λ₂(s) have the event
and a competing one, and S(s) = Π (1 − λ₁ − λ₂) have had neither by then. Censoring at the time of
an event comes after it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.life_table import CENSORED, COMPETING, EVENT
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.linearised import Linearised, Reweighted
from fedgrove_shared.metrics.precision import is_clear, is_enough, least_count
from fedgrove_shared.metrics.samples import Correction, Risks
from fedgrove_shared.small_counts import SLACK

MIN_AT_RISK = MIN_COUNT / 2
NO_ONE = 1e-9
"""A count below this is what arithmetic leaves of 0."""


class Timeline(NamedTuple):
    """The distinct times, and for each row the positions of the first and last that it spans."""

    times: Floats
    first: Ints
    last: Ints

    @classmethod
    def of(cls, spells: Spells) -> "Timeline":
        times, last = np.unique(spells.time, return_inverse=True)
        return cls(times, times.searchsorted(spells.entry, "right"), last)

    def ending(self, weights: Floats) -> Floats:
        """Return, for each time, the weight of the rows that end then."""
        return np.bincount(self.last, weights, len(self.times)).astype(float, copy=False)

    def at_risk(self, weights: Floats) -> Floats:
        ending = self.ending(weights)
        entering = np.bincount(self.first, weights, len(self.times))
        at_risk: Floats = (entering - ending).cumsum() + ending
        return at_risk

    def while_at_risk(self, values: Floats) -> Floats:
        """Return, for each row, the sum of the values of the times at which it is at risk."""
        running = np.concatenate([[0], values.cumsum()])
        sums: Floats = running[self.last + 1] - running[self.first]
        return sums


class LifeTable(NamedTuple):
    """Each array has a value for each time."""

    inverse_at_risk: Floats
    event_hazard: Floats
    competing_hazard: Floats
    surviving_before: Floats
    """This is S(s−)."""
    incidence: Floats


@dataclass(frozen=True, kw_only=True)
class FollowUp(Risks):
    """Rows that are followed from the start. `outcomes` says who had the event by the horizon."""

    spells: Spells
    timeline: Timeline
    horizon: float
    start: float = 0.0
    """Risks, both predicted and observed, are counted from this time."""
    is_predicted: bool = True
    """A model gives no risk by a time to which its training data were not followed."""
    untied: float = 0.0
    """Of the pairs of events that a grid has put at one time, this share had different times."""

    @cached_property
    def observed(self) -> Linearised | None:
        risk = self.risk_by(self.horizon)
        return risk and risk * self.size

    @cached_property
    def expected(self) -> Linearised | None:
        return super().expected if self.is_predicted else None

    @cached_property
    def is_enough(self) -> bool:
        """The others are spread over many more cells, whose noise the figures are less moved by."""
        others = self.people.value - self.events.value
        return is_enough(self.events) and others + SLACK >= least_count(self.events.noise)

    def until(self, horizon: float) -> "FollowUp":
        """Return the same rows with an earlier horizon. Their scores stay as they are."""
        outcomes = self.outcomes * (self.spells.time <= horizon)
        return replace(self, horizon=horizon, outcomes=outcomes)

    def with_mean_risk_of(self, earlier: "FollowUp") -> "FollowUp":
        """Return these rows until the other sample's horizon, expecting what that sample does."""
        rows = replace(self.until(earlier.horizon), is_predicted=False)
        mean = earlier.expected and earlier.expected / earlier.size
        if mean is None or not 0 < mean.value < 1:
            return rows
        return replace(
            rows,
            is_predicted=True,
            scores=np.full(len(self.scores), self.likelihood.link(np.array(mean.value))),
            correction=Correction(0.0, mean.variance.total * self.size.value**2),
        )

    def risk_by(self, time: float) -> Linearised | None:
        """Return the cumulative incidence F(t) = Σ S(s−)·λ₁(s) of Aalen and Johansen (1978).

        With no competing event it is one less the Kaplan-Meier estimate. Its derivative in λ₂(s) is
        −(F(t) − F(s)) ÷ (1 − λ₁(s) − λ₂(s)), and that in λ₁(s) is S(s−) more.
        """
        if not self.is_followed_to(time):
            return None
        table = self._life_table
        so_far = self.timeline.times <= time
        value = float((table.surviving_before * table.event_hazard) @ so_far)
        spared = 1 - table.event_hazard - table.competing_hazard
        by_competing = so_far * (table.incidence - value) * _inverse(spared)
        by_event = so_far * table.surviving_before + by_competing
        by_at_risk = by_event * table.event_hazard + by_competing * table.competing_hazard
        by_status = np.array([np.zeros(len(by_event)), by_event, by_competing])
        on_ending = (by_status * table.inverse_at_risk)[self.spells.status, self.timeline.last]
        influence = on_ending - self.timeline.while_at_risk(by_at_risk * table.inverse_at_risk)
        return Linearised(value, influence * self.sizes, self.design, trials=self.people.value)

    def is_followed_to(self, time: float) -> bool:
        """Say whether enough people are at risk at that time, or no one is left to be."""
        table = self._life_table
        hazards = table.event_hazard + table.competing_hazard
        surviving = np.prod(1 - hazards[self.timeline.times < time])
        at_risk = self.at_risk(time)
        if at_risk.noise and not is_clear(at_risk):
            return False
        return bool(at_risk.value + NO_ONE >= MIN_AT_RISK * surviving)

    def at_risk(self, time: float) -> Linearised:
        spans = (self.spells.entry < time) & (time <= self.spells.time)
        return self.design.total(self.sizes * spans)

    @cached_property
    def yes_or_no(self) -> Risks | None:
        """Return the rows whose outcome by the horizon is known, weighted to stand for the rest.

        A row's weight is divided by G, the chance of being followed until its outcome was known
        (Graf and others, 1999). G is the Kaplan-Meier estimate for censoring, which is taken to be
        unrelated to risk.
        """
        if not (self.is_predicted and self.is_followed_to(self.horizon)):
            return None
        timeline = self.timeline
        weights = self.design.weights * self.sizes
        is_censored = self.spells.status == CENSORED
        is_lost = is_censored & (self.spells.time < self.horizon)
        lost = timeline.ending(weights * is_lost)
        staying = timeline.at_risk(weights) - timeline.ending(weights)
        odds = lost * _inverse(staying)
        factors = np.cumprod(np.concatenate([[1], 1 + odds]))[timeline.last] * ~is_lost * self.sizes
        weighted = self.design.weights * factors

        def by_source(influence: Floats) -> Floats:
            ending = timeline.ending(weighted * influence)
            by_odds = (ending.sum() - ending.cumsum()) * _inverse(staying + lost)
            by_staying = by_odds * odds
            on_ending = (by_odds[timeline.last] * is_lost) + by_staying[timeline.last]
            through_censoring = on_ending - timeline.while_at_risk(by_staying)
            total: Floats = factors * influence + self.sizes * through_censoring
            return total

        return Risks(
            design=Reweighted(weighted, self.design, by_source),
            scores=self.scores,
            outcomes=self.outcomes,
            sizes=np.ones(len(weighted)),
            knots=self.knots,
        )

    @cached_property
    def _life_table(self) -> LifeTable:
        weights = self.design.weights * self.sizes
        at_risk = self.timeline.at_risk(weights)
        inverse = _inverse(at_risk) * self._is_counted(at_risk)
        event, competing = (
            # Noise can leave more events than people at risk.
            (self.timeline.ending(weights * (self.spells.status == cause)) * inverse).clip(-1, 1)
            for cause in (EVENT, COMPETING)
        )
        surviving = np.cumprod(np.concatenate([[1], 1 - event - competing]))[:-1]
        return LifeTable(inverse, event, competing, surviving, (surviving * event).cumsum())

    def _is_counted(self, at_risk: Floats) -> Flags:
        """Say at which times the hazards enter the observed risk."""
        return at_risk > 0


@dataclass(frozen=True, kw_only=True)
class AtRisk(FollowUp):
    """Rows under delayed entry, each of which is at risk for only a spell.

    There is then no fixed cohort in which to count who had the event by a horizon. So the events
    that were seen are set against those that the model expects over the time at risk.
    """

    headcount: Linearised
    expected_by: dict[float, Linearised]
    """These are the events expected by each horizon."""
    latest_start: float
    """The model knows its start only roughly. By this time, people must be at risk."""
    at_risk_noise: float = 0.0
    """This is the variance of the noise in the number at risk at any one time."""

    @property
    def people(self) -> Linearised:
        return self.headcount

    @property
    def size(self) -> Linearised:
        return self.headcount

    @property
    def observed(self) -> Linearised:
        return self.events

    @property
    def expected(self) -> Linearised | None:
        return self.expected_by.get(self.horizon)

    @property
    def yes_or_no(self) -> None:
        return None

    @property
    def is_enough(self) -> bool:
        return is_enough(self.events)

    def is_followed_to(self, time: float) -> bool:
        """Say whether enough people are at risk from the start until that time."""
        times = self.timeline.times
        at_risk = self.timeline.at_risk(self.design.weights)
        ends = [self.at_risk(moment).value for moment in (min(self.latest_start, time), time)]
        between = at_risk[(self.latest_start < times) & (times < time)]
        return bool(self._is_counted(np.concatenate([ends, between])).all())

    def _is_counted(self, at_risk: Floats) -> Flags:
        return at_risk + NO_ONE >= max(MIN_AT_RISK, CLEAR * math.sqrt(self.at_risk_noise))


def _inverse(counts: Floats) -> Floats:
    """Return 1 ÷ each count, or 0 where there is no one."""
    inverse: Floats = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > NO_ONE)
    return inverse
