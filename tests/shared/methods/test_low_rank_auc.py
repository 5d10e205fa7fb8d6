"""`low-rank-auc` through real rounds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cohorts import sites_of, small_study, small_table
from fedgrove_shared.errors import UserError
from fedgrove_shared.methods import settings_of
from fedgrove_shared.methods.low_rank_auc import coordinator as low_rank_auc
from fedgrove_shared.stages.describe.coordinator import describe
from fedgrove_shared.stages.method import BUDGET_PART, Allowance
from fedgrove_shared.stages.score_moments import column_scales
from fedgrove_simulation.baselines.pooled_rows import concatenate
from fedgrove_simulation.simulate import convene, simulate

FIXED = {"low_rank": 0.02, "ridge": 0.1}


def fitted(table, folder, noise=False, **settings):
    study = small_study(noise, "low-rank-auc", **settings)
    sites = sites_of(table, study)
    federation = convene(study, sites, folder)
    fit = low_rank_auc.fit(
        federation, describe(federation), settings_of(study), Allowance(BUDGET_PART, 4)
    )
    rows = concatenate(sites)[0]
    return fit, fit.parameters.encoder.encode(rows.values), study.labels(rows.outcomes), rows.folds


def test_sites_of_2_and_60_percent_prevalence_give_the_pooled_objective(tmp_path):
    table = small_table((300, 200), labelled=1)
    order = (table["age"].astype(float) + np.arange(500) % 40).groupby(table["site"]).rank(pct=True)
    table["ill"] = (order > table["site"].map({"a": 0.98, "b": 0.4})).astype(int).astype(str)
    fit, x, labels, _ = fitted(table, tmp_path, **FIXED)

    weights = fit.parameters.weights
    pairs = [
        np.mean((1 - np.subtract.outer(scores[truth == 1], scores[truth == 0])) ** 2)
        for scores, truth in zip((x @ weights).T, labels.T, strict=True)
    ]
    w = weights / column_scales(fit.parameters.encoder)[:, None]
    penalties = 0.02 * (np.linalg.norm(w, "nuc") - np.linalg.norm(w)) + 0.1 * (w**2).sum() / 3
    assert fit.progress[-1] == pytest.approx(np.mean(pairs) + penalties, abs=1e-8)


def test_without_the_low_rank_penalty_it_is_the_ridge_regression_on_pairs(tmp_path):
    fit, x, labels, _ = fitted(small_table((90, 70)), tmp_path, low_rank=0, ridge=0.1)
    scales = column_scales(fit.parameters.encoder)
    for truth, own in zip(labels.T, fit.parameters.weights.T, strict=True):
        positives, negatives = (x[truth == y] * scales for y in (1, 0))
        gaps = (positives[:, None] - negatives).reshape(-1, len(scales))
        gram = gaps.T @ gaps / len(gaps) + 0.1 * np.eye(len(scales))
        np.testing.assert_allclose(own, np.linalg.solve(gram, gaps.mean(0)) * scales, atol=1e-6)


def test_neither_the_division_into_sites_nor_the_solver_changes_the_model(tmp_path):
    table = small_table()
    dealt = table.sample(frac=1, random_state=0).assign(site=np.resize(list("abc"), len(table)))
    first = fitted(table, tmp_path / "1", **FIXED)[0]
    second = fitted(dealt, tmp_path / "2", solver="descent-ascent", **FIXED)[0]
    assert first.converged and second.converged
    np.testing.assert_allclose(first.parameters.weights, second.parameters.weights, atol=1e-4)


def test_the_rank_is_kept_and_the_task_factors_span_the_weights(tmp_path):
    parameters = fitted(small_table(), tmp_path, rank=2, low_rank=0, ridge=0.1)[0].parameters
    weights, factors = parameters.weights, parameters.task_factors
    assert factors.shape == (3, 2)
    np.testing.assert_allclose(weights @ factors @ np.linalg.pinv(factors), weights, atol=1e-9)


def test_a_noisy_run_fits_in_8_rounds_and_predicts_unlabelled_rows(tmp_path):
    study, truth = small_study(True, "low-rank-auc"), small_table(labelled=1).set_index("id")
    table, kinds = small_table(), []
    table.loc[table["site"] == "d", ["ill", "grade"]] = None
    summary = simulate(
        study, sites_of(table, study), tmp_path / "run", on_round=lambda _, r: kinds.append(r.kind)
    )
    risk = pd.read_csv(tmp_path / "run/sites/d/predictions.csv", index_col="id")["ill"]
    assert summary.converged and len(kinds) <= 8
    assert roc_auc_score(truth.loc[risk.index, "ill"].astype(int), risk) > 0.7


def test_a_task_with_no_positives_gets_no_weights_and_spoils_no_other(tmp_path):
    table = small_table().replace({"grade": {"3": "2"}})
    fit = fitted(table, tmp_path)[0]
    assert not fit.parameters.weights[..., 2].any()
    assert (fit.slope[:2] > 0).all()


def test_a_study_with_one_class_only_is_refused_in_plain_words(tmp_path):
    with pytest.raises(UserError, match="Label more records"):
        fitted(small_table().assign(ill="0", grade="1"), tmp_path)
