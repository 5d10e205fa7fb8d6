"""Funnel limits and shrunk estimates, against their formulas and against known truth."""

import numpy as np
import pytest
from scipy.special import expit
from statsmodels.regression.linear_model import GLS

from fedgrove_shared.metrics.calibration import OBSERVED_EXPECTED
from fedgrove_shared.metrics.funnel import WARNING, funnel_of
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.linearised import Counts
from fedgrove_shared.metrics.meta_analysis import (
    pooled,
    random_effects,
    shrunk_estimates,
    site_values,
)
from fedgrove_shared.metrics.performance import Samples, Setting
from fedgrove_shared.metrics.samples import Risks
from fedgrove_shared.stages.evaluate.performance import performances
from outcome_studies import study_of

SCORES = np.array([-2.5, -1.5, -0.5])


def counted(cells, noise=0.0):
    """`cells` is 2 × scores: the people without and with the outcome."""
    design = Counts(cells.ravel().astype(float), noise, lambda influence: influence)
    outcomes = np.repeat([0.0, 1.0], len(SCORES))
    return Risks(design=design, scores=np.tile(SCORES, 2), outcomes=outcomes, sizes=np.ones(6))


def drawn(random, people, ratio=1.0):
    in_bands = random.multinomial(people, [0.5, 0.3, 0.2])
    events = random.binomial(in_bands, ratio * expit(SCORES))
    return np.array([in_bands - events, events])


def test_shrunk_estimates_are_the_best_linear_unbiased_predictions():
    random = np.random.default_rng(0)
    variances = random.uniform(0.1, 2, 12)
    values = random.normal(3, np.sqrt(1 + variances))
    fit = random_effects(values, variances)
    covariance = np.diag(variances + fit.between)
    mean = GLS(values, np.ones(12), sigma=covariance).fit().params[0]
    predictions = mean + fit.between * np.linalg.solve(covariance, values - mean)
    assert fit.between > 0.1
    np.testing.assert_allclose(shrunk_estimates(values, variances, fit)[0], predictions)


def test_their_intervals_allow_for_the_error_in_tau():
    """Five sites that differ by about their own errors are the hardest case."""
    random = np.random.default_rng(1)
    covered = []
    covered_at_fitted_tau = []
    for _ in range(150):
        variances = random.uniform(0.2, 2, 5)
        truth = random.normal(0, 0.5**0.5, 5)
        values = random.normal(truth, np.sqrt(variances))
        fit = random_effects(values, variances)
        as_if_known = fit._replace(plausible_between=[fit.between])
        for used, record in ((fit, covered), (as_if_known, covered_at_fitted_tau)):
            estimates, errors = shrunk_estimates(values, variances, used)
            record += [*(np.abs(estimates - truth) < Z * np.sqrt(errors))]
    assert np.mean(covered_at_fitted_tau) < 0.9 < np.mean(covered)


@pytest.mark.parametrize("noise", [0.0, 25.0])
def test_one_in_twenty_alike_sites_lies_outside_the_inner_limits(noise):
    random = np.random.default_rng(2)
    sizes = random.integers(300, 3000, 1500)
    cells = [drawn(random, size, 1.3) + random.normal(0, noise**0.5, (2, 3)) for size in sizes]
    sites = [counted(of_site, noise) for of_site in cells]
    funnel = funnel_of(OBSERVED_EXPECTED, counted(sum(cells)), sites)
    size, value, _, deviate = map(np.array, zip(*funnel.points.values(), strict=True))
    low, high = funnel.limits(size, WARNING)
    outside = (value < low) | (value > high)
    assert funnel.centre == pytest.approx(1.3, abs=0.01)
    assert outside.mean() == pytest.approx(0.05, abs=0.015)
    np.testing.assert_array_equal(outside, np.abs(deviate) > WARNING)


def test_with_exact_sums_a_site_whose_figure_is_withheld_has_no_point():
    random = np.random.default_rng(3)
    cells = [drawn(random, people) for people in (2000, 900, 600, 1500, 25)]
    assert 0 < cells[-1][1].sum() < 10
    samples = [Samples(counted(sum(cells)), sites=[*map(counted, cells)])]
    study = study_of({"type": "binary"})
    (open_task,) = performances(samples, study, Setting(site_funnel=True))
    (task,) = performances(samples, study, Setting(hides_small_counts=True, site_funnel=True))
    assert list(open_task.funnel.points) == [0, 1, 2, 3, 4]
    # The next smallest site is hidden too, or subtraction would give the small one's events.
    assert list(task.funnel.points) == [0, 1, 3]
    for position, point in task.funnel.points.items():
        exact = open_task.funnel.points[position]
        assert point.value == task.by_site[position].figures["observed_expected"].value
        assert point.size == pytest.approx(exact.size, rel=0.05)
        assert point.size % 10 == 0
        assert point.shrunk.value == pytest.approx(exact.shrunk.value, abs=0.01)
        assert point.shrunk.value == round(point.shrunk.value, 3)


def test_noise_at_many_small_sites_does_not_bias_their_pooled_ratio():
    """Observed and expected events share the noise in each cell."""
    random = np.random.default_rng(3)
    deviation = 40
    summaries = []
    for _ in range(40):
        cells = [drawn(random, 60) for _ in range(150)]
        sites = [
            counted(own + random.normal(0, deviation, own.shape), deviation**2) for own in cells
        ]
        summaries.append(pooled(OBSERVED_EXPECTED, counted(sum(cells)), sites).summary.value)
    assert np.mean(summaries) == pytest.approx(1, abs=0.15)


def test_a_large_site_keeps_its_own_ratio_under_noise():
    random = np.random.default_rng(4)
    cells = [drawn(random, 20_000, ratio) for ratio in (2, 1, 1, 0.5)]
    sites = [counted(own, 40**2) for own in cells]
    found = site_values(OBSERVED_EXPECTED, counted(sum(cells)), sites)
    assert [site.value for site in found.values()] == pytest.approx([2, 1, 1, 0.5], rel=0.05)
