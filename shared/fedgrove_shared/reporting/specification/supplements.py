"""The tables that only some models have: a survival outcome's baseline, and a network's inputs."""

import math
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.model.terms import Architecture
from fedgrove_shared.outcomes.algebra import ARRAYS
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.outcomes.timing import CELLS
from fedgrove_shared.reporting.specification.digits import DECIMALS, exactly, fixed
from fedgrove_shared.reporting.specification.lines import Lines
from fedgrove_shared.reporting.table import Entry, Row

OTHER_LEVELS = "(any other level)"
_HAZARD_DECIMALS = DECIMALS + 1
"""Early hazards are small."""


def baseline_rows(
    name: str, outcome: SurvivalOutcome, constants: Floats, nuisance: Floats
) -> list[Row]:
    """Return a row for each edge of time, under the name of its interval's task.

    A row holds each cause's multiplier. It then holds the event's cumulative hazard and risk, for
    a person whose linear predictors are `constants`.
    """
    times = outcome.edges[1:]
    intervals = len(outcome.ends)
    within_interval = ARRAYS.softplus(constants[:intervals, None]) * nuisance[0]
    hazards = np.diff(within_interval, prepend=0).cumsum()
    risks = outcome.risks(constants[None], nuisance, times)[0]
    tasks = outcome.tasks(name)
    rows = []
    for edge, time in enumerate(times.tolist()):
        interval, cell = divmod(edge, CELLS)
        figures: list[Entry] = [
            fixed(value, _HAZARD_DECIMALS)
            for value in (nuisance[0, interval, cell], hazards[edge], risks[edge])
        ]
        if not outcome.start(nuisance) < time <= outcome.end(nuisance):
            figures[1:] = [None, None]
        if outcome.competing:
            is_used = cell == CELLS - 1 and interval < intervals - 1
            competing = fixed(nuisance[1, interval, cell], _HAZARD_DECIMALS) if is_used else None
            figures.insert(1, competing)
        rows.append(Row([exactly(time), *figures], tasks[interval].name))
    return rows


class PrintedNetwork(NamedTuple):
    """This is what can be printed of a network: its sizes, its inputs and its weights' order."""

    constants: dict[str, float]
    shapes: dict[str, tuple[int, ...]]
    size: int
    """This is how many weights it has."""
    inputs: list[Row]
    """Each row holds an input's token, its number, a value of its variable, and the input there."""


def printed_network(architecture: Architecture, lines: Lines) -> PrintedNetwork:
    rows = []
    used_variables = (variable for variable in lines.variables if variable.columns)
    for token, variable in enumerate(used_variables, start=1):
        levels = len(getattr(variable.feature, "levels", ()))
        for column, heights in zip(variable.columns, variable.heights.T, strict=True):
            inputs = (heights * architecture.scales[column]).tolist()
            listed = list(zip(variable.values, inputs, strict=True))
            if levels > 2:  # An indicator is the same at nearly all of them.
                usual = np.sort(inputs[:levels])[levels // 2]
                unusual = [(level, height) for level, height in listed[:levels] if height != usual]
                listed = [*unusual, (OTHER_LEVELS, usual), *listed[levels:]]
            rows += [
                Row([token, column + 1, value, fixed(height)], variable.heading)
                for value, height in listed
            ]
    size = sum(map(math.prod, architecture.shapes.values()))
    return PrintedNetwork(architecture.constants, architecture.shapes, size, rows)
