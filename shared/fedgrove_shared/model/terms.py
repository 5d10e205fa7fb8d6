"""The table of terms, from which a model predicts, is exported and is printed.

With x a person's encoded columns and their products (see `Encoder`), the score for task t is

    s_t = Σ_g [the person is in group g]·(c_gt + Σ_j x_j·w_gjt).

The first group is everyone. Each other group is set by conditions on the population's attributes,
such as "aged 65 or over", and its constants c and weights w add to everyone's. Every method but
`transformer` gives its model in this form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.encoder import Encoder, Subgroup, membership
from fedgrove_shared.variables import Feature

CHUNK_ROWS = 8192

Product = Callable[[Floats, Floats], Floats]
"""This multiplies rows × columns by columns × tasks, as `np.matmul` and `rowwise` do."""


class Condition(NamedTuple):
    """A person meets this by being in one of the subgroups, or if not `inside`, in none of them."""

    subgroups: tuple[Subgroup, ...]
    inside: bool = True


Group = tuple[Condition, ...]
"""A group is the people who meet all of its conditions."""


@dataclass(frozen=True)
class TermTable:
    encoder: Encoder
    groups: list[Group]
    """The first has no conditions, and so is everyone."""
    constants: Floats
    """This is c, as groups × tasks."""
    weights: Floats
    """This is w, as groups × `encoder.width` × tasks."""

    def members(self, values: Floats) -> Flags:
        """Return groups × rows: whether each row of features is in each group."""

        @cache
        def meets(condition: Condition) -> Flags:
            in_any = membership(condition.subgroups, values).any(axis=1)
            return np.asarray(in_any == condition.inside)

        members = np.ones((len(self.groups), len(values)), bool)
        for in_group, conditions in zip(members, self.groups, strict=True):
            for condition in conditions:
                in_group &= meets(condition)
        return members

    def scores(self, values: Floats, product: Product = np.matmul) -> Floats:
        """Return s, as rows × tasks, from rows × features.

        Rows meet only in `product`. With `rowwise`, no row's score depends on any other row.
        """
        scores = np.empty((len(values), self.constants.shape[1]))
        for chunk in chunks(len(values)):
            x = self.encoder.encode(values[chunk])
            totals = product(x, self.weights[0]) + self.constants[0]
            terms = zip(self.members(values[chunk]), self.constants, self.weights, strict=True)
            for members, constants, weights in list(terms)[1:]:
                rows = np.flatnonzero(members)
                if len(rows):
                    totals[rows] += product(x.T.take(rows, axis=1).T, weights) + constants
            scores[chunk] = totals
        return scores

    def rescaled(self, line: Floats) -> Self:
        """Return the table of a + b·s, where `line` is tasks × 2 and holds each task's a and b."""
        intercepts, slopes = line.T
        constants = self.constants * slopes
        constants[0] += intercepts
        return replace(self, constants=constants, weights=self.weights * slopes)


class Architecture(NamedTuple):
    """This stands in for the table of a network, whose weights are too many to print."""

    encoder: Encoder
    scales: Floats
    """Each column is multiplied by its scale on the way in."""
    constants: dict[str, float]
    shapes: dict[str, tuple[int, ...]]
    """These are the arrays that make up the vector of weights, in order."""


class Curves(NamedTuple):
    """These are one variable's columns, at each of its levels or wherever a column bends."""

    columns: list[int]
    knots: Floats
    heights: Floats
    """This has a row for each knot and a last row for a blank, and an entry for each column."""


def curves_by_variable(features: Sequence[Feature], encoder: Encoder) -> dict[int, Curves]:
    """Return each variable's curves by its position in `features`, if it has any columns."""
    positions_of: dict[int, list[int]] = {}
    for position, column in enumerate(encoder.columns):
        positions_of.setdefault(column.variable, []).append(position)
    curves = {}
    for variable, positions in positions_of.items():
        columns = [encoder.columns[position] for position in positions]
        if levels := getattr(features[variable], "levels", ()):
            knots = np.arange(len(levels), dtype=float)
        else:
            knots = np.unique([knot for column in columns for knot in column.knots])
        heights = [
            [*np.interp(knots, column.knots, column.heights), column.blank] for column in columns
        ]
        curves[variable] = Curves(positions, knots, np.transpose(heights))
    return curves


def chunks(rows: int) -> list[slice]:
    """Return at least one chunk, so that weights of the wrong shape raise even with no rows."""
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(rows, 1), CHUNK_ROWS)]
