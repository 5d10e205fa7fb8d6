"""A survival outcome's course in time, and its baseline hazard."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.survival import CELLS, SurvivalOutcome
from fedgrove_shared.reporting.specification.digits import DECIMALS, exactly, fixed
from fedgrove_shared.reporting.table import Entry, Row

_DECIMALS = DECIMALS + 1
"""Early hazards are small."""


def baseline_rows(
    name: str, outcome: SurvivalOutcome, constants: Floats, nuisance: Floats
) -> list[Row]:
    """For each edge of time: its interval's task, and the multiplier of each cause.

    Then the event's cumulative hazard and risk, where the linear predictors are `constants`.
    """
    times, intervals = outcome.edges[1:], len(outcome.ends)
    within = outcome.likelihood.cumulant(constants[:intervals, None]) * nuisance[0]
    hazards = np.diff(within, prepend=0).cumsum()
    risks = outcome.risks(constants[None], nuisance, times)[0]
    tasks, rows = outcome.tasks(name), []
    for edge, time in enumerate(times.tolist()):
        interval, cell = divmod(edge, CELLS)
        figures: list[Entry] = [
            fixed(value, _DECIMALS)
            for value in (nuisance[0, interval, cell], hazards[edge], risks[edge])
        ]
        if time <= outcome.start(nuisance):
            figures[1:] = [None, None]
        if outcome.competing:
            used = cell == CELLS - 1 and interval < intervals - 1
            figures.insert(1, fixed(nuisance[1, interval, cell], _DECIMALS) if used else None)
        rows.append(Row([exactly(time), *figures], tasks[interval].name))
    return rows
