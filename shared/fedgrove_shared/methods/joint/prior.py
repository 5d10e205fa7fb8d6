"""The prior of the root, W = M·Nᵀ with M_jr ~ N(0, D_j), chosen by marginal likelihood.

That costs no round and no budget. The symbols are those of `posterior`. Learning N is multi-task
feature learning (Argyriou, Evgeniou and Pontil, 2008), whose penalty on W is the nuclear norm: it
drives W towards a low rank, without a rank being chosen.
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
    """This is the size of the signal, beside that which `ScaledColumns.prior` expects."""
    relative_variances: Floats
    """These are D ÷ `scale`². They start as `ScaledColumns.prior`."""
    factors: Floats
    """This is N, as tasks × tasks."""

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

    The tasks of one series of one outcome are pooled, each with the weight √I. Two tasks then have
    the correlation between their pools' residuals, times `TASK_CORRELATION`.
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
    """Return the prior after some fixed-point steps towards the greatest marginal likelihood.

    Each step updates the overall scale, and then each variable's variance and N.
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

    As a multiple of that expected, it is (Σ M² + k) ÷ (γ + k). Σ M² is over the group's weights,
    each in units of its expected variance. γ is the number of them that the data determine, which
    is the sum of their shrinkage factors, and k is `VARIABLE_DF`.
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

    X solves X·Γ·X = ΘᵀΘ + k·N⁻¹Ω₀N⁻ᵀ, the matrix form of MacKay's update. Γ is diagonal, and holds
    each factor's number of determined weights plus k, which is `TASK_DF`. Ω is then scaled so that
    tr(Ω₀⁻¹Ω) is the number of tasks, which leaves D alone to say how strong the signal is.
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
