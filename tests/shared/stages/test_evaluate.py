"""Each measure against outside oracles and brute force, and its intervals by simulation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score
from statsmodels.api import GLM, add_constant, families
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from cohorts import mixed_study
from exact_figures import exact_performances
from fedgrove_shared.metrics.discrimination import concordance
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.stages.evaluate.messages import Yardstick
from fedgrove_shared.stages.evaluate.performance import performances
from fedgrove_shared.stages.evaluate.site import measured
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.workflows.train import EVALUATION
from outcome_studies import people, study_of, trained

STUDY = mixed_study()
RELAPSE = STUDY.outcomes["relapse"]
MIDDLE = np.array([-1, 0.3, -1, 0.7, -2, -1, -1.5, -3, -2])
SPREAD = np.array([1.2, 1, 1, 0.1, 0.8, 0.8, 0.8, 0.01, 0.01])
NUISANCE = {
    "ill": np.zeros(0),
    "grade": np.array([0.1]),
    "score": np.array([np.linspace(0.45, 0.95, 5), [-0.25] * 5, [0.2] * 5]),
    "relapse": np.tile(np.arange(1, 11) / 10, (2, 3, 1)),
}


def cohort(rows, seed, followed=(60, 700)):
    """Outcomes of every type, and a frozen model's linear predictors, which are roughly right."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(rows, 1))
    linear = MIDDLE + SPREAD * z
    reached = linear[:, :3] + random.logistic(size=(rows, 2))[:, [0, 1, 1]] > 0
    score = (48 * (linear[:, 3] + 0.15 * random.normal(size=rows))).clip(0, 48)
    relapse = 400 * random.exponential(size=rows) / np.exp(0.7 * z[:, 0])
    ends = np.array([random.uniform(*followed, rows), relapse, random.exponential(1500, rows)])
    status = ends.argmin(axis=0)
    outcomes = np.column_stack(
        [
            reached[:, 0],
            reached[:, 1:].sum(axis=1),
            score,
            ends.min(axis=0),
            status == 1,
            status == 2,
        ]
    )
    values = np.column_stack([random.uniform(20, 80, rows), random.integers(0, 2, (rows, 4))])
    sample = Sample(values, outcomes, STUDY.labels(outcomes), np.arange(rows) % 5, np.arange(rows))
    return linear, SiteData(STUDY, None, sample, False, 0, (sample.people, 0 * sample.people))


def exactly(linear, data):
    found = exact_performances(linear, NUISANCE, data, slopes=True)
    return {own.measure.name: own for own in found}


def with_noise(linear, data, seed, knots=3):
    """Clipped as the gate does, and with about the noise of a default run."""
    yardstick = Yardstick(
        middle=MIDDLE, spread=SPREAD, nuisance=NUISANCE, knots=knots, in_parts=False
    )
    ((_, cells),), bound, step = measured(linear, yardstick, data), 5**0.5, 2.0**-20
    sums = np.random.default_rng([seed, 1]).normal(cells.on_grid(bound, step) * step, 6 * bound)
    totals = {"bands": Total(sums, (6 * bound) ** 2, bound)}
    return Evaluation(performances(totals, yardstick, STUDY, slopes=True))


@pytest.fixture(scope="module")
def large():
    linear, data = cohort(4000, 0)
    return linear, data.labelled, exactly(linear, data)


def test_a_yes_or_no_matches_scikit_learn(large):
    linear, rows, found = large
    labels, risks, ill = rows.labels[:, 0], expit(linear[:, 0]), found["ill"]
    assert ill.score.value == pytest.approx(roc_auc_score(labels, risks), abs=5e-4)
    assert ill.brier.value == pytest.approx(brier_score_loss(labels, risks), abs=3e-4)
    assert ill.observed_expected.value == pytest.approx(labels.sum() / risks.sum(), abs=1e-3)
    treated, odds = risks >= ill.thresholds.risk[:, None], np.exp(logit(ill.thresholds.risk))
    benefit = (treated @ labels - treated @ (1 - labels) * odds) / len(labels)
    np.testing.assert_allclose(ill.thresholds.net_benefit, benefit, atol=0.004)
    assert len(ill.calibration) > 6
    assert max(abs(own.predicted - own.observed.value) for own in ill.calibration) < 0.06
    young = rows.values[:, 0] < 50
    expected = roc_auc_score(rows.labels[young, 2], linear[young, 2])
    assert found["grade>=3"].by_subgroup[0].value == pytest.approx(expected, abs=1e-3)


