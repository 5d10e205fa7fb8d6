"""How the numbers of a specification are written."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.outcomes.family import Task
from fedgrove_shared.reporting.cells import Cell, number
from fedgrove_shared.study.definition import Study

DECIMALS = 4
"""Weights have this many decimals where a typical change is from 1 to 10, as in log-odds."""
LEAST_DIGITS = 3
"""A prediction has at least this many significant digits, however small it is."""
_MAX_DECIMALS = 20


def decimals_by_task(study: Study, nuisance: Mapping[str, Floats]) -> list[int]:
    """Return the decimals of each task's weights, which follow its outcome's scale."""

    def decimals(task: Task) -> int:
        scale = study.outcomes[task.outcome].printing_scale(nuisance.get(task.outcome, np.zeros(0)))
        return max(DECIMALS - math.floor(math.log10(scale)), 0)

    return [*map(decimals, study.tasks)]


def fixed(value: float, decimals: int = DECIMALS) -> Cell:
    text = number(value, decimals)
    return Cell(text, {"": round(float(value), decimals) + 0.0}, len(text))


def legible(value: float, decimals: int) -> Cell:
    """Return the value with these decimals, or with more if it would lack `LEAST_DIGITS`."""
    if value:
        decimals = max(decimals, LEAST_DIGITS - 1 - math.floor(math.log10(abs(value))))
    return fixed(value, min(decimals, _MAX_DECIMALS))


def fixed_rows(values: Floats, decimals: Sequence[int] | int = DECIMALS) -> list[list[Cell]]:
    """Return cells with one number of decimals, or with one for each column."""
    places = np.broadcast_to(decimals, values.shape[1]).tolist()
    return [[*map(fixed, row, places)] for row in values.tolist()]


def rounded_rows(values: Floats, decimals: Sequence[int] | int = DECIMALS) -> list[list[float]]:
    """Return the numbers of a file, with one number of decimals or with one for each column."""
    scales = 10.0 ** np.asarray(decimals)
    rows: list[list[float]] = (np.rint(values * scales) / scales + 0.0).tolist()
    return rows


def exactly(value: float) -> str:
    return f"{value:z.12g}".replace("-", "−")
