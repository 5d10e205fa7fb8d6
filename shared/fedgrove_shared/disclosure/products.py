"""Exact sums of products, coarsened before a method sees them.

The sum of the products of two centred indicators is the number of people with both, less the
number that their margins lead one to expect. A model keeps such matrices as eigenvectors and
eigenvalues, from which a reader can rebuild them. A fit needs them only as an approximate Hessian
and as a correlation, so these entries are rounded to steps of `MIN_COUNT` people.
"""

from collections import Counter

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.moments import floored
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.study.definition import Study


def with_coarse_gram(
    totals: Totals, description: Description, encoder: Encoder, scales: Floats
) -> Totals:
    """Return the totals with any exact "gram", Σ x·xᵀ, rounded between indicator-like columns.

    x holds the encoder's columns times their `scales`. Rounding can leave a direction with next to
    no one in it, along which a step would be far too long. So each is given at least `MIN_COUNT`.
    """
    if "gram" not in totals or description.exact is None:
        return totals
    is_rounded = _is_like_indicator(encoder, description.exact) & (scales > 0)
    if not is_rounded.any():
        return totals
    gram = totals["gram"].value
    units = np.where(is_rounded, scales, 1)
    in_people = gram / np.outer(units, units)
    block = np.ix_(is_rounded, is_rounded)
    in_people[block] = floored(nearest_tens(in_people[block]), MIN_COUNT)
    return {**totals, "gram": totals["gram"]._replace(value=in_people * np.outer(units, units))}


def with_coarse_outcomes(
    totals: Totals, description: Description, study: Study, scales: Floats
) -> Totals:
    """Return the totals with any exact "outcomes", Σ r·rᵀ, rounded between two-valued tasks.

    r holds each task's label less its mean, times its `scales`.
    """
    if "outcomes" not in totals or description.exact is None:
        return totals
    gaps = np.ones(len(scales))
    for task, labels in description.exact.numbers.items():
        commonest = np.array(labels.points)[np.argsort(labels.counts)[-2:]]
        span = study.tasks[task].span or 1
        gaps[task] = np.ptp(commonest) * span if _has_two_main_values(labels) else 0
    one_person = np.outer(gaps * scales, gaps * scales)
    is_rounded = one_person > 0
    products = totals["outcomes"].value.copy()
    people = products[is_rounded] / one_person[is_rounded]
    products[is_rounded] = nearest_tens(people) * one_person[is_rounded]
    return {**totals, "outcomes": totals["outcomes"]._replace(value=products)}


def _is_like_indicator(encoder: Encoder, exact: Description) -> Flags:
    """Say of each column whether its products with others like it give counts of people.

    Those of levels and of flags for blanks do. So do a number's, if it has two main values, or so
    few that its columns can pick out each. So does the product of two such columns.
    """
    with_levels = {column.variable for column in encoder.columns if column.role == "level"}
    widths = Counter(column.variable for column in encoder.columns if column.role != "missing")
    plain = [
        column.role == "missing"
        or column.variable in with_levels
        or np.count_nonzero(exact.features[column.variable].counts) <= widths[column.variable] + 1
        or _has_two_main_values(exact.features[column.variable])
        for column in encoder.columns
    ]
    products = [plain[first] and plain[second] for first, second in encoder.products]
    return np.array(plain + products, dtype=bool)


def _has_two_main_values(distribution: Distribution) -> bool:
    """Say whether there are just two values, or else whether most people have one value and most
    of the others have another."""
    *others, second, first = sorted((0, *distribution.counts))
    rest = sum(others)
    return second > rest and (rest == 0 or first > second + rest)
