"""What can be printed of a network: its inputs, its sizes, and the order of its weights."""

import math
from typing import NamedTuple

import numpy as np

from fedgrove_shared.model.terms import Architecture
from fedgrove_shared.reporting.specification.digits import fixed
from fedgrove_shared.reporting.specification.lines import Lines
from fedgrove_shared.reporting.table import Row

OTHER_LEVELS = "(any other level)"


class Network(NamedTuple):
    constants: dict[str, float]
    shapes: dict[str, tuple[int, ...]]
    size: int
    """How many weights it has."""
    inputs: list[Row]
    """An input's token, its number, a value of its variable, and the input at that value."""


def network_of(architecture: Architecture, lines: Lines) -> Network:
    rows = []
    for token, variable in enumerate((own for own in lines.variables if own.columns), start=1):
        levels = len(getattr(variable.feature, "levels", ()))
        for place, heights in zip(variable.columns, variable.heights.T, strict=True):
            inputs = (heights * architecture.scales[place]).tolist()
            found = [*zip(variable.values, inputs, strict=True)]
            if levels > 2:  # an indicator is the same at nearly all of them
                usual = np.sort(inputs[:levels])[levels // 2]
                unusual = [(level, own) for level, own in found[:levels] if own != usual]
                found = [*unusual, (OTHER_LEVELS, usual), *found[levels:]]
            rows += [
                Row([token, place + 1, value, fixed(own)], variable.heading) for value, own in found
            ]
    size = sum(map(math.prod, architecture.shapes.values()))
    return Network(architecture.constants, architecture.shapes, size, rows)
