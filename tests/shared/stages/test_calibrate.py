"""Recalibration from one round of sums, against a regression on the pooled rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from cohorts import sites_of
from counts import COUNT, with_counts
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, POISSON
from fedgrove_shared.stages.calibrate.coordinator import SITE_SD
from fedgrove_shared.stages.calibrate.line import (
    Histogram,
    WithVariance,
    fit_levels,
    fit_slope,
    shrunk_residuals,
)
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.train import MODEL
from outcome_studies import people, study_of, trained

FAMILIES = {
    "binomial": (BERNOULLI, sm.families.Binomial(), lambda random, mean: random.binomial(1, mean)),
    "gaussian": (GAUSSIAN, sm.families.Gaussian(), lambda random, mean: random.normal(mean)),
    "poisson": (POISSON, sm.families.Poisson(), lambda random, mean: random.poisson(mean)),
}
POINTS = np.array([-1.5, -1, -0.5, 0, 1, 3])
SHARES = np.array([0.3, 0.3, 0.1, 0.1, 0.15, 0.05])
"""These scores are far from normal."""


def sample(family, slope, rows, seed=0):
    likelihood, _, draw = FAMILIES[family]
    random = np.random.default_rng(seed)
    scores = random.choice(POINTS, rows, p=SHARES)
    labels = draw(random, likelihood.mean(-1 + slope * scores))
    counts = (scores[:, None] == POINTS).sum(axis=0)
    return scores, labels, Histogram(POINTS[:, None], counts[:, None] * 1.0)


def slope_of(family, scores, labels, histogram, noise=0.0):
    """The guess has a slope of 1, and a level of −2 where the truth is −1."""
    likelihood = FAMILIES[family][0]
    total = (labels - likelihood.mean(-2 + scores)) @ scores.clip(-1, 1)
    residuals = WithVariance(np.array([total]), np.array([noise]))
    places = POINTS.clip(-1, 1)[:, None]
    mean = np.array([labels.mean()])
    return fit_slope(
        likelihood, np.array([-2.0]), histogram, places, mean, residuals, np.ones(1), 1
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("slope", [0.4, 1.0, 1.7])
def test_one_round_finds_the_pooled_line_however_far_out_the_guess_was(family, slope):
    scores, labels, histogram = sample(family, slope, 100_000)
    oracle = sm.GLM(labels, sm.add_constant(scores), FAMILIES[family][1]).fit().params
    fitted = slope_of(family, scores, labels, histogram).value
    levels = fit_levels(
        FAMILIES[family][0],
        Histogram(fitted * histogram.offsets[:, None], histogram.sizes[:, None]),
        WithVariance(np.array([[labels.sum()]]), np.zeros((1, 1))),
        np.zeros((0, 1)),
        np.ones(1),
    )
    assert [levels.intercept[0], fitted[0]] == pytest.approx(oracle, abs=0.03)


def test_a_slope_that_is_lost_in_noise_stays_at_the_guess():
    scores, labels, histogram = sample("binomial", 0.4, 300)
    assert slope_of("binomial", scores, labels, histogram, noise=1e6).value == pytest.approx(1, 0.1)


def test_residuals_are_shrunk_only_as_far_as_they_are_noisy():
    residuals = WithVariance(np.array([30.0, 30.0]), np.array([0, 1e6]))
    assert shrunk_residuals(residuals, np.full(2, 20.0)).value == pytest.approx([30, 0], abs=0.1)


def test_large_environments_get_their_own_levels_and_the_total_is_kept():
    sizes = np.outer(SHARES, [50_000, 20_000, 30_000])[..., None]
    offsets = POINTS[:, None, None]
    totals = (sizes * expit(np.array([[-2.5], [0.5], [-1]]) + offsets)).sum(axis=0)
    levels = fit_levels(
        BERNOULLI,
        Histogram(offsets, sizes),
        WithVariance(totals, np.zeros((3, 1))),
        np.zeros((2, 1)),
        np.ones(1),
    )
    assert levels.intercept == pytest.approx(-1, abs=0.005)
    assert levels.shifts[:, 0] == pytest.approx([-1.5, 1.5], abs=0.005)


@pytest.mark.parametrize(("noise", "error"), [(False, 0.015), (True, 0.07)])
@pytest.mark.parametrize("method", ["joint", "logistic"])
def test_the_shared_model_expects_what_was_observed_among_unlike_sites(method, noise, error):
    random = np.random.default_rng(1)
    table = people(4000, random, "abcde")
    lean = table.site.map(dict(zip("abcde", [-1.5, -1.5, 1.5, 1, 0], strict=True)))
    table["x"] = (random.exponential(size=len(table)) - 1 + lean).clip(-4, 4)
    table["y"] = (random.random(len(table)) < expit(1.5 * table.x - lean - 1)).astype(int)
    fields = study_of({"type": "binary"}, noise).model_dump()
    fields["environments"] = {"low": ["a", "b"]}
    study = Study.model_validate(fields).with_method(method)
    shared = trained(study, table)[0][MODEL]
    expected = sum(
        SiteModel.public(shared, 0 if site in "ab" else None).probabilities(rows.values).sum()
        for site, rows in sites_of(table, study).items()
    )
    assert table.y.sum() / expected == pytest.approx(1, abs=error)


def test_the_shared_rate_of_an_overdispersed_count_is_never_far_out():
    study = study_of(COUNT, noise=True).with_method("poisson")
    ratios = []
    for seed in range(20):
        table = with_counts(3000, np.random.default_rng(seed), frailty=2)
        shared = SiteModel.public(trained(study, table, seed)[0][MODEL])
        rates = shared.probabilities(table[["x", "z"]].to_numpy(float))[:, 0]
        ratios.append(rates @ table.years / table.y.sum())
    assert np.abs(np.subtract(ratios, 1)).max() < 0.2


def test_a_site_may_correct_as_much_as_noise_left_in_a_rare_outcomes_level():
    """The opening count of 25 events is rough, and must not decide how far sites may depart."""
    random = np.random.default_rng(0)
    table = people(1500, random)
    table["y"] = random.random(len(table)) < expit(0.5 * table.x - 4.2)
    study = study_of({"type": "binary"}, noise=True)
    in_events = []
    for seed in range(12):
        shared = trained(study, table, seed)[0][MODEL]
        risks = SiteModel.public(shared).probabilities(table[["x", "z"]].to_numpy(float))
        level_variance = shared.calibration.site_spread[0, 0] ** 2 - SITE_SD[0] ** 2
        in_events.append(level_variance**0.5 * risks.sum())
    assert max(in_events) < 1.3 * min(in_events)
