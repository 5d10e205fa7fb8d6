"""`validate`, against statsmodels, scikit-learn and counted pairs on the pooled rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import fedgrove
from cohorts import mixed_study, mixed_table, sites_of
from concordances import wolbers_c
from consortium import fedgrove as command
from consortium import refused
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.stages.validate.frozen_model import freeze, study_for
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.validate import VALIDATION
from fedgrove_simulation.simulate import convene


def kaplan_meier(days, event):
    curve = sm.SurvfuncRight(days, event.astype(int))
    steps = np.r_[1, curve.surv_prob]
    return lambda at: steps[np.searchsorted(curve.surv_times, at, side="right")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trained") / "run"


@pytest.fixture(scope="module")
def run(folder):
    fields = mixed_study(noise=False).model_dump()
    fields["outcomes"]["relapse"]["competing"] = None
    fields |= {"derived": {"points": "(age > 50) + (age > 70) + 2 * cough"}}
    fields |= {"report": {"by_site": True}, "cohort": {"where": "age >= 20"}}
    return fedgrove.simulate(Study.model_validate(fields), mixed_table((200,) * 4), folder)


def later(sizes=(400, 300, 300, 200), seed=5):
    """With a published score, and more illness than the model expects."""
    table, random = mixed_table(sizes, labelled=1, seed=seed), np.random.default_rng(seed)
    table.loc[random.random(len(table)) < 0.15, "ill"] = "1"
    score = 3 * table.age.astype(int) + 300 + random.normal(0, 40, len(table))
    table["published"] = score.where(random.random(len(table)) > 0.1)
    return table[table.age.astype(int) >= 20].reset_index(drop=True)


def shared_predictions(run, table):
    shared = run.coordinator_model.stored
    values = read_rows(table, shared.study).values
    north, south = (SiteModel.public(shared, node).probabilities(values) for node in (0, 1))
    chosen = np.where((table.site < "c").to_numpy()[:, None], north, south)
    return pd.DataFrame(chosen, columns=shared.study.prediction_columns)


def placements(truth, score):
    """DeLong's, for those without and those with the outcome."""
    wins = np.sign(score[truth == 1][:, None] - score[truth == 0]) / 2 + 0.5
    return wins.mean(axis=0), wins.mean(axis=1)


def half_width(found):
    return (found.high - found.low) / 2 / 1.96


@pytest.mark.parametrize("whose", ["shared", "site", "large site"])
def test_exact_figures_are_those_of_the_pooled_rows(run, whose, monkeypatch):
    """A large site is summed as several sites are, but only theirs are rounded to hide counts."""
    if whose == "large site":
        monkeypatch.setattr("fedgrove_client.report.validation.MAX_HELD_SCORES", 0)
    table = later()
    model = run if whose == "shared" else run.models["a"]
    predicted = shared_predictions(run, table) if whose == "shared" else model.predict(table)
    summary = fedgrove.validate(model, table, against="published")
    found = summary.performance

    def agrees(estimate, expected, tolerance):
        rounding = half_width(estimate) / 5 if whose == "shared" else 0
        return abs(estimate.value - expected) <= tolerance + rounding

    def same_error(estimate, expected, tolerance):
        rounding = 0.15 if whose == "shared" else 0
        return -tolerance <= half_width(estimate) / expected - 1 <= tolerance + rounding

    for task, truth, risk in (
        ("ill", table.ill == "1", predicted.ill),
        ("grade>=2", table.grade > "1", predicted.grade_2 + predicted.grade_3),
    ):
        own, truth, risk = found[task], truth.to_numpy(float), risk.to_numpy()
        fit = sm.Logit(truth, sm.add_constant(logit(risk))).fit(disp=0, cov_type="HC0")
        assert agrees(own["auc"], roc_auc_score(truth, risk), 1e-12 if whose == "site" else 1e-4)
        assert agrees(own["observed_expected"], truth.sum() / risk.sum(), 1e-6)
        assert agrees(own["brier"], ((truth - risk) ** 2).mean(), 1e-6)
        assert agrees(own["slope"], fit.params[1], 1e-5)
        assert same_error(own["slope"], fit.bse[1], 1e-4)
        delong = sum(np.var(part) / len(part) for part in placements(truth, risk))
        assert same_error(own["auc"], delong**0.5, 0.01)
        for point in summary.net_benefit[task]:
            worth = truth - (1 - truth) * point.threshold / (1 - point.threshold)
            assert agrees(point.model, (worth * (risk >= point.threshold)).mean(), 1e-8)
        assert len(summary.net_benefit[task]) > 4
        assert len(summary.calibration[task]) > 4

        known, paired = table.published.notna().to_numpy(), summary.comparison[task]
        ours, theirs = (placements(truth[known], s[known]) for s in (risk, table.published.values))
        assert agrees(paired.other, theirs[0].mean(), 1e-4)
        assert agrees(paired.difference, (ours[0] - theirs[0]).mean(), 1e-4)
        delong = sum(np.var(a - b) / len(a) for a, b in zip(ours, theirs, strict=True))
        assert same_error(paired.difference, delong**0.5, 0.01 if whose == "site" else 0.12)

    score = table.score.astype(float)
    fit = sm.OLS(score, sm.add_constant(predicted.score)).fit()
    assert agrees(found["score"]["slope"], fit.params.iloc[1], 1e-5)
    assert agrees(found["score"]["observed_expected"], score.mean() / predicted.score.mean(), 1e-6)
    explained = 1 - ((score - predicted.score) ** 2).mean() / score.var(ddof=0)
    assert agrees(found["score"]["r2"], explained, 1e-5)

    days, event = table.days.astype(float), table.relapsed == "1"
    c = wolbers_c(days, event.astype(int), predicted.relapse_365, 365)
    assert agrees(found["relapse"]["c"], c, 1e-12 if whose == "site" else 1e-3)
    observed, followed = (kaplan_meier(days, own) for own in (event, ~event))
    for horizon in (30, 180, 365):
        own, risk = found[f"relapse_{horizon}"], predicted[f"relapse_{horizon}"]
        assert agrees(own["observed_expected"], (1 - observed(horizon)) / risk.mean(), 5e-3)
        truth = event & (days <= horizon)
        weights = (truth | (days >= horizon)) / followed(days.clip(1, horizon) - 0.5)
        fit = sm.GLM(
            truth, sm.add_constant(logit(risk)), sm.families.Binomial(), var_weights=weights
        )
        assert agrees(own["slope"], fit.fit().params.iloc[1], 5e-3)
        assert agrees(own["auc"], roc_auc_score(truth, risk, sample_weight=weights), 1e-3)


