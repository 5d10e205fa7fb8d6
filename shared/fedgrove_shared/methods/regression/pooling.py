"""Partial pooling of the weights that predict, among the levels of an ordinal outcome.

A rare level's own equation may be lost in noise. Its neighbours' weights are then the best guess,
as under proportional odds (McCullagh, 1980). The reported coefficients are never pooled.
"""

from collections.abc import Sequence

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.regression.equations import Equation

LEVEL_CORRELATION = 0.9
"""In the prior, between one column's weights for two levels."""


def level_mixing(equations: Sequence[Equation], reliabilities: Floats) -> Floats:
    """Equations × equations: from each one's posterior mean alone to that given them all.

    A reliability is the share of its estimate that an equation's own posterior mean keeps.
    """
    # Competing causes share an outcome too, but need not share their risk factors.
    groups = np.array([one.name if one.is_cox else one.outcome for one in equations])
    prior = LEVEL_CORRELATION * (groups[:, None] == groups)
    np.fill_diagonal(prior, 1)
    kept = np.diag(reliabilities)
    mixing: Floats = prior @ np.linalg.inv(kept @ prior + np.eye(len(kept)) - kept)
    return mixing
