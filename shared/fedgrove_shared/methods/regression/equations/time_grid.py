"""The public cells of time within which Cox's model with noise takes the hazard as constant.

The first round counts events and time at risk in fixed bands, and finds the clock's *tick*: the
unit, such as a year, to which times were rounded. Cells end on ticks, so that tied events never
fall on both sides of an edge.
"""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.ratios import updated_ratios
from fedgrove_shared.privacy.knots import require_rising
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.schema import Array, Schema

BAND_ENDS = 2.0 ** np.r_[-10:-4:2, -4, -3:-1:0.5, -1:-0.25:0.25, -0.25:0.25:0.125, 0.25, 0.5, 1:9:2]
"""These are multiples of the last horizon. They crowd about 1, where all follow-up lies if time is
age."""
CALENDAR_TICKS = (1, 3, 6, 7, 12, 30, 90, 365, 365.25)
"""These are the unit itself, and the longer periods of the calendar in months and in days."""
HORIZON_PARTS = 12
"""A tick may also be the last horizon divided by any whole number up to this."""
ON_THE_TICK = 0.75
"""Times are taken as rounded if this share of the events falls on ticks."""
ROUNDING = 1e-6
"""A time that is within this share of a tick from one is on it."""
MAX_CELLS = 32
NOISE_MARGIN = 2.0
"""A count is more than noise if it passes so many of the noise's standard deviations."""


class TimeGrid(Schema):
    edges: Annotated[Array, AfterValidator(require_rising)]
    """A cell is open on the left, and closed on the right."""
    tick: float = Field(default=0, ge=0)
    """An event happened within the tick up to its recorded time. It is 0 for exact times."""

    @property
    def cells(self) -> int:
        return len(self.edges) - 1


class CellTotals(NamedTuple):
    """This is what happens in each cell to the people as a whole, whatever their features."""

    grid: TimeGrid
    hazards: Floats
    """This is each cell's cumulative hazard."""
    hazards_seen: Floats
    """This is the same, without the stretches of the outer cells in which few are at risk."""
    event_shares: Floats


TIMELESS = CellTotals(TimeGrid(edges=np.arange(2.0)), np.ones(1), np.ones(1), np.ones(1))
"""An outcome that has no time has one cell."""


def candidate_ticks(horizon: float) -> Floats:
    """Return the ticks that are looked for, from the coarsest down."""
    parts = horizon / np.arange(1, HORIZON_PARTS + 1)
    return np.unique(np.r_[parts, CALENDAR_TICKS])[::-1]


def coarsest_ticks(times: Floats, ticks: Floats) -> Ints:
    """Return the position of the first tick that divides each time, or else the number of ticks."""
    divides = _are_multiples(times, ticks)
    positions: Ints = np.where(divides.any(axis=1), divides.argmax(axis=1), len(ticks))
    return positions


def tick_of(votes: Total, horizon: float) -> float:
    """Return the coarsest tick on which most events fall, or 0.

    `votes` counts the events by `coarsest_ticks`. A time on one tick is on all that divide it.
    """
    ticks = candidate_ticks(horizon)
    noise = NOISE_MARGIN * np.sqrt(votes.variance)
    counts = np.where(votes.value > noise, votes.value, 0)
    on_each = counts[:-1] @ _are_multiples(ticks, ticks)
    supported = ticks[on_each > ON_THE_TICK * counts.sum() + noise]
    return float(supported[0]) if len(supported) else 0.0


def cells_for(events: float) -> int:
    """Return ½√events, so that cells grow both narrower and fuller with the study."""
    return int(np.clip(np.sqrt(events) / 2, 2, MAX_CELLS))


def timeline_of(
    events: Total, at_risk: Total, tick: float, horizon: float
) -> tuple[CellTotals, float]:
    """Return the timeline, and the number of events.

    `events` and `at_risk` hold each band's events and mean number at risk. Each cell
    has an equal share of the roots of the bands' events, which narrows the cells in
    which events are sparse. The outer cells then stretch over the bands in which few are at risk.
    """
    band_edges = np.r_[0, BAND_ENDS] * horizon
    noise = np.sqrt(at_risk.variance)
    peopled = np.flatnonzero(at_risk.value >= min(2 * NOISE_MARGIN * noise, at_risk.value.max()))
    bands = slice(peopled[0], peopled[-1] + 1)
    ends = band_edges[bands.start : bands.stop + 1]
    total = max(events.value[bands].sum(), np.sqrt(events.variance))
    people = at_risk.value[bands].clip(noise)

    # Each band's events are drawn towards those of a constant hazard, as far as noise hides them.
    expected = total * people * np.diff(ends) / (people @ np.diff(ends))
    ratios, _ = updated_ratios(events.value[bands] / expected, events.variance / expected**2, 1)
    counts = ratios * expected
    hazards = np.r_[0, np.cumsum(counts / people)]

    progress = np.r_[0, np.cumsum(np.sqrt(counts))]
    edges = np.interp(np.linspace(0, progress[-1], cells_for(total) + 1), progress, ends)
    if tick:
        ends = np.floor(ends / tick + ROUNDING) * tick
        inner = np.unique(np.rint(edges[1:-1] / tick).clip(1)) * tick
        edges = np.r_[min(ends[0], inner[0] - tick), inner, max(ends[-1], inner[-1] + tick)]
        edges += ROUNDING * tick
    seen = np.diff(np.interp(edges, ends, hazards))
    seen = seen.clip(hazards[-1] / MAX_CELLS**2)
    cell_events = np.diff(np.interp(edges, ends, np.r_[0, counts.cumsum()])) + ROUNDING
    stretched = np.r_[0, edges[1:-1], max(band_edges[-1], edges[-1])]
    whole = seen * np.diff(stretched) / np.diff(edges)

    # Where times are rounded down, the events at 0 are those of a whole tick.
    if tick > band_edges[1] and events.value[0] > 2 * NOISE_MARGIN * np.sqrt(events.variance):
        stretched = np.r_[-tick, stretched]
        whole = np.r_[hazards[1], whole]
        seen = np.r_[hazards[1], seen]
        cell_events = np.r_[counts[0], cell_events]
    grid = TimeGrid(edges=stretched, tick=tick)
    return CellTotals(grid, whole, seen, cell_events / cell_events.sum()), float(total)


def _are_multiples(values: Floats, ticks: Floats) -> Flags:
    """Return values × ticks: whether the value is 1, 2, 3 or more whole ticks."""
    ratios = values[:, None] / ticks
    multiples: Flags = np.abs(ratios - np.rint(ratios).clip(1)) < ROUNDING
    return multiples
