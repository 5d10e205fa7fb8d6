"""Which products of two columns join the model."""

from itertools import combinations

import numpy as np
from scipy.special import chdtri

from fedgrove_server.joint.surrogate import Survey
from fedgrove_shared.encoder import Encoder
from fedgrove_shared.records import Floats
from fedgrove_server.joint.tuning import K

STRONGEST = int(K("ST",8))
"""Every product among this many of the strongest columns is taken, unseen."""
SCREENED = 80
MOST_FOUND = 20
FALSE_FINDS = 0.2
"""How many products the screen is expected to let in by chance."""


def factors_by_strength(encoder: Encoder, weights: Floats, survey: Survey) -> tuple[int, ...]:
    """One column for each number, and each level's, ordered by how much they move the scores."""
    columns, variables = encoder.columns, encoder.variables
    ranked = {column.variable for column in columns if column.role == "rank"}
    strengths = {}
    for position, column in enumerate(columns):
        if column.role == "level":
            own = np.array([position])
        elif column.role == ("rank" if column.variable in ranked else "linear"):
            own = np.flatnonzero(variables == column.variable)
        else:
            continue
        variances = (weights[:, own] @ survey.covariance[np.ix_(own, own)] * weights[:, own]).sum(1)
        strengths[position] = survey.pairs @ variances
    return tuple(sorted(strengths, key=lambda position: -strengths[position])[:SCREENED])


def chosen_products(
    encoder: Encoder,
    factors: tuple[int, ...],
    gradients: Floats,
    survey: Survey,
    variances: tuple[float, float],
) -> tuple[tuple[int, int], ...]:
    """`variances` are those of a residual and of the noise."""
    variables, covariance = encoder.variables, survey.covariance
    later, earlier = (np.array(factors, dtype=int)[side] for side in np.tril_indices(len(factors), -1))
    spread = covariance[later, later] * covariance[earlier, earlier] + covariance[later, earlier] ** 2
    chance = 2 * variances[0] * np.outer(survey.pairs, spread) + variances[1]
    surprise = (gradients**2 / chance).max(axis=0) * (variables[later] != variables[earlier])
    threshold = chdtri(1, min(FALSE_FINDS / max(gradients.size, 1), 1))
    found = [i for i in np.argsort(-surprise)[:MOST_FOUND] if surprise[i] > threshold]
    pairs = {(int(earlier[i]), int(later[i])) for i in found}
    pairs |= {(a, b) for a, b in combinations(factors[:STRONGEST], 2) if variables[a] != variables[b]}
    return tuple(sorted(pairs))
