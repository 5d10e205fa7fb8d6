"""The course of the hazard within each interval, under delayed entry.

The tasks give each row a hazard H for a whole interval. Each cell of time multiplies it by

    m = Σ (1 − p)·d ÷ Σ p·f,    with p = H ÷ (1 + H),

where d is a row's event in the cell, and f its time at risk there as a share of the interval. That
is Breslow's estimator, with a weight of 1 − p on each row, which bounds its terms and biases
nothing. The hazard is 0 until people are seen to enter, since nothing is known of it before then.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.case_base import CASE_BASE, MOMENTS
from fedgrove_shared.outcomes.life_table import EVENT
from fedgrove_shared.outcomes.spells import Spells
from fedgrove_shared.outcomes.tally import Scored, Tally

IN_ENTRIES, IN_OBSERVED, IN_EXPECTED = 0.6, 0.6, 0.5
"""The greatest length of each part of a person's term. Together they are within 1."""
LEVEL_SPREAD, CELL_SPREAD = 0.3, 0.3
"""Prior standard deviations, as shares: of an interval's multiplier, and of a cell's about it."""
CALIBRATED_SPREAD = 0.1
"""The same for an interval's shared multiplier, whose task the same round has just calibrated."""
TREND_SPREAD, SITE_TREND_SPREAD = 2.0, 0.5
"""The same for the change in the log hazard from one end of an interval to the other, and for a
site's departure from that."""
SCORING_STEPS = 8
CLEAR_ENTRIES, CLEAR_TIME = 1.5, 10
"""In standard deviations of the noise: the entries in a cell that are more than none, and the time
at risk that gives an interval a hazard."""


class _Trend(NamedTuple):
    """A normal prior on the change in the log hazard from one end of each interval to the other."""

    slopes: Floats
    spread: float


