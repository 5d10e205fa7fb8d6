"""What is said of sites, subgroups and curves holds at its stated rate, with noise."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr
from statsmodels.stats.meta_analysis import combine_effects

from fedgrove_server.reporting.forests import write_forests
from fedgrove_server.reporting.site_review import SiteReview
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.metrics.measures.classification import YesOrNo
from fedgrove_shared.metrics.meta_analysis import random_effects
from fedgrove_shared.metrics.performance import Samples, Setting, judge
from fedgrove_shared.reporting.exhibits import ReportContents, current
from fedgrove_shared.reporting.findings import departures, group_checks

MEASURE = YesOrNo("y", "y", "y", ())


def drawn(people, random, shift=0.0, slope=1.0):
    scores = shift - 1.6 + 1.3 * random.normal(size=people)
    return scores, (random.random(people) < expit(slope * (scores + 1.6) - 1.6)).astype(float)


def summed(scores, outcomes, knots, noise, random):
    kind = "smooth" if noise else "fine"
    bins = Bins(kind=kind, knots=knots, middle=-1.6, deviation=1.3, is_exact=not noise)
    scored = Scored(outcomes[:, None], scores[:, None], np.ones(len(scores)))
    sums = MEASURE.tally(MEASURE.predicted(scored, None), bins).total(MEASURE.size(bins))
    return MEASURE.from_sums(random.normal(sums, noise), noise**2, bins, None)


def test_random_effects_match_statsmodels():
    random = np.random.default_rng(0)
    variances = random.uniform(0.01, 0.1, 7)
    values = random.normal(0, np.sqrt(variances + 0.2))
    ours = random_effects(values, variances)
    theirs = combine_effects(values, variances, method_re="pm", use_t=True, atol=1e-10)
    assert ours.between == pytest.approx(theirs.tau2) and theirs.tau2 > 0
    assert (ours.mean - ours.margin, ours.mean + ours.margin) == pytest.approx(theirs.conf_int()[3])


@pytest.mark.parametrize(("sites", "error"), [(49, 3), (49, 1.5), (49, 0.3), (5, 1), (4, 0.1)])
def test_the_interval_for_a_new_site_holds_it_however_rough_the_sites_figures(sites, error):
    """The true values are standard normal, and the sites' errors differ about fourfold."""
    random = np.random.default_rng(0)
    held = []
    for _ in range(120):
        variances = (error * random.lognormal(0, 0.4, sites)) ** 2
        fit = random_effects(random.normal(0, np.sqrt(1 + variances)), variances)
        held.append(ndtr(fit.mean + fit.prediction_margin) - ndtr(fit.mean - fit.prediction_margin))
    assert 0.91 < np.mean(held) < 0.99


@pytest.mark.parametrize("noise", [0, 4])
def test_sites_with_too_few_events_to_show_are_pooled_all_the_same(noise):
    """Forty sites are alike, and the model is right. Many have too few events for a figure."""
    random = np.random.default_rng(0)
    scores, outcomes = drawn(400_000, random)
    truth = {"auc": auc(outcomes, scores), "observed_expected": 1}
    summaries = {key: [] for key in truth}
    shown = []
    for _ in range(60):
        sites = [drawn(size, random) for size in random.integers(25, 90, 40) * (4 if noise else 1)]
        whole = summed(
            *map(np.concatenate, zip(*sites, strict=True)), 9 if noise else 65, noise, random
        )
        parts = [summed(*site, 4 if noise else 65, noise, random) for site in sites]
        task = judge(MEASURE, Samples(whole, sites=parts), Setting())
        shown += [site.figures["observed_expected"] for site in task.by_site]
        for key, pooled in task.pooled.items():
            assert pooled.sites == 40 or (key == "auc" and not noise)
            summaries[key].append(pooled.summary)
    assert 0.2 < shown.count(None) / len(shown) < 0.8
    assert np.mean([ratio.value for ratio in shown if ratio]) > 1.04
    for key, estimates in summaries.items():
        assert sum(estimate.low < truth[key] < estimate.high for estimate in estimates) >= 52
        mean = np.mean([estimate.value for estimate in estimates])
        assert mean == pytest.approx(truth[key], abs=0.006 if key == "auc" else 0.015)


def test_a_subgroup_is_called_worse_only_when_it_is():
    current.set(ReportContents(exact_counts=False, noisy=True))
    random = np.random.default_rng(0)

    def named(slope):
        groups = [drawn(2500, random), drawn(2500, random, slope=slope)]
        whole = summed(*map(np.concatenate, zip(*groups, strict=True)), 5, 20, random)
        parts = [summed(*group, 5, 10, random) for group in groups]
        task = judge(MEASURE, Samples(whole, subgroups=parts), Setting())
        return departures(group_checks([task], "by_subgroup", ["women", "men"]))

    assert sum(bool(named(1)) for _ in range(80)) <= 4
    assert sum(named(0) == ["men"] for _ in range(20)) >= 15


@pytest.mark.parametrize("noise", [0, 2])
def test_a_site_is_named_when_it_differs_and_a_tiny_site_does_not_hide_it(noise, tmp_path):
    random = np.random.default_rng(0)
    plan = SimpleNamespace(sites=["a", "b", "c", "tiny"])
    knots = 5 if noise else 33

    def review(error=0.0, slope=1.0):
        scores, outcomes = drawn(1500, random, slope=slope)
        sites = [(scores + error, outcomes), *(drawn(size, random) for size in (1500, 1000, 90))]
        whole = summed(*map(np.concatenate, zip(*sites, strict=True)), knots, noise, random)
        parts = [summed(*site, knots, noise, random) for site in sites]
        task = judge(MEASURE, Samples(whole, sites=parts), Setting())
        return SiteReview([task], write_forests(tmp_path, plan, [task], ()))

    def names(differences):
        return {difference.site for difference in differences}

    alike = [review() for _ in range(100)]
    assert sum(bool(each.worse) for each in alike) <= 5
    assert sum(bool(each.miscalibrated) for each in alike) <= 7
    assert sum("a" in names(review(error=-0.5).miscalibrated) for _ in range(20)) >= 15
    assert sum("a" in names(review(slope=0.5).worse) for _ in range(20)) >= 15


def test_the_band_of_a_noisy_roc_curve_holds_the_true_curve():
    random = np.random.default_rng(0)
    scores, outcomes = drawn(200_000, random)
    held = []
    for _ in range(40):
        task = judge(MEASURE, Samples(summed(*drawn(1500, random), 4, 8, random)), Setting())
        for point in task.plots.roc:
            is_treated = scores >= logit(point.threshold)
            for share, outcome in ((point.sensitivity, 1), (point.false_positive_rate, 0)):
                held.append(share.low <= is_treated[outcomes == outcome].mean() <= share.high)
    assert len(held) > 1000
    assert np.mean(held) > 0.9
