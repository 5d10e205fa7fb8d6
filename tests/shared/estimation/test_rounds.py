"""The weights of noisy rounds, against their closed forms and a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize

from fedgrove_shared.estimation.rounds import combined_total, round_weights
from fedgrove_shared.privacy.statistic import Total


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_independent_rounds_are_weighted_by_inverse_variance(unit):
    assert round_weights(unit * np.diag([1, 2, 4.0])) == pytest.approx(np.array([4, 2, 1]) / 7)


def test_each_problem_gets_the_weights_of_least_variance():
    roots = np.random.default_rng(0).normal(size=(3, 4, 6))
    errors = roots @ roots.mT
    adds_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    for matrix, weights in zip(errors, round_weights(errors), strict=True):
        best = minimize(
            lambda w, e: w @ e @ w, np.full(4, 0.25), (matrix,), constraints=adds_to_one, tol=1e-12
        )
        assert weights == pytest.approx(best.x, abs=1e-5)


def test_without_noise_two_rounds_extrapolate_to_the_solution():
    gaps = np.array([3.0, 1.0])
    assert round_weights(np.outer(gaps, gaps)) @ gaps == pytest.approx(0, abs=1e-6)


def test_rounds_without_error_share_the_weight():
    assert round_weights(np.zeros((2, 2))) == pytest.approx([0.5, 0.5])
    assert round_weights(np.diag([0, 1.0])) == pytest.approx([1, 0])


def test_a_combined_total_states_the_variance_that_it_has():
    random = np.random.default_rng(1)
    totals = [Total(random.normal(5, sd, 20_000), sd**2, 1.0) for sd in (1.0, 3.0)]
    combined = combined_total(totals, np.array([0.7, 0.3]))
    assert combined.value.mean() == pytest.approx(5, abs=0.03)
    assert combined.value.var() == pytest.approx(combined.variance, rel=0.03)