@dataclass(frozen=True)
class BaselineHazard:
    """Arrays of multipliers, and of the sums behind them, are causes × intervals × cells."""

    edges: Floats
    causes: int
    intervals: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.causes, self.intervals, (len(self.edges) - 1) // self.intervals

    @property
    def size(self) -> int:
        """Of a tally: first entries in each cell, then the numerators, then the denominators."""
        return (1 + 2 * self.causes) * (len(self.edges) - 1)

    def tally(self, spells: Spells, rows: Scored) -> Tally:
        count = len(spells.time)
        entry = spells.entry[:, None]
        entered = (self.edges[:-1] <= entry) & (entry < self.edges[1:])
        entered &= spells.earliest(rows.persons)[:, None]
        observed, expected = self._terms(spells, rows)
        flat = count, self.causes * entered.shape[1]
        amounts = np.hstack(
            [
                IN_ENTRIES * entered,
                IN_OBSERVED * observed.reshape(flat),
                self._in_expected * expected.reshape(flat),
            ]
        )
        return Tally(np.broadcast_to(np.arange(self.size), amounts.shape), amounts)

    def shared(self, sums: Floats, noise: float, middle: Floats, shift: Floats) -> Floats:
        """The multipliers from all sites' tally, whose every sum has noise of this variance.

        Each task's linear predictor lay near `middle` in the tally, and has since moved by `shift`.
        """
        entries, rest = np.split(sums, [len(self.edges) - 1])
        if not noise and not entries.any():
            raise UserError(
                f"No one enters before the last horizon, {self.edges[-1]:g}. Horizons are on the "
                "scale of `entry` and `time`, and are not counted from each person's entry."
            )
        observed, expected = rest.reshape(2, *self.shape)
        first = self._first_cell(entries / IN_ENTRIES, noise**0.5 / IN_ENTRIES)
        begun = (np.arange(len(entries)) >= first).reshape(self.shape[1:])
        observed = begun * observed / IN_OBSERVED
        expected = begun * expected / self._in_expected
        moved = np.exp(self._by_interval(shift, 0))
        # The last interval has no competing task, so nothing is known of its level beforehand.
        level_spread = self._by_interval(np.full(len(shift), CALIBRATED_SPREAD), 10 * LEVEL_SPREAD)
        error = noise / IN_OBSERVED**2 + noise * (moved / self._in_expected) ** 2
        expected = _not_negative(expected * moved)
        # With exact sums, no multiplier may tell of just a few events.
        least = 0 if noise else MIN_COUNT
        trend = _Trend(self._opening_slopes(middle + shift, first), TREND_SPREAD)
        return begun * _multipliers(observed, expected, error, level_spread, trend, least)

    def at_site(self, shared: Floats, spells: Spells, rows: Scored) -> Floats:
        """The multipliers for a site's own model, with the shared ones as their prior."""
        observed, expected = (terms.sum(axis=0) for terms in self._terms(spells, rows))
        trend = _Trend(np.zeros((*self.shape[:2], 1)), SITE_TREND_SPREAD)
        departures = _multipliers(observed, expected * shared, 0, LEVEL_SPREAD, trend, 0)
        return shared * departures

    def powers(self, multipliers: Floats, means: Floats) -> Floats:
        """`SurvivalOutcome.nuisance`, given each task's mean label.

        With a competing event, `SurvivalOutcome.risks` takes the event's hazard within an interval
        to be that of its cumulative incidence. So it is lessened here by what the competing event
        takes from a typical row, and the competing hazard is raised to keep their sum.
        """
        cells = self.shape[-1]
        powers: Floats = MOMENTS * multipliers.cumsum(axis=-1) / cells
        if self.causes == 1:
            return powers
        typical = self._by_interval(means / (1 - means), 1).clip(1e-9)
        hazards = typical * multipliers / cells
        either = hazards.sum(axis=0)
        leaving = either.cumsum(axis=-1)
        ending = np.exp(either - leaving) * -np.expm1(-either)
        incidence = (ending * hazards[0] / either.clip(1e-300)).cumsum(axis=-1)
        event = -np.log1p(-incidence.clip(max=1 - 1e-12))
        return np.asarray(MOMENTS * np.array([event, (leaving - event).clip(0)]) / typical)

    @property
    def _in_expected(self) -> float:
        """A row adds at most 1 ÷ cells to each denominator."""
        return float(IN_EXPECTED * self.shape[-1] / np.sqrt(np.prod(self.shape)))

    def _by_interval(self, by_task: Floats, last: float) -> Floats:
        """From … × tasks to … × causes × intervals × 1, with `last` where there is no task."""
        leading = by_task.shape[:-1]
        padded = np.concatenate([by_task, np.full((*leading, self.causes - 1), last)], axis=-1)
        return padded.reshape(*leading, self.causes, self.intervals, 1)

    def _terms(self, spells: Spells, rows: Scored) -> tuple[Floats, Floats]:
        """Each row's part of the numerators, and of the denominators."""
        shape = len(spells.time), *self.shape[1:]
        events = [spells.events(self.edges, EVENT + cause) for cause in range(self.causes)]
        cases = np.stack([event.reshape(shape) for event in events], axis=1)
        controls = spells.shares(self.edges).reshape(shape)[:, None] / shape[-1]
        chances = self._by_interval(CASE_BASE.mean(rows.linear), 0.5)
        weights = rows.weights[:, None, None, None]
        observed = np.nan_to_num(weights * (1 - chances) * cases)
        return observed, np.nan_to_num(weights * chances * controls)

    def _opening_slopes(self, linear: Floats, first: int) -> Floats:
        """The trend that is expected in each interval, given each task's log hazard.

        As people enter, most of an interval's time at risk lies at its end, and tells little of
        the rest. So the first is expected to rise or fall as the hazard does from it to the next.
        """
        slopes = np.zeros((self.causes, self.intervals, 1))
        cells = self.shape[-1]
        interval = first // cells
        if interval + 1 < self.intervals:
            start, end, next_end = self.edges[cells * interval :: cells][:3]
            levels = self._by_interval(linear, np.nan)
            rise = levels[:, interval + 1] - levels[:, interval]
            rise -= np.log((next_end - end) / (end - start))
            between_middles = (next_end - self.edges[first]) / 2
            slope = np.nan_to_num(rise) * (end - start) / between_middles
            slopes[:, interval] = slope.clip(-2 * TREND_SPREAD, 2 * TREND_SPREAD)
        return slopes

    def _first_cell(self, entries: Floats, deviation: float) -> int:
        """Where people begin to enter: the lowest point of Page's cumulative sum."""
        busiest = int(entries.argmax())
        few = min(max(CLEAR_ENTRIES * deviation, MIN_COUNT / 2), entries[busiest] / 4)
        first = int(np.r_[0, np.cumsum(entries[:busiest] - few)].argmin())
        # An interval that is followed only at its very end may have no hazard but the noise's.
        cells = self.shape[-1]
        interval, cell = divmod(first, cells)
        following = (interval + 1) * cells
        time_at_risk = entries[first:following] @ np.arange(cells - cell - 0.5, 0, -1) / cells
        too_little = time_at_risk < max(CLEAR_TIME * deviation, MIN_COUNT)
        if too_little and cell >= cells // 2 and interval < self.intervals - 1:
            return following
        return first


