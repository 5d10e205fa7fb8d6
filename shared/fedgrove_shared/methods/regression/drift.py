"""How the mean row of those at risk moves over time, in Cox's model with noise and delayed entry.

In a closed cohort it moves only as those at high risk leave, which `bounded.tilted` works out. Here
people also join, and their predictors change. Rows that were centred on the wrong mean would credit
a predictor with information that belongs to the baseline hazard. So each step measures

    G = Σ v·b·(z − c)ᵀ

over rows and cells, where v is the variance, z − c the centred row, and b a few polynomials in
time. With M = Σ v·b·bᵀ, the centres are out by bᵀM⁻¹G, and the curvature by GᵀM⁻¹G.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.statistic import Total

POLYNOMIALS = 3
DRIFT_SPREAD = 0.5
"""How far the centres may well be out along each polynomial, in standard deviations of a row."""


class Recentred(NamedTuple):
    curvature: Total
    """As if the rows had been centred rightly."""
    move: Floats
    """Cells × directions: what to add to the centres."""


def polynomials(cells: int) -> Floats:
    """Cells × polynomials: Legendre's, each with a mean square of about 1."""
    degrees = np.arange(min(POLYNOMIALS, cells))
    middles = (2 * np.arange(cells) + 1) / cells - 1
    return np.asarray(legvander(middles, degrees[-1]) * np.sqrt(2 * degrees + 1), float)


def recentred(curvature: Total, drift: Total, level: Total) -> Recentred:
    """`drift` is G, and `level` holds each cell's sums of errors and of variances."""
    variances = level.value[1].clip(level.variance**0.5 / 4)
    basis = polynomials(len(variances))
    gram = basis.T * variances @ basis
    # The posterior mean of M⁻¹G, which is the less the more of G may be noise.
    noise = drift.variance / DRIFT_SPREAD**2 * np.eye(len(gram))
    gain = gram @ np.linalg.inv(gram @ gram + noise)
    coefficients = gain @ drift.value
    # The noise in G alone would add this much to each diagonal entry of GᵀM⁻¹G.
    chance = drift.variance * np.trace(gain) * np.eye(len(curvature.value))
    move = basis @ coefficients
    return Recentred(
        curvature._replace(value=curvature.value - drift.value.T @ coefficients + chance),
        move,
    )
