"""The posterior of a node's weights W, given a noisy observation Y of G·W.

W and Y are d columns × T tasks, and G is the d × d Gram matrix of one person. The model is

    Y = G·W + E,    cov(E_jt, E_ku) = G_jk·S_tu + C_jk·Q_tu,
    W = M·Nᵀ,       M_jr ~ N(0, D_j), independently.

The first term of the error is from sampling: S_tu = R_tu ÷ √(I_t·I_u), where R is the correlation
between the tasks' residuals and I their information. The second is the privacy noise. C is its
covariance over the columns of a gradient, and Q = diag(ρ·I)⁻², with ρ from `clipping`.

Two changes of basis make each entry of M a problem of its own.

- Over columns: D^½·G·D^½ = V·diag(λ)·Vᵀ, and B = D^½·V. The columns of B are the *directions*.
- Over tasks: N is rotated, which leaves N·Nᵀ as it is, until NᵀK⁻¹N is diagonal. K = S + c·Q is the
  covariance of the error in an average direction, with c = tr(BᵀCB) ÷ Σ λ. The *projector*
  Π = K⁻¹N·(NᵀK⁻¹N)⁻¹ is generalised least squares from tasks to factors, so NᵀΠ is the identity.

Write W = B·Θ·Nᵀ, so that the entries of Θ have a standard normal prior. Then Z = BᵀY·Π has

    Z_jr = λ_j·Θ_jr + an error of variance v_jr = λ_j·(ΠᵀSΠ)_rr + (BᵀCB)_jj·(ΠᵀQΠ)_rr.

These errors are taken to be independent, which is exact if C is a multiple of G, or 0. So Θ_jr has
the information J = λ_j² ÷ v_jr and the score U = λ_j·Z_jr ÷ v_jr. With a prior variance of σ², its
posterior variance is 1 ÷ (1 ÷ σ² + J), and its posterior mean is U times that.

For the root, σ² = 1, and `level_posterior` gives a node's. A node with the share f of the people is
observed as a departure from all of them. Its sampling term is multiplied by (1 − f) ÷ f, and its
noise term by 1 ÷ f².
"""

from typing import NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import ROUNDING, likeliest_scale
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.levels import Level


class ObservationModel(NamedTuple):
    """This is what the likelihood of an observation depends on, apart from the noise."""

    gram: Floats
    """This is G."""
    information: Floats
    """This is I. For a yes or no with n labels and the prevalence p, it is n·p(1 − p)."""
    correlation: Floats
    """This is R."""
    signal_kept: Floats
    """This is ρ."""

    @property
    def clipped_information(self) -> Floats:
        """Return ρ·I, by which each task's gradient is divided."""
        return self.signal_kept * self.information


class Observation(NamedTuple):
    value: Floats
    """This is Y, as columns × tasks for the root, and nodes × columns × tasks for a level."""
    noise: Floats
    """This is C."""


