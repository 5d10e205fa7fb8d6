"""The published objective of `low-rank-auc`, for a linear score s = xᵀW with W = MNᵀ.

    mean over tasks of [pair loss + ridge·‖w‖²]  +  λ/2 (‖M‖² + ‖N‖²) − λ‖MNᵀ‖

The pair loss is the mean of (1 − s₊ + s₋)² over all pairs of a positive and a negative. It depends
on the rows only through their class moments. Norms are Frobenius norms.

`transformer` borrows the pair loss and the penalty on rank. `joint` has an objective of its own.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.auc_loss import Auxiliaries, minimax_residuals


class ClassMoments(NamedTuple):
    """The class axis holds the negatives, then the positives. Covariances divide by n."""

    means: Floats
    """These are the classes' mean rows, as tasks × 2 × columns."""
    scatter: Floats
    """This is the sum of the two classes' covariances, as tasks × columns × columns."""

    @property
    def gap(self) -> Floats:
        """Return the positives' mean row less the negatives', as tasks × columns."""
        return self.means[:, 1] - self.means[:, 0]

    def variance_sum(self, weights: Floats) -> Floats:
        """Return, for each task, the sum of the two classes' variances of the score."""
        variances: Floats = np.einsum("dt,tde,et->t", weights, self.scatter, weights)
        return variances

    def mean_scores(self, weights: Floats) -> Floats:
        """Return each class's mean score, as 2 × tasks."""
        means: Floats = np.einsum("tcd,dt->ct", self.means, weights)
        return means


class Penalty(NamedTuple):
    low_rank: float
    """This is λ."""
    ridge: float


class Factors(NamedTuple):
    features: Floats
    """This is M, as columns × rank."""
    tasks: Floats
    """This is N, as tasks × rank."""

    @property
    def weights(self) -> Floats:
        return self.features @ self.tasks.T

    @classmethod
    def balanced(cls, weights: Floats, rank: int) -> "Factors":
        """Return the factors of least norm, strongest first, each with a positive sum in N."""
        left, values, right = np.linalg.svd(weights, full_matrices=False)
        roots = np.sqrt(values) * np.where(right.sum(axis=1) < 0, -1, 1)
        return cls((left * roots)[:, :rank], (right.T * roots)[:, :rank])


def pair_loss(mean_scores: Floats, variance_sum: Floats) -> Floats:
    """Return (1 − E₊s + E₋s)² + var₊s + var₋s, which is each task's mean loss over pairs."""
    loss: Floats = (1 - mean_scores[1] + mean_scores[0]) ** 2 + variance_sum
    return loss


def objective(moments: ClassMoments, factors: Factors, penalty: Penalty) -> float:
    """Return the objective that heads this module."""
    weights = factors.weights
    losses = pair_loss(moments.mean_scores(weights), moments.variance_sum(weights))
    return float(
        np.mean(losses + penalty.ridge * (weights**2).sum(axis=0))
        + penalty.low_rank * rank_penalty(factors)
    )


def rank_penalty(factors: Factors) -> float:
    """Return ½(‖M‖² + ‖N‖²) − ‖MNᵀ‖.

    At balanced factors this is W's nuclear norm less its Frobenius norm, which is 0 at rank one.
    """
    squares = (factors.features**2).sum() + (factors.tasks**2).sum()
    return float(squares / 2 - np.linalg.norm(factors.weights))


def rank_penalty_gradient(factors: Factors) -> Factors:
    """Return its gradient. At W = 0, where there is none, ‖W‖ takes the subgradient 0."""
    weights = factors.weights
    direction = weights / (np.linalg.norm(weights) or 1.0)
    return Factors(
        factors.features - direction @ factors.tasks,
        factors.tasks - direction.T @ factors.features,
    )


def minimax_gradient(
    moments: ClassMoments, factors: Factors, auxiliaries: Auxiliaries, penalty: Penalty
) -> Factors:
    """Return the objective's gradient in M and N, with the pair loss as `auc_loss` writes it.

    Its residuals are linear in the score, so each class's mean score stands for its rows.
    """
    weights = factors.weights
    labels = np.array([[0.0], [1.0]])
    prevalence = np.full(1, 1 / 2)
    margin = np.ones(1)
    mean_scores = moments.mean_scores(weights)
    by_class = -4 * minimax_residuals(mean_scores, labels, prevalence, auxiliaries, margin)
    from_means = np.einsum("tcd,ct->dt", moments.means, by_class)
    from_scatter = (moments.scatter @ weights.T[..., None])[..., 0].T
    in_weights = 2 * (from_scatter + from_means + penalty.ridge * weights) / weights.shape[1]
    of_rank = rank_penalty_gradient(factors)
    return Factors(
        in_weights @ factors.tasks + penalty.low_rank * of_rank.features,
        in_weights.T @ factors.features + penalty.low_rank * of_rank.tasks,
    )
