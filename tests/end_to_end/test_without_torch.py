"""torch is an extra. What needs it says how to install it, before any work."""

import subprocess
import sys

import pytest

from archives import unpack
from cohorts import small_study, small_table
from consortium import Consortium, refused, write_study
from end_to_end.test_format_1 import ARCHIVE
from fedgrove import UserError, simulate
from fedgrove_simulation.comparison.models import choose_models

COMMAND = 'pip install "fedgrove[transformer]"'
STUDY = small_study(False, "transformer")


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.parametrize(
    "words",
    [
        ["simulate"],
        ["compare", "--method", "logistic,transformer"],
        ["compare", "--method", "nc-cmtl"],
        ["experiment", "multi-task"],
    ],
    ids=" ".join,
)
def test_a_simulation_does_not_start(words, tmp_path, table):
    study, out = write_study(STUDY, tmp_path / "study.toml"), tmp_path / "out"
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert COMMAND in refused(*words, study, tmp_path / "rows.csv", "--out", out)
    assert not out.exists()


def test_the_python_call_says_the_same(table):
    with pytest.raises(UserError, match=r"fedgrove\[transformer\]"):
        simulate(STUDY, table)


def test_all_models_means_those_that_can_run():
    chosen = choose_models(["all"], STUDY)
    assert "joint" in chosen and not {"transformer", "shared-layers"} & set(chosen)


def test_a_coordinator_can_propose_and_a_site_cannot_approve(tmp_path):
    consortium = Consortium(tmp_path, dict(list(small_table((50, 50)).groupby("site"))))
    plan = consortium.propose(STUDY, approving=[]).plan_file
    table = consortium.table("a")
    assert COMMAND in refused("site", "approve", tmp_path / "a", plan, "--data", table, "--yes")


@pytest.mark.parametrize(("command", "model"), [("predict", "sites/a"), ("adapt", "coordinator")])
def test_a_stored_network_cannot_be_used(command, model, tmp_path):
    run = unpack(ARCHIVE, tmp_path, "runs/transformer-exact")
    tables = unpack(ARCHIVE, tmp_path, "tables")
    assert COMMAND in refused(command, run / model, tables / "newcomer.csv", "--out", run / "out")


def test_only_the_networks_import_torch():
    program = """
import importlib, pkgutil, sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch())
for part in ("", "_shared", "_client", "_server", "_simulation"):
    package = importlib.import_module("fedgrove" + part)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        try:
            module.name.endswith("__main__") or importlib.import_module(module.name)
        except ModuleNotFoundError:
            print(module.name)
"""
    failed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "fedgrove_shared.methods.transformer.network" in failed
    assert [name for name in failed if "transformer" not in name and "network" not in name] == []
