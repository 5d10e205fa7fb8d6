import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from typer.testing import CliRunner

from cohorts import (
    MIXED_OUTCOMES,
    STUDY_TEXT,
    mixed_study,
    mixed_table,
    sites_of,
    small_study,
    small_table,
)
from concordances import wolbers_c
from fedgrove.cli import app
from fedgrove_shared.errors import UserError
from fedgrove_simulation.comparison import few_labels, metrics, models, text
from fedgrove_simulation.comparison.splits import random_split


@pytest.fixture
def run(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY_TEXT)
    small_table().to_csv(tmp_path / "data.csv", index=False)
    files = [tmp_path / "study.toml", tmp_path / "data.csv", "--out", tmp_path / "out"]
    return lambda command, options: CliRunner().invoke(
        app, [*command.split(), *map(str, files), *options.split()]
    )


def test_default_comparison_has_the_ablations_and_writes_every_file(run, tmp_path):
    # With noise, so few records would get no population or environment nodes to leave out.
    (tmp_path / "study.toml").write_text(STUDY_TEXT + "[privacy]\nnoise = false\n")
    result = run("compare", "--splits 1 --train 40 --json")
    assert result.exit_code == 0, result.output
    rows = {row["model"]: row for row in json.loads(result.stdout)["results"]}
    ablations = ["joint-no-population", "joint-no-environments", "joint-no-low-rank"]
    assert list(rows)[:4] == ["joint", *ablations]
    assert len({rows[name]["brier"] for name in ["joint", *ablations]}) == 4
    assert rows["joint"]["rounds"] > 5 and rows["feda"]["rounds"] is None and rows["feda"]["pooled"]
    alone = rows["target-only"]
    assert alone["auc_difference"] == pytest.approx(alone["auc"] - rows["joint"]["auc"])
    assert alone["auc_difference_low"] < alone["auc_difference"] < alone["auc_difference_high"]
    assert list(pd.read_csv(tmp_path / "out/compare.csv").model) == list(rows)
    assert f"{alone['auc']:.4f}" in (tmp_path / "out/compare.md").read_text()
    assert (tmp_path / "out/compare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("compare", "--method feda,jiont", "no method 'jiont'"),
        ("compare", "--train 90", "left to test on"),
        ("experiment few-labels", "--target z", "no site 'z'"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, tmp_path, command, options, message):
    error = run(command, options).exception
    assert isinstance(error, UserError) and message in str(error)
    assert not (tmp_path / "out").exists()


def test_a_model_that_refuses_does_not_lose_the_others(run, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise UserError("not today")

    monkeypatch.setattr(models, "assembled", refuse)
    result = run("compare", "--method hier,feda --splits 1")
    assert "hier did not run: not today" in str(result.exception) and "| feda *" in result.stdout
    assert json.loads((tmp_path / "out/compare.json").read_text())["reference"] == "feda"


def test_few_labels_command_gives_tables_by_target_share_and_subgroup(run, tmp_path):
    result = run("experiment few-labels", "--method pooled-logistic,target-only --target a")
    assert result.exit_code == 0, result.output
    rows = pd.read_csv(tmp_path / "out/few-labels.csv")
    curve = rows[rows.subgroup == "everyone"].set_index(["model", "percent"]).auc
    assert list(curve["target-only"].index) == [0, 5, 10, 15, 20, 25]
    assert curve["target-only", 0] == 0.5 < curve["pooled-logistic", 0]
    assert "| age 50 and over, sex male" in result.stdout
    assert (tmp_path / "out/few-labels.png").exists()


def test_only_the_target_loses_labels_and_its_shares_are_nested(monkeypatch):
    study, seen = small_study(), []
    sites = sites_of(small_table(labelled=1), study)

    def spy(name, study, training, seed):
        seen.append({site: ~np.isnan(rows.outcomes[:, 0]) for site, rows in training.items()})
        return models.run_model(name, study, training, seed)

    monkeypatch.setattr(few_labels, "run_model", spy)
    for case in few_labels.cases(["pooled-logistic"], ["c"], [0]):
        few_labels.run_case(study, sites, case)
    assert [known["c"].sum() for known in seen] == [0, 10, 20, 30, 40, 50]
    assert (np.diff([known["c"].astype(int) for known in seen], axis=0) >= 0).all()
    assert all(known[site].all() for known in seen for site in "abd")


def test_a_site_name_cannot_break_a_table():
    table = text.text_table(["Site", "AUC"], [[text.as_text("a|b\n<i>"), text.figure(math.nan)]])
    assert table.splitlines()[2:] == [r"| a\|b \<i\> |   - |"]


def test_every_model_that_cannot_fit_an_outcome_type_is_named_before_any_round():
    study = mixed_study()
    with pytest.raises(UserError, match=r"hier-pop-paper cannot fit.* xgboost cannot fit.*Choose"):
        models.choose_models(["joint,hier-pop-paper,xgboost"], study)
    everything = models.choose_models(["all"], study)
    assert {"joint", "target-only", "feda"} <= set(everything) and "logistic" not in everything


def test_numbers_and_survival_are_compared_by_their_own_scores(run, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY_TEXT + MIXED_OUTCOMES)
    mixed_table((500, 400)).to_csv(tmp_path / "data.csv", index=False)
    result = run("compare", "--method joint,target-only --splits 1 --train 50 --validation 0")
    assert result.exit_code == 0, result.output
    assert re.search(r"AUC \| +C \| +R² \| +Brier", result.stdout)
    rows = pd.read_csv(tmp_path / "out/compare.csv")
    assert (rows.c_low > 0.55).all() and (rows.r2_low > 0.1).all()


def test_r2_and_c_match_scikit_learn_and_harrell():
    study = mixed_study()
    split = random_split(sites_of(mixed_table((500, 400), labelled=1), study), 30, 0)
    age = {name: rows.values[:, 0] / 110 for name, rows in split.sites.items()}
    means = {name: np.outer(own, [1, 1, 1, -0.4, 0.3, 0.3, 0.3, 0, 0]) for name, own in age.items()}
    means = {name: own + np.eye(9)[3] for name, own in means.items()}
    scores, truths, predicted, harrells = metrics.score(study, split, means), [], [], []
    for name, rows in split.sites.items():
        _, _, score, days, relapsed, died = rows.outcomes[split.test[name]].T
        truths.extend(score)
        predicted.extend(48 * means[name][split.test[name], 3])
        harrells.append(wolbers_c(days, relapsed + 2 * died, age[name][split.test[name]], 365))
    assert scores["r2"][0] == pytest.approx(r2_score(truths, predicted))
    assert scores["c"][0] == pytest.approx(np.mean(harrells))
