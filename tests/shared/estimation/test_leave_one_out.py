"""One step away from a person, against fitting again without them."""

import numpy as np
import pytest

from fedgrove_shared.estimation.leave_one_out import (
    deletion_change,
    person_influence,
    person_leverage,
)


def ridge(x, y):
    return np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)


@pytest.mark.parametrize("copies", [1, 3])
def test_for_a_ridge_it_is_the_fit_without_the_person(copies):
    random = np.random.default_rng(0)
    people = np.arange(30).repeat(copies)
    x = random.normal(size=(30, 4))[people]
    y = x[:, 0] + random.normal(size=len(x))
    response = np.linalg.inv(x.T @ x + np.eye(4))
    scores = x @ ridge(x, y)
    influence = person_influence(people, x, x * (y - scores)[:, None], response)
    held_out = scores - deletion_change(influence, person_leverage(people, x, x, response))
    refitted = [
        x[row] @ ridge(x[people != who], y[people != who]) for row, who in enumerate(people)
    ]
    np.testing.assert_allclose(held_out, refitted, atol=1e-5)


def test_a_leverage_that_noise_takes_out_of_range_keeps_the_change_finite_and_its_sign():
    change = deletion_change(np.ones(3), np.array([-0.5, 1, 2]))
    assert change[0] == 1 and (change[1:] > 1).all() and np.isfinite(change).all()
