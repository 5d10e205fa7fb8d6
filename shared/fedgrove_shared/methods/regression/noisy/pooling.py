"""Partial pooling of the weights that predict, among the levels of an ordinal outcome.

A rare level's own equation may be lost in noise. Its neighbours' weights are then the best guess,
as under proportional odds (McCullagh, 1980). The reported coefficients are never pooled.
"""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.equations.glm import Equation

PRIOR_CORRELATION = 0.9
"""In the prior, one column's weights for two levels have this correlation."""


def level_mixing(equations: Sequence[Equation], reliabilities: Floats) -> Floats:
    """Return equations × equations: from each one's posterior mean alone to that given them all.

    A reliability is the share of its estimate that an equation's own posterior mean keeps. With
    them on the diagonal of K, and the prior correlations P, the result is P·(K·P + I − K)⁻¹.
    """
    families = np.array([equation.score_family for equation in equations])
    prior = np.where(families[:, None] == families, PRIOR_CORRELATION, 0)
    np.fill_diagonal(prior, 1)
    kept = np.diag(reliabilities)
    mixing: Floats = prior @ np.linalg.inv(kept @ prior + np.eye(len(kept)) - kept)
    return mixing
