"""The nodes' posterior, given noisy readings of them. Choosing the prior costs no round.

A reading of a node W, columns × tasks, is G·W + E, with G the Gram matrix of one person. The error
has covariance G ⊗ S from sampling, and a known one from the noise. The prior is W = M·Nᵀ, where M
has independent normal entries whose variance D depends on the column: W ~ N(0, D ⊗ N·Nᵀ). Its mode
minimises the loss plus ‖M‖²/2, and N is learned as in multi-task feature learning (Argyriou,
Evgeniou and Pontil, 2008), whose penalty on W is the nuclear norm. A node's divergence from its
parent is the same penalty, with a smaller variance.

Along the eigenvectors of D½·G·D½, and with N turned to suit S, each entry of M is a problem of its
own, but for some correlation in the noise, which is left out.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.scaling import Columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.study.definition import Study


class Curvature(NamedTuple):
    gram: Floats
    information: Floats
    """For each task: n·p(1 − p)."""
    correlation: Floats
    """Between the tasks' residuals."""
    response: Floats
    """For each task: its information, less what clipping takes. A gradient is divided by it."""


class Reading(NamedTuple):
    value: Floats
    """… × columns × tasks."""
    noise: Floats
    """Columns × columns: the noise's covariance in each task, times its response squared."""


class Prior(NamedTuple):
    variances: Floats
    """D."""
    by_kind: Floats
    """For each kind of column, its variances' centre as a multiple of those expected."""
    factors: Floats
    """N."""


