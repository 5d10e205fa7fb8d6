"""Sites that die, decline or join late, as real processes. The benchmarks run the long versions."""

import json
import sys

import pytest

from cohorts import small_study, small_table
from consortium import COORDINATOR, fedgrove, interrupt, refused, wait_until
from fedgrove_shared.privacy.accountant import mu_of
from relay import Relay
from sites import budget, logged_mu_squared

if sys.platform == "win32":
    pytest.skip("Windows cannot fork", allow_module_level=True)

from forked import ForkedConsortium, lose_sites, paid_once

TABLES = dict(list(small_table((200, 160, 180, 150, 90)).groupby("site")))


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    tables = {name: TABLES[name] for name in "abcd"}
    with (
        ForkedConsortium(tmp_path_factory.mktemp("lost"), tables, cap=100) as live,
        Relay(live.port) as live.relay,
    ):
        live.environments["a"] = live.relay.environment
        live.start().wait_for_sites()
        yield live


def has_model(live, site, run):
    return not run.owed() and (live.results(site, run) / "predictions.csv").exists()


def test_a_killed_site_is_dropped_and_gets_the_model_when_it_returns_as_does_a_newcomer(live):
    run = live.propose(small_study())
    assert lose_sites(live, run, {"d": (4, 0.0)}) == ["d"]
    assert json.loads((run.results / "run.json").read_text())["dropped"] == ["d"]
    assert all(logged_mu_squared(live, site, run) <= mu_of(4) ** 2 + 1e-9 for site in "abcd")
    assert "has yet to reach: d" in live.status()
    # A site that is killed while it works on its rows is charged the whole run.
    was_at_work = any((live.folder / "d").glob("ledger/*/attempt"))
    live.start("d")
    wait_until(lambda: has_model(live, "d", run))
    spent = budget(live, "d")["epsilon"]
    assert spent == pytest.approx(4) if was_at_work else spent < 4

    TABLES["e"].to_csv(live.table("e"), index=False)
    approving = "site", "approve", live.enrol("e"), run.name, "--data", live.table("e"), "--yes"
    fedgrove("coordinator", "deliver", live.hub, run.name, "e")
    live.start("e")
    wait_until(lambda: "e declined the model" in live.output(COORDINATOR))
    assert "--model-only" in refused(*approving)
    fedgrove(*approving, "--model-only")
    wait_until(lambda: has_model(live, "e", run))
    assert budget(live, "e")["epsilon"] == 0
    live.kill("e")


def test_dropping_a_site_that_declined_resumes_the_run(live):
    run = live.propose(small_study(), approving="abc")
    assert "d answered FG101" in refused("coordinator", "run", live.hub, run.name)
    fedgrove("coordinator", "drop", live.hub, run.name, "d")
    assert "quorum of 3" in refused("coordinator", "drop", live.hub, run.name, "c")
    wait_until(lambda: run.state == "finished")


def test_a_deadline_drops_a_site_that_keeps_declining(live):
    run = live.finish(live.propose(small_study(), "abc", ("--deadline", "4s")))
    assert run.attendance.dropped() == ["d"]
    assert paid_once(live, run)


def test_with_noise_a_crash_repeats_the_same_bytes_and_charges_once(live):
    run = live.propose(small_study())
    for fault, number in ((["a"], 2), ([COORDINATOR, "a"], 4)):
        interrupt(live, live.relay, run, fault, round_number=number, answered=True)
    live.finish(run)
    assert {line.round for line in live.sent("a", run) if line.repeat} >= {2, 4}
    assert paid_once(live, run)
    assert logged_mu_squared(live, "a", run) == pytest.approx(mu_of(4) ** 2)