def _not_negative(sums: Floats) -> Floats:
    """Noisy sums raised to 0, and scaled so that this adds nothing to their interval's total."""
    raised = sums.clip(0)
    total = sums.sum(axis=-1, keepdims=True).clip(0)
    scaled: Floats = raised * total / raised.sum(axis=-1, keepdims=True).clip(1e-300)
    return scaled


def _multipliers(
    observed: Floats,
    expected: Floats,
    noise: Floats | float,
    level_spread: Floats | float,
    prior: _Trend,
    least: float,
) -> Floats:
    """Observed ÷ expected for each interval, then along it, and then for each of its cells.

    An interval with fewer than `least` events has no trend, and such a cell keeps to the trend.
    """
    in_interval = observed.sum(axis=-1, keepdims=True)
    whole_noise = noise * observed.shape[-1]
    level = _shrunk_ratio(in_interval, expected.sum(-1, keepdims=True), whole_noise, level_spread)
    trend = _trend(observed, expected * level, noise, prior)
    smooth = level * np.where(np.abs(in_interval) < least, 1, trend)
    departures = _shrunk_ratio(observed, expected * smooth, noise, CELL_SPREAD)
    multipliers: Floats = smooth * np.where(np.abs(observed) < least, 1, departures)
    return multipliers


def _trend(observed: Floats, expected: Floats, noise: Floats | float, prior: _Trend) -> Floats:
    """Multipliers that are log-linear in time, as Gompertz's hazard is, and keep each interval's
    expected total. Cells in which few are at risk rest on this trend."""
    times = np.linspace(0, 1, observed.shape[-1])
    total = expected.sum(axis=-1, keepdims=True) + 1e-300
    slope = prior.slopes

    def multipliers() -> Floats:
        rising = np.exp(slope * times)
        scaled: Floats = rising * total / ((expected * rising).sum(axis=-1, keepdims=True) + 1e-300)
        return scaled

    for _ in range(SCORING_STEPS):
        fitted = expected * multipliers()
        centred = times - (fitted * times).sum(axis=-1, keepdims=True) / total
        # The quasi-score, in which a cell counts by the share of its variance that is no noise.
        signal = fitted / (fitted + noise + 1e-300)
        score = (signal * centred * (observed - fitted)).sum(axis=-1, keepdims=True)
        information = (signal * centred**2 * fitted).sum(axis=-1, keepdims=True)
        step = (score - (slope - prior.slopes) / prior.spread**2) / (information + prior.spread**-2)
        slope = slope + step.clip(-1, 1)
    return multipliers()


def _shrunk_ratio(
    observed: Floats, expected: Floats, noise: Floats | float, spread: Floats | float
) -> Floats:
    """The best linear estimate of m, where m has a mean of 1 and this spread, and the observed
    count is Poisson with a mean of m·expected, plus noise of this variance."""
    gain = spread**2 * expected / (spread**2 * expected**2 + expected + noise + 1e-300)
    ratio: Floats = (1 + gain * (observed - expected)).clip(1e-3)
    return ratio
