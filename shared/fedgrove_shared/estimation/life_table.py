"""Life tables on a public grid, and the cumulative incidence of Aalen and Johansen (1978).

A table is statuses × (cells + 1), and a person is counted once in it. An event is counted in its
cell, which is open on the left but for time 0. A censored person is split between the two edges
around their time, each part in the cell that starts there, in which it is no longer at risk. So
they are at risk for just the share of a cell that they were followed in, as in the actuarial
method. The last column holds all who outlast the grid, as censored.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.tally import Tally

CENSORED, EVENT, COMPETING = range(3)


def named(outcome: str, time: float) -> str:
    """Return the name of the outcome's task or prediction at this time."""
    return f"{outcome}_{time:.12g}"


@lru_cache
@lru_cache
def evenly_chosen(times: tuple[float, ...], most: int) -> tuple[float, ...]:
    """Return at most so many of the times, evenly chosen, with the last among them."""
    return tuple(part[-1] for part in np.array_split(np.array(times), min(len(times), most)))


def grid(ends: Floats, cells: int) -> Floats:
    """Return edges from 0, which cut the span up to each end into so many cells."""
    return _grid(tuple(ends), cells).copy()


@lru_cache
def _grid(ends: tuple[float, ...], cells: int) -> Floats:
    spans = (np.linspace(start, end, cells + 1)[1:] for start, end in pairwise((0, *ends)))
    return np.concatenate([[0.0], *spans])


def tally(time: Floats, status: Ints, edges: Floats) -> Tally:
    """Return the two cells of the flattened table that each row adds to, and its shares in them.

    A row whose time is NaN adds nothing.
    """
    known = ~np.isnan(time)
    time = np.nan_to_num(time)
    ended = (status != CENSORED) & (time <= edges[-1])
    cell = np.searchsorted(edges[1:-1], time)
    followed = (np.minimum(time, edges[-1]) - edges[cell]) / np.diff(edges)[cell]
    followed = np.where(ended, 0, followed)
    first = np.where(ended, status, CENSORED) * len(edges) + cell
    return Tally(
        first[:, None] + [0, 1], np.column_stack([1 - followed, followed]) * known[:, None]
    )


def at_risk(table: Floats) -> Floats:
    """Return the number at risk in each cell, as … × cells."""
    remaining = table.sum(axis=-2)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    people: Floats = (remaining - table[..., CENSORED, :])[..., :-1]
    return people


def hazards(table: Floats) -> Floats:
    """Return the chance of each cause in each cell for those at risk, as … × causes × cells."""
    shares: Floats = table[..., EVENT:, :-1] / at_risk(table)[..., None, :].clip(1e-9)
    return shares


def incidence(hazard: Floats) -> Floats:
    """Return F_j = Σ_{i≤j} S_{i−1}·h_i for each cause.

    h_i is the cause's `hazard` in cell i, and S_i the chance of no event by that cell's end.
    Both arrays are … × causes × cells.
    """
    surviving = np.cumprod(1 - hazard.sum(axis=-2, keepdims=True), axis=-1)
    return np.cumsum(np.insert(surviving[..., :-1], 0, 1, axis=-1) * hazard, axis=-1, dtype=float)
