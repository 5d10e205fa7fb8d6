import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgrove_shared.privacy.contribution import SLACK, Cells, Outer, Unbounded
from fedgrove_shared.privacy.mechanism import ExactMechanism, GaussianMechanism
from fedgrove_shared.privacy.statistic import Statistic

STEP = 2.0**-30
ANYTHING = st.floats(width=64) | st.floats(-2, 2)


def clipped_by_hand(people, terms, bound):
    each = [terms[people == person].sum(axis=0) for person in np.unique(people)]
    return sum(own * min(1, bound / np.linalg.norm(own)) for own in each)


@pytest.mark.parametrize("rows_each", [1, 3, 9])
def test_a_factored_sum_equals_clipping_each_persons_whole_term(rows_each):
    random, people = np.random.default_rng(rows_each), np.arange(9000) // rows_each
    left, right = random.uniform(-1, 1, (9000, 6)), random.uniform(-1, 1, (9000, 5)) / 5.5
    expected = clipped_by_hand(people, left[:, :, None] * right[:, None], 1.0)
    assert Outer(people, left, right).on_grid(1.0, STEP) * STEP == pytest.approx(expected, abs=0.01)


def test_a_histogram_is_clipped_by_person_and_counts_exactly():
    random, people = np.random.default_rng(0), np.sort(np.r_[:3000, np.arange(3000) % 500])
    cells = random.integers(0, 4, (6000, 2)) + np.array([0, 4])
    terms = np.eye(8)[cells].sum(axis=1)
    found = Cells(people, cells, np.ones(1), 8).on_grid(2.0, STEP) * STEP
    assert found == pytest.approx(clipped_by_hand(people, terms, 2.0))
    unclipped = Cells(np.arange(6000), cells, np.ones(1), 8).on_grid(2**0.5, STEP) * STEP
    assert unclipped == pytest.approx(terms.sum(axis=0), abs=1e-5)


@given(
    arrays(float, (4, 3), elements=ANYTHING), arrays(float, (4, 2), elements=ANYTHING), st.data()
)
def test_no_numbers_at_all_take_one_person_beyond_the_bound(left, right, data):
    person, cells = np.zeros(4, int), data.draw(arrays(int, (4, 3), elements=st.integers(-2, 7)))
    with np.errstate(all="ignore"):
        for contribution in (Outer(person, left, right), Cells(person, cells, left, 6)):
            steps = contribution.on_grid(1.0, STEP)
            assert steps.size == 6
            assert np.linalg.norm(steps * STEP) <= SLACK


def test_a_symmetric_matrix_sends_one_triangle_and_comes_back_whole():
    x, statistic = (
        np.random.default_rng(0).normal(size=(50, 4)),
        Statistic("", (4, 4), 99, symmetric=True),
    )
    for mechanism in (ExactMechanism(3, 1), GaussianMechanism(3, 1, 1.0)):
        steps = mechanism.encode(Outer(np.arange(50), x, x), statistic)
        assert len(steps) == 10
        assert mechanism.decode(steps, statistic, 1).value == pytest.approx(x.T @ x, abs=0.01)


def test_only_the_exact_mechanism_leaves_a_sum_unclipped():
    large, statistic = (
        Outer(np.zeros(1, int), np.ones((1, 1)), np.full((1, 1), 50.0)),
        Statistic("", (1,), 1),
    )
    exact, noisy = ExactMechanism(3, 1), GaussianMechanism(3, 1, 1.0)
    assert exact.decode(exact.encode(large, statistic), statistic, 1).value == [50]
    assert noisy.decode(noisy.encode(large, statistic), statistic, 1).value == pytest.approx(
        [1], abs=1e-4
    )
    with pytest.raises(ValueError, match="no bound"):
        noisy.encode(Unbounded(np.ones(1)), statistic)
    with pytest.raises(OverflowError):
        exact.encode(Unbounded(np.array([1e12])), statistic)
