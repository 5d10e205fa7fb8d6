"""The low-rank multi-task AUC objective, for a linear score s = xᵀW with W = MNᵀ.

    mean over tasks of [pair loss + ridge·‖w‖²]  +  λ/2 (‖M‖² + ‖N‖²) − λ‖MNᵀ‖

The pair loss is the mean of (1 − s₊ + s₋)² over all pairs of a positive and a negative. It depends
on the rows only through their class moments. Norms are Frobenius norms.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.auc_loss import Auxiliaries, minimax_residuals


class ClassMoments(NamedTuple):
    """The class axis holds the negatives, then the positives. Covariances divide by n."""

    means: Floats
    """Tasks × 2 × columns."""
    scatter: Floats
    """Tasks × columns × columns: the sum of the two classes' covariances."""

    @property
    def gap(self) -> Floats:
        return self.means[:, 1] - self.means[:, 0]

    def spread(self, weights: Floats) -> Floats:
        """For each task, the sum of the two classes' variances of the score."""
        spread: Floats = np.einsum("dt,tde,et->t", weights, self.scatter, weights)
        return spread

    def mean_scores(self, weights: Floats) -> Floats:
        """2 × tasks."""
        means: Floats = np.einsum("tcd,dt->ct", self.means, weights)
        return means


class Penalty(NamedTuple):
    low_rank: float
    """λ."""
    ridge: float


class Factors(NamedTuple):
    features: Floats
    """M: columns × rank."""
    tasks: Floats
    """N: tasks × rank."""

    @property
    def weights(self) -> Floats:
        return self.features @ self.tasks.T

    @classmethod
    def balanced(cls, weights: Floats, rank: int) -> "Factors":
        """The factors of least norm, strongest first, each with a positive sum over tasks."""
        left, values, right = np.linalg.svd(weights, full_matrices=False)
        roots = np.sqrt(values) * np.where(right.sum(axis=1) < 0, -1, 1)
        return cls((left * roots)[:, :rank], (right.T * roots)[:, :rank])


def pair_loss(mean_scores: Floats, spread: Floats) -> Floats:
    loss: Floats = (1 - mean_scores[1] + mean_scores[0]) ** 2 + spread
    return loss


def objective(moments: ClassMoments, factors: Factors, penalty: Penalty) -> float:
    weights = factors.weights
    losses = pair_loss(moments.mean_scores(weights), moments.spread(weights))
    return float(
        np.mean(losses + penalty.ridge * (weights**2).sum(axis=0))
        + penalty.low_rank * rank_penalty(factors)
    )


def rank_penalty(factors: Factors) -> float:
    """At balanced factors this is W's nuclear norm less its Frobenius norm: 0 at rank one."""
    squares = (factors.features**2).sum() + (factors.tasks**2).sum()
    return float(squares / 2 - np.linalg.norm(factors.weights))


def rank_penalty_gradient(factors: Factors) -> Factors:
    """At W = 0, where there is no derivative, ‖W‖ takes the subgradient 0."""
    weights = factors.weights
    direction = weights / (np.linalg.norm(weights) or 1.0)
    return Factors(
        factors.features - direction @ factors.tasks,
        factors.tasks - direction.T @ factors.features,
    )


def minimax_gradient(
    moments: ClassMoments, factors: Factors, auxiliaries: Auxiliaries, penalty: Penalty
) -> Factors:
    """In M and N, with the pair loss in the minimax form of `auc_loss`.

    Its residuals are linear in the score, so each class's mean score stands for its rows.
    """
    weights, classes = factors.weights, np.array([[0.0], [1.0]])
    means, even = moments.mean_scores(weights), np.full(1, 0.5)
    pulls = -4 * minimax_residuals(means, classes, even, auxiliaries, np.ones(1))
    half = (
        (moments.scatter @ weights.T[..., None])[..., 0].T
        + np.einsum("tcd,ct->dt", moments.means, pulls)
        + penalty.ridge * weights
    )
    in_weights, of_rank = 2 * half / weights.shape[1], rank_penalty_gradient(factors)
    return Factors(
        in_weights @ factors.tasks + penalty.low_rank * of_rank.features,
        in_weights.T @ factors.features + penalty.low_rank * of_rank.tasks,
    )
