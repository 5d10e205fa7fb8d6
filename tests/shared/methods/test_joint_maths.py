"""The parts of `joint`, each against an oracle."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.optimize import approx_fprime

from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, POISSON
from fedgrove_shared.features.description import TaskMoments
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.clipping import parts_kept, plan_clipping
from fedgrove_shared.methods.joint.levels import Level
from fedgrove_shared.methods.joint.loss import Loss
from fedgrove_shared.methods.joint.observations import (
    GradientEvaluation,
    combined,
    evaluation_of,
    gram_of,
)
from fedgrove_shared.methods.joint.posterior import (
    Observation,
    ObservationModel,
    Spectrum,
    level_posterior,
    root_posterior,
)
from fedgrove_shared.privacy.contribution import Outer, clip_factors
from fedgrove_shared.privacy.mechanism import ExactMechanism, GaussianMechanism
from fedgrove_shared.privacy.statistic import Total

ONE = np.ones(1)


def loss_of(likelihood, labels):
    """At zero, for rows × tasks of labels whose size is 1."""
    means = labels.mean(axis=0)
    dispersion = likelihood.dispersion(labels.var(axis=0) / likelihood.variance(means))
    ones = np.ones_like(means)
    units = likelihood.unit(dispersion)
    known = len(labels) * ones
    variances = labels.var(axis=0)
    moments = TaskMoments(known, means, ones, variances, kurtoses_of(labels), dispersion, units)
    return Loss.at_zero(likelihood, moments)


def near_saddle(loss, scores, labels):
    covariances = (scores * loss.errors(labels, loss.means)).mean(axis=0) / loss.information
    return loss.near_saddle(scores.mean(axis=0), covariances)


def kurtoses_of(labels):
    return ((labels - labels.mean(axis=0)) ** 4).mean(axis=0) / labels.var(axis=0) ** 2


@pytest.mark.parametrize("likelihood", [BERNOULLI, POISSON])
def test_residuals_are_the_gradient_of_the_square_loss_over_all_pairs(likelihood):
    """A count pairs each event with each unit of exposure."""
    random = np.random.default_rng(0)
    scores = random.uniform(0, 1, 60)
    is_count = likelihood == POISSON
    labels = 1.0 * (random.poisson(3 * scores) if is_count else random.random(60) < scores**2)
    loss = near_saddle(loss_of(likelihood, labels[:, None]), scores[:, None], labels[:, None])
    cases, controls = labels, np.ones(60) if is_count else 1 - labels
    margin = 2 * (1 - loss.class_balance * loss.gaps) + loss.gaps

    def over_pairs(scores):
        shortfalls = margin - loss.units * np.subtract.outer(scores, scores)
        return cases @ shortfalls**2 @ controls / cases.sum() / controls.sum()

    size = 60 * loss.variance_function * loss.residual_scales / loss.units / 4
    expected = -size * approx_fprime(scores, over_pairs, 1e-7)
    assert loss.gaps > 0.01
    assert loss.residuals(scores[:, None], labels[:, None])[:, 0] == pytest.approx(
        expected, abs=1e-5
    )


def test_a_numbers_residual_is_its_error():
    random = np.random.default_rng(0)
    labels = random.beta(0.3, 2, (50, 1))
    scores = random.normal(size=(50, 1)) + 5 * labels
    loss = near_saddle(loss_of(GAUSSIAN, labels), scores, labels)
    errors = labels - labels.mean() - loss.units * (scores - scores.mean())
    assert loss.residuals(scores, labels) == pytest.approx(errors / (2 * labels.std()))


def test_a_case_that_is_beyond_the_margin_is_not_pulled_back():
    loss = loss_of(BERNOULLI, np.array([[0.0], [0.0], [1.0]]))
    assert loss.residuals(np.array([[9.0]]), np.ones((1, 1))) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("likelihood", "draw"),
    [
        (BERNOULLI, lambda random, size: random.random(size) < [0.03]),
        (BERNOULLI, lambda random, size: random.random((size[0], 3)) < [0.02, 0.1, 0.4]),
        (POISSON, lambda random, size: random.poisson(0.2, size)),
        (GAUSSIAN, lambda random, size: random.normal(0.5, 0.1, size)),
        (GAUSSIAN, lambda random, size: (random.random(size) < 0.04) * random.beta(4, 20, size)),
    ],
    ids=["rare", "three tasks", "count", "normal", "mostly zero"],
)
def test_clipping_leaves_the_parts_that_are_planned(likelihood, draw):
    random = np.random.default_rng(0)
    labels = 1.0 * draw(random, (100_000, 1))
    lengths = np.sqrt(random.chisquare(8, (len(labels), 1)) / 8)
    loss = loss_of(likelihood, labels)
    bound = 0.5 * np.sqrt(np.max(loss.information * kurtoses_of(labels)))

    def clipped(scores):
        residuals = loss.residuals(np.broadcast_to(scores, labels.shape), labels)
        norms = np.linalg.norm(lengths * residuals, axis=1)
        return lengths**2 * residuals * clip_factors(norms, bound)[:, None]

    zero = np.zeros(labels.shape[1])
    signal = (clipped(zero) * loss.errors(labels, loss.means)).mean(axis=0) / loss.information
    slopes = approx_fprime(zero, lambda scores: clipped(scores).mean(axis=0), 1e-5)
    hessian = -np.atleast_2d(slopes).diagonal() / loss.information
    planned_signal, planned_hessian = parts_kept(bound, loss, kurtoses_of(labels))
    assert signal.min() < 0.75
    assert planned_signal == pytest.approx(signal, abs=0.15)
    assert planned_hessian == pytest.approx(hessian, abs=0.15)


def test_the_bound_follows_the_tail_and_exact_sums_lose_nothing():
    random = np.random.default_rng(0)
    labels = (random.random((30_000, 1)) < 0.04) * random.gamma(2, 0.015, (30_000, 1))
    loss = loss_of(GAUSSIAN, labels)
    squares = loss.errors(labels, loss.means) ** 2
    sizes = {"kurtoses": kurtoses_of(labels), "people": 30_000 * ONE, "row_length": 2.0}
    clipping = plan_clipping(GaussianMechanism(3, 1, 0.8), 0.5, loss, **sizes)
    assert clipping.typical_norm**2 == pytest.approx(np.average(squares, weights=squares))
    assert clipping.bound > 8 * np.sqrt(squares.mean())
    exact = plan_clipping(ExactMechanism(3, 1), 0.5, loss, **sizes)
    assert (exact.signal_kept, exact.score_gains, exact.noise_ratio) == pytest.approx((1, 1, 0))


def test_a_gram_matrix_is_recovered_from_clipped_rows_and_noise():
    random = np.random.default_rng(0)
    truth = toeplitz(np.r_[1, 0.45, np.zeros(18)])
    rows = random.multivariate_normal(np.zeros(20), truth, 2000)
    norms = Outer(np.arange(2000), rows, rows).person_norms()
    noise = np.triu(random.normal(0, 150, truth.shape))
    value = rows.T @ (rows * clip_factors(norms, 20)[:, None]) + noise + noise.T
    gram = gram_of(Total(value, 150**2, 20), 2000, np.ones(20))
    assert np.linalg.norm(gram - truth) < np.linalg.norm(value / 2000 - truth)
    without_noise = gram_of(Total(value - noise - noise.T, 0.0, 20), 2000, np.ones(20))
    assert without_noise.diagonal(1).mean() == pytest.approx(0.45, abs=0.03)
    assert np.linalg.eigvalsh(gram).min() > 0
    assert np.trace(gram) == pytest.approx(20, rel=0.03)


def test_an_observation_is_of_the_solution_wherever_its_whitened_gradient_was_taken():
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 4)) @ random.normal(size=(4, 4))
    labels = random.normal(size=(200, 1))
    point, whitening = random.normal(size=(4, 1)), random.normal(size=(4, 4))
    model = ObservationModel(rows.T @ rows / 200, 200 * ONE, np.eye(1), ONE / 2)
    total = Total((rows @ whitening).T @ (labels - rows @ point) / 2, 0.0, np.inf)
    observation = evaluation_of(total, point, whitening, model).observation(model.gram)
    assert observation.value == pytest.approx(model.gram @ np.linalg.lstsq(rows, labels)[0])


def test_the_posterior_is_that_of_the_dense_kronecker_model():
    random = np.random.default_rng(0)
    gram, correlation = np.cov(random.normal(size=(5, 12))), np.corrcoef(random.normal(size=(3, 9)))
    information, kept = random.uniform(5, 50, 3), random.uniform(0.5, 1, 3)
    variances, factors = random.random(5), random.normal(size=(3, 2))
    observation = Observation(random.normal(size=(5, 3)), 7 * gram)
    model = ObservationModel(gram, information, correlation, kept)
    spectrum = Spectrum.of(model, variances, factors, observation.noise)
    posterior = root_posterior(spectrum, observation)

    prior, design = np.kron(np.diag(variances), factors @ factors.T), np.kron(gram, np.eye(3))
    by_task = correlation / np.sqrt(np.outer(information, information))
    errors = np.kron(gram, by_task + np.diag(7 / (kept * information) ** 2))
    gain = prior @ design @ np.linalg.inv(design @ prior @ design + errors)
    assert posterior.mean.ravel() == pytest.approx(gain @ observation.value.ravel())
    to_weights = np.kron(spectrum.basis, spectrum.factors)
    covariance = to_weights * (1 - posterior.shrinkage).ravel() @ to_weights.T
    assert covariance == pytest.approx(prior - gain @ design @ prior)


def flat_solver(model):
    def solve(observation):
        variances = np.full(len(model.gram), 1e6)
        spectrum = Spectrum.of(model, variances, np.eye(1), observation.noise)
        return root_posterior(spectrum, observation)

    return solve


def test_exact_rounds_solve_a_quadratic_whose_hessian_is_not_the_gram_matrix():
    hessian, solution = np.diag([0.2, 1, 2.6]), np.array([[1.0], [-2], [0.5]])
    model = ObservationModel(np.eye(3), 1e4 * ONE, np.eye(1), ONE)
    point, evaluations = np.zeros((3, 1)), []
    for _ in range(4):
        evaluations.append(GradientEvaluation(point, hessian @ (solution - point), 0 * hessian))
        point = combined(evaluations, model, flat_solver(model))[0].value
    assert point == pytest.approx(solution, abs=1e-3)


def test_noisy_rounds_are_weighted_by_their_precision_and_a_late_column_keeps_its_noise():
    model = ObservationModel(np.eye(2), ONE, np.eye(1), ONE)
    early = GradientEvaluation(np.zeros((1, 1)), np.full((1, 1), 0.04), 3 * np.eye(1))
    late = GradientEvaluation(np.zeros((2, 1)), np.array([[0.0], [0.01]]), np.diag([1, 1e-6]))
    observation, _ = combined([early, late], model, flat_solver(model))
    assert observation.value[:, 0] == pytest.approx([0.01, 0.01], rel=1e-3)
    assert observation.noise.diagonal() == pytest.approx([0.75, 1e-6], rel=1e-3)


def test_one_wild_observation_does_not_pass_for_divergence_between_nodes(monkeypatch):
    model = ObservationModel(np.eye(200), 400 * ONE, np.eye(1), ONE)
    observation = Observation(np.random.default_rng(0).normal(0, 0.05, (2, 200, 1)), 0 * model.gram)
    observation.value[0, 0] = 3
    spectrum = Spectrum.of(model, np.full(200, 1 / 200), np.eye(1), observation.noise)
    level = Level(np.array([800, 800]), 1600, np.zeros(2, int))
    assert level_posterior(spectrum, observation, level, np.ones(200)).scale < 0.3
    monkeypatch.setattr(constants, "OUTLIER", np.inf)
    assert level_posterior(spectrum, observation, level, np.ones(200)).scale > 1
