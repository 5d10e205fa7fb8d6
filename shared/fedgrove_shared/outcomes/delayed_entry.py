"""The course of the hazard within each interval, under delayed entry.

The tasks give each row a hazard H for a whole interval. Each cell of time multiplies it by

    m = b ÷ (1 − q ÷ 2),    b = Σ (1 − p)·d ÷ Σ p·f,    p = H ÷ (1 + H),

where d is a row's event in the cell, and f its `Spells.exposed` time there as a share of the
interval. So b is Breslow's estimator, with a weight of 1 − p on each row, which bounds its terms
and biases nothing. It gives a chance of an event in the cell, which is q for the sort of row that
has one. The actuarial divisor turns that chance into a hazard, so that risks follow the
product-limit estimate even where many events are tied.

The hazard is 0 until people are seen to enter, since nothing is known of it before then.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import LabelTotals, Scale, Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.case_base import CASE_BASE, MOMENTS
from fedgrove_shared.outcomes.cell_smoothing import (
    keeping_total,
    shared_out,
    smoothed_ratios,
    towards_outline,
    without_small_counts,
)
from fedgrove_shared.outcomes.gompertz import TREND_SD, centres, smoothed_hazards
from fedgrove_shared.outcomes.timing import CELLS, Timing
from fedgrove_shared.privacy.statistic import Total

IN_ENTRIES = 0.6
IN_OBSERVED = 0.6
IN_EXPECTED = 0.5
"""Each part of a person's term is at most so long. Together they are within 1."""
TOO_FEW_CELLS = 2
"""If people begin to enter within this many cells of an interval's end, its hazard is not used."""
CLEAR_ENTRIES = 1.5
"""A cell's entries are more than none if they pass so many standard deviations of the noise."""
COUNT_FROM_ENTRY = (
    "Subtract the earliest entry from both times under [derived], and from the horizons."
)


