"""Made-up people from whom any figure can be read, with all that is uncertain about it."""

from dataclasses import dataclass, replace

import numpy as np

from fedgrove_shared.arrays import Flags, Floats

SITE = "(site)"
ENVIRONMENT = "(environment)"
"""These name the variables that say where a person is. No column of a study is read as them."""


@dataclass(frozen=True)
class Cohort:
    """These are weighted rows. Row i stands for wᵢ people, so the weights add up to the study's.

    An estimate θ is a function of the weights, and its influence is the derivative ∂θ ÷ ∂wᵢ. Its
    variance then has two parts. That of sampling is the sandwich Σ wᵢ·(∂θ ÷ ∂wᵢ)². That of the
    synopsis, which covers its noise and its approximation, is the mean square of Σ eᵢ·∂θ ÷ ∂wᵢ over
    some draws e of the error in the weights. They are used as a survey's replicate weights are.
    """

    columns: dict[str, Floats]
    """Each is a feature, one of `Study.outcome_columns`, `SITE` or `ENVIRONMENT`. A level is its
    position among the variable's levels, and a blank is NaN."""
    weights: Floats
    errors: Floats
    """This is rows × draws of e."""

    def where(self, chosen: Flags) -> "Cohort":
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return replace(
            self, columns=columns, weights=self.weights[chosen], errors=self.errors[chosen]
        )

    def with_error(self, influence: Floats, moves: Floats) -> "Cohort":
        """Return the cohort with a further error, which moves some estimates by so much either way.

        With U their influence, the least such change in the weights is w·U·(Uᵀ·diag(w)·U)⁻¹·moves.
        """
        multipliers = np.linalg.lstsq(self.sampling_covariance(influence), moves)[0]
        change = self.weights * (influence @ multipliers)
        signs = np.resize([1, -1], self.errors.shape[1])
        further = np.outer(change, signs).astype(self.errors.dtype)
        return replace(self, errors=self.errors + further)

    def sampling_covariance(self, influence: Floats) -> Floats:
        """Return estimates × estimates, given rows × estimates of their influence."""
        covariance: Floats = (influence.T * self.weights) @ influence
        return covariance

    def synopsis_covariance(self, influence: Floats) -> Floats:
        """Return estimates × estimates, given rows × estimates of their influence."""
        moves = (influence.T.astype(self.errors.dtype) @ self.errors).astype(np.float64)
        covariance: Floats = moves @ moves.T / moves.shape[1]
        return covariance

    def covariance(self, influence: Floats) -> Floats:
        """Return the covariance of sampling and of the synopsis together."""
        return self.sampling_covariance(influence) + self.synopsis_covariance(influence)
