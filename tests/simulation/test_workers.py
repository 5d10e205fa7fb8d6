import multiprocessing
import os
import re
import subprocess
import sys

import loky
import numpy as np
import pytest

from cohorts import mixed_study, mixed_table, sites_of, small_study, small_table
from fedgrove_shared.errors import UserError
from fedgrove_shared.study_file import study_text
from fedgrove_simulation import simulate as simulation
from fedgrove_simulation import transport as workers

SCRIPT = """
import fedgrove, loky
from fedgrove_simulation import transport as workers

print("started")
workers.FORKS, workers.ROWS_FOR_A_WORKER, loky.cpu_count = False, 1, lambda: 2
fedgrove.simulate(fedgrove.load_study("study.toml"), "table.csv", "run")
"""


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 3)
    monkeypatch.setattr(workers, "ROWS_FOR_A_WORKER", 1)
    others = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= others


def contents(run):
    """Every file but the pages, which are dated, and without the time in a log or an archive."""
    found = {}
    for path in run.rglob("*.*"):
        if path.suffix == ".npz":
            found[path.relative_to(run)] = [own.tobytes() for own in np.load(path).values()]
        elif path.suffix != ".html":
            found[path.relative_to(run)] = re.sub(rb'"time":"[^"]*"', b"", path.read_bytes())
    assert len(found) > 10
    return found


def test_workers_write_what_one_process_does(mixed_folder, three_cores, tmp_path):
    simulation.simulate(mixed_study(), sites_of(mixed_table(), mixed_study()), tmp_path)
    assert contents(tmp_path) == contents(mixed_folder)


def test_so_do_workers_that_are_not_forked_under_a_script_with_no_guard(mixed_folder, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "study.toml").write_text(study_text(mixed_study()))
    mixed_table().to_csv(tmp_path / "table.csv", index=False)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (0, [b"started"]), done.stderr
    assert contents(tmp_path / "run") == contents(mixed_folder)


def test_workers_end_a_run_that_delivers_no_model(three_cores, tmp_path):
    simulation.describe(small_study(), sites_of(small_table(), small_study()), tmp_path)
    assert (tmp_path / "coordinator/table1.csv").exists()


def full_disk(*arguments):
    raise OSError(28, "No space left on device", "report.html")


@pytest.mark.skipif(not workers.FORKS, reason="only a fork inherits a patch")
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [(full_disk, OSError, "No space.*report"), (lambda *_: os._exit(1), UserError, "was killed")],
)
def test_a_worker_that_fails_stops_the_run_and_leaves_nothing(
    fault, error, message, three_cores, tmp_path, monkeypatch
):
    monkeypatch.setattr(simulation, "write_results", fault)
    with pytest.raises(error, match=message):
        simulation.simulate(small_study(), sites_of(small_table(), small_study()), tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_sites_are_shared_evenly_among_the_cores_that_they_repay(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    assert workers.shares({"a": 100, "b": 100}) == [["a", "b"]]
    sizes = {"a": 50_000, "b": 40_000, "c": 100_000}
    assert workers.shares(sizes) == [["c"], ["a", "b"]]


def test_a_large_table_is_never_copied_to_workers(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(workers, "FORKS", False)
    assert len(workers.shares({"a": 400_000, "b": 400_000})) == 2
    assert len(workers.shares({"a": 4_000_000, "b": 400_000})) == 1
