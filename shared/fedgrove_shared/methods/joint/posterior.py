"""The posterior of the root W, or of a node, given a noisy observation Y of G·W.

The package's docstring lists the symbols. W and Y are d columns × T tasks. The model is normal:

    E(Y | W) = G·W,    cov(Y_jt, Y_j′t′ | W) = G_jj′·S_tt′ + C_jj′·Q_tt′,
    W = M·Nᵀ,          M_jq ~ N(0, D_j), independently.

The first term of the covariance is from sampling: S = I^(−½)·R·I^(−½). It is that of the gradient
at scores of 0, since R and φ are of the labels about their means. So it overstates the variance
where the fit is good: for a number, by the labels' variance over the errors'.

In the second term Q = diag(ρ·I)⁻², and C is a covariance between the columns of a gradient. C adds
up the privacy noise, the error from summing only a sample of the people, and
`observations.one_more_case`. The last is there even with exact sums.

Two changes of basis make each entry of M a problem of its own.

- Over columns: D^½·G·D^½ = O·diag(λ)·Oᵀ, and B = D^½·O. The columns of B are the *directions*.
- Over tasks: N is rotated, which leaves Ω as it is, until NᵀK⁻¹N is diagonal. So that one rotation
  serves all directions, K = S + Q·tr(BᵀCB) ÷ Σ λ is the error's covariance in an average one. The
  *projector* Π = K⁻¹N·(NᵀK⁻¹N)⁻¹ is generalised least squares from tasks to task factors, so NᵀΠ is
  the identity.

Write W = B·Θ·Nᵀ, so that the entries of Θ have a standard normal prior. Then Z = BᵀY·Π has

    Z_jq = λ_j·Θ_jq + an error of variance v_jq = λ_j·(ΠᵀSΠ)_qq + (BᵀCB)_jj·(ΠᵀQΠ)_qq.

These errors are taken to be independent, which is exact if C is a multiple of G, or 0. So Θ_jq has
the information J = λ_j² ÷ v_jq and the score statistic U = λ_j·Z_jq ÷ v_jq. With a prior variance
of σ², its posterior variance is 1 ÷ (1 ÷ σ² + J), and its posterior mean is U times that. Its
shrinkage factor is ψ = σ²J ÷ (1 + σ²J).

For the root, σ² = 1, and `level_posterior` gives a node's. A node with the share f of the people is
observed as its own mean gradient less everyone's, which includes its own. That multiplies the
sampling term by 1 ÷ f − 1. So a node has the information I·f ÷ (1 − f), and not the I·f of its rows
alone. Its noise term is multiplied by 1 ÷ f², which is rough: it leaves out what subtracting the
siblings' mean does to the noise.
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
    """This is I. For a yes or no with n labels, it is n·μ(1 − μ)."""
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
    """This is O."""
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
    """This is ψ for each entry of Θ, whose posterior variance is σ²(1 − ψ)."""
    prior_variances: Floats
    """This is σ² in each direction."""
    scale: float
    """This is τ, the size of the prior beside the root's."""

    @property
    def gains(self) -> Floats:
        """Return ψ ÷ λ, the derivative of each entry's posterior mean by its Z."""
        gains: Floats = self.shrinkage / self.spectrum.eigenvalues[:, None]
        return gains


def root_posterior(spectrum: Spectrum, observation: Observation) -> Posterior:
    """Return the posterior of the root, whose entries have the prior variance 1."""
    information, score = spectrum.likelihood(observation)
    return _posterior(spectrum, information, score, np.ones(len(spectrum.eigenvalues)), 1.0)


def level_posterior(
    spectrum: Spectrum, observation: Observation, level: Level, relative_variances: Floats
) -> Posterior:
    """Return the posterior of one level's nodes, with log τ at its own posterior mean.

    In column j, a node's prior variance is τ²·H_j, and `relative_variances` holds H ÷ D. Only that
    prior's diagonal in the directions is used: σ² = τ²·diag(Oᵀ·diag(H ÷ D)·O).
    """
    information, score = spectrum.likelihood(observation, level.shares)
    by_direction = relative_variances @ spectrum.eigenvectors**2

    # A rare outcome with a rare feature can put one estimate anywhere.
    limit = constants.OUTLIER * np.sqrt(information)
    robust_score = score.clip(-limit, limit)
    # Siblings are centred, so each set of them holds the evidence of one node fewer.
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
