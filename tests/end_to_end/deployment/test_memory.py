"""A run of 130 rounds, far more than a site would answer in any run with noise."""

import sys
from pathlib import Path

import pytest

from cohorts import small_study, small_table
from consortium import COORDINATOR, Consortium, wait_until

# Each request is about 220 kB and each reply 100 kB, so keeping either would show.
ASK_FOR_EVER = """
import itertools
import numpy as np
from fedgrove_server.service import driver
from fedgrove_shared.stages.describe.messages import Histograms
def ask_for_ever(federation, folder):
    for number in itertools.count():
        grid = tuple(np.linspace(0, 100, 12_500) + number / 1000)
        federation.ask(Histograms(grids={0: grid}), 0)
driver.run_study = ask_for_ever
"""
ANSWER_FOR_EVER = "from fedgrove_shared import limits\nlimits.MAX_ROUNDS = 10**6"


def resident_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_on_both_sides(tmp_path):
    with Consortium(tmp_path, dict(list(small_table((60, 60)).groupby("site")))) as consortium:
        consortium.preludes[COORDINATOR] = ASK_FOR_EVER
        consortium.preludes |= dict.fromkeys(consortium.sites, ANSWER_FOR_EVER)
        run = consortium.propose(small_study(noise=False))
        consortium.start().begin(run)

        def memory_after(rounds):
            wait_until(lambda: run.progress.round > rounds or run.state != "running")
            assert run.state == "running", run.progress.problem
            return {name: resident_megabytes(own) for name, own in consortium.processes.items()}

        early, late = memory_after(30), memory_after(130)
    assert all(late[name] - early[name] < 6 for name in early), (early, late)
