"""The prior of the root: W = M·Nᵀ with M_jq ~ N(0, D_j), so that W has the covariance D ⊗ Ω.

The package's docstring lists the symbols. D and N are estimated from Y by empirical Bayes, which
costs no round and no budget. Each has a hyperprior that draws it towards what was expected.

- D_j = ξ²·D₀_j·(a ratio for the column's group). A group is one variable's line, or its curves, or
  its levels, or its flag for blanks, or one product.
- D₀ is `ScaledColumns.prior`. It is one constant for a line, a level or a product, and `MINOR_SIZE`
  times that for a curve or a flag. The constant makes Σ D₀_j·var(x_j) = 1, but is at most 1.
- log ξ is `SIGNAL_WIDTH` times a variable with Student's distribution, and is set to its posterior
  mean. Each group's ratio is drawn towards 1 with the weight `VARIABLE_DF`.
- Ω = N·Nᵀ is drawn towards Ω₀ with the weight `TASK_DF`.

Learning Ω lets related tasks borrow from each other, as in multi-task feature learning (Argyriou,
Evgeniou and Pontil, 2008). Ω₀ has full rank, so a weak task factor is shrunk but never removed.
Only `Settings.rank` removes any.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import matrix_power
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.scaling import ScaledColumns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.posterior import Observation, ObservationModel, Spectrum
from fedgrove_shared.study.definition import Study


class RootPrior(NamedTuple):
    scale: float
    """This is ξ, the size of the signal beside that which D₀ expects."""
    relative_variances: Floats
    """These are D ÷ ξ². They start as D₀."""
    factors: Floats
    """This is N at full rank, as tasks × tasks. `spectrum` applies any limit on the rank."""

    @property
    def variances(self) -> Floats:
        """Return D."""
        return self.scale**2 * self.relative_variances

    def spectrum(self, model: ObservationModel, noise: Floats, rank: int | None = None) -> Spectrum:
        """Return the bases for this prior, with only the strongest `rank` factors if given."""
        factors = self.factors
        if rank is not None:
            vectors, singular_values, _ = np.linalg.svd(factors)
            factors = (vectors * singular_values)[:, :rank]
        return Spectrum.of(model, self.variances, factors, noise)


def expected_task_correlation(study: Study, model: ObservationModel) -> Floats:
    """Return Ω₀, the correlation that is expected between the tasks' weights.

    An outcome may expand into several tasks, such as the intervals of its follow-up. Those with one
    `Task.series`, such as one cause's intervals, form a pool, in which each has the weight √I. Two
    different tasks get the correlation that R gives their pools, times `TASK_CORRELATION`.
    """
    pools = np.array([f"{task.series} {task.outcome}" for task in study.tasks])
    pooling = np.where(pools[:, None] == pools, np.sqrt(model.information), 0)
    covariance = pooling @ model.correlation @ pooling.T
    deviations = np.sqrt(covariance.diagonal())
    correlation: Floats = constants.TASK_CORRELATION * covariance / np.outer(deviations, deviations)
    np.fill_diagonal(correlation, 1)
    return correlation


def tuned(
    prior: RootPrior,
    model: ObservationModel,
    observation: Observation,
    columns: ScaledColumns,
    task_correlation: Floats | None,
) -> RootPrior:
    """Return the prior after `PRIOR_PASSES` steps of its fixed-point iteration.

    Each step updates ξ, and then each group's ratio and N.
    `task_correlation` is Ω₀. If it is None, tasks share nothing, and N is diagonal.
    """
    for _ in range(constants.PRIOR_PASSES):
        spectrum = prior.spectrum(model, observation.noise)
        information, score = spectrum.likelihood(observation)

        scale = likeliest_scale(
            information / prior.scale**2, score / prior.scale, 1, width=constants.SIGNAL_WIDTH
        )
        information = information * (scale / prior.scale) ** 2
        score = score * (scale / prior.scale)

        entries = score / (1 + information)
        shrinkage = information / (1 + information)
        prior = RootPrior(
            scale,
            _relative_variances(prior, spectrum, entries, shrinkage, columns),
            _task_factors(spectrum, entries, shrinkage, task_correlation),
        )
    return prior


def _relative_variances(
    prior: RootPrior, spectrum: Spectrum, entries: Floats, shrinkage: Floats, columns: ScaledColumns
) -> Floats:
    """Return MacKay's (1992) update of each group of columns' variance.

    The group's ratio becomes (Σ M_jq² ÷ (ξ²·D₀_j) + `VARIABLE_DF`) ÷ (Σ O²·ψ + `VARIABLE_DF`). Both
    sums are over the group's columns and all task factors, and M is at its posterior mean. O is
    squared entry by entry, so Σ O²·ψ counts the group's weights that the data determine.
    """
    standardised_squares = ((spectrum.eigenvectors @ entries) ** 2).sum(axis=1)
    squares = standardised_squares * prior.relative_variances / columns.prior
    determined = spectrum.eigenvectors**2 @ shrinkage.sum(axis=1)
    group_squares = np.bincount(columns.groups, squares) + constants.VARIABLE_DF
    group_determined = np.bincount(columns.groups, determined) + constants.VARIABLE_DF
    variances: Floats = columns.prior * (group_squares / group_determined)[columns.groups]
    return variances


def _task_factors(
    spectrum: Spectrum, entries: Floats, shrinkage: Floats, task_correlation: Floats | None
) -> Floats:
    """Return the new N, as the symmetric root of the tasks' new covariance Ω = N·X·Nᵀ.

    X is the covariance of a row of Θ, and is the identity under the present N. An EM step, in which
    Ω₀ counts as `TASK_DF` more rows, would set it to the mean of their posterior second moments.
    An entry's posterior variance is 1 − ψ, so that step leaves X as it is when

        ΘᵀΘ + `TASK_DF`·N⁻¹Ω₀N⁻ᵀ = Γ,    Γ = diag(Σ_j ψ_jq + `TASK_DF`),

    with Θ at its posterior mean. Here X solves X·Γ·X = the left side, which has the same fixed
    point and keeps X positive definite. If that side is diagonal, X is the square root of MacKay's
    (1992) update. Ω is then scaled so that tr(Ω₀⁻¹Ω) = T, which leaves D alone to say how strong
    the signal is.
    """
    tasks = len(spectrum.factors)
    expected = np.eye(tasks) if task_correlation is None else task_correlation
    inverse = np.linalg.inv(spectrum.factors)
    scatter = entries.T @ entries + constants.TASK_DF * inverse @ expected @ inverse.T
    root_counts = np.sqrt(shrinkage.sum(axis=0) + constants.TASK_DF)
    scaling = np.outer(root_counts, root_counts)
    solution = matrix_power(scatter * scaling, 1 / 2) / scaling

    covariance = spectrum.factors @ solution @ spectrum.factors.T
    if task_correlation is None:
        covariance = np.diag(covariance.diagonal())
    size = np.trace(np.linalg.solve(expected, covariance)) / tasks
    return matrix_power(covariance / size, 1 / 2)
