"""The products of scores that are summed over people, as a site and the coordinator both form them.

A row's scores stand side by side after a constant, as the vector z. Three kinds of term are made
from it: every pair's product z·zᵀ, some products of three, and z itself, by site or environment.
Each kind is clipped by its own length. The population is matched on the same clipped terms, so
clipping biases nothing.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import clip_factors
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.privacy.rowwise import row_dots
from fedgrove_shared.schema import Array, Schema

CONSTANT = 1.5
"""This is the first entry of z. Its products with the others are their means."""


class Axis(Schema):
    """This is how one variable is measured."""

    points: Rising
    scores: Array
    """This is cells × scores."""


class Block(Schema):
    """These variables are measured together."""

    variables: tuple[NonNegativeInt, ...]
    """These are their positions among the synopsis's, in the order of z."""
    triples: tuple[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt], ...] = ()
    """Each gives the positions in z of three scores that are multiplied."""
    pair_bound: PositiveFloat
    triple_bound: PositiveFloat
    setting_bound: PositiveFloat

    def width(self, axes: Sequence[Axis]) -> int:
        return 1 + sum(axes[place].scores.shape[1] for place in self.variables)

    def triple_terms(self, z: Floats) -> Floats:
        """Return rows × triples, before clipping."""
        first, second, third = np.array(self.triples, int).reshape(-1, 3).T
        terms: Floats = z[:, first] * z[:, second] * z[:, third]
        return terms

    def pair_factors(self, z: Floats) -> Floats:
        """Return what each row's z·zᵀ is multiplied by. Its Frobenius norm is ‖z‖²."""
        return clip_factors(row_dots(z, z), self.pair_bound)

    def triple_factors(self, terms: Floats) -> Floats:
        return clip_factors(np.sqrt(row_dots(terms, terms)), self.triple_bound)

    def setting_factors(self, z: Floats) -> Floats:
        return clip_factors(np.sqrt(row_dots(z, z)), self.setting_bound)


def with_constant(scores: Sequence[Floats]) -> Floats:
    """Return z as rows × its entries, from each variable's rows × scores."""
    return np.hstack([np.full((len(scores[0]), 1), CONSTANT), *scores])