def test_a_number_matches_its_rows(large):
    linear, rows, found = large
    mean, low, high = STUDY.outcomes["score"].predictions(linear[:, 3:4], NUISANCE["score"]).T
    truth, ours = rows.outcomes[:, 2], found["score"].headlines()["score"]
    expected = {
        "r2": r2_score(truth, mean),
        "rmse": np.sqrt(np.mean((truth - mean) ** 2)),
        "bias": np.mean(truth - mean),
        "observed_expected": truth.mean() / mean.mean(),
        "slope": np.polyfit(mean, truth, 1)[0],
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "width": np.mean(high - low),
    }
    assert {key: own.value for key, own in ours.items()} == pytest.approx(expected)
    bars = found["score"].residuals
    counts, _ = np.histogram(truth - mean, [bar.low for bar in bars[1:]])
    assert [bar.share for bar in bars[1:-1]] == pytest.approx(counts / len(truth))


def test_survival_matches_statsmodels_and_a_sum_over_every_pair(large):
    linear, rows, found = large
    (time, status), ours = RELAPSE.follow_up(rows.outcomes[:, 3:]), found["relapse"]
    risks = RELAPSE.predictions(linear[:, 4:], NUISANCE["relapse"])
    curve = CumIncidenceRight(time, status)
    for horizon, own in zip(ours.horizons, risks.T, strict=True):
        place = np.searchsorted(curve.times, horizon.time) - 1
        assert horizon.observed.value == pytest.approx(curve.cinc[0][place], abs=1e-3)
        assert horizon.observed.variance**0.5 == pytest.approx(curve.cinc_se[0][place], rel=0.05)
        assert horizon.expected.value == pytest.approx(own.mean())

    event, risk = (status == 1) & (time <= 365), risks[:, -1]
    pairs = (time[event, None] < time) | (status == 2)
    assert ours.score.value == pytest.approx((risk[event, None] > risk)[pairs].mean(), abs=2e-3)
    followed = SurvfuncRight(time, status == 0)
    chances = np.r_[1, followed.surv_prob][np.searchsorted(followed.surv_times, time.clip(0, 365))]
    weights = ((status > 0) | (time > 365)) / chances
    assert ours.brier.value == pytest.approx(np.mean(weights * (event - risk) ** 2), abs=2e-3)


@given(st.integers(0, 10**6), st.integers(0, 40))
def test_harrells_c_matches_a_sum_over_every_pair(seed, rows):
    time, event, risk = np.random.default_rng(seed).integers(0, [[9], [2], [4]], (3, rows))
    pairs = (event[:, None] == 1) & (
        (time[:, None] < time) | (time[:, None] == time) & (event == 0)
    )
    won = (np.sign(risk[:, None] - risk)[pairs] + 1) / 2
    expected = pytest.approx(won.mean() if pairs.any() else np.nan, nan_ok=True)
    assert concordance(time * 1.0, event == 1, risk * 1.0) == expected


def test_with_noise_every_interval_covers():
    truth = Evaluation(tuple(exactly(*cohort(60_000, 0)).values())).headlines
    covered = {}
    for seed in range(1, 81):
        for name, figures in with_noise(*cohort(2500, seed), seed).headlines.items():
            for key, own in figures.items():
                if own:
                    covered.setdefault((name, key), []).append(
                        own.low <= truth[name][key].value <= own.high
                    )
    assert len(covered) == sum(map(len, truth.values()))
    assert {key: np.mean(own) for key, own in covered.items() if np.mean(own) < 0.86} == {}
    assert 0.93 < np.concatenate([*covered.values()]).mean() < 0.98


