"""Whole runs between real processes: faults, refusals, and what the coordinator never learns."""

import json
from pathlib import Path

import pandas as pd
import pytest

from cohorts import small_study, small_table
from consortium import (
    COORDINATOR,
    HOST,
    NO_REPORT,
    Consortium,
    fedgrove,
    interrupt,
    refused,
    rounds_redone,
    wait_until,
)
from relay import Relay

STUDY = small_study(noise=False)  # so that two runs give the same model
MARKER = "zq7marker"

# Python reports each of these events, whichever library causes it. Each is one write, on a line of
# its own, since another thread may be logging to the same file.
WATCH_THE_NETWORK = """
import os, sys
def note(event, address):
    os.write(1, " ".join(["\\nNETWORK", event, *map(str, address)]).encode() + b"\\n")
def watch(event, details):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        note(event, details[1][:2])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        note(event, details[:2])
sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """Site a goes through `live.relay`. `live.reference` is a run that nothing disturbed."""
    table = small_table((150, 110, 130))
    table["notes"], table["id"] = f"{MARKER} note", MARKER + table["id"]
    with (
        Consortium(tmp_path_factory.mktemp("live"), dict(list(table.groupby("site")))) as live,
        Relay(live.port) as live.relay,
    ):
        live.environments["a"] = live.relay.environment
        live.preludes = dict.fromkeys([COORDINATOR, "b"], WATCH_THE_NETWORK)
        live.preludes |= dict.fromkeys("ac", NO_REPORT)
        live.reference = live.start().finish(live.propose(STUDY))
        yield live


@pytest.fixture
def table_of_b(live):
    original = live.table("b").read_bytes()
    yield pd.read_csv(live.table("b"), dtype=str)
    live.table("b").write_bytes(original)


def running(live, run):
    return "coordinator", "run", live.hub, run.plan_file


def assert_same_model(live, run):
    assert live.predictions(run) == live.predictions(live.reference)
    summaries = [json.loads((r.results / "run.json").read_text()) for r in (run, live.reference)]
    assert summaries[0] == summaries[1]


def pause_without_c(live):
    """A run whose first round a and b have answered."""
    run = live.propose(STUDY, approving=["a", "b"])
    assert "c answered FG101: the site's operator has not approved" in refused(*running(live, run))
    wait_until(lambda: live.sent("a", run) and live.sent("b", run))
    return run


def test_a_finished_run_is_not_run_again(live):
    def files():
        return {path: path.stat().st_mtime_ns for path in live.folder.glob("*/runs/**/*")}

    wait_until(lambda: not list((live.hub / "queue").iterdir()))
    before = files()
    assert "had already finished" in fedgrove(*running(live, live.reference))
    assert files() == before


def test_crashes_and_a_cut_line_change_nothing_and_redo_no_finished_round(live):
    run, interrupted = live.propose(STUDY), []
    last = len(live.reference.checkpoints)
    for fault, round_number, answered in [
        (["a"], 1, True),
        ([COORDINATOR], 3, True),
        ("cut", 5, True),
        (["b"], 6, False),
        ([COORDINATOR, "a"], last, True),
    ]:
        done = interrupt(live, live.relay, run, fault, round_number=round_number, answered=answered)
        assert done == round_number - 1
        interrupted.append(round_number)
    live.finish(run)
    assert_same_model(live, run)
    assert not rounds_redone(live, run, interrupted)

    replies = {}
    for line in live.sent("a", run):
        replies.setdefault(line.round, []).append(line.reply_sha256)
    assert {number for number in replies if len(replies[number]) > 1} >= {1, 3, last}
    assert all(len(set(hashes)) == 1 for hashes in replies.values())


def test_a_lost_site_is_named_and_the_run_waits_through_a_cancel(live):
    run = live.propose(STUDY)
    live.wait_for_sites()
    live.kill("c")
    live.begin(run)
    live.wait_for_status(f"{run.name}: round 1, waiting for c (not connected).")
    fedgrove("coordinator", "cancel", live.hub, run.name)
    wait_until(lambda: f"{run.name}: cancelled" in live.output(COORDINATOR))
    live.start("c").wait_for_sites()
    assert run.state == "cancelled"
    assert not live.sent("c", run)
    fedgrove("coordinator", "resume", live.hub, run.name)
    assert_same_model(live, run)


def test_a_run_waits_for_approval_and_stops_at_a_withdrawal(live):
    run = pause_without_c(live)
    assert f"{run.name}: paused after 0 rounds. c answered FG101" in live.status()
    assert not live.sent("c", run)
    live.approve("c", run)
    fedgrove("site", "withdraw", live.folder / "a", run.name)
    assert "a answered FG101" in refused(*running(live, run))
    live.approve("a", run)
    assert_same_model(live, live.finish(run))


def test_a_plan_changed_after_approval_is_refused_by_every_site(live):
    run = live.propose(STUDY)
    approved = run.plan_file.read_text()
    run.plan_file.write_text(approved.replace('"noise": false', '"noise": true'))
    live.wait_for_sites()
    assert "a, b, c answered FG101" in refused(*running(live, run))
    run.plan_file.write_text(approved)
    fedgrove("coordinator", "cancel", live.hub, run.name)


def test_a_table_edited_after_approval_changes_nothing(live, table_of_b):
    run = live.propose(STUDY)
    table_of_b.assign(age="not an age").to_csv(live.table("b"), index=False)
    assert_same_model(live, live.finish(run))


def test_a_sites_detail_stays_in_its_log_under_the_code_that_the_coordinator_sees(live):
    run, directory = live.propose(STUDY), live.folder / "b"
    (directory / f"snapshots/{run.name}.npz").unlink()
    told = refused(*running(live, run))
    assert "b answered FG104" in told and "snapshots" not in told
    assert "Approve the run again" in (directory / "site.log").read_text().rpartition("FG104")[2]
    assert live.sent("b", run)[-1].refusal == "FG104"

    assert MARKER not in told + live.status() + live.output(COORDINATOR)
    assert MARKER.encode() in live.predictions(live.reference)["b"]
    for path in filter(Path.is_file, live.hub.rglob("*")):
        assert MARKER.encode() not in path.read_bytes(), path
    fedgrove("coordinator", "cancel", live.hub, run.name)


def test_a_site_only_dials_the_coordinator_and_the_coordinator_only_listens(live):
    def network(name):
        return {line for line in live.output(name).splitlines() if line.startswith("NETWORK")}

    def events(*kinds):
        return {f"NETWORK socket.{kind} {HOST} {live.port}" for kind in kinds}

    # On import, urllib3 binds and closes a loopback socket to see whether there is IPv6.
    probe = {"NETWORK socket.bind ::1 0"}
    assert network("b") - probe == events("getaddrinfo", "connect")
    assert network(COORDINATOR) - probe == events("getaddrinfo", "bind")
