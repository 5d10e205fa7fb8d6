"""`predict`, `explain` and `adapt`, as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import fedgrove
from cohorts import mixed_table, small_table
from fedgrove import UserError
from fedgrove_client.explain import tables as shap_tables

OUTCOMES = ["ill", "grade"]


@pytest.fixture
def ward(table, tmp_path):
    path = tmp_path / "ward.csv"
    table[table.site == "a"].drop(columns=["site", *OUTCOMES]).to_csv(path, index=False)
    return path


@pytest.fixture
def site(run, run_folder):
    return run_folder / "sites" / "a"


@pytest.mark.parametrize("part", [".", "model", "model/model.json"])
def test_predict_reproduces_the_sites_predictions(command, site, ward, tmp_path, part):
    command("predict", site / part, ward, "--out", tmp_path / "risks.csv")
    assert (tmp_path / "risks.csv").read_bytes() == (site / "predictions.csv").read_bytes()


def test_predict_pipes_its_table_and_imports_nothing_slow(site, ward):
    script = [sys.executable, "-X", "importtime", "-m", "fedgrove", "predict", site, ward]
    done = subprocess.run([*script, "--out", "-"], capture_output=True, text=True, check=True)
    assert done.stdout == (site / "predictions.csv").read_text()
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"flwr", "torch", "shap", "matplotlib", "sklearn", "scipy.stats"}


def test_predict_replaces_a_file_only_when_told_and_never_an_input(command, site, ward, tmp_path):
    before, link, old = ward.read_bytes(), tmp_path / "link.csv", tmp_path / "old.csv"
    link.symlink_to(ward)
    for out in (ward, link, site / "model/model.npz"):
        with pytest.raises(UserError, match="inputs"):
            command("predict", site, ward, "--out", out, "--overwrite")
    assert ward.read_bytes() == before
    old.write_text("yesterday")
    with pytest.raises(UserError, match="--overwrite"):
        command("predict", site, ward, "--out", old)
    command("predict", site, ward, "--out", old, "--overwrite")
    assert old.read_text().startswith('"id"')


@pytest.mark.parametrize(
    ("verb", "model", "advice"),
    [
        ("predict", "coordinator/model", "fedgrove adapt"),
        ("explain", ".", "sites/<site>/model"),
        ("predict", "sites", "holds no model"),
        ("predict", "nowhere", "does not exist"),
        ("adapt", "sites/a", "coordinator/model"),
    ],
)
def test_the_wrong_model_gets_advice(command, run_folder, ward, tmp_path, verb, model, advice):
    with pytest.raises(UserError, match=advice):
        command(verb, run_folder / model, ward, "--out", tmp_path / "out")


@pytest.mark.parametrize("verb", ["predict", "explain", "adapt"])
@pytest.mark.parametrize("damage", ["a bad cell", "no rows"])
def test_a_bad_table_leaves_nothing(command, run_folder, site, ward, tmp_path, verb, damage):
    text = ward.read_text()
    ward.write_text(text.replace("west", "roof", 1) if damage == "a bad cell" else text.split()[0])
    with pytest.raises(UserError, match=r"ward\.csv"):
        command(verb, run_folder if verb == "adapt" else site, ward, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [ward]


def test_the_shap_table_adds_up_to_the_predictions(command, site, ward, tmp_path, monkeypatch):
    monkeypatch.setattr(shap_tables, "NUMBERS_IN_BLOCK", 1000)
    out = tmp_path / "why"
    printed = json.loads(command("explain", site, ward, "--out", out, "--no-plots", "--json"))
    values = pd.read_csv(out / "shap.csv", index_col=["outcome", "id"])
    variables = values[["age", "cough", "pulse", "sex", "ward"]]
    risks, total = pd.read_csv(site / "predictions.csv"), values.base + variables.sum(axis=1)
    assert list(total["ill"].index) == list(risks.id)
    np.testing.assert_allclose(expit(total["ill"]), risks.ill, atol=1e-10)
    np.testing.assert_allclose(expit(total["grade>=2"]), 1 - risks.grade_1, atol=1e-10)
    assert printed["error"]["largest"] < 1e-8
    for task, name, weight in pd.read_csv(out / "importance.csv").itertuples(index=False):
        expected = variables[name][task].abs().mean()
        assert (weight, printed["importance"][task][name]) == pytest.approx((expected, expected))


def test_explain_draws_four_plots_for_each_level(command, site, ward, tmp_path):
    out = tmp_path / "why"
    with pytest.raises(UserError, match="no rows with the id"):
        command("explain", site, ward, "--out", out, "--patient", "p9999")
    command("explain", site, ward, "--out", out, "--outcome", "grade", "--patient", "p0007")
    assert {path.name for path in out.glob("*.png")} == {
        f"grade_at_least_{level}_{kind}.png"
        for level in (2, 3)
        for kind in ("bar", "beeswarm", "heatmap", "waterfall")
    }


def test_adapting_to_a_site_that_took_part_gives_nearly_its_own_model(
    command, run_folder, site, table, tmp_path
):
    """Not exactly, since a newcomer cannot take its rows back out of the shared model."""
    table[table.site == "a"].to_csv(tmp_path / "a.csv", index=False)
    out = tmp_path / "out"
    command("adapt", run_folder / "coordinator/model", tmp_path / "a.csv", "--out", out)
    ours, theirs = (pd.read_csv(it / "predictions.csv", index_col="id") for it in (out, site))
    assert (ours - theirs).abs().mean().max() < 0.03


def test_adapt_needs_no_outcomes(command, run_folder, tmp_path):
    new, path, out = small_table((600,), labelled=1, seed=5), tmp_path / "e.csv", tmp_path / "out"
    new.drop(columns=["site", *OUTCOMES]).to_csv(path, index=False)
    with pytest.raises(UserError, match="north, south"):
        command("adapt", run_folder, path, "--out", out, "--environment", "east")
    summary = json.loads(command("adapt", run_folder, path, "--out", out, "--json"))
    assert (summary["labelled"], summary["benefit"]["overall"]) == (0, None)
    assert roc_auc_score(new.ill == "1", fedgrove.load_model(out).predict(new).ill) > 0.68
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "We cannot measure it here" in report
    assert "None of our records has a value for ill and grade." in report


def test_a_few_labels_move_the_level_of_risk(run):
    new = small_table((300,), labelled=0, seed=6).drop(columns="site")
    unlabelled = fedgrove.adapt(run, new).predict(new).ill.mean()
    new.loc[:39, "ill"] = "1"
    assert fedgrove.adapt(run, new).predict(new).ill.mean() > unlabelled + 0.05


def test_adapt_tells_a_site_whose_values_are_in_another_unit(command, run_folder, tmp_path):
    new = small_table((200,), seed=7).assign(age="1").drop(columns="site")
    new.to_csv(tmp_path / "e.csv", index=False)
    command("adapt", run_folder, tmp_path / "e.csv", "--out", tmp_path / "out")
    assert "<li>age" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_model_remembers_its_mapping(command, run_folder, table, tmp_path, caplog):
    plain = table[table.site == "a"]
    own = plain.assign(cough=1 - plain.cough.astype(int)).rename(columns={"pulse": "HR"})
    own.to_csv(tmp_path / "ward.csv", index=False)
    (tmp_path / "ward.mapping.toml").write_text(
        'columns.pulse = "HR"\ncodes.cough = { 0 = "yes", 1 = "no" }'
    )
    site = tmp_path / "site"
    command("adapt", run_folder / "coordinator/model", tmp_path / "ward.csv", "--out", site)
    expected = (site / "predictions.csv").read_text()

    def predicted(frame):
        frame.to_csv(tmp_path / "today.csv", index=False)
        return command("predict", site, tmp_path / "today.csv", "--out", "-")

    assert predicted(own) == expected
    risks = fedgrove.load_model(site).predict(own)
    np.testing.assert_allclose(risks.ill, pd.read_csv(site / "predictions.csv").ill)
    assert not caplog.text
    assert predicted(plain) == expected
    assert "no mapping is used" in caplog.text
    assert predicted(own.assign(age=None)) != expected
    assert "age is blank in every row" in caplog.text
    with pytest.raises(UserError, match="the mapping that the model was fitted with"):
        predicted(own.assign(cough="no"))


@pytest.fixture
def newcomers(tmp_path):
    """A file with no outcomes, and the same rows with them."""
    table = mixed_table((2000,), labelled=1, seed=7).drop(columns="site")
    table.loc[:, :"pulse"].to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv", table


def test_predict_gives_the_whole_curve(command, mixed_folder, site, newcomers, tmp_path):
    def predict(*flags, model=mixed_folder / "sites/a"):
        command(
            "predict", model, newcomers[0], "--out", tmp_path / "out.csv", "--overwrite", *flags
        )
        return pd.read_csv(tmp_path / "out.csv")

    plain, whole = predict(), predict("--curve")
    pd.testing.assert_frame_equal(whole[plain.columns], plain)
    curve = whole.filter(like="relapse_")
    assert list(curve) == [f"relapse_{day}" for day in (*range(0, 361, 10), 365)]
    assert (curve.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    chosen = predict("--at", 90, "--at", 7.5)
    assert list(chosen) == [*plain, "relapse_90", "relapse_7.5"]
    pd.testing.assert_series_equal(chosen.relapse_90, whole.relapse_90)
    with pytest.raises(UserError, match="last horizon, 365, and 366 is outside"):
        predict("--at", 366)
    with pytest.raises(UserError, match="no survival outcome"):
        predict("--curve", model=site)


def test_a_number_is_explained_in_its_own_units(command, mixed_folder, newcomers, tmp_path):
    site, (path, table) = mixed_folder / "sites/a", newcomers
    flags = "--out", tmp_path / "why", "--outcome", "score", "--json", "--no-plots"
    assert json.loads(command("explain", site, path, *flags))["units"] == {"score": "own units"}
    values = pd.read_csv(tmp_path / "why/shap.csv")
    total = values.base + values.loc[:, "age":].sum(axis=1)
    np.testing.assert_allclose(total.clip(0, 48), fedgrove.load_model(site).predict(table).score)


def test_a_newcomer_with_no_labels_gets_intervals_and_risks(
    command, mixed_folder, newcomers, tmp_path
):
    path, table = newcomers
    command("adapt", mixed_folder, path, "--out", tmp_path / "new")
    found = pd.read_csv(tmp_path / "new/predictions.csv")
    assert 0.85 < table.score.astype(int).between(found.score_low, found.score_high).mean() < 0.95
    early = (table.relapsed == "1") & (table.days.astype(int) <= 30)
    assert found.relapse_30.mean() == pytest.approx(early.mean(), abs=0.03)