@dataclass(frozen=True)
class DelayedEntry(Timing):
    """Arrays of multipliers, and of the sums behind them, are causes × intervals × cells."""

    likelihood = CASE_BASE
    unit = "log hazard"
    moments = MOMENTS
    what = "entries, and observed and expected events, by span of time"
    weight = 2  # the sums must also show when people begin to enter

    def cases_and_controls(self, spells: Spells) -> tuple[Floats, Floats]:
        """A task sets an interval's events against its time at risk, as `case_base` explains."""
        cases = spells.events(self.bounds, EVENT).astype(float)
        controls = spells.shares(self.bounds)
        if self.causes > 1:
            cases = np.hstack([cases, spells.events(self.bounds, COMPETING)[:, :-1]])
            controls = np.hstack([controls, controls[:, :-1]])
        return cases, controls

    def row_weights(self, spells: Spells, people: Ints, shared: Floats) -> Floats:
        """A person's rows are spans of their time, and so add up."""
        return spells.weights(people)

    def smoothed_means(self, events: LabelTotals, tally: Total) -> Floats:
        """The odds of a mean label are a hazard, and each cause's are drawn towards one trend."""
        start = self.edges[self._first_cell(tally.value, tally.variance)]
        smoothed = events.means.copy()
        intervals = self.shape[1]
        for tasks in (slice(0, intervals), slice(intervals, None)):
            means, sizes, noise, case_mix = (part[tasks] for part in events)
            ends = self.bounds[1:][: len(means)]
            at_risk = sizes * (1 - means)
            hazards = smoothed_hazards(means / (1 - means), at_risk, case_mix, noise, ends, start)
            smoothed[tasks] = hazards / (1 + hazards)
        return smoothed

    @property
    def size(self) -> int:
        """A tally has each cell's first entries, then the numerators, then the denominators."""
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

    def powers(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """Add up the cells' multipliers.

        With a competing event, `incidence` takes the event's hazard within an interval to be that
        of its cumulative incidence. So it is lessened here by what the competing event takes from
        a typical row, and the competing hazard is raised to keep their sum.
        """
        multipliers = self._multipliers(sums, noise, scale, shift)
        if self.causes == 1:
            return np.asarray(MOMENTS * multipliers.cumsum(axis=-1) / CELLS)
        # `middle` is the mean among cases, which for normal scores is a variance above everyone's.
        mean_hazards = MOMENTS * np.exp(scale.middle + shift - scale.spread**2 / 2)
        typical = self._by_interval(mean_hazards, 1).clip(ROUNDING)
        hazards = typical * multipliers / CELLS
        either = hazards.sum(axis=0)
        leaving = either.cumsum(axis=-1)
        incidence = (np.exp(either - leaving) * exprel(-either) * hazards[0]).cumsum(axis=-1)
        event = -np.log1p(-incidence.clip(max=1 - ROUNDING))
        return np.asarray(MOMENTS * np.array([event, (leaving - event).clip(0)]) / typical)

    def _multipliers(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """Return m for each cell, with arguments as in `powers`."""
        entries, rest = np.split(sums, [len(self.edges) - 1])
        if not noise and not entries.any():
            raise UserError(
                f"No one enters before the last horizon, {self.edges[-1]:g}. Horizons are on the "
                "scale of `entry` and `time`, and are not counted from each person's entry."
            )
        observed, expected = rest.reshape(2, *self.shape)
        first = self._first_cell(sums, noise)
        begun = (np.arange(len(entries)) >= first).reshape(self.shape[1:])
        observed = begun * observed / IN_OBSERVED
        expected = begun * expected / self._in_expected
        if noise:
            variance = noise / self._in_expected**2
            # No interval's total may be 0, which would leave its multipliers with no scale.
            totals = expected.sum(axis=-1, keepdims=True).clip(variance**0.5)
            typical = self._by_interval(CASE_BASE.mean(scale.middle), 0.5).clip(ROUNDING)
            outline = shared_out(totals, self._outline(entries, totals / typical, first))
            expected = towards_outline(expected, outline, variance)
        linear = scale.middle + shift
        # The mean hazard in one cell of those who have the event, were the scores normal.
        of_cases = MOMENTS * np.exp(linear + scale.spread**2 / 2)
        of_cases = self._by_interval(of_cases, 1) / CELLS
        # Before the tally is seen, m is expected to be 1, and so b to be this.
        prior = 1 / (1 + of_cases.clip(max=2) / 2)
        moved = prior * np.exp(self._by_interval(shift, 0))
        # The same round has just calibrated each interval's level. Only the last has no competing
        # task, so nothing is known of that level beforehand.
        level_sd = self._by_interval(np.zeros(len(shift)), TREND_SD)
        error = noise / IN_OBSERVED**2 + noise * (moved / self._in_expected) ** 2
        expected = moved * expected
        widths = np.diff(self.edges[::CELLS])[:, None]
        log_rates = self._by_interval(linear, np.nan) - np.log(widths)
        trend = np.exp(self._slopes(log_rates, first) * np.linspace(0, 1, CELLS))
        trend = keeping_total(trend, expected)
        if not noise:
            observed = without_small_counts(observed, trend * expected)
        ratios = smoothed_ratios(observed, trend * expected, error, level_sd)
        breslow = begun * prior * trend * ratios
        chances = (breslow * of_cases).sum(axis=0).clip(max=1)
        multipliers: Floats = breslow / (1 - chances / 2)
        return multipliers

    @property
    def _in_expected(self) -> float:
        """A row adds at most 1 ÷ cells to each denominator."""
        return float(IN_EXPECTED * CELLS / np.sqrt(np.prod(self.shape)))

    def _by_interval(self, by_task: Floats, last: float) -> Floats:
        """From … × tasks to … × causes × intervals × 1, with `last` where there is no task."""
        leading = by_task.shape[:-1]
        padded = np.concatenate([by_task, np.full((*leading, self.causes - 1), last)], axis=-1)
        return padded.reshape(*leading, *self.shape[:2], 1)

    def _terms(self, spells: Spells, rows: Scored) -> tuple[Floats, Floats]:
        """Return each row's part of the numerators of b, and of the denominators."""
        shape = len(spells.time), *self.shape[1:]
        events = [spells.events(self.edges, EVENT + cause) for cause in range(self.causes)]
        cases = np.stack([event.reshape(shape) for event in events], axis=1)
        exposed = spells.exposed(self.edges).shares(self.edges)
        controls = exposed.reshape(shape)[:, None] / shape[-1]
        chances = self._by_interval(CASE_BASE.mean(rows.linear), 0.5)
        weights = rows.weights[:, None, None, None]
        observed = np.nan_to_num(weights * (1 - chances) * cases)
        return observed, np.nan_to_num(weights * chances * controls)

    def _slopes(self, logs: Floats, first: int) -> Floats:
        """Return the change expected across each interval, given the level in each.

        It is the gradient between the neighbouring intervals. Both arrays are on the log scale, and
        are causes × intervals × 1. A level of NaN gives no slope.
        """
        ends = self.edges[CELLS::CELLS]
        used = slice(first // CELLS, None)
        slopes = np.zeros(logs.shape)
        if len(ends[used]) > 1:
            times = centres(ends, self.edges[first])[used]
            slopes[:, used] = np.gradient(logs[:, used], times, axis=1)
        slopes *= np.diff(ends, prepend=0)[:, None]
        return np.nan_to_num(slopes).clip(-2 * TREND_SD, 2 * TREND_SD)

    def _outline(self, entries: Floats, totals: Floats, first: int) -> Floats:
        """Return the rough course of time at risk in each interval, given its total in each.

        In the first it grows as people enter, and in the others it follows their neighbours.
        """
        begun = (np.arange(len(entries)) >= first).reshape(self.shape[1:])
        in_a_cell = totals / begun.sum(axis=-1, keepdims=True).clip(1)
        slopes = self._slopes(np.log(in_a_cell), first)
        outline: Floats = begun * np.exp(slopes * np.linspace(0, 1, CELLS))
        opening = first // CELLS
        entered = (begun * entries.reshape(begun.shape))[opening].clip(0)
        # People enter halfway through a cell on average, but at time 0 they enter at its start.
        unexposed = np.where(self.edges[opening * CELLS :][:CELLS] > 0, entered / 2, 0)
        outline[:, opening] = entered.cumsum() - unexposed + begun[opening]
        return outline

    def _first_cell(self, sums: Floats, noise: float) -> int:
        """Return where people begin to enter: the lowest point of Page's (1954) cumulative sum.

        The hazard is carried back to the start of that cell. If much of the interval's risk could
        then come from before anyone entered, the next interval's first cell is taken instead.
        """
        entries = sums[: len(self.edges) - 1] / IN_ENTRIES
        deviation = noise**0.5 / IN_ENTRIES
        busiest = int(entries.argmax())
        few = min(max(CLEAR_ENTRIES * deviation, MIN_COUNT / 2), entries[busiest] / 4)
        first = int(np.r_[0, np.cumsum(entries[:busiest] - few)].argmin())
        cells_left = CELLS - first % CELLS
        if cells_left > TOO_FEW_CELLS:
            return first
        if first + cells_left < len(entries):
            return first + cells_left
        if entries[busiest] > 5 * deviation:
            raise UserError(
                f"People enter too near to the last horizon, {self.edges[-1]:g}, for a risk to be "
                f"given. {COUNT_FROM_ENTRY}"
            )
        return first
