"""Figures that noise or small numbers make unsure stay possible, agree, and say so."""

import re

import numpy as np
import pytest
from scipy.special import expit, logit

import fedgrove
from fedgrove_server.analyse.heterogeneity import heterogeneity_lines
from fedgrove_server.analyse.sentences import prediction_caveat
from fedgrove_server.explore.comparisons import ByArm, comparison_lines
from fedgrove_server.explore.models import MODELS
from fedgrove_server.explore.support import Standing
from fedgrove_shared.analysis.results import SiteEffect
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.metrics.wald import Estimates, Wald
from protocols import hospitals, protocol
from result_pages import require_a_sound_protocol, sections, value, worded


def contrasts(logits, covariance):
    """Return the lines that compare two risks, given their logits and the covariance of those."""
    risks = expit(logits)
    slopes = risks * (1 - risks)
    estimates = Estimates.of(risks, covariance * np.outer(slopes, slopes))
    means = ByArm("ill", estimates, [Standing.SOUND] * 2)
    *_, difference, ratio = comparison_lines(MODELS["binary"], ["a", "b"], means, [means])
    return difference, ratio


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.9])
def test_an_unsure_risk_s_contrasts_are_possible_and_agree(correlation):
    logits = logit([0.1, 0.61])
    covariance = np.array([[0.1, 0.4 * correlation], [0.4 * correlation, 1.6]])
    difference, ratio = contrasts(logits, covariance)
    first, later = expit(np.random.default_rng(0).multivariate_normal(logits, covariance, 10**5)).T
    for line, draws in ((difference, later - first), (ratio, later / first)):
        assert np.mean(draws < line["low"]) == pytest.approx(0.025, abs=0.002)
        assert np.mean(draws > line["high"]) == pytest.approx(0.025, abs=0.002)
    assert difference["value"] == pytest.approx(0.51)
    assert difference["high"] < 1
    assert difference["p_value"] == ratio["p_value"]
    assert (difference["low"] > 0) == (ratio["low"] > 1) == (ratio["p_value"] < 0.05)


@pytest.mark.parametrize(
    ("ratios", "errors", "words"),
    [
        ((0.68, 0.71, 0.74, 2.5), (0.11, 0.09, 0.13, 0.85), "uninformative"),
        ((0.56, 0.6, 0.54, 0.6), (0.17, 0.17, 0.25, 0.9), "by chance"),
        ((0.5, 0.7, 1, 1.4, 0.6, 0.9, 1.2, 0.8), (0.05,) * 8, None),
    ],
)
def test_a_prediction_interval_that_says_little_is_called_so(ratios, errors, words):
    (analysis,) = protocol({"formula": "ill ~ treated", "effect": "treated"}).protocol
    effects = [
        SiteEffect("", 1, Wald(np.log(ratio), error), Status.ESTIMATED)
        for ratio, error in zip(ratios, errors, strict=True)
    ]
    (pooled,) = heterogeneity_lines(analysis, "odds_ratio", effects)
    caveat = " ".join(prediction_caveat(pooled, is_ratio=True))
    assert words in caveat if words else not caveat


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unsure") / "run"
    table = hospitals(3000)
    table["score"] = table.score.mask(table.index % 50 == 0)
    analyses = [
        {"name": "a0", "formula": "ill ~ treated * stage", "effect": "treated"},
        {"name": "a1", "formula": "score ~ treated"},
    ]
    outcomes = {name: worded().outcomes[name] for name in ("ill", "score")}
    paper = fedgrove.analyse(worded(outcomes=outcomes, analysis=analyses), table, folder)
    return paper, folder / "coordinator"


def test_a_noisy_page_has_one_total_and_a_margin_for_those_analysed(noisy):
    paper, folder = noisy
    require_a_sound_protocol(folder)
    texts = sections(folder)
    everyone = re.search(r"The sites hold about ([\d,]+)", texts["participants"])[1]
    assert set(paper.analyses.eligible) == {value(everyone)}
    for anchor, truth in {"analysis-1": 3000, "analysis-2": 2940}.items():
        stated = re.search(rf"about ([\d,]+) \(±(\d+)\) of about {everyone} ", texts[anchor])
        analysed, margin = map(value, stated.groups())
        assert abs(analysed - truth) <= margin
    assert "The noise hides whether any were left out" in texts["analysis-1"]
    assert re.search(r"\| Spread \| mostly noise \(0 to \d+\)", texts["participants"])


def test_with_noise_everyone_s_risk_is_a_weighted_mean_of_the_subgroups(noisy):
    paper, _ = noisy
    risks = paper.arms.pivot(index="level", columns="subgroup", values="value")
    everyone, parts = risks.iloc[:, 0], risks.iloc[:, 1:]
    sizes = paper.table1.query("variable == 'stage' and statistic == 'count'")["all"].to_numpy()
    assert (parts @ (sizes / sizes.sum())).to_numpy() == pytest.approx(everyone, abs=1e-3)


def test_a_simulation_claims_no_privacy(noisy):
    methods = sections(noisy[1])["methods"]
    assert "without providing it" in methods
    assert "differentially private" not in methods