class Spectrum(NamedTuple):
    """These are the bases in which each entry is a problem of its own."""

    eigenvalues: Floats
    """These are λ."""
    eigenvectors: Floats
    """This is V."""
    basis: Floats
    """This is B, as columns × directions."""
    factors: Floats
    """This is N after its rotation, as tasks × rank."""
    projector: Floats
    """This is Π, as tasks × rank."""
    sampling_by_factor: Floats
    """This is the diagonal of ΠᵀSΠ."""
    noise_by_factor: Floats
    """This is the diagonal of ΠᵀQΠ."""

    @classmethod
    def of(cls, model: ObservationModel, variances: Floats, factors: Floats, noise: Floats) -> Self:
        """Return the bases for the prior `variances` D, the `factors` N and the `noise` C."""
        deviations = np.sqrt(variances)
        eigenvalues, eigenvectors = np.linalg.eigh(model.gram * np.outer(deviations, deviations))
        eigenvalues = eigenvalues.clip(ROUNDING * eigenvalues.max())
        basis = deviations[:, None] * eigenvectors

        sampling = model.correlation / np.sqrt(np.outer(model.information, model.information))
        task_noise = np.diag(1 / model.clipped_information**2)
        average_noise = diagonal_in(basis, noise).sum() / eigenvalues.sum()
        weighted_factors = np.linalg.solve(sampling + average_noise * task_noise, factors)
        precisions, rotation = np.linalg.eigh(factors.T @ weighted_factors)
        projector = weighted_factors @ rotation / precisions
        return cls(
            eigenvalues=eigenvalues,
            eigenvectors=eigenvectors,
            basis=basis,
            factors=factors @ rotation,
            projector=projector,
            sampling_by_factor=diagonal_in(projector, sampling),
            noise_by_factor=diagonal_in(projector, task_noise),
        )

    def projected(self, values: Floats) -> Floats:
        """Return Z = BᵀY·Π, given Y."""
        projected: Floats = self.basis.T @ values @ self.projector
        return projected

    def weights(self, entries: Floats) -> Floats:
        """Return W = B·Θ·Nᵀ, given Θ."""
        weights: Floats = self.basis @ entries @ self.factors.T
        return weights

    def noise_variances(self, noise: Floats) -> Floats:
        """Return the part of v that comes of the noise C, as directions × rank."""
        return np.outer(diagonal_in(self.basis, noise), self.noise_by_factor)

    def likelihood(
        self, observation: Observation, shares: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return J and U for the root, or for nodes with these `shares` of the people."""
        eigenvalues = self.eigenvalues[:, None]
        sampling = eigenvalues * self.sampling_by_factor
        noise = self.noise_variances(observation.noise)
        if shares is not None:
            sampling = np.multiply.outer((1 - shares) / shares, sampling)
            noise = np.multiply.outer(1 / shares**2, noise)
        weights = eigenvalues / (sampling + noise)
        return weights * eigenvalues, weights * self.projected(observation.value)


class Posterior(NamedTuple):
    spectrum: Spectrum
    mean: Floats
    """This is the posterior mean of W."""
    shrinkage: Floats
    """This is σ²J ÷ (1 + σ²J) for each entry of Θ. Its posterior variance is σ²(1 − this)."""
    prior_variances: Floats
    """This is σ² in each direction."""
    scale: float
    """This is τ, the size of the prior beside the root's."""

    @property
    def gains(self) -> Floats:
        """Return the derivative of each entry's posterior mean by its Z."""
        gains: Floats = self.shrinkage / self.spectrum.eigenvalues[:, None]
        return gains


def root_posterior(spectrum: Spectrum, observation: Observation) -> Posterior:
    """Return the posterior of the root, whose entries have the prior variance 1."""
    information, score = spectrum.likelihood(observation)
    return _posterior(spectrum, information, score, np.ones(len(spectrum.eigenvalues)), 1.0)


def level_posterior(
    spectrum: Spectrum, observation: Observation, level: Level, relative_variances: Floats
) -> Posterior:
    """Return the posterior of one level's nodes, under the likeliest size τ of their prior.

    In column j, a node's prior variance is τ²·h_j·D_j, where h is `relative_variances`. Only its
    diagonal in the directions is kept: σ² = τ²·diag(Vᵀ·diag(h)·V).
    """
    information, score = spectrum.likelihood(observation, level.shares)
    by_direction = relative_variances @ spectrum.eigenvectors**2

    # A rare outcome with a rare feature can put one estimate anywhere.
    limit = constants.OUTLIER * np.sqrt(information)
    robust_score = score.clip(-limit, limit)
    # Siblings are centred, so k of them hold the evidence of k − 1.
    independent_share = 1 - level.sibling_weights.diagonal().mean()
    scale = likeliest_scale(
        information * by_direction[:, None],
        robust_score * np.sqrt(by_direction)[:, None],
        expected=1,
        weight=independent_share,
    )
    return _posterior(spectrum, information, score, scale**2 * by_direction, scale)


def _posterior(
    spectrum: Spectrum, information: Floats, score: Floats, prior_variances: Floats, scale: float
) -> Posterior:
    variances = 1 / (1 / prior_variances[:, None] + information)
    mean = spectrum.weights(variances * score)
    return Posterior(spectrum, mean, variances * information, prior_variances, scale)


def diagonal_in(basis: Floats, matrix: Floats) -> Floats:
    """Return the diagonal of basisᵀ·matrix·basis. `basis` may have further axes in front."""
    diagonal: Floats = (basis * (matrix @ basis)).sum(axis=-2)
    return diagonal
