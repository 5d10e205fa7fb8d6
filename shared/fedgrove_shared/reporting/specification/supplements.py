"""The tables that only some models have: a survival outcome's baseline, and a network's inputs."""

import math
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.model.terms import Architecture
from fedgrove_shared.outcomes.algebra import ARRAYS
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.outcomes.timing import CELLS
from fedgrove_shared.reporting.specification.digits import DECIMALS, exactly
from fedgrove_shared.reporting.specification.filed import FiledTable
from fedgrove_shared.reporting.specification.lines import KEY_COLUMNS, Lines

OTHER_LEVELS = "(any other level)"
_HAZARD_DECIMALS = DECIMALS + 1
"""Early hazards are small."""


def baseline_table(
    outcome: SurvivalOutcome, tasks: list[str], constants: Floats, nuisance: Floats
) -> FiledTable:
    """Return a row for each edge of time, with the title of its interval's task.

    A row holds each cause's multiplier. It then holds the event's cumulative hazard and risk, for
    a person whose linear predictors are `constants`.
    """
    times = outcome.edges[1:]
    intervals = len(outcome.ends)
    within_interval = ARRAYS.softplus(constants[:intervals, None]) * nuisance[0]
    hazards = np.diff(within_interval, prepend=0).cumsum()
    risks = outcome.risks(constants[None], nuisance, times)[0]
    keys = []
    rows = []
    for edge, time in enumerate(times.tolist()):
        interval, cell = divmod(edge, CELLS)
        figures = [nuisance[0, interval, cell], hazards[edge], risks[edge]]
        if not outcome.start(nuisance) < time <= outcome.end(nuisance):
            figures[1:] = [None, None]
        if outcome.competing:
            is_used = cell == CELLS - 1 and interval < intervals - 1
            figures.insert(1, nuisance[1, interval, cell] if is_used else None)
        keys.append([tasks[interval], exactly(time)])
        rows.append([None if x is None else round(float(x), _HAZARD_DECIMALS) for x in figures])
    columns = [
        "Linear predictor",
        f"Time ({outcome.unit or outcome.time})",
        "Multiplier",
        *(["Competing multiplier"] if outcome.competing else []),
        "Baseline cumulative hazard",
        f"Baseline {outcome.risk_word}",
    ]
    return FiledTable(columns, keys, rows)


class PrintedNetwork(NamedTuple):
    """This is what can be printed of a network: its sizes, its inputs and its weights' order."""

    constants: dict[str, float]
    shapes: dict[str, tuple[int, ...]]
    size: int
    """This is how many weights it has."""
    inputs: FiledTable
    """Each row holds a value of a variable, then an input's token, its number and its size."""


def printed_network(architecture: Architecture, lines: Lines) -> PrintedNetwork:
    keys = []
    figures = []
    used_variables = (variable for variable in lines.variables if variable.columns)
    for token, variable in enumerate(used_variables, start=1):
        levels = len(getattr(variable.feature, "levels", ()))
        for column, heights in zip(variable.columns, variable.heights.T, strict=True):
            inputs = (heights * architecture.scales[column]).tolist()
            listed = list(zip(variable.keys, inputs, strict=True))
            if levels > 2:  # An indicator is the same at nearly all of them.
                usual = sorted(inputs[:levels])[levels // 2]
                unusual = [(level, height) for level, height in listed[:levels] if height != usual]
                title, unit, _, name, _ = variable.keys[0]
                others = (title, unit, OTHER_LEVELS, name, "")
                listed = [*unusual, (others, usual), *listed[levels:]]
            for value, height in listed:
                keys.append(value)
                figures.append([token, column + 1, round(height, DECIMALS)])
    table = FiledTable([*KEY_COLUMNS, "Token", "Input", "Is"], keys, figures)
    size = sum(map(math.prod, architecture.shapes.values()))
    return PrintedNetwork(architecture.constants, architecture.shapes, size, table)
