import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from fedgrove_shared.estimation.auc_loss import Auxiliaries, minimax_residuals
from fedgrove_shared.estimation.glm import Glm, Prior
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, side_by_side
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.privacy.rowwise import rowwise


def hyperbola(point):
    """Full Newton steps diverge on it from beyond ±1."""
    root = np.sqrt(1 + point**2)
    return Expansion(-root[..., 0], -point / root, root[..., None] ** -3)


def test_newton_halves_a_step_that_overshoots():
    solution = newton(hyperbola, np.array([[5.0], [0.2]]), what="It", tolerance=1e-12)
    assert solution.converged
    assert solution.point == pytest.approx(0, abs=1e-9)


def test_newton_says_when_it_runs_out_of_steps(caplog):
    assert not newton(
        hyperbola, np.array([[5.0]]), what="It", tolerance=1e-12, max_steps=2
    ).converged
    assert "It did not converge in 2 Newton steps" in caplog.text


def test_a_glm_under_a_flat_prior_is_maximum_likelihood():
    random = np.random.default_rng(0)
    x = np.insert(random.normal(size=(12_000, 3)), 0, 1, axis=1)
    linear = x @ [-1, 1, 0.5, 0]
    labels = np.column_stack([random.random(len(x)) < expit(linear), random.normal(linear)])
    model = Glm(
        x,
        labels,
        np.zeros(labels.shape),
        np.ones(labels.shape),
        side_by_side([BERNOULLI, GAUSSIAN]),
    )
    weights = model.fit(Prior(np.full((2, 4), 1e8), np.ones((2, 4)), 1)).weights
    assert weights[0] == pytest.approx(sm.Logit(labels[:, 0], x).fit(disp=False).params, abs=2e-4)
    assert weights[1] == pytest.approx(sm.OLS(labels[:, 1], x).fit().params, abs=2e-4)


def test_with_fewer_rows_than_columns_it_finds_the_same_mode_and_holds_folds_out():
    random = np.random.default_rng(1)
    x, y, offset = random.normal(size=(20, 30)), random.integers(0, 2, 20), random.normal(size=20)
    known, shape, folds = random.random(30) / 8, random.random(30), np.arange(20) % 2
    model = Glm(x, y[:, None] * 1.0, offset[:, None], np.ones((20, 1)), BERNOULLI)
    fit = model.fit(Prior(known[None], shape[None], 0.3), folds)
    precision = np.diag(1 / (known + fit.scale**2 * shape))

    def mode(rows):
        def loss(w):
            linear = (offset + x @ w)[rows]
            return np.logaddexp(0, linear).sum() - y[rows] @ linear + w @ precision @ w / 2

        return minimize(loss, np.zeros(30)).x

    assert fit.weights[0] == pytest.approx(mode(folds >= 0), abs=1e-3)
    assert fit.held_out[folds == 0, 0] == pytest.approx(
        (offset + x @ mode(folds == 1))[folds == 0], abs=0.01
    )


@pytest.mark.parametrize("truth", [0.1, 1, 8])
def test_the_likeliest_scale_is_found_however_far_from_the_one_expected(truth):
    random, information = np.random.default_rng(0), np.geomspace(10, 1000, 400)
    estimates = random.normal(0, truth, 400) + random.normal(size=400) / information**0.5
    assert likeliest_scale(information, information * estimates, 1) == pytest.approx(
        truth, rel=0.15
    )


def test_the_auc_counts_ties_and_weights_as_scikit_learn_does():
    random = np.random.default_rng(0)
    truth, risk, weights = (
        random.integers(0, 2, 200),
        random.integers(0, 9, 200),
        random.random(200),
    )
    assert auc(truth, risk, weights) == pytest.approx(
        roc_auc_score(truth, risk, sample_weight=weights)
    )


def test_minimax_residuals_at_the_saddle_are_the_gradient_of_the_loss_over_pairs():
    random = np.random.default_rng(0)
    scores, labels = random.normal(size=40), (random.random(40) < 0.3) * 1.0
    errors = 1.5 - scores[labels == 1, None] + scores[labels == 0]
    gradient = np.zeros(40)
    gradient[labels == 1], gradient[labels == 0] = -2 * errors.sum(axis=1), 2 * errors.sum(axis=0)
    saddle = Auxiliaries.at_saddle(np.array([scores[labels == label].mean() for label in (0, 1)]))
    residuals = minimax_residuals(scores, labels, labels.mean(), saddle, np.array(1.5))
    assert residuals == pytest.approx(-gradient / 40 / 4)


@pytest.mark.parametrize("columns", [1, 7])
def test_a_rowwise_product_is_the_same_to_the_bit_wherever_a_row_stands(columns):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(103, 40)), random.normal(size=(40, columns))
    whole = rowwise(x, weights)
    assert whole == pytest.approx(x @ weights, abs=1e-4)
    for start in (1, 2, 50, 102):
        assert np.array_equal(rowwise(np.asfortranarray(x[start:]), weights), whole[start:])


def test_a_rowwise_product_is_the_same_when_a_tall_matrix_is_taken_in_parts():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(5000, 203)), random.normal(size=(203, 3))
    assert np.array_equal(rowwise(x, weights)[:7], rowwise(x[:7], weights))
    with pytest.raises(ValueError, match="cannot multiply"):
        rowwise(x[:, :195], weights)
