"""Leaving each site out within one run, beside really running the study without that site."""

import threading

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import r2_score, roc_auc_score

from cohorts import sites_of
from consortium import Consortium, fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.state import delivery
from fedgrove_client.tables import blocks
from fedgrove_server.aggregation.federation import SiteError
from fedgrove_server.study_run import run_study
from fedgrove_shared.errors import UserError
from fedgrove_shared.limits import MAX_REFITS
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.stages.describe.messages import CountMarginals
from fedgrove_shared.stages.evaluate.messages import Evaluate, SumsLayout
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.size import fewest_for_exact_sums
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.cross_validation.folds import folds_of
from fedgrove_shared.workflows.cross_validation.messages import Enclosed, EvaluateLeftOut, Refit
from fedgrove_shared.workflows.cross_validation.refits import refit_without
from fedgrove_shared.workflows.train import CALIBRATION, CROSS_VALIDATION, FIT, MODEL, Train
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.simulate import convene
from fedgrove_simulation.sites import simulated_plan
from outcome_studies import people, study_of
from sites import federation_of

OUTCOMES = {
    "joint": {"type": "binary"},
    "logistic": {"type": "binary"},
    "linear": {"type": "number", "range": [-20, 20]},
    "poisson": {"type": "count", "range": [0, 200]},
    "cox": {"type": "survival", "time": "days", "event": "y", "horizons": [100]},
}


def study_for(method="joint", by_site=True, noise=False, **fields):
    name = "death" if method == "cox" else "y"
    changes = {"report": {"by_site": by_site}, "outcomes": {name: OUTCOMES[method]}} | fields
    study = Study.model_validate(study_of({"type": "binary"}, noise).model_dump() | changes)
    return study.with_method(method)


def table_for(method="joint", sites="abc", rows=1200):
    """Site a has more outcomes, and there z has the opposite effect, so its own sums matter."""
    random = np.random.default_rng(0)
    table = people(rows, random, sites)
    is_a = table.site == "a"
    linear = 0.7 * table.x + np.where(is_a, 1.4 - 1.5 * table.z, 0.8 * table.z) - 0.8
    if method == "cox":
        days = 100 * random.exponential(size=rows) / np.exp(linear)
        return table.assign(days=days.clip(upper=101).round(2) + 0.01, y=(days < 101).astype(int))
    if method == "linear":
        return table.assign(y=linear + random.normal(size=rows))
    if method == "poisson":
        return table.assign(y=random.poisson(np.exp(linear)))
    return table.assign(y=(random.random(rows) < expit(linear)).astype(int))


def results_of(study, table, folder):
    federation = convene(study, sites_of(table, study), folder)
    return workflow_of(federation.plan).run(federation)


def textbook_figures(method, rows, predicted):
    if method == "linear":
        slope = np.polyfit(predicted, rows.y, 1)[0]
        return {
            "r2": r2_score(rows.y, predicted),
            "bias": np.mean(rows.y - predicted),
            "slope": slope,
        }
    if method == "cox":  # no one is censored before the horizon
        by_horizon = rows.days <= 100
        days = rows.days.to_numpy()
        pairs = (days[:, None] < days) & (days[:, None] <= 100)
        c = (predicted[:, None] > predicted)[pairs].mean()
        return {"c": c, "observed_expected": by_horizon.sum() / predicted.sum()}
    figures = {"observed_expected": rows.y.sum() / predicted.sum()}
    if method == "poisson":
        fit = sm.Poisson(rows.y, sm.add_constant(np.log(predicted))).fit(disp=0)
        return figures | {"slope": fit.params.iloc[1]}
    fit = sm.Logit(rows.y, sm.add_constant(logit(predicted))).fit(disp=0)
    return figures | {"auc": roc_auc_score(rows.y, predicted), "slope": fit.params.iloc[1]}


