"""A site's exact figures, against statsmodels and against scores whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from statsmodels.duration.survfunc import CumIncidenceRight
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from cohorts import mixed_study, mixed_table, sites_of
from fedgrove_client.model.files import load_coordinator_model
from fedgrove_client.report.accuracy import Accuracy, comparisons
from fedgrove_client.report.quantities import quantities

STUDY = mixed_study()
AGE, SEX = map(STUDY.feature_names.index, ("age", "sex"))


@pytest.fixture(scope="module")
def shared(mixed_folder):
    return load_coordinator_model(mixed_folder)


@pytest.fixture(scope="module")
def rows():
    return sites_of(mixed_table((600,), 1), STUDY)["a"].for_methods(STUDY, None).labelled


def judged(shared, rows, log_odds, ill=None):
    """With every task at the same `log_odds`, and `ill` in place of the rows' own."""
    if ill is not None:
        outcomes = np.column_stack([ill, rows.outcomes[:, 1:]])
        rows = replace(rows, outcomes=outcomes, labels=STUDY.labels(outcomes))
    linear = np.outer(log_odds, np.ones(len(STUDY.tasks)))
    return Accuracy(rows, STUDY, linear, shared.nuisance()), quantities(STUDY, shared.description)


def groups_of(accuracy, asked):
    return accuracy.by_group(asked[:1], comparisons(STUDY, asked[:1]))["ill"]


def test_what_was_observed_agrees_with_statsmodels(shared, rows):
    accuracy, asked = judged(shared, rows, rows.values[:, AGE] / 50 - 1)
    found, (ill, _, score, days, relapsed, died) = accuracy.overall(asked), rows.outcomes.T
    ends = {name: (own.observed.low, own.observed.high) for name, own in found.items()}
    assert ends["ill"] == pytest.approx(proportion_confint(ill.sum(), 600, method="wilson"))
    assert ends["score"] == pytest.approx(DescrStatsW(score).tconfint_mean())
    curve = CumIncidenceRight(days, relapsed + 2 * died)
    last = np.searchsorted(curve.times, 365, "right") - 1
    risk, error = curve.cinc[0][last], curve.cinc_se[0][last]
    assert found["relapse_365"].observed.value == pytest.approx(risk, abs=0.002)
    assert np.ptp(ends["relapse_365"]) == pytest.approx(2 * 1.96 * error, rel=0.15)
    assert found["relapse_365"].events == (relapsed * (days <= 365)).sum()


def test_a_risk_beyond_everyones_follow_up_is_withheld(shared, rows):
    outcomes = rows.outcomes.copy()
    outcomes[outcomes[:, 3] > 200, 3:] = 200, 0, 0
    accuracy, asked = judged(shared, replace(rows, outcomes=outcomes), np.zeros(600))
    found = accuracy.overall(asked)
    assert found["relapse_180"].observed and not found["relapse_365"].observed


def test_the_curves_are_those_of_the_rows(shared, rows):
    risk = expit(log_odds := np.random.default_rng(0).normal(size=600) + rows.labels[:, 0] - 0.5)
    (accuracy, asked), ill = judged(shared, rows, log_odds), rows.labels[:, 0]
    tenths = np.argsort(risk).reshape(10, -1)
    points = [(own.predicted, own.observed.value) for own in accuracy.calibration(asked)["ill"]]
    np.testing.assert_allclose(points, np.c_[risk[tenths].mean(1), ill[tenths].mean(1)])
    curve = accuracy.decisions(asked)["ill"]
    assert len(curve) == 12
    for decision in curve:
        treated = risk >= decision.threshold - 1e-12
        odds = decision.threshold / (1 - decision.threshold)
        assert decision.model.value == pytest.approx(treated @ (ill - (1 - ill) * odds) / 600)


def test_intervals_hold_the_true_auc_and_a_right_model_raises_few_alarms(shared, rows):
    random, held, alarms = np.random.default_rng(0), 0, 0
    for _ in range(100):
        ill = random.random(600) < 0.1
        log_odds = random.normal(size=600) + ill - 0.5 + np.log(1 / 9)
        accuracy, asked = judged(shared, rows, log_odds, ill)
        found = accuracy.overall(asked)["ill"].concordance
        held += found.low < norm.cdf(0.5**0.5) < found.high
        alarms += any(own.lags or own.check.miss for own in groups_of(accuracy, asked))
    assert 91 <= held <= 99
    assert alarms <= 5


def test_a_group_that_is_served_worse_is_named_and_a_band_of_the_main_driver_is_not(shared, rows):
    random, male = np.random.default_rng(0), rows.values[:, SEX] == 1
    log_odds = (rows.values[:, AGE] - 50) / 10
    ill = random.random(600) < expit(log_odds)

    def findings(log_odds):
        accuracy, asked = judged(shared, rows, log_odds, ill)
        found = groups_of(accuracy, asked)
        misses = {own.name: own.check.miss for own in found if own.check.miss}
        return misses, [own.name for own in found if own.lags]

    assert findings(log_odds) == ({}, [])
    assert findings(log_odds + male)[0]["sex: male"] == "too high"
    assert "sex: female" not in findings(log_odds + male)[0]
    assert findings(np.where(male, random.permutation(log_odds), log_odds))[1] == ["sex: male"]


def test_a_group_too_small_to_rank_does_not_lag_a_perfect_one(shared, rows):
    ill = (rows.values[:, SEX] == 1) & (rows.values[:, AGE] > 70)
    accuracy, asked = judged(shared, rows, 4.0 * ill - 2, ill)
    found = {own.name: own for own in groups_of(accuracy, asked)}
    assert found["sex: male"].check.concordance.value == pytest.approx(1)
    assert found["sex: female"].check.concordance is None
    assert not any(own.lags for own in found.values())


def test_copies_of_a_persons_row_narrow_no_interval(shared, rows):
    log_odds, thrice = rows.values[:, AGE] / 30 - 2, np.arange(600).repeat(3)
    copied = type(rows)(*(getattr(rows, key)[thrice] for key in rows.__dataclass_fields__))
    once, again = (
        accuracy.overall(asked)["ill"]
        for accuracy, asked in (
            judged(shared, rows, log_odds),
            judged(shared, copied, log_odds[thrice]),
        )
    )
    assert dict(again.concordance) == pytest.approx(dict(once.concordance))
    assert dict(again.observed) == pytest.approx(dict(once.observed))
