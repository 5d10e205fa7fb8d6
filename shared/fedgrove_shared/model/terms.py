"""A scorer laid open, to be printed in a report or translated into another language."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder, Subgroup
from fedgrove_shared.variables import Feature


class Condition(NamedTuple):
    """On one attribute: being in one of these subgroups, or else in none of them."""

    subgroups: tuple[Subgroup, ...]
    inside: bool = True


Group = tuple[Condition, ...]
"""The people who meet all of the conditions."""


class Terms(NamedTuple):
    """A score is the sum of (1, x)·weights over the groups that a person is in."""

    encoder: Encoder
    groups: list[Group]
    """The first is everyone."""
    weights: Floats
    """Groups × (1 + `encoder.width`) × tasks."""


class Architecture(NamedTuple):
    """Of a network, whose weights are too many to print."""

    encoder: Encoder
    scales: Floats
    """What each column is multiplied by on its way in."""
    constants: dict[str, float]
    shapes: dict[str, tuple[int, ...]]
    """Of the arrays that make up the vector of weights, in order."""


class Curves(NamedTuple):
    """One variable's columns, at each of its levels or at every value where a column bends."""

    columns: list[int]
    knots: Floats
    heights: Floats
    """(Knots, and last a blank) × `columns`."""


def curves_by_variable(features: Sequence[Feature], encoder: Encoder) -> dict[int, Curves]:
    """By position in `features`. A variable with no column is left out."""
    places: dict[int, list[int]] = {}
    for place, column in enumerate(encoder.columns):
        places.setdefault(column.variable, []).append(place)
    found = {}
    for variable, own in places.items():
        columns = [encoder.columns[place] for place in own]
        levels = getattr(features[variable], "levels", ())
        knots = np.array(
            range(len(levels)) or sorted({knot for one in columns for knot in one.knots}), float
        )
        heights = np.empty((len(knots) + 1, len(own)))
        heights[:-1].T[:] = [np.interp(knots, one.knots, one.heights) for one in columns]
        heights[-1] = [one.blank for one in columns]
        found[variable] = Curves(own, knots, heights)
    return found
