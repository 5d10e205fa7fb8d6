import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as oracle

from cohorts import sites_of, small_study, small_table
from fedgrove_client.tables.rows import Rows, value_keys
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines import BASELINES, linear
from fedgrove_simulation.comparison import classes, metrics
from fedgrove_simulation.comparison.splits import keep_outcomes, random_split

STUDY = small_study()
SITES = sites_of(small_table(), STUDY)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(1, 3)), max_size=30))
def test_auc_counts_weighted_pairs_with_ties_as_half(rows):
    truth, risk, weights = np.array(rows, float).reshape(-1, 3).T
    if len(set(truth)) < 2:
        assert np.isnan(auc(truth, risk))
    else:
        expected = oracle.roc_auc_score(truth, risk, sample_weight=weights)
        assert auc(truth, risk, weights) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=30))
def test_class_scores_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    found = classes.class_scores(classes.confusion(truth, predicted, 5))
    macro = oracle.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    weighted = oracle.f1_score(truth, predicted, average="weighted", zero_division=0)
    expected = [macro[2], macro[0], macro[1], np.mean(truth == predicted), weighted]
    assert [found[name] for name in classes.CLASS_METRICS] == pytest.approx(expected)


def test_thresholds_come_close_to_an_exhaustive_search():
    random = np.random.default_rng(0)
    risk = random.normal(size=400)
    truth = np.digitize(risk + random.normal(size=400), [1, 2.3])
    at_least = expit(risk[:, None] - [2, 4])

    def f1(thresholds):
        predicted = classes.classes_at(at_least, np.array(thresholds))
        return classes.class_scores(classes.confusion(truth, predicted, 3))["f1"]

    grid = itertools.product(*np.quantile(at_least, np.linspace(0.5, 1, 60), axis=0).T)
    assert (
        f1(classes.choose_thresholds(at_least, truth)) > max(map(f1, grid)) - 0.01 > f1([0.5] * 2)
    )


def test_auc_is_within_sites_and_thresholds_never_see_test_rows():
    split = random_split(SITES, 40, 20)
    risks = BASELINES["pooled-logistic"].predict(STUDY, split.training, 0)
    scores = metrics.score(STUDY, split, risks)
    expected = np.full((3, 4), np.nan)
    for task, (name, rows) in itertools.product(range(3), SITES.items()):
        truth, test = STUDY.labels(rows.outcomes)[:, task], split.test[name]
        if min(truth[test].sum(), (1 - truth[test]).sum()) >= 5:
            found = oracle.roc_auc_score(truth[test], risks[name][test, task])
            expected[task, "abcd".index(name)] = found
    assert np.isnan(expected).any()
    assert scores["auc"][0] == pytest.approx(np.nanmean(expected, axis=1).mean())

    # Thresholds fitted to these test rows would undo the shrinking, and score well.
    shrunk = {n: np.where(split.test[n][:, None], own / 1000, own) for n, own in risks.items()}
    assert metrics.score(STUDY, split, shrunk)["f1"][0] < scores["f1"][0] - 0.2


def test_paired_intervals_cover_no_difference_when_rows_come_in_groups():
    fields = {"features": {"x": {"type": "binary"}}, "outcomes": {"y": {"type": "binary"}}}
    study, misses, found = Study.model_validate({"name": "pairs", **fields}), 0, 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        y = (random.random((300, 1)) < 0.4).repeat(4, axis=0).astype(float)
        keys = random.integers(2**62, size=300).repeat(4).astype(np.uint64)
        split = random_split({"a": Rows(keys, y, y, keys, np.zeros(len(keys), int))}, 0, 0)
        first, second, worse = (
            [
                metrics.score(
                    study, split, {"a": expit(k * y + random.normal(size=(300, 1)).repeat(4, 0))}
                )["auc"]
            ]
            for k in (1, 1, 0.3)
        )
        interval = metrics.paired_interval(first, second)
        misses += not interval.low < 0 < interval.high
        found += metrics.paired_interval(first, worse).low > 0
    assert misses <= 14 and found > 125


def test_splits_keep_groups_whole_across_sites_and_hide_the_rest():
    sites = {
        n: replace(rows, split_keys=rows.split_keys % np.uint64(150)) for n, rows in SITES.items()
    }
    split, roles = random_split(sites, 50, 20, seed=3), {}
    for name, rows in sites.items():
        role = split.train[name] * 1 + split.validation[name] * 2 + split.test[name] * 4
        known = ~np.isnan(rows.outcomes[:, 0])
        assert set(role) == {1, 2, 4}
        assert all(
            roles.setdefault(k, r) == r
            for k, r in zip(rows.split_keys[known], role[known], strict=True)
        )
        assert (~np.isnan(split.training[name].outcomes[:, 0]) == known & (role == 1)).all()


def test_equal_rows_with_no_id_still_split_evenly_in_any_order():
    values = np.zeros((200, 1))
    keys, study = value_keys(values), STUDY.model_copy(update={"columns": type(STUDY.columns)()})
    outcomes, counts = (np.arange(200) % 2.0)[:, None], []
    rows = Rows(keys, values, outcomes, keys, 0 * keys, keyed_by_values=True)
    for order in (np.arange(200), np.arange(200)[::-1]):
        split = random_split({"a": rows.take(order).each_alone(study, "a")})
        counts.append(np.nansum(split.training["a"].outcomes))
        assert (split.train["a"].sum(), split.test["a"].sum()) == (140, 30)
    assert counts[0] == counts[1]


@pytest.mark.parametrize("likelihood", [BERNOULLI, GAUSSIAN])
def test_the_pooled_ridge_keeps_signal_and_shrinks_noise(likelihood):
    random = np.random.default_rng(0)
    x, folds = random.normal(size=(500, 8)), np.arange(500) % 5
    for signal in (1.0, 0.0):
        truth = signal * x.sum(axis=1)
        y = truth + random.logistic(size=500)
        y = y if likelihood == GAUSSIAN else (y > 0) * 1.0
        found = likelihood.link(linear.ridge_means(x, y, folds, likelihood))
        assert (found - truth).std() < (truth.std() / 4 if signal else 0.12)


def test_feda_gives_each_site_its_own_copy_of_the_columns():
    found = linear.augmented(np.array([[1.0], [2.0], [5.0]]), np.array([0, 0, 1])).toarray()
    np.testing.assert_array_equal(found, [[1, 3, 1, 0, 0], [2, 3, 2, 0, 0], [5, 0, 0, 3, 5]])


@pytest.mark.parametrize(
    "name", ["target-only", "pooled-logistic", "pooled-intercepts", "feda", "feda-pop"]
)
def test_only_pooled_baselines_learn_from_other_sites(name):
    sites = {**SITES, "b": keep_outcomes(SITES["b"], np.zeros(len(SITES["b"]), bool))}
    risks = BASELINES[name].predict(STUDY, sites, 0)["b"]
    found = auc(STUDY.labels(SITES["b"].outcomes)[:, 0], risks[:, 0])
    assert found > 0.55 if BASELINES[name].pooled else found == 0.5