@pytest.mark.parametrize("rows", [0, 40])
def test_what_is_mostly_noise_is_withheld(rows):
    for seed in range(20):
        found = with_noise(*cohort(rows, seed), seed)
        assert not any(own for figures in found.headlines.values() for own in figures.values())


def test_a_horizon_that_no_one_is_followed_to_is_withheld():
    horizons = exactly(*cohort(2000, 0, followed=(100, 250)))["relapse"].horizons
    assert [own.observed is not None for own in horizons] == [True, True, False]


@pytest.mark.parametrize("rows", [0, 3, 25])
def test_any_site_answers_in_the_declared_shapes(rows):
    linear, data = cohort(rows, 0)
    linear[::2] = np.nan
    yardstick = Yardstick(middle=MIDDLE, spread=SPREAD, nuisance=NUISANCE, knots=7, in_parts=True)
    declared = yardstick.statistics(Plan.model_construct(study=STUDY, roster=()))
    sums = {name: cells.exact() for name, cells in measured(linear, yardstick, data)}
    assert {name: len(own) for name, own in sums.items()} == {
        n: s.size for n, s in declared.items()
    }
    assert np.isfinite(sums["subgroups"]).all()
    assert exactly(linear, data)["ill"].records == pytest.approx(rows // 2)


@pytest.mark.parametrize(
    ("outcome", "key", "chance"),
    [
        ({"type": "number", "range": [0, 9]}, "r2", 0),
        ({"type": "survival", "time": "y", "event": "ended", "horizons": [3, 6]}, "c", 0.5),
    ],
)
def test_an_outcome_that_nothing_predicts_scores_no_better_than_chance(outcome, key, chance):
    scores = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        table = people(600, random).assign(y=random.uniform(0, 9, 600), ended=1)
        scores.append(trained(study_of(outcome), table)[0][EVALUATION].headlines["y"][key])
    assert np.mean([own.value for own in scores]) < chance + 0.015
    assert all(own.low < chance for own in scores)


def test_the_slope_of_predictions_that_are_too_extreme():
    """Against statsmodels, on a large cohort in which everyone is followed to the last horizon."""

    def overfitted(rows, seed, **options):
        linear, data = cohort(rows, seed, **options)
        linear = linear - 0.6 * SPREAD * np.random.default_rng([seed, 2]).normal(size=(rows, 1))
        return MIDDLE + (linear - MIDDLE) / np.hypot(1, 0.6), data

    linear, data = overfitted(60_000, 0, followed=(400, 700))
    time, status = RELAPSE.follow_up(data.labelled.outcomes[:, 3:])
    risks = RELAPSE.predictions(linear[:, 4:], NUISANCE["relapse"])[:, -1]
    pairs = {
        "ill": (data.labelled.labels[:, 0], linear[:, 0]),
        "relapse": ((status == 1) & (time <= 365), logit(risks)),
    }
    runs = [with_noise(*overfitted(4000, n), n).headlines for n in range(1, 31)]
    for name, (labels, log_odds) in pairs.items():
        truth = GLM(1.0 * labels, add_constant(log_odds), families.Binomial()).fit().params[1]
        found = [own for run in runs if (own := run[name]["slope"])]
        assert truth < 0.9
        assert np.median([own.value for own in found]) == pytest.approx(truth, abs=0.07)
        assert sum(own.low < truth < own.high for own in found) >= 26


def test_an_auc_that_is_mostly_noise_does_not_sway_the_mean(large):
    found = large[2]
    chance = replace(found["grade>=3"], score=Estimate(value=0.5, low=0.33, high=0.67))
    lucky = replace(found["grade>=2"], score=Estimate(value=0.96, low=0.76, high=1))
    assert Evaluation((found["ill"], chance, lucky)).mean_auc == found["ill"].score.value
    assert Evaluation((chance, lucky)).mean_auc is None
