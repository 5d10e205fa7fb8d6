"""Normal priors on one equation's coefficients, as precisions in whitened directions."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.regression.design import deviations_of, spans_of
from fedgrove_shared.methods.regression.noisy.posterior import Tangent


class Priors:
    def __init__(self, encoder: Encoder, basis: Floats, unit: float) -> None:
        """`basis` is columns × directions, and `unit` is the `Likelihood.unit`."""
        self._unit = unit
        self._effects = spans_of(encoder)[:, None] * basis
        self._standardised = _prior_deviations(encoder)[:, None] * basis

    def of_effects(self, deviation: float) -> Floats:
        """Return the prior under which a term's effect over its span has this deviation."""
        precision: Floats = self._effects.T @ self._effects / (deviation * self._unit) ** 2
        return precision

    def likeliest(self, tangent: Tangent) -> Floats:
        """Return the one prior on all standardised coefficients that this likelihood favours.

        Together they are expected to give the score a standard deviation of one unit.
        """
        inverse = np.linalg.inv(self._standardised)
        information, rotation = np.linalg.eigh(inverse.T @ tangent.precision @ inverse)
        scores = rotation.T @ inverse.T @ tangent.score
        scale = likeliest_scale(information, scores, self._unit / np.sqrt(len(scores)))
        precision: Floats = self._standardised.T @ self._standardised / scale**2
        return precision


def _prior_deviations(encoder: Encoder) -> Floats:
    """Return the standard deviations by which the columns are standardised for a prior.

    Blanks come a form at a time, so the rarity of their flags must not allow each a large effect.
    """
    is_flag = [column.role == "missing" for column in encoder.columns]
    return np.where(is_flag, 1 / 2, deviations_of(encoder))
