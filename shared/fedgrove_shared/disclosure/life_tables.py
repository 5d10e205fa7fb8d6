"""A model's pooled life tables, coarsened so that no span of time holds 1 to 9 people."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.survival import CELLS, SurvivalOutcome
from fedgrove_shared.small_counts import STAND_IN, evened, is_small, to_tens
from fedgrove_shared.study.definition import Study

LEAST_SHARE = 0.05
"""A cell has at least this share of its interval's mean number of events."""


def coarsened(pooled: dict[str, Floats], study: Study) -> dict[str, Floats]:
    """Return `Calibration.pooled`, coarsened.

    A number's entry holds the ends of its interval, and no count.

    Under delayed entry there is no life table, and `BaselineHazard` hides its own small counts.
    """
    return pooled | {
        name: _life_table(pooled[name], outcome)
        for name, outcome in study.outcomes.items()
        if isinstance(outcome, SurvivalOutcome) and not outcome.has_entry and name in pooled
    }


def _life_table(pooled: Floats, outcome: SurvivalOutcome) -> Floats:
    """It has the layout of `SurvivalOutcome.pooled`, which is kept."""
    coarse = pooled.copy()
    size = outcome.pooled_size - len(outcome.ends)
    table = coarse[:size].reshape(-1, len(outcome.edges))
    for status, counts in enumerate(table):
        intervals = counts[:-1].reshape(-1, CELLS)
        counts[:-1] = np.concatenate([_interval(cells, status) for cells in intervals])
    table[CENSORED, -1] = to_tens(table[CENSORED, -1]).clip(MIN_COUNT)
    censored_early = slice(size, outcome.pooled_size)
    coarse[censored_early] = to_tens(coarse[censored_early])
    return coarse


def _interval(cells: Floats, status: int) -> Floats:
    """An event stays possible in every cell, and a few people are taken to be evenly spread."""
    if is_small(cells.sum()):
        return np.full(len(cells), STAND_IN / len(cells))
    even = evened(cells)
    return even if status == CENSORED else even.clip(LEAST_SHARE * even.mean())
