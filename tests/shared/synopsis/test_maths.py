"""The synopsis's grids, sampler and fit, against sums over every cell."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import t as student

from fedgrove_shared.synopsis.design import Design
from fedgrove_shared.synopsis.fit import Sums, fit
from fedgrove_shared.synopsis.grids import binned, binning_matrix, cell_count, survey_points
from fedgrove_shared.synopsis.margins import Margin
from fedgrove_shared.synopsis.model import LogLinear, Sample
from fedgrove_shared.synopsis.prior import DEGREES_OF_FREEDOM, Prior, prior_of
from fedgrove_shared.synopsis.products import Block
from fedgrove_shared.synopsis.scores import scores_of
from fedgrove_shared.synopsis.variables import Variable

PEOPLE = 5000
SHARES = {"y": [0.7, 0.3, 0], "a": [0.55, 0.45, 0], "b": [0.6, 0.3, 0.1, 0]}
"""The last share is that of blanks. In the model, y is also the flag that hides a."""


def margin_of(name):
    levels = len(SHARES[name]) - 1
    variable = Variable(name, name, "category", (0, levels - 1), is_outcome=name == "y")
    return Margin(variable, np.arange(float(levels)), PEOPLE * np.array(SHARES[name]), True, (0, 0))


@pytest.fixture(scope="module")
def design():
    margins = [margin_of(name) for name in SHARES]
    return Design(margins, [scores_of(margin, 2, 1, is_curved=False) for margin in margins])


@pytest.fixture(scope="module")
def model(design):
    """Its bounds clip about half of the people."""
    block = Block(
        variables=(0, 1, 2), triples=((1, 2, 3),), pair_bound=4, triple_bound=0.8, setting_bound=1
    )
    tables = [scores.table for scores in design.scores]
    pairs = design.columns(block.variables).pairs()
    return LogLinear(block, design.margins, tables, pairs, np.zeros((0, 2), int), {1: 0})


def every_row(model):
    return np.array([*product(*model.cells)]).T


def exact_weights(model, theta):
    cells = every_row(model)
    margins = [margin.people[own] for margin, own in zip(model.margins, cells, strict=True)]
    weights = np.prod(margins, axis=0) * np.exp(theta @ model.evaluated(cells).terms)
    return PEOPLE * weights / weights.sum()


def by_row(model, cells, weights):
    matches = ((row == cells.T).all(axis=1) for row in every_row(model).T)
    return np.array([weights[is_alike].sum(axis=0) for is_alike in matches])


def some_theta(model, seed=0):
    return np.random.default_rng(seed).normal(0, 0.2, model.size)


@given(st.lists(st.floats(-3, 500), min_size=1, max_size=30))
def test_binning_keeps_the_count_and_the_mean(values):
    variable = Variable("x", "x", "number", (-3.0, 500.0))
    points, values = survey_points(variable), np.array([*values, np.nan])
    cells = binned(variable, points, values, np.zeros(len(values), int))
    counts = cells.interpolate(np.eye(cell_count(variable, points))).sum(axis=0)
    assert counts[-1] == 1
    assert counts[:-1] == pytest.approx(binning_matrix(points, values[:-1]).sum(axis=0))
    assert counts[:-1] @ points == pytest.approx(values[:-1].sum(), abs=1e-6)


def test_a_numbers_scores_are_centred_and_uncorrelated():
    points = np.geomspace(1, 300, 40)
    people = np.r_[np.exp(-(np.log(points / 8) ** 2) / 2) * 200, 90]
    margin = Margin(Variable("x", "x", "number", (0, 500)), points, people, False, (0, 0))
    table = scores_of(margin, 4, 5, is_curved=True).table
    covariance = np.cov(table.T, aweights=people)
    assert table.shape[1] == 5
    assert people @ table == pytest.approx(0, abs=1e-8)
    assert covariance == pytest.approx(np.diag(covariance.diagonal()), abs=1e-10)


def test_the_priors_penalty_is_students_and_has_this_gradient():
    prior, theta = Prior(np.array([[2.0]]), np.array([0.5, 3])), np.array([0.3, -1.2, 4])
    value, gradient = prior.penalty(theta)
    logs = student.logpdf([theta[1:], [0, 0]], DEGREES_OF_FREEDOM, scale=prior.scales).sum(axis=1)
    assert value == pytest.approx(0.3**2 + logs[1] - logs[0])
    assert gradient == pytest.approx(approx_fprime(theta, lambda x: prior.penalty(x)[0]), abs=1e-6)


def test_the_jacobian_is_that_of_the_clipped_sums(model, monkeypatch):
    monkeypatch.setattr("fedgrove_shared.synopsis.model.SUMS_IN_PART", 7)
    rows, weights = model.evaluated(every_row(model)), exact_weights(model, some_theta(model))
    moved = [
        rows.sums(weights * np.exp(0.01 * term)) - rows.sums(weights * np.exp(-0.01 * term))
        for term in rows.terms
    ]
    is_halved = np.abs(rows.summands) < np.abs(rows.terms) / 2
    assert is_halved[:, every_row(model)[0] == 0].any()  # nothing is hidden in these rows
    assert rows.jacobian(weights) == pytest.approx(np.transpose(moved) / 0.02, rel=0.002, abs=0.5)


def test_rows_are_drawn_from_the_model(model):
    random, theta = np.random.default_rng(0), some_theta(model)
    start = Sample(every_row(model), np.full(12, PEOPLE / 12))
    sample, _ = model.resampled(start, theta, 60_000, 25, random)
    assert by_row(model, *sample) == pytest.approx(exact_weights(model, theta), rel=0.1, abs=2)


def test_a_rare_cell_with_a_vast_weight_does_not_swallow_the_rows(model):
    random, theta = np.random.default_rng(0), np.zeros(model.size)
    theta[model.cell_spans[2].stop - 1] = 12
    start = model.first_sample(5000, PEOPLE, random)
    (cells, weights), lowered = model.resampled(start, theta, 5000, 4, random)
    assert weights[cells[2] == 2].sum() < 0.45 * PEOPLE
    assert lowered.max() < 3


def test_the_fit_undoes_clipping_and_its_errors_are_those_of_the_noise(model, design):
    truth = exact_weights(model, some_theta(model, 1))
    sums = model.evaluated(every_row(model)).sums(truth)
    prior = prior_of(model, design.columns(model.block.variables))
    variances = np.r_[np.inf, np.full(model.size - 1, 15.0**2)]
    z = []
    for seed in range(12):
        noisy = sums + np.random.default_rng(seed).normal(0, 15, model.size)
        (cells, weights), errors = fit(model, prior, Sums(noisy, variances), PEOPLE)
        # The people with y, at each level of b, are a two-way table, which the sums settle.
        rows = every_row(model)
        table = np.array([(rows[0] == 1) & (rows[2] == level) for level in range(3)])
        spread = (table @ by_row(model, cells, errors)).std(axis=1)
        z += [*(table @ (by_row(model, cells, weights) - truth) / spread)]
        assert spread.max() < 25
    assert abs(np.mean(z)) < 0.4
    assert 0.5 < np.std(z) < 1.3
