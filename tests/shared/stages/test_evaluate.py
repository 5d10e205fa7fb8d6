"""The evaluation round: its exact figures against those of the rows, and its noisy intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit
from statsmodels.api import GLM, add_constant, families

from cohorts import mixed_study
from exact_figures import from_exact_sums, from_noisy_sums, from_rows, headlines, layout_for
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.evaluate.coordinator import Evaluation
from fedgrove_shared.stages.evaluate.site import Predictions, measured
from fedgrove_shared.stages.site_data import Sample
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
    return Predictions(STUDY, sample, linear, NUISANCE)


def exactly(predictions):
    return {task.measure.name: task for task in from_rows(predictions)}


def with_noise(predictions, seed):
    """With about the noise of a default run."""
    layout = layout_for(predictions, 6 * 5**0.5, error_limit=24, with_decisions=False)
    return from_noisy_sums(predictions, layout, 6, np.random.default_rng([seed, 1]))


@pytest.fixture(scope="module")
def large():
    predictions = cohort(4000, 0)
    return predictions, exactly(predictions)


def test_exact_sums_come_close_to_the_rows_off_the_grid(large):
    predictions, of_rows = large
    of_sums = from_exact_sums(predictions, layout_for(predictions, error_limit=24))
    for name, figures in headlines(of_sums).items():
        for key, estimate in figures.items():
            expected = headlines(of_rows.values())[name][key]
            assert abs(estimate.value - expected.value) < expected.variance**0.5 / 15, (name, key)
    for task in of_sums:
        for part, expected in zip(
            task.by_subgroup, of_rows[task.measure.name].by_subgroup, strict=True
        ):
            assert part.score.value == pytest.approx(expected.score.value, abs=1e-3)


def test_with_noise_every_interval_covers():
    truth = headlines(from_rows(cohort(60_000, 0)))
    covered = {}
    for seed in range(1, 81):
        for name, figures in headlines(with_noise(cohort(2500, seed), seed)).items():
            for key, estimate in figures.items():
                if estimate:
                    covered.setdefault((name, key), []).append(
                        estimate.low <= truth[name][key].value <= estimate.high
                    )
    assert len(covered) == sum(map(len, truth.values()))
    assert {key: np.mean(hits) for key, hits in covered.items() if np.mean(hits) < 0.86} == {}
    assert 0.93 < np.concatenate([*covered.values()]).mean() < 0.98


@pytest.mark.parametrize("rows", [0, 40])
def test_what_is_mostly_noise_is_withheld(rows):
    for seed in range(20):
        by_task = headlines(with_noise(cohort(rows, seed), seed))
        assert not any(estimate for figures in by_task.values() for estimate in figures.values())


def test_a_horizon_that_no_one_is_followed_to_is_withheld():
    horizons = exactly(cohort(2000, 0, followed=(100, 250)))["relapse"].horizons
    assert [bool(horizon.figures["observed"]) for horizon in horizons] == [True, True, False]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("rows", [0, 3, 25])
def test_any_site_answers_in_the_declared_shapes(rows, noise):
    predictions = cohort(rows, 0)
    predictions.linear[::2] = np.nan
    layout = layout_for(cohort(50, 0), noise)
    declared = layout.statistics(Plan.model_construct(study=STUDY, roster=()))
    sums = {name: cells.exact() for name, cells in measured(predictions, layout)}
    assert {name: len(total) for name, total in sums.items()} == {
        name: statistic.size for name, statistic in declared.items()
    }
    assert np.isfinite(sums["subgroups"]).all()
    assert exactly(predictions)["ill"].records == pytest.approx(rows // 2)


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
        predictions = cohort(rows, seed, **options)
        errors = 0.6 * SPREAD * np.random.default_rng([seed, 2]).normal(size=(rows, 1))
        linear = MIDDLE + (predictions.linear - errors - MIDDLE) / np.hypot(1, 0.6)
        return replace(predictions, linear=linear)

    large = overfitted(60_000, 0, followed=(400, 700))
    linear = large.linear
    time, status = RELAPSE.follow_up(large.rows.outcomes[:, 3:])
    risks = RELAPSE.predictions(linear[:, 4:], NUISANCE["relapse"])[:, -1]
    pairs = {
        "ill": (large.rows.labels[:, 0], linear[:, 0]),
        "relapse": ((status == 1) & (time <= 365), logit(risks)),
    }
    runs = [headlines(with_noise(overfitted(4000, n), n)) for n in range(1, 31)]
    for name, (labels, log_odds) in pairs.items():
        truth = GLM(1.0 * labels, add_constant(log_odds), families.Binomial()).fit().params[1]
        found = [own for run in runs if (own := run[name]["slope"])]
        assert truth < 0.9
        assert np.median([own.value for own in found]) == pytest.approx(truth, abs=0.07)
        assert sum(own.low < truth < own.high for own in found) >= 26


def test_an_auc_that_is_mostly_noise_does_not_sway_the_mean(large):
    found = large[1]
    chance = replace(found["grade>=3"], figures={"auc": Estimate(value=0.5, low=0.33, high=0.67)})
    lucky = replace(found["grade>=2"], figures={"auc": Estimate(value=0.96, low=0.76, high=1)})
    assert Evaluation((found["ill"], chance, lucky)).mean_auc == found["ill"].score.value
    assert Evaluation((chance, lucky)).mean_auc is None