@pytest.mark.parametrize("whose", ["shared", "site"])
def test_a_score_that_runs_the_other_way_is_turned_round(run, whose, tmp_path):
    table = later()
    model = run if whose == "shared" else run.models["a"]
    forwards = fedgrove.validate(model, table, against="published").comparison["ill"]
    table["published"] = 1000 - table.published
    backwards = fedgrove.validate(model, table, tmp_path / "out", against="published")
    compared = backwards.comparison["ill"]
    assert compared.reversed and not forwards.reversed
    assert dict(compared.difference) == pytest.approx(dict(forwards.difference), abs=0.003)
    assert "published runs the other way" in (tmp_path / "out/report.html").read_text("utf-8")


def test_intervals_cover_with_noise(run, tmp_path):
    """The truth is the exact figure on a far larger table, from which each run draws its own."""
    everyone, shared = later((6000,) * 4), run.coordinator_model.stored
    noisy = shared.study.model_dump() | {"privacy": {"noise": True}, "report": {}}

    def figures(study, sites, seed):
        frozen = freeze(shared, "points")
        federation = convene(
            study, sites, tmp_path / str(seed), seed=seed, workflow="validate", frozen=frozen
        )
        found = workflow_of(federation.plan).run(federation)[VALIDATION]
        keys = ("auc", "c", "r2", "observed_expected", "slope", "brier")
        own = {
            (n, k): one
            for n, all_ in found.headlines.items()
            for k, one in all_.items()
            if k in keys
        }
        own |= {(n, "against"): one and one.difference for n, one in found.comparisons.items()}
        return own | {("ill", one.threshold): one.model for one in found.tasks[0].net_benefit}

    study = study_for(shared.study, None, "points")
    sites = sites_of(everyone, study)
    truth, lines = figures(study, sites, 99), []
    study = study_for(shared.study, Study.model_validate(noisy), "points")
    for seed in range(16):
        random = np.random.default_rng(seed)
        drawn = {name: rows.take(random.choice(len(rows), 700)) for name, rows in sites.items()}
        found = figures(study, drawn, seed)
        lines.append(
            {
                str(k): float(own.low <= truth[k].value <= own.high)
                for k, own in found.items()
                if own and k in truth
            }
        )
    covered = pd.DataFrame(lines)
    assert covered.stack().mean() > 0.92
    assert covered.mean()[covered.count() > 12].min() > 0.7
    assert (covered.count() > 12).sum() > 30