@pytest.mark.parametrize("method", OUTCOMES)
def test_a_sites_figures_are_those_of_a_study_that_was_run_without_it(method, tmp_path):
    table = table_for(method)
    results = results_of(study_for(method), table, tmp_path)
    (task,) = results[CROSS_VALIDATION].tasks
    rows = table[table.site == "a"]
    values = rows[["x", "z"]].to_numpy(float)
    others = results_of(study_for(method, by_site=False), table[table.site != "a"], tmp_path)

    def figures(model):
        return textbook_figures(method, rows, SiteModel.public(model).probabilities(values)[:, 0])

    with_the_site = figures(results[MODEL])
    for key, expected in figures(others[MODEL]).items():
        # Figures from exact sums are rounded, in steps that are small beside their intervals.
        estimate = task.by_site[0].figures[key]
        tolerance = (estimate.high - estimate.low) / 20
        assert estimate.value == pytest.approx(expected, abs=tolerance), key
        assert abs(with_the_site[key] - expected) > 2 * tolerance, key
        assert task.pooled[key].sites == 3


def test_a_refit_is_the_model_of_the_other_sites_with_their_own_environments(tmp_path, monkeypatch):
    """Without a, the north has one site and loses its node. Each site sums in several blocks."""
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 128)
    study = study_for(environments={"north": ["a", "b"], "south": ["c", "d"], "west": ["e", "f"]})
    table = table_for(sites="abcdef")
    federation = convene(study, sites_of(table, study), tmp_path)
    folds = [("a",), ("e", "f")]
    refits = refit_without(federation, folds, Train(federation.plan)._develop, 30)
    rounds = []
    for fold, refit in zip(folds, refits, strict=True):
        others = table[~table.site.isin(fold)]
        alone = convene(study, sites_of(others, study), tmp_path)
        expected = Train(alone.plan)._develop(alone)
        rounds.append(alone.rounds)
        for ours, theirs in (
            (refit.fit.parameters, expected.fit.parameters),
            (refit.calibration, expected.calibration),
        ):
            for array, oracle in zip(ours.pack().arrays, theirs.pack().arrays, strict=True):
                np.testing.assert_allclose(array, oracle, atol=1e-9)
    assert federation.rounds == max(rounds)


@given(st.lists(st.tuples(st.integers(0, 25), st.sampled_from("NS-")), min_size=3, max_size=25))
def test_no_subtraction_gives_the_sums_of_too_few_people(sites):
    counts = {f"s{place}": count for place, (count, _) in enumerate(sites)}
    kinds = dict(zip(counts, (kind for _, kind in sites), strict=True))
    environments = {kind: [site for site in counts if kinds[site] == kind] for kind in "NS"}
    plan = simulated_plan(study_for(environments=environments), counts, 0)
    fewest = fewest_for_exact_sums(plan.study)
    folds = folds_of(plan, counts)
    assert sorted(site for fold in folds for site in fold) == sorted(counts)
    assert len(folds) <= MAX_REFITS
    for fold in folds if len(folds) > 1 else ():
        assert sum(counts[site] for site in fold) >= fewest
        for node in set(map(plan.environment_of, fold)):
            members = {site for site in counts if plan.environment_of(site) == node}
            part = members.intersection(fold)
            # An environment's own total is known in any case.
            assert part == members or sum(counts[site] for site in part) >= fewest


def test_sites_that_are_large_enough_are_left_out_alone():
    plan = simulated_plan(study_for(), "abcde", 0)
    counts = {"a": 500, "b": 9, "c": 10, "d": 40, "e": 300}
    assert folds_of(plan, counts) == [("a",), ("b", "c"), ("d",), ("e",)]


def test_too_few_people_for_three_folds_cost_no_round(tmp_path):
    table = table_for().groupby("site").head(300).iloc[:605]
    study = study_for("logistic")
    federation = convene(study, sites_of(table, study), tmp_path)
    run_study(federation, tmp_path, simulated=True)
    assert "refit" not in {past.kind for past in federation.history}
    assert "too few records to be left out" in (tmp_path / "report.html").read_text("utf-8")


def test_a_comparison_of_methods_does_not_count_the_refits():
    study = study_for("logistic")
    asked = []
    sites = sites_of(table_for(rows=300), study)
    run_model("logistic", study, sites, on_round=lambda _, request: asked.append(request.kind))
    assert "evaluate" in asked
    assert "refit" not in asked


