"""Two solvers for `objective`. Both work from class moments, so neither costs a round."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.auc_loss import Auxiliaries
from fedgrove_shared.methods.low_rank_auc.objective import (
    ClassMoments,
    Factors,
    Penalty,
    minimax_gradient,
    objective,
)

TOLERANCE = 1e-7
"""A solver stops when no entry of its gradient, or of its gradient mapping, is larger."""
FAST_STEPS = 20_000
DESCENT_ASCENT_STEPS = 200_000
AUXILIARY_RATE = 2.0


class LowRankSolution(NamedTuple):
    factors: Factors
    converged: bool
    objectives: tuple[float, ...]
    """This is the objective after steps 1, 2, 4, 8 and so on, and after the last."""


def solve_fast(moments: ClassMoments, penalty: Penalty, rank: int) -> LowRankSolution:
    """Solve by accelerated proximal gradient in W (Beck and Teboulle, 2009), from the ridge fit.

    The minimax variables are at their closed forms, and the factors are balanced, which makes the
    penalty a function of W's singular values with a closed-form proximal map.
    """
    gap = moments.gap
    hessian = _half_hessian(moments, penalty)
    rate = 1 / np.linalg.eigvalsh(hessian).max()
    threshold = rate * penalty.low_rank * len(gap) / 2
    weights = ridge_weights(moments, penalty).T
    ahead = weights
    objectives = []
    run_length = 0
    for step in range(1, FAST_STEPS + 1):
        gradient = (hessian @ ahead[..., None])[..., 0] - gap
        previous = weights
        weights = _shrink(ahead - rate * gradient, threshold, rank)
        converged = np.abs(weights - ahead).max() < TOLERANCE * rate
        if converged or step.bit_count() == 1:
            objectives.append(objective(moments, Factors.balanced(weights.T, rank), penalty))
        if converged:
            break
        # Momentum restarts whenever it carries the weights uphill (O'Donoghue and Candès, 2015).
        run_length = 0 if np.vdot(ahead - weights, weights - previous) > 0 else run_length + 1
        ahead = weights + run_length / (run_length + 3) * (weights - previous)
    return LowRankSolution(Factors.balanced(weights.T, rank), bool(converged), tuple(objectives))


def solve_by_descent_ascent(moments: ClassMoments, penalty: Penalty, rank: int) -> LowRankSolution:
    """Solve by the paper's algorithm, from random factors.

    Each step is a gradient step in M and N, then a proximal step down in a and b and up in α.
    """
    tasks, columns = moments.gap.shape
    random = np.random.default_rng(0)
    factors = Factors(*(random.normal(0, 0.01, (size, rank)) for size in (columns, tasks)))
    auxiliaries = np.zeros((3, tasks))
    # With a and b held still, the class means add to the Hessian.
    lipschitz = np.linalg.eigvalsh(_half_hessian(moments, penalty)).max()
    lipschitz = 2 * (lipschitz + (moments.means**2).sum(axis=(1, 2)).max()) / tasks
    rank_bound = 2 * np.linalg.norm(moments.gap) / tasks + 2 * penalty.low_rank
    objectives = []
    for step in range(1, DESCENT_ASCENT_STEPS + 1):
        gradient = minimax_gradient(moments, factors, Auxiliaries(*auxiliaries), penalty)
        rate = 1 / (lipschitz * sum((factor**2).sum() for factor in factors) + rank_bound)
        factors = Factors(
            *(factor - rate * slope for factor, slope in zip(factors, gradient, strict=True))
        )
        lag = np.array(Auxiliaries.at_saddle(moments.mean_scores(factors.weights))) - auxiliaries
        auxiliaries += lag * 2 * AUXILIARY_RATE / (1 + 2 * AUXILIARY_RATE)
        converged = max(np.abs(part).max() for part in (*gradient, lag)) < TOLERANCE
        if converged or step.bit_count() == 1:
            objectives.append(objective(moments, factors, penalty))
        if converged:
            break
    return LowRankSolution(
        Factors.balanced(factors.weights, rank), bool(converged), tuple(objectives)
    )


SOLVERS: dict[str, Callable[[ClassMoments, Penalty, int], LowRankSolution]] = {
    "fast": solve_fast,
    "descent-ascent": solve_by_descent_ascent,
}


def ridge_weights(moments: ClassMoments, penalty: Penalty) -> Floats:
    """Return the minimum without the low-rank penalty, as columns × tasks."""
    return np.linalg.solve(_half_hessian(moments, penalty), moments.gap[..., None])[..., 0].T + 0.0


def _half_hessian(moments: ClassMoments, penalty: Penalty) -> Floats:
    """Return half the Hessian of each task's pair loss and ridge: scatter + gap·gapᵀ + ridge·I."""
    gap = moments.gap
    return moments.scatter + gap[:, :, None] * gap[:, None] + penalty.ridge * np.eye(gap.shape[1])


def _shrink(weights: Floats, threshold: float, rank: int) -> Floats:
    """Return the proximal map of threshold·(nuclear norm − Frobenius norm), within the rank.

    On the singular values it is that of L1 − L2 (Lou and Yan, 2018).
    """
    left, values, right = np.linalg.svd(weights, full_matrices=False)
    if values[0] > threshold:
        values = (values[:rank] - threshold).clip(0)
        values *= 1 + threshold / np.linalg.norm(values)
    else:
        values = values[:1]
    shrunk: Floats = left[:, : len(values)] * values @ right[: len(values)]
    return shrunk