class Spectrum:
    """The directions and task factors in which the problem falls apart."""

    def __init__(self, curvature: Curvature, prior: Prior, noise: Floats) -> None:
        roots, information = np.sqrt(prior.variances), curvature.information
        values, self.vectors = np.linalg.eigh(curvature.gram * np.outer(roots, roots))
        self.basis, self.values = roots[:, None] * self.vectors, values.clip(1e-12 * values.max())
        sampling = curvature.correlation / np.sqrt(np.outer(information, information))
        typical = sampling + np.diag(self.along(noise).sum() / values.sum() / curvature.response**2)
        weighted = np.linalg.solve(typical, prior.factors)
        strengths, turn = np.linalg.eigh(prior.factors.T @ weighted)
        self.factors, self.projector = prior.factors @ turn, weighted @ turn / strengths
        self._sampling = (self.projector * (sampling @ self.projector)).sum(axis=0)
        self._noise = curvature.response**-2.0 @ self.projector**2

    def likelihood(self, reading: Reading, shares: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """The information and score of each entry of M, in nodes with these shares of people."""
        values, shares = self.values[:, None], np.asarray(shares)[..., None, None]
        noise = np.outer(self.along(reading.noise), self._noise)
        sampling = values * self._sampling * np.where(shares < 1, (1 - shares) / shares, 1)
        weight = values / (sampling + noise / shares**2)
        return weight * values, weight * (self.basis.T @ reading.value @ self.projector)

    def weights(self, entries: Floats) -> Floats:
        weights: Floats = self.basis @ entries @ self.factors.T
        return weights

    def along(self, noise: Floats) -> Floats:
        along: Floats = (self.basis * (noise @ self.basis)).sum(axis=0)
        return along


class Posterior(NamedTuple):
    weights: Floats
    gains: Floats
    """How each entry of M moves with its reading."""
    scale: float
    """Of the prior, beside the root's."""
    variances: Floats
    """Of the prior, in each direction."""


def root_posterior(spectrum: Spectrum, reading: Reading) -> Posterior:
    information, score = spectrum.likelihood(reading)
    gains = information / (1 + information) / spectrum.values[:, None]
    return Posterior(spectrum.weights(score / (1 + information)), gains, 1.0, np.ones(len(gains)))


def node_posterior(
    spectrum: Spectrum, reading: Reading, shares: Floats, shape: Floats, weight: float
) -> Posterior:
    """For one level of nodes, with the divergence that their readings make likeliest.

    `shape` is each column's prior variance beside the root's, up to that divergence.
    """
    information, score = spectrum.likelihood(reading, shares)
    along = (shape @ spectrum.vectors**2)[:, None]
    limit = constants.OUTLIER * np.sqrt(information)
    evidence = information * along, score.clip(-limit, limit) * along**0.5
    scale = likeliest_scale(*evidence, constants.NODE_SCALE, weight)
    doubt = 1 / (1 / (scale**2 * along) + information)
    gains = information * doubt / spectrum.values[:, None]
    return Posterior(spectrum.weights(score * doubt), gains, scale, scale**2 * along[:, 0])


def expected_kinship(study: Study, curvature: Curvature) -> Floats:
    """Outcomes that go together tend to share their predictors, and one outcome's tasks do."""
    outcomes = np.array([f"{task.series} {task.outcome}" for task in study.tasks])
    same = (outcomes[:, None] == outcomes) * np.sqrt(curvature.information)
    kinship = same @ curvature.correlation @ same.T
    kinship /= np.sqrt(np.outer(kinship.diagonal(), kinship.diagonal()))
    blended: Floats = constants.KINSHIP * kinship + (1 - constants.KINSHIP) * np.eye(len(outcomes))
    return blended


def tuned(
    prior: Prior,
    curvature: Curvature,
    reading: Reading,
    columns: Columns,
    kinship: Floats,
    *,
    share_tasks: bool,
) -> Prior:
    """MacKay's fixed-point updates towards the greatest marginal likelihood.

    Each variance becomes its weights' sum of squares over the number that the data determine, with
    a few weights' worth of its parent's value added to both. `kinship` is the parent of N·Nᵀ.
    """
    groups, kinds, expected = columns.groups, columns.kinds, columns.prior
    for _ in range(constants.PRIOR_PASSES):
        spectrum = Spectrum(curvature, prior, reading.noise)
        information, score = spectrum.likelihood(reading)
        entries, determined = score / (1 + information), information / (1 + information)
        squares = ((spectrum.vectors @ entries) ** 2).sum(axis=1)
        counts = spectrum.vectors**2 @ determined.sum(axis=1)

        def by(labels: np.ndarray, values: Floats, size: int = 0) -> Floats:
            return np.bincount(labels, values, size).astype(float)

        size, df = len(prior.by_kind), constants.KIND_DF
        by_kind = (
            prior.by_kind * by(kinds, squares, size) + df * _parent(prior, kinds, counts)
        ) / (by(kinds, counts, size) + df)
        df, relative = constants.VARIABLE_DF, squares * prior.variances / expected
        variances = expected * (by(groups, relative)[groups] + df * by_kind[kinds])
        variances /= by(groups, counts)[groups] + df

        inverse, df = np.linalg.inv(spectrum.factors), constants.TASK_DF
        scatter = entries.T @ entries + df * inverse @ kinship @ inverse.T
        roots = np.sqrt(determined.sum(axis=0) + df)
        within = _root(scatter * np.outer(roots, roots)) / np.outer(roots, roots)
        covariance = spectrum.factors @ within @ spectrum.factors.T
        # N keeps its size, so that D alone says how strong the signal is.
        size_of_n = np.trace(np.linalg.solve(kinship, covariance)) / len(kinship)
        covariance = (covariance if share_tasks else np.diag(np.diag(covariance))) / size_of_n
        prior = Prior(variances, by_kind, _root(covariance))
    return prior


def _parent(prior: Prior, kinds: np.ndarray, counts: Floats) -> float:
    """The level that all kinds share, so that a study with no signal shrinks every one of them."""
    weights = np.bincount(kinds, counts, len(prior.by_kind))
    return float(np.exp(weights @ np.log(prior.by_kind) / (weights.sum() + constants.KIND_DF)))


def _root(matrix: Floats) -> Floats:
    return matrix_power(matrix, 0.5)


def matrix_power(matrix: Floats, power: float, floor: float = 1e-12) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    powered: Floats = (vectors * values.clip(floor) ** power) @ vectors.T
    return powered
