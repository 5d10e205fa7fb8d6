"""The objective against sums over pairs, its gradients against differences, and both solvers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, minimize

from fedgrove_shared.estimation.auc_loss import Auxiliaries
from fedgrove_shared.methods.low_rank_auc.messages import (
    alike_classes,
    class_moments,
    class_products,
)
from fedgrove_shared.methods.low_rank_auc.objective import (
    Factors,
    Penalty,
    minimax_gradient,
    objective,
    rank_penalty,
    rank_penalty_gradient,
)
from fedgrove_shared.methods.low_rank_auc.solvers import solve_by_descent_ascent, solve_fast
from fedgrove_shared.methods.transformer.network import minimax_loss

COLUMNS, TASKS = 5, 3
seeds = st.integers(0, 10_000)


def problem(seed, rows=60):
    """Tasks of unlike prevalence, each with its own blanks."""
    random = np.random.default_rng(seed)
    x = random.normal(0.3, 1, (rows, COLUMNS))
    risk = x @ (random.normal(size=(COLUMNS, 1)) + random.normal(size=(COLUMNS, TASKS)))
    risk += random.logistic(size=risk.shape)
    labels = (risk.argsort(axis=0).argsort(axis=0) >= rows * np.array([0.3, 0.5, 0.8])) * 1.0
    labels[random.random(labels.shape) < 0.1] = np.nan
    factors = Factors(random.normal(size=(COLUMNS, 2)), random.normal(size=(TASKS, 2)))
    return x, labels, factors


def moments_of(x, labels):
    return class_moments(class_products(x, labels, np.ones(len(x))), x.shape[1])


def loss_over_pairs(scores, labels):
    return np.array(
        [
            np.mean((1 - np.subtract.outer(own[truth == 1], own[truth == 0])) ** 2)
            for own, truth in zip(scores.T, labels.T, strict=True)
        ]
    )


def printed_objective(x, labels, m, n, penalty):
    w = m @ n.T
    return (
        loss_over_pairs(x @ w, labels).mean()
        + penalty.low_rank * (((m**2).sum() + (n**2).sum()) / 2 - np.sqrt((w**2).sum()))
        + penalty.ridge * (w**2).sum() / len(n)
    )


def minimax_by_rows(scores, labels, auxiliaries):
    """Each task's mean F / (p(1 − p)) + 1."""
    p = np.nanmean(labels, axis=0)
    each = minimax_loss(*(torch.tensor(np.array(v)) for v in (scores, labels, auxiliaries, p)))
    return each.numpy().sum(axis=0) / (~np.isnan(labels)).sum(axis=0) / (p * (1 - p)) + 1


def unflatten(flat, rank):
    return flat[: COLUMNS * rank].reshape(-1, rank), flat[COLUMNS * rank :].reshape(-1, rank)


def flatten(factors):
    return np.concatenate([part.ravel() for part in factors])


@given(seeds)
def test_the_objective_from_moments_is_the_sum_over_pairs(seed):
    x, labels, factors = problem(seed)
    penalty = Penalty(0.3, 0.2)
    expected = printed_objective(x, labels, *factors, penalty)
    assert objective(moments_of(x, labels), factors, penalty) == pytest.approx(expected, rel=1e-12)


