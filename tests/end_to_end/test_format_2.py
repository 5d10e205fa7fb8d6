"""What release 0.2.0 stored still opens, and predicts the same. format_2/write.py made it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from archives import assert_same, predicted, unpack, unpack_deployment
from consortium import fedgrove, refused
from fedgrove import load_run
from fedgrove_client.model.files import load_coordinator_model
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.state.delivery import _Delivery, refit
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.state.run_registry import RunRegistry
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import find_run
from fedgrove_shared.protocol.codes import Code
from sites import census

ARCHIVE = Path(__file__).with_name("format_2") / "written.tar.xz"
PRIVATE = ["joint", "hier-pop", "hier", "logistic", "linear", "cox", "low-rank-auc"]
CASES = [f"{method}-{sums}" for method in PRIVATE for sums in ("noise", "exact")]
FINISHED, UNFINISHED = "small-1", "small-2"

every_case = pytest.mark.parametrize("case", [*CASES, "transformer-exact"])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack(ARCHIVE, tmp_path_factory.mktemp("format-2"))


@pytest.fixture
def deployment(tmp_path):
    return unpack_deployment(ARCHIVE, tmp_path, "ab", version=2)


@every_case
def test_a_study_loads_and_a_sites_model_predicts_the_same(stored, case, tmp_path):
    study, table = stored / f"studies/{case}.toml", stored / "tables/pooled.csv"
    assert "800 rows" in fedgrove("check", study, table)
    found = predicted(stored / f"runs/{case}/sites/a", stored / "tables/patients.csv", tmp_path)
    assert_same(found, stored / f"answers/{case}/own.csv")


@every_case
def test_the_coordinators_model_adapts_as_it_did_and_can_be_validated(stored, case, tmp_path):
    model, tables = stored / f"runs/{case}/coordinator/model", stored / "tables"
    fedgrove("adapt", model, tables / "newcomer.csv", "--out", tmp_path / "new")
    found = predicted(tmp_path / "new", tables / "patients.csv", tmp_path)
    expected = pd.read_csv(stored / f"answers/{case}/adapted.csv", index_col="id")
    # Adapting is a new fit, and now counts the time of people who are censored inside an interval.
    tolerance = {"atol": 0.03} if "relapse_30" in expected else {"rtol": 1e-4}
    pd.testing.assert_frame_equal(found, expected, **tolerance)
    fedgrove("validate", model, tables / "pooled.csv", "--out", tmp_path / "validation")


@pytest.mark.parametrize(
    ("case", "risks"),
    [
        ("joint-noise", [0.0499158, 0.189481737, 0.226956499]),
        ("cox-exact", [0.04002479, 0.136987693, 0.185851015]),
    ],
)
def test_a_stored_life_table_gives_the_risks_that_it_gave(stored, case, risks):
    """The figures are 0.2.0's own, for a patient whose every value is 1."""
    shared = load_coordinator_model(stored / f"runs/{case}")
    patient = np.ones((1, len(shared.study.features)))
    assert SiteModel.public(shared).probabilities(patient)[0, -3:] == pytest.approx(risks, abs=1e-9)


def test_a_real_coordinators_run_loads(deployment):
    run = load_run(deployment / "hub/runs" / FINISHED)
    assert run.summary.sites == ("a", "b")
    assert run.performance.value.notna().any()


def test_a_sites_folder_keeps_its_runs_budget_and_model(deployment, tmp_path):
    site = deployment / "a"
    assert f"{FINISHED}: finished" in fedgrove("site", "status", site)
    assert f"{FINISHED}: finished" in fedgrove("coordinator", "status", deployment / "hub")
    cohort = json.loads(fedgrove("site", "budget", site, "--json"))["cohorts"]["default"]
    assert (round(cohort["epsilon"], 3), cohort["unaccounted"]) == (4, [UNFINISHED])
    results = site / f"runs/{FINISHED}/sites/a"
    assert "ε = 4.00" in fedgrove("sent", results / "sent.jsonl")
    assert_same(predicted(results, deployment / "a.csv", tmp_path), results / "predictions.csv")


def test_a_model_that_was_left_waiting_can_be_refitted(deployment, monkeypatch):
    site = SiteDirectory(deployment / "a")
    predictions = site.results(FINISHED) / "predictions.csv"
    expected = pd.read_csv(predictions)
    with monkeypatch.context() as patch:
        patch.setattr("fedgrove_client.model.files.migrated", lambda model, version: model)
        as_stored = load_coordinator_model(next(deployment.glob("hub/**/coordinator")))
    site.delivery_file(FINISHED).write_bytes(_Delivery(model=as_stored, took_part=True).to_bytes())
    predictions.unlink()
    refit(site, site.approval(FINISHED).model_copy(update={"table": deployment / "a.csv"}))
    # The site fits its own part anew, so its risks are close to the stored ones, and not the same.
    pd.testing.assert_frame_equal(pd.read_csv(predictions), expected, atol=0.03)


def test_an_unfinished_run_is_answered_no_more_and_must_be_proposed_again(deployment):
    site, hub = deployment / "a", deployment / "hub"
    for said in (
        fedgrove("site", "status", site),
        refused("site", "approve", site, UNFINISHED, "--data", deployment / "a.csv", "--yes"),
        refused("coordinator", "resume", hub, UNFINISHED),
    ):
        assert "must be proposed again" in said
    request = census(find_run(CoordinatorDirectory(hub), UNFINISHED), 0, 2)
    assert RunRegistry(SiteDirectory(site)).respond(request) is Code.NOT_APPROVED
    fedgrove("site", "withdraw", site, UNFINISHED)
    assert not list(site.glob("snapshots/*"))


def test_the_old_folders_agree_on_a_new_run(deployment, stored):
    plan, study = deployment / "plan.json", stored / "studies/joint-noise.toml"
    fedgrove("coordinator", "propose", deployment / "hub", study, "--out", plan)
    said = fedgrove(
        "site", "approve", deployment / "a", plan, "--data", deployment / "a.csv", "--yes"
    )
    assert "Approved small-3" in said and "b (as before, but not confirmed)" in said
