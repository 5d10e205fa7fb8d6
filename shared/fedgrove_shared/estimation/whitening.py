"""Whitening: a change of columns that spreads a sum's noise over the directions that need it.

The noise in a sum is the same in every direction, and grows with the length of a row. A direction
in which people hardly differ would be lost in it. So a site sends Σ (Pᵀx)·r in place of Σ x·r,
where P stretches such directions, and the coordinator undoes P afterwards.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import matrix_power


def whitening_matrix(gram: Floats, floor: float, strength: float = 1.0) -> Floats:
    """Return P = G^(−`strength` ÷ 2), for the columns × columns Gram matrix G = Σ x·xᵀ ÷ n.

    Eigenvalues of G are first raised to `floor`, so that nothing is stretched on the evidence of
    noise. At full strength the new columns are uncorrelated and have variance 1, which suits an
    estimate of every coefficient. Half strength suits a shrunk estimate: it gives the least total
    noise in the gradient itself, which is proportional to tr(P·G·P)·tr(P⁻²), and by
    the Cauchy–Schwarz inequality is least at P = G^(−¼).
    """
    return matrix_power(gram, -strength / 2, floor)


def row_length(gram: Floats, whitening: Floats) -> float:
    """Return √tr(Pᵀ·G·P), the root mean square length of a whitened row."""
    return float(np.sqrt(np.vdot(whitening, gram @ whitening)))


def unwhitened(sums: Floats, noise_variance: float, whitening: Floats) -> tuple[Floats, Floats]:
    """Return Σ x·r and the covariance of its noise, given the whitened sums Σ (Pᵀx)·r.

    `sums` is … × columns × tasks, with independent noise of variance σ² in each entry. The results
    are P⁻ᵀ·`sums`, and σ²·P⁻ᵀ·P⁻¹, which is columns × columns.
    """
    inverse = np.linalg.inv(whitening).T
    return inverse @ sums, noise_variance * inverse @ inverse.T
