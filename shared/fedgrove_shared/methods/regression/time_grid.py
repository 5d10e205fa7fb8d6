"""The public cells of time for Cox's model with noise, each with about as many events."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.messages import ENTRY_BANDS, TIME_BANDS
from fedgrove_shared.privacy.statistic import Total

MAX_CELLS = 16
MAX_ENTRY_CELLS = 32
MIN_Z = 2.5
"""In standard deviations of the noise: a smaller count may be of no one."""


def time_grid(counts: Floats, variance: float, horizon: float) -> tuple[Floats, Floats, float]:
    """The cells' edges, the log of each one's cumulative hazard, and the number of events.

    `counts` holds the people without and with the event in each of `TIME_BANDS`, and beyond.
    """
    censored, events = np.where(counts > MIN_Z * variance**0.5, counts, 0)
    ends = np.r_[0, TIME_BANDS] * horizon
    if not events[:-1].any():
        events = np.r_[TIME_BANDS == 1, 0] * variance**0.5
    # Past an empty band, a small count is more likely noise than a second wave of events.
    peak = int(np.flatnonzero(events[:-1] >= min(2 * MIN_Z * variance**0.5, events[:-1].max()))[-1])
    bands = peak + int(np.argmin(np.r_[events[peak:-1] > 0, False]))
    cells = int(np.clip(np.sqrt(events.sum()) / 4, 2, MAX_CELLS))
    cumulative = np.r_[0, np.cumsum(events[:bands] + 1e-6)]
    edges = np.interp(np.linspace(0, cumulative[-1], cells + 1), cumulative, ends[: bands + 1])
    edges = np.unique(np.r_[0, edges[1:].clip(ends[1])])  # times of zero share one cell

    # Whoever is censored in the band that ends at the horizon was most likely followed to it.
    leaving = (events + censored * (np.r_[TIME_BANDS, 0] != 1)) / 2
    at_risk = np.cumsum((events + censored)[::-1])[::-1] - leaving
    hazards = np.r_[0, np.cumsum(events / at_risk.clip(1))[:bands]]
    levels = np.log(np.diff(np.interp(edges, ends[: bands + 1], hazards)).clip(1e-6))
    return edges, levels, float(events.sum())


def entry_grid(events: Total, at_risk: Total, horizon: float) -> tuple[Floats, Floats, float]:
    """The same under delayed entry, from the events and the mean number at risk in `ENTRY_BANDS`.

    The cells span the run of bands in which events most clearly exceed the noise. Follow-up outside
    them is not used, which biases nothing.
    """
    deviation = events.variance**0.5
    excess = np.r_[0, np.cumsum(events.value - deviation)]
    # Of all runs of one band or more, the one whose excess is greatest.
    runs = np.where(np.tri(len(excess), dtype=bool), -np.inf, excess - excess[:, None])
    first, last = np.unravel_index(runs.argmax(), runs.shape)
    ends = np.r_[0, ENTRY_BANDS][first : last + 1] * horizon
    counts = events.value[first:last].clip(deviation / 2 + 1e-6)
    people = np.maximum(at_risk.value[first:last], at_risk.variance**0.5 + 1e-6)

    # A predictor that changes over time is confounded with any trend in the hazard within a cell.
    # So there are more cells, and the root of the counts narrows those in which events are sparse.
    cells = int(np.clip(np.sqrt(counts.sum()) / 2, 2, MAX_ENTRY_CELLS))
    cumulative = np.r_[0, np.cumsum(np.sqrt(counts))]
    edges = np.interp(np.linspace(0, cumulative[-1], cells + 1), cumulative, ends)
    hazards = np.interp(edges, ends, np.r_[0, np.cumsum(counts / people)])
    return edges, np.log(np.diff(hazards)), float(counts.sum())
