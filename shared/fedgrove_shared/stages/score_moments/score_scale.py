"""The scale of a linear score's columns, and what one person adds to their own score."""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.privacy.rowwise import rowwise

MIN_SPREAD = 0.05


def column_scales(encoder: Encoder, indicator: float = 1.0) -> Floats:
    """Factors that standardise the numbers, as in the paper, and scale every other column alike."""
    return np.array(
        [
            1 / max(column.spread, MIN_SPREAD) if column.role == "linear" else indicator
            for column in encoder.columns
        ]
    )


def own_influence(people: Ints, x: Floats, left: Floats, right: Floats, gains: Floats) -> Floats:
    """Rows × tasks: what a person adds to their own x·W, if W holds gains ⊙ Σ left·rightᵀ."""
    each = (
        rowwise(person_sums(people, left * own[:, None])[people] * x, gain[:, None])
        for own, gain in zip(right.T, gains.T, strict=True)
    )
    return np.column_stack(list(each))
