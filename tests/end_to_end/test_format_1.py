"""What release 0.1.0 stored still opens, and predicts the same. format_1/write.py made it."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from archives import assert_same, predicted, unpack, unpack_deployment
from consortium import fedgrove, refused
from fedgrove import load_model, load_run, load_study

ARCHIVE = Path(__file__).with_name("format_1") / "written.tar.xz"
METHODS = ["joint", "hier-pop", "hier", "logistic", "low-rank-auc", "transformer"]
VARIANTS = [*METHODS, "joint-tuned", "logistic-intercepts"]
SITES = "abcd"
FINISHED, UNFINISHED = "small-1", "small-2"

every_case = pytest.mark.parametrize(
    "case", [f"{variant}-{sums}" for variant in VARIANTS for sums in ("noise", "exact")]
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack(ARCHIVE, tmp_path_factory.mktemp("format-1"))


@pytest.fixture
def deployment(tmp_path):
    return unpack_deployment(ARCHIVE, tmp_path, SITES, version=1)


def assert_close(found, expected_file):
    """A leaf may be fitted another way, so allow half of what the risks themselves vary by."""
    expected = pd.read_csv(expected_file, index_col="id")
    assert list(found) == list(expected)
    gap, spread = (found - expected).to_numpy(), (expected - expected.mean()).to_numpy()
    assert np.linalg.norm(gap) < 0.5 * np.linalg.norm(spread)


def assert_log_is_whole(path):
    written = [json.loads(line) for line in path.read_text().splitlines()]
    words = fedgrove("sent", path)
    assert f"{len(written)} messages" in words
    assert all(" ".join(line["purpose"].split()) in words for line in written)
    printed = fedgrove("sent", path, "--json")
    assert all(line["reply_sha256"] in printed for line in written)
    assert printed.count('"what"') == sum(len(line["sums"]) for line in written)


@every_case
def test_a_study_loads(stored, case):
    path = stored / f"studies/{case}.toml"
    study, written = load_study(path), tomllib.loads(path.read_text())
    assert study.model.method == written["model"]["method"]
    assert study.privacy.noise == written["privacy"]["noise"]
    assert list(study.features) == list(written["features"])
    assert "700 rows" in fedgrove("check", path, stored / "tables/pooled.csv")


@every_case
def test_a_run_loads(stored, case):
    run = load_run(stored / f"runs/{case}")
    written = json.loads((stored / f"runs/{case}/coordinator/run.json").read_text())
    assert set(run.performance.task) == set(written["performance"])
    assert "a" in run.models


@every_case
def test_a_sites_model_predicts_the_same(stored, case, tmp_path):
    folder, patients = stored / f"runs/{case}/sites/a", stored / "tables/patients.csv"
    expected = stored / f"answers/{case}/predictions.csv"
    assert_same(predicted(folder, patients, tmp_path), expected)

    model = load_model(folder)
    assert_same(model.predict(pd.read_csv(patients, index_col="id")), expected)
    model.save(tmp_path / "saved")
    assert_same(predicted(tmp_path / "saved", patients, tmp_path), expected)


@every_case
def test_a_sites_model_explains_the_same(stored, case, tmp_path):
    folder, patients = stored / f"runs/{case}/sites/a", stored / "tables/patients.csv"
    fedgrove("explain", folder, patients, "--out", tmp_path, "--no-plots")
    found = pd.read_csv(tmp_path / "shap.csv", index_col="id")
    assert_same(found, stored / f"answers/{case}/explain/shap.csv")


@every_case
@pytest.mark.parametrize("table", ["newcomer", "unlabelled"])
def test_the_coordinators_model_adapts(stored, case, table, tmp_path):
    model, rows = stored / f"runs/{case}/coordinator/model", stored / f"tables/{table}.csv"
    fedgrove("adapt", model, rows, "--out", tmp_path / "new", "--environment", "north")
    found = predicted(tmp_path / "new", stored / "tables/patients.csv", tmp_path)
    expected = stored / f"answers/{case}/{table}.csv"
    if "joint-tuned" in case and table == "newcomer":
        # Its fixed penalties held the leaf back. They are retired, so only the order must hold.
        assert found.corrwith(pd.read_csv(expected, index_col="id"))[["ill", "grade_3"]].min() > 0.8
    else:
        assert_close(found, expected)


@every_case
def test_a_sites_log_reads(stored, case):
    assert_log_is_whole(stored / f"runs/{case}/sites/a/sent.jsonl")


def test_a_coordinators_folder_keeps_its_sites_and_runs(deployment):
    hub = deployment / "hub"
    status = fedgrove("coordinator", "status", hub)
    assert f"{FINISHED}: finished" in status
    assert f"{UNFINISHED}: " in status and f"{UNFINISHED}: finished" not in status
    listed = fedgrove("coordinator", "list", hub)
    assert [path.stem in listed for path in hub.glob("admitted/*.json")] == [True] * len(SITES)

    invite = json.loads((hub / "invite.json").read_text())
    fedgrove("coordinator", "renew", hub)
    assert json.loads((hub / "invite.json").read_text())["authority"] == invite["authority"]


def test_a_sites_folder_keeps_its_keys_runs_and_logs(deployment, tmp_path):
    site = deployment / "a"
    status = fedgrove("site", "status", site)
    assert sum(path.stem in status for path in deployment.glob("hub/admitted/*.json")) == 1
    assert f"{FINISHED}: finished" in status
    assert f"{UNFINISHED}: " in status and f"{UNFINISHED}: finished" not in status
    for run in (FINISHED, UNFINISHED):
        assert_log_is_whole(site / f"runs/{run}/sites/a/sent.jsonl")
    results = site / f"runs/{FINISHED}/sites/a"
    assert_same(predicted(results, deployment / "a.csv", tmp_path), results / "predictions.csv")


def test_the_old_folders_agree_on_a_new_run(deployment, stored):
    plan, study = deployment / "plan.json", stored / "studies/joint-noise.toml"
    fedgrove("coordinator", "propose", deployment / "hub", study, "--out", plan)
    for site in SITES:
        table = deployment / f"{site}.csv"
        said = fedgrove("site", "approve", deployment / site, plan, "--data", table, "--yes")
        assert "Approved small-3" in said


def test_old_runs_are_unaccounted_and_an_unfinished_one_must_be_proposed_again(deployment):
    site = deployment / "a"
    cohort = json.loads(fedgrove("site", "budget", site, "--json"))["cohorts"]["default"]
    assert (cohort["epsilon"], cohort["unaccounted"]) == (0, [FINISHED, UNFINISHED])
    for said in (
        fedgrove("site", "status", site),
        refused("site", "approve", site, UNFINISHED, "--data", deployment / "a.csv", "--yes"),
        refused("coordinator", "resume", deployment / "hub", UNFINISHED),
    ):
        assert "must be proposed again" in said
