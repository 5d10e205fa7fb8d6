"""The size of each column in a penalised model, and the prior on its weight.

With noise, a column that is scaled up takes more of a row's length, and so more of the budget.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.features.encoder import Encoder

MINOR_SIZE = 0.5
"""A curve or a flag for blanks has this part of a line's standard deviation and prior variance."""
MIN_DEVIATION = 0.02
"""A column that spans 1 is never stretched as if it varied less. An indicator is never stretched
as if its variance were less."""


class ScaledColumns(NamedTuple):
    """These describe an encoder's scaled columns. Each array has a value for each column."""

    encoder: Encoder
    scales: Floats
    """The encoder's columns are multiplied by these."""
    deviations: Floats
    """These are the standard deviations after scaling."""
    roles: np.ndarray
    """Each is a `Column.role`, or "product"."""
    groups: Ints
    """Columns with one role and one variable form a group. Each product is a group of its own."""
    prior: Floats
    """These are the weights' expected variances. They are in proportion to 1, or to `MINOR_SIZE`,
    and Σ prior·deviation² is 1. It is less only if that would take a prior variance above 1."""

    def with_role(self, *roles: str) -> Flags:
        """Say which columns have any of these roles."""
        return np.isin(self.roles, roles)


def scaled_columns(encoder: Encoder) -> ScaledColumns:
    """Return the scale and the prior of each column.

    A line or a product is standardised. A number's k-th curve gets 1 ÷ k of its first curve's
    size, as the components of a random walk do. An indicator with the standard deviation s is
    scaled to √(2s), which stretches a rare level only half way, on a log scale, to an even one.
    A column that is there only as a factor of products is scaled to 0.
    """
    keys: list[tuple[str, int]] = [(column.role, column.variable) for column in encoder.columns]
    keys += [("product", number) for number in range(len(encoder.products))]
    roles = np.array([role for role, _ in keys])
    group_of = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([group_of[key] for key in keys], dtype=int)
    deviations = _unscaled_deviations(encoder)

    standardising = 1 / np.maximum(deviations, MIN_DEVIATION) / _places_in_group(groups)
    # A person who is in one level of a category is out of another, so two indicators change.
    changing_together = np.minimum(np.bincount(groups)[groups], 2)
    half_way = np.sqrt(2 / np.maximum(deviations, np.sqrt(MIN_DEVIATION)) / changing_together)
    sizes = np.where(np.isin(roles, ["curve", "missing"]), MINOR_SIZE, 1)
    scales = sizes * np.where(np.isin(roles, ["level", "missing"]), half_way, standardising)
    scales[[place for pair in encoder.products for place in pair]] = 0

    score_variance = sizes @ (scales * deviations) ** 2
    prior = sizes / max(score_variance, 1)
    return ScaledColumns(encoder, scales, scales * deviations, roles, groups, prior)


def _unscaled_deviations(encoder: Encoder) -> Floats:
    """Return each column's standard deviation, taking a product's factors to be independent."""
    plain = [column.spread for column in encoder.columns]
    products = [plain[first] * plain[second] for first, second in encoder.products]
    return np.append(plain, encoder.product_gains(encoder.products) * products)


def _places_in_group(groups: Ints) -> Ints:
    """Return each column's place within its group, counted from 1."""
    seen: Counter[int] = Counter()
    places = np.empty_like(groups)
    for column, group in enumerate(groups):
        seen[group] += 1
        places[column] = seen[group]
    return places