def test_an_outcome_that_one_site_alone_collects_gets_no_figure_there(tmp_path):
    table = table_for()
    table["w"] = table.y.where(table.site == "a")
    study = study_for(outcomes={"y": {"type": "binary"}, "w": {"type": "binary"}})
    everywhere, only_at_a = results_of(study, table, tmp_path)[CROSS_VALIDATION].tasks
    assert everywhere.by_site[0].score
    assert not any(only_at_a.by_site[0].figures.values())


def test_a_refit_that_fails_is_named_and_stops_nothing(tmp_path, monkeypatch):
    fit = Train._fit

    def failing_without_b(self, federation, results):
        if "b" not in federation.plan.sites:
            raise UserError("It did not converge.")
        return fit(self, federation, results)

    monkeypatch.setattr(Train, "_fit", failing_without_b)
    study = study_for("logistic")
    run_study(convene(study, sites_of(table_for(sites="abcd"), study), tmp_path), tmp_path)
    lines = pd.read_csv(tmp_path / "left_out.csv").query("figure == 'auc'").dropna(subset="value")
    assert list(lines.site.dropna()) == ["a", "c", "d"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Without b, the other sites gave no model" in page
    assert "The summary pools 3 sites" in page


@pytest.mark.parametrize("study", [study_for(noise=True), study_for(by_site=False)])
def test_a_site_refuses_a_refit_with_noise_or_without_by_site(study, tmp_path):
    federation = convene(study, sites_of(table_for(rows=90), study), tmp_path)
    with pytest.raises(SiteError) as refusal:
        federation.ask(Refit(folds=(Enclosed.of(("a",), CountMarginals()),)), 0.1)
    assert refusal.value.code is Code.UNDECLARED_REQUEST


def test_an_enclosed_request_is_checked_as_any_other(tmp_path):
    study = study_for("logistic")
    plan = simulated_plan(study, "abc", 0)
    results = results_of(study_for("logistic", by_site=False), table_for(), tmp_path)
    calibration = results[CALIBRATION]
    not_finite = calibration.model_copy(update={"centre": np.array([np.nan])})
    evaluate = Evaluate(
        parameters=results[FIT].parameters.pack(),
        calibration=not_finite,
        layout=SumsLayout(nuisance={"y": np.zeros(0)}, overall=()),
    )
    with pytest.raises(ValueError, match="not finite"):
        EvaluateLeftOut(folds=(Enclosed.of(("a",), evaluate),)).statistics(plan)
    with pytest.raises(LookupError):
        Refit(folds=(Enclosed.of(("a",), evaluate),)).statistics(plan)
    with pytest.raises(ValueError, match="at least 2"):
        Refit(folds=(Enclosed.of(("a", "b"), CountMarginals()),)).statistics(plan)


def test_real_sites_start_again_if_one_is_dropped_during_the_refits(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "write_results", lambda *_, **__: None)
    table = table_for(sites="abcd", rows=600)
    sites = Consortium(tmp_path, dict(list(table.groupby("site"))))
    study = study_for()
    run = sites.propose(study, options=["--quorum", 3])
    assert "this site's own sums" in fedgrove("site", "show", sites.folder / "a", run.name)

    def drop_d(number, request):
        if isinstance(request, Refit):
            run.drop(["d"])

    threads = set(threading.enumerate())
    options = {"checkpoints": run.checkpoints, "dropped": run.attendance.dropped}
    run_study(federation_of(sites, run, on_round=drop_d, **options), run.results)
    for thread in set(threading.enumerate()) - threads:
        thread.join()  # an abandoned refit that did not end would hang here
    lines = pd.read_csv(run.results / "left_out.csv").query("figure == 'auc' and kind == 'site'")
    (task,) = results_of(study, table[table.site != "d"], tmp_path)[CROSS_VALIDATION].tasks
    assert list(lines.site) == ["a", "b", "c"]
    assert list(lines.value) == [site.score.value for site in task.by_site]
