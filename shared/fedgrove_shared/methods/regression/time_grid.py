"""The public cells of time for Cox's model with noise, each with about as many events."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.messages import TIME_BANDS

MAX_CELLS = 16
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
