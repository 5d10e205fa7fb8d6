"""Site means, denoising, the eigenvalue floor and whitening, each against an oracle."""

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power, toeplitz
from scipy.optimize import minimize
from scipy.stats import norm

from fedgrove_shared.estimation.moments import (
    SITE_SPREAD,
    denoised,
    eigenvalue_noise,
    floored,
    likeliest_site_spread,
    site_mean,
    site_mean_variance,
)
from fedgrove_shared.estimation.whitening import row_length, unwhitened, whitening_matrix
from fedgrove_shared.privacy.statistic import Total

GRAM = toeplitz(0.8 ** np.arange(4)) * np.outer([1, 2, 0.5, 1], [1, 2, 0.5, 1])


def with_noise(matrix, deviation, random):
    """As the gate adds it, with twice the deviation on the diagonal."""
    noise = np.triu(random.normal(0, deviation, matrix.shape))
    return Total(matrix + noise + noise.T, deviation**2, 1.0)


def test_a_sites_mean_is_that_of_the_posterior_on_a_grid():
    grid = np.linspace(-4, 4, 8001)
    density = norm.pdf(grid, 0, SITE_SPREAD) * norm.pdf(25, 40 * grid, 12)
    mean = np.average(grid, weights=density)
    assert site_mean(np.array([25.0]), 40, 144) == pytest.approx(mean)
    assert site_mean(np.array([75.0]), 40, 9 * 144, np.array([3.0])) == pytest.approx(3 * mean)
    variance = np.average((grid - mean) ** 2, weights=density)
    assert site_mean_variance(40, 144) == pytest.approx(variance)


def test_without_noise_a_sites_mean_is_exact_and_without_people_it_is_zero():
    sums = np.array([6.0, -3.0])
    assert site_mean(sums, 3, 0) == pytest.approx([2, -1])
    assert not site_mean(0 * sums, 0, 0).any()
    assert not site_mean(sums, -5, 100).any()


@pytest.mark.parametrize("spread", [0.1, 1.0])
def test_a_site_learns_how_unusual_it_is_from_many_columns(spread):
    random = np.random.default_rng(0)
    deviations = random.uniform(0.5, 2, 400)
    sums = 50 * random.normal(0, spread * deviations) + random.normal(0, 5, 400)
    learned = SITE_SPREAD * likeliest_site_spread(sums, 50, 25, deviations)
    assert learned == pytest.approx(spread, rel=0.15)


def test_denoising_removes_most_noise_and_keeps_a_strong_correlation():
    truth = 1000 * np.eye(30)
    truth[0, 1] = truth[1, 0] = 900
    total = with_noise(truth, 100, np.random.default_rng(0))
    estimate = denoised(total, np.eye(30)).value
    assert np.linalg.norm(estimate - truth) < np.linalg.norm(total.value - truth) / 4
    assert estimate[0, 1] == pytest.approx(total.value[0, 1], rel=0.1)
    assert np.array_equal(estimate, estimate.T)


def test_denoising_is_near_the_oracle_that_knows_the_prior_and_states_its_error():
    random = np.random.default_rng(1)
    truth = 1000 * np.eye(60) + with_noise(np.zeros((60, 60)), 80, random).value
    total = with_noise(truth, 60, random)
    estimate = denoised(total, np.eye(60))
    upper = np.triu_indices(60, 1)
    oracle = total.value[upper] * 80**2 / (80**2 + 60**2)
    error = np.mean((estimate.value - truth)[upper] ** 2)
    assert error < 1.03 * np.mean((oracle - truth[upper]) ** 2)
    assert estimate.variance == pytest.approx(error, rel=0.1)


def test_an_exact_matrix_is_left_alone_and_one_of_pure_noise_stays_finite():
    assert np.array_equal(denoised(Total(GRAM, 0.0, np.inf), np.eye(4)).value, GRAM)
    assert np.isfinite(denoised(Total(-np.eye(4), 100.0, 1.0), GRAM).value).all()


def test_the_eigenvalues_of_noise_have_the_stated_deviation():
    noise = with_noise(np.zeros((200, 200)), 3, np.random.default_rng(0)).value
    assert np.linalg.eigvalsh(noise).std() == pytest.approx(eigenvalue_noise(9, 200), rel=0.03)


def test_the_floored_matrix_is_the_nearest_that_a_search_finds():
    matrix = GRAM - 0.3 * np.eye(4)

    def candidate(entries):
        root = entries.reshape(4, 4)
        return 0.2 * np.eye(4) + root @ root.T

    best = minimize(lambda entries: ((candidate(entries) - matrix) ** 2).sum(), np.eye(4).ravel())
    assert floored(matrix, 0.2) == pytest.approx(candidate(best.x), abs=1e-4)


def test_whitened_rows_are_uncorrelated_and_have_the_stated_length():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(4), GRAM, 500)
    gram = rows.T @ rows / 500
    assert np.cov((rows @ whitening_matrix(gram, 1e-9)).T, bias=True) == pytest.approx(
        np.eye(4), abs=0.02
    )
    half = whitening_matrix(gram, 1e-9, strength=0.5)
    assert half == pytest.approx(fractional_matrix_power(gram, -0.25))
    assert row_length(gram, half) ** 2 == pytest.approx(((rows @ half) ** 2).sum(axis=1).mean())


def test_the_floor_limits_how_far_a_direction_is_stretched():
    assert whitening_matrix(np.diag([4, 1e-8]), 0.25) == pytest.approx(np.diag([0.5, 2]))


def test_half_strength_leaves_the_least_noise_in_the_gradient():
    def total_noise(strength):
        whitening = whitening_matrix(GRAM, 1e-9, strength)
        return np.trace(unwhitened(GRAM, row_length(GRAM, whitening) ** 2, whitening)[1])

    assert min(np.linspace(0, 1, 11), key=total_noise) == 0.5


def test_unwhitening_gives_the_plain_sum_and_the_covariance_of_its_noise():
    random = np.random.default_rng(0)
    whitening = random.normal(size=(4, 4)) + 2 * np.eye(4)
    rows = random.normal(size=(50, 4))
    residuals = random.normal(size=(50, 1))
    sent = (rows @ whitening).T @ residuals + random.normal(0, 3, (4, 100_000))
    sums, covariance = unwhitened(sent, 9, whitening)
    assert sums.mean(axis=1) == pytest.approx(rows.T @ residuals[:, 0], abs=0.1)
    assert np.linalg.norm(np.cov(sums) - covariance) < 0.02 * np.linalg.norm(covariance)
