"""The size of each column in a penalised model, and the prior on its weight."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.encoder import Encoder

SPREADS = {"linear": 1.0, "level": 1.0, "missing": 0.5, "curve": 0.7, "product": 0.8}
"""Of each kind of column. A wider one gets more of the budget, and a wider prior."""
EXPECTED_VARIANCES = {"linear": 1.0, "level": 1.0, "missing": 0.5, "curve": 0.3, "product": 1.0}
"""Of each kind's weights, scaled so that a typical score has a variance of about 1."""

KINDS = tuple(SPREADS)
MIN_SPREAD = 0.02
"""A column that spans 1 is never stretched as if it varied less."""


class Columns(NamedTuple):
    encoder: Encoder
    scales: Floats
    spreads: Floats
    """After scaling."""
    kinds: Ints
    """Positions in `KINDS`."""
    groups: Ints
    """Columns of one kind and variable share a prior variance."""
    prior: Floats
    """The variance expected of each weight."""


def scaled_columns(encoder: Encoder) -> Columns:
    """A rare level is stretched only half way to a common one, and wavier curves ever less."""
    factors = {place for pair in encoder.products for place in pair}
    described: list[tuple[str, int, float]] = [
        (column.role, column.variable, column.spread) for column in encoder.columns
    ]
    for number, (pair, gain) in enumerate(
        zip(encoder.products, encoder.product_gains(encoder.products), strict=True)
    ):
        spread = gain * encoder.columns[pair[0]].spread * encoder.columns[pair[1]].spread
        described.append(("product", -1 - number, spread))
    keys = [(kind, variable) for kind, variable, _ in described]
    groups, scales, spreads, seen = (
        {key: n for n, key in enumerate(dict.fromkeys(keys))},
        [],
        [],
        [],
    )
    for place, (kind, variable, spread) in enumerate(described):
        seen.append((kind, variable))
        wanted = SPREADS[kind] * (place not in factors)
        if kind in ("level", "missing"):
            wanted *= np.sqrt(2 * max(spread, 0.14) / min(keys.count((kind, variable)), 2))
            scales.append(wanted / max(spread, 0.14))
        else:
            wanted /= seen.count((kind, variable))  # as the components of a random walk fall
            scales.append(wanted / max(spread, MIN_SPREAD))
        spreads.append(scales[-1] * spread)
    prior = np.array([EXPECTED_VARIANCES[kind] for kind, _ in keys])
    return Columns(
        encoder,
        np.array(scales),
        np.array(spreads),
        np.array([KINDS.index(kind) for kind, _ in keys], dtype=int),
        np.array([groups[key] for key in keys], dtype=int),
        prior / max(prior @ np.square(spreads), 1),
    )