@given(seeds)
def test_the_minimax_form_is_the_sum_over_pairs_at_its_saddle(seed):
    x, labels, factors = problem(seed)
    scores = x @ factors.weights
    saddle = np.array(Auxiliaries.at_saddle(moments_of(x, labels).mean_scores(factors.weights)))
    value = minimax_by_rows(scores, labels, saddle)
    np.testing.assert_allclose(value, loss_over_pairs(scores, labels), rtol=1e-11)
    # A step either way in a or b costs, and one in α gains, its square.
    for step, sign in zip(np.eye(3)[..., None] / 10, (1, 1, -1), strict=True):
        for moved in (saddle + step, saddle - step):
            np.testing.assert_allclose(minimax_by_rows(scores, labels, moved) - value, sign * 0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_minimax_gradient_matches_finite_differences_away_from_the_saddle(seed):
    x, labels, factors = problem(seed)
    penalty = Penalty(0.3, 0.2)
    auxiliaries = Auxiliaries(*np.random.default_rng(seed).normal(size=(3, TASKS)))

    def value(flat):
        m, n = unflatten(flat, 2)
        scores = x @ m @ n.T
        penalties = printed_objective(x, labels, m, n, penalty) - loss_over_pairs(scores, labels)
        return np.mean(minimax_by_rows(scores, labels, auxiliaries) + penalties)

    gradient = minimax_gradient(moments_of(x, labels), factors, auxiliaries, penalty)
    expected = approx_fprime(flatten(factors), value, 1e-7)
    np.testing.assert_allclose(flatten(gradient), expected, atol=1e-4)


@given(seeds)
def test_the_penalty_of_balanced_factors_is_nuclear_less_frobenius_norm(seed):
    w = np.random.default_rng(seed).normal(size=(COLUMNS, TASKS))
    expected = np.linalg.norm(w, "nuc") - np.linalg.norm(w)
    assert rank_penalty(Factors.balanced(w, TASKS)) == pytest.approx(expected)
    assert rank_penalty(Factors.balanced(w, 1)) == pytest.approx(0, abs=1e-12)


def test_the_penalty_has_a_finite_gradient_at_zero():
    zero = Factors(np.zeros((COLUMNS, 2)), np.zeros((TASKS, 2)))
    assert not flatten(rank_penalty_gradient(zero)).any()


@pytest.mark.parametrize(
    ("seed", "penalty", "rank"),
    [
        (0, Penalty(0.02, 0.1), 3),
        (1, Penalty(0.3, 0.1), 3),
        (2, Penalty(0.05, 0.01), 2),
        (3, Penalty(0.05, 1.0), 1),
        (4, Penalty(0.0, 0.1), 3),
    ],
)
def test_both_solvers_reach_the_minimum_of_the_printed_objective(seed, penalty, rank):
    x, labels, _ = problem(seed)
    # The objective is not convex, so the oracle gets several starts.
    least = min(
        minimize(lambda w: printed_objective(x, labels, *unflatten(w, rank), penalty), start).fun
        for start in np.random.default_rng(seed).normal(0, 0.1, (3, (COLUMNS + TASKS) * rank))
    )
    fast, literal = (
        solve(moments_of(x, labels), penalty, rank)
        for solve in (solve_fast, solve_by_descent_ascent)
    )
    values = [printed_objective(x, labels, *s.factors, penalty) for s in (fast, literal)]
    assert fast.converged and literal.converged
    assert values[0] == pytest.approx(values[1], abs=1e-9)
    assert values[0] == pytest.approx(least, abs=1e-6)
    assert fast.objectives[-1] == pytest.approx(values[0])


def test_a_solver_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr("fedgrove_shared.methods.low_rank_auc.solvers.FAST_STEPS", 2)
    monkeypatch.setattr("fedgrove_shared.methods.low_rank_auc.solvers.DESCENT_ASCENT_STEPS", 2)
    for solve in (solve_fast, solve_by_descent_ascent):
        assert not solve(moments_of(*problem(0)[:2]), Penalty(0.1, 0.1), 2).converged


def test_one_covariance_gives_the_moments_of_classes_that_differ_only_in_their_means():
    x = np.random.default_rng(0).normal(size=(40, COLUMNS))
    x, labels = np.r_[x, x, x + np.arange(COLUMNS)], np.repeat([[0.0], [0], [1]], 40, axis=0)
    x -= x.mean(axis=0)
    truth = moments_of(x, labels)
    for found, expected in zip(
        alike_classes(x.T @ x / 120, truth.gap, labels.mean(0)), truth, strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ([20.0, -20.0, 20.0, -20.0], [0, 1, 1, 0]),
        ([0.3, -0.2], [0, 0]),
        ([0.3], [1]),
        ([0.3], [np.nan]),
    ],
    ids=["scores of 20", "no positives", "one row", "no label"],
)
@pytest.mark.parametrize("prevalence", [0.0, 0.02, 0.6])
def test_awkward_batches_have_a_finite_loss_and_true_gradients(scores, labels, prevalence):
    scores = torch.tensor(scores, dtype=torch.float64)[:, None].requires_grad_()
    auxiliaries = torch.tensor([[0.4], [-0.1], [-0.5]], dtype=torch.float64, requires_grad=True)
    labels, p = torch.tensor(labels)[:, None].double(), torch.tensor([prevalence]).double()

    def loss(scores, auxiliaries):
        return minimax_loss(scores, labels, auxiliaries, p)

    assert loss(scores, auxiliaries).isfinite().all()
    assert torch.autograd.gradcheck(loss, (scores, auxiliaries))