def test_the_command_writes_both_files_in_three_rounds(run, folder, tmp_path):
    later().to_csv(tmp_path / "later.csv", index=False)
    arguments = "validate", folder / "coordinator/model", tmp_path / "later.csv", "--out"
    assert "AUC less that of points" in command(*arguments, tmp_path / "out", "--against", "points")
    found = json.loads((tmp_path / "out/validation.json").read_text(encoding="utf-8"))
    assert set(found["performance"]["ill"]["slope"]) == {"value", "low", "high"}
    assert json.loads((tmp_path / "out/coordinator/run.json").read_text())["rounds"] == 3
    assert "Prediction interval for a new site" in (tmp_path / "out/report.html").read_text("utf-8")
    for column, complaint in {"ill": "outcome", "ward": "must be a number", "nope": "nope"}.items():
        assert complaint in refused(*arguments, tmp_path / "no", "--against", column)
    assert not (tmp_path / "no").exists()


def test_a_study_must_keep_the_models_features(run):
    fields = run.coordinator_model.stored.study.model_dump()
    fields["features"]["ward"]["levels"] = ["west", "east", "annex"]
    with pytest.raises(fedgrove.UserError, match="ward must be declared as it was"):
        fedgrove.validate(run, later(), study=Study.model_validate(fields))


def test_each_sites_figures_and_their_summary(run, tmp_path):
    table = later()
    table.loc[(table.site == "a") & (table.index % 4 > 0), "ill"] = "0"
    fedgrove.validate(run, table, tmp_path / "out")
    lines = pd.read_csv(tmp_path / "out/coordinator/by_site.csv")
    assert len(lines.groupby(["task", "figure"])) == 2 * len(
        run.coordinator_model.stored.study.measures
    )
    lines = lines[(lines.task == "ill") & (lines.figure == "auc")].set_index("kind")
    sites, risk = lines.loc["site"], shared_predictions(run, table).ill
    for site, value in zip(sites.site, sites.value, strict=True):
        own = table.site == site
        assert value == pytest.approx(roc_auc_score(table.ill[own] == "1", risk[own]), abs=6e-3)
    summary, new_site = (lines.loc[kind] for kind in ("summary", "new site"))
    assert sites.value.min() < summary.value < sites.value.max()
    assert new_site.low < summary.low < summary.high < new_site.high

    funnel = pd.read_csv(tmp_path / "out/coordinator/funnel.csv").query("task == 'ill'")
    expected = risk.groupby(table.site).sum()
    observed = (table.ill == "1").groupby(table.site).sum()
    np.testing.assert_allclose(funnel["size"], expected, rtol=0.05)
    np.testing.assert_allclose(funnel.value, observed / expected, atol=0.015)
    assert funnel.place.iloc[0] == "below 99.8%"
    differences = pd.read_csv(tmp_path / "out/coordinator/report_files/by_site_differences.csv")
    miscalibrated = differences.query("Group == 'ill' and Figure == 'Observed ÷ expected'")
    assert miscalibrated.Site.iloc[0] == "a"


def test_training_reports_show_the_sites_and_the_flow(run, folder):
    page = (folder / "coordinator/report.html").read_text(encoding="utf-8")
    in_training, left_out = page.split('id="left-out"')
    assert in_training.count("Random-effects summary") == 10
    assert left_out.count("Random-effects summary") == 15
    young = (mixed_table((200,) * 4).age.astype(int) < 20).sum()
    assert re.search(r">(\d+) excluded", page)[1] == str(round(young, -1))
    assert "a model trained without us" in (folder / "sites/a/report.html").read_text("utf-8")


@pytest.mark.parametrize("noise", [False, True])
def test_a_few_awkward_rows_give_few_figures_and_no_error(run, noise):
    """No one is ill, relapses or is followed for long, and the other score is the same in all."""
    table = later((12, 9, 1, 3)).assign(ill="0", relapsed="0", grade=None, published=1, age="50")
    table.loc[1:, "days"], table.loc[0, "days"] = "3", "400"
    study = run.coordinator_model.stored.study.model_dump() | {"privacy": {"noise": noise}}
    study = Study.model_validate(study)
    for model in (run, run.models["a"]):
        found = fedgrove.validate(model, table, against="published", study=study)
        assert found.performance["ill"]["auc"] is None
        assert found.performance["relapse_180"]["slope"] is None
        assert found.comparison["grade>=2"] is None
    assert len(fedgrove.describe(study, table.assign(pulse=None))) > 30


def test_a_report_that_stays_at_the_site_rounds_no_count(run, tmp_path):
    fedgrove.validate(run.models["a"], later(), tmp_path / "out")
    assert "Counts are rounded" not in (tmp_path / "out/report.html").read_text("utf-8")
