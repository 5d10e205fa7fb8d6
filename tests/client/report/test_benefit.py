"""Whether joining helped."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_client.report.accuracy import Accuracy
from fedgrove_client.report.benefit import benefit

NUISANCE = {
    "ill": np.zeros(0),
    "grade": np.array([0.1]),
    "score": np.array([np.linspace(0, 1, 5), [-0.2] * 5, [0.2] * 5]),
    "relapse": np.ones((2, 3, 10)),
}


def compared(alone, federated, nuisance, rows, study):
    first, second = (Accuracy(rows, study, linear, nuisance) for linear in (alone, federated))
    return benefit(first.concordances, second.concordances, first.people)


def labelled_rows(study, rows):
    return sites_of(mixed_table((rows,), 1), study)["a"].for_methods(study, None).labelled


def test_concordance_is_over_the_pairs_within_each_fold():
    study, random = mixed_study(), np.random.default_rng(0)
    rows = labelled_rows(study, 300)
    rows = replace(rows, folds=np.arange(300) % 5)
    risk = rows.values[:, 0] / 30 + random.normal(size=300)
    linear = np.outer(risk, [1, 1, 1, -0.05, 1, 1, 1, 0, 0]) - np.array(
        [3, 3, 4, -0.6, 3, 3, 3, 3, 3]
    )
    found = compared(0 * linear, linear, NUISANCE, rows, study).tasks
    assert [own.alone for own in found.values()] == pytest.approx([0.5] * 5)

    ill, _, score, days, relapsed, died = rows.outcomes.T
    outlasts = (days[:, None] < days) | (days[:, None] == days) & (relapsed == 0) | (died == 1)
    first = (relapsed * (days <= 365) == 1)[:, None] & outlasts
    gaps = np.nan_to_num(score - score[:, None]).clip(0)
    weights = {"ill": ill[:, None] > ill, "score": gaps, "relapse": first}
    for name, pairs in weights.items():
        in_fold = pairs * (rows.folds[:, None] == rows.folds)
        expected = np.average(risk[:, None] > risk, weights=in_fold)
        assert found[name].federated == pytest.approx(expected)


def test_under_ten_people_give_no_verdict_however_many_outcomes_they_have():
    study = mixed_study()
    rows, nuisance = labelled_rows(study, 9), NUISANCE
    rows, linear = replace(rows, folds=np.zeros(9, int)), np.outer(np.arange(9.0), np.ones(9))
    found = compared(-linear, linear, nuisance, rows, study)
    assert not any([found.overall, *found.tasks.values()])


def test_the_paired_interval_rarely_finds_a_gain_where_there_is_none():
    """Two different scores that are equally good, and then one that is truly better."""
    study, random, wrong, found = small_study(), np.random.default_rng(0), 0, 0
    rows, nuisance = labelled_rows(study, 100), dict.fromkeys(study.outcomes, np.zeros(0))
    for _ in range(100):
        common = rows.labels + random.normal(size=rows.labels.shape)
        first, second = common + 0.6 * random.normal(size=(2, len(common), 1))
        gain = compared(first, second, nuisance, rows, study).overall.gain
        wrong += not gain.low <= 0 <= gain.high
        found += compared(first, second + rows.labels, nuisance, rows, study).overall.gain.low > 0
    assert wrong <= 8
    assert found >= 80


def test_joining_takes_no_credit_for_a_curve_that_a_large_site_could_fit(tmp_path):
    table = small_table((3000, 100), labelled=1)
    noise = np.random.default_rng(0).logistic(size=len(table))
    table["ill"] = ((table.age.astype(int) - 54) / 15) ** 2 - 2 + noise > 0
    fedgrove.simulate(small_study(), table, tmp_path)
    found = json.loads((tmp_path / "sites/a/summary.json").read_text())["benefit"]["tasks"]["ill"]
    assert found["alone"] > 0.8
    assert abs(found["gain"]["value"]) < 0.01
