"""The risk of an event by a given time, from a survival outcome's linear predictors.

Time is cut into K intervals. Interval k has a linear predictor η_k for the event, and with a
competing event each but the last has one for that too, η′_k. From the start of interval k to a
time t within it, the event's cumulative hazard is

    H_k(t) = ln(1 + exp η_k)·p_k(t),

where the power p_k rises from 0 in straight lines between the edges of the interval's cells. So the
chance of no event, exp(−H_k(t)), is (1 − expit η_k) raised to that power. Write H_k for its value
at the interval's end, and H′_k for the competing event's. The share who enter interval k, and the
cumulative incidence at a time within it, are

    S_k = exp(−Σ_{j<k} (H_j + H′_j)),
    F(t) = Σ_{j<k} S_j·(1 − exp(−H_j)) + S_k·(1 − exp(−H_k(t)))

(Tutz and Schmid, 2016, chapter 8).
"""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.outcomes.algebra import Algebra, Value


def cumulative_incidence(
    algebra: Algebra[Value], linear: Sequence[Value], powers: Floats, edges: Floats, times: Floats
) -> list[Value]:
    """Return F(t) for each of `times`, which lie from 0 to the last edge.

    `linear` holds η_1 to η_K, and then any η′_1 to η′_{K−1}. `powers` is causes × K × cells: p at
    the end of each cell. `edges` holds 0 and then the ends of all the cells.
    """
    intervals = powers.shape[1]
    hazards = [algebra.softplus(predictor) for predictor in linear]
    # The first interval is entered by everyone, and no one has had the event before it.
    entering: list[Value | float] = [1.0]
    incidence_before: list[Value | float] = [0.0]
    hazard_so_far: Value | float = 0.0
    for interval in range(intervals - 1):
        event_hazard = hazards[interval] * powers[0, interval, -1]
        leaving_hazard = event_hazard
        if len(linear) > intervals:  # there is a competing event
            leaving_hazard = event_hazard + hazards[intervals + interval] * powers[1, interval, -1]
        event_chance = -algebra.expm1(-event_hazard)
        incidence_before.append(event_chance * entering[-1] + incidence_before[-1])
        hazard_so_far = leaving_hazard + hazard_so_far
        entering.append(algebra.exp(-hazard_so_far))

    risks = []
    for interval, power in zip(*_powers_at(powers[0], edges, times), strict=True):
        event_chance = -algebra.expm1(-hazards[interval] * power)
        risk = event_chance * entering[interval] + incidence_before[interval]
        risks.append(algebra.at_most(risk, 1))
    return risks


def _powers_at(powers: Floats, edges: Floats, times: Floats) -> tuple[Ints, Floats]:
    """Return each time's interval k, and p_k at that time. `powers` is intervals × cells."""
    cells = np.searchsorted(edges[1:-1], times)
    intervals, place_in_interval = np.divmod(cells, powers.shape[1])
    at_cell_end = powers.ravel()[cells]
    at_cell_start = np.where(place_in_interval > 0, powers.ravel()[cells - 1], 0)
    elapsed = (times - edges[cells]) / (edges[cells + 1] - edges[cells])
    return intervals, at_cell_start + elapsed * (at_cell_end - at_cell_start)
