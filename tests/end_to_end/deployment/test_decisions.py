"""Declining a plan, and what the coordinator is told of each site's decision."""

from contextlib import closing

from consortium import COORDINATOR, fedgrove, refused
from fedgrove_client.service.enrolment import catch_up
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.transport.connection import Connection
from fedgrove_shared.transport.fleet import Decisions


def test_the_coordinator_learns_each_decision_and_only_on_a_sites_own_plans(idle, study):
    outsider = SiteDirectory(idle.enrol("outsider"))
    run = idle.propose(study, approving=["a", "c"])
    sites = {name: SiteDirectory(idle.folder / name) for name in idle.sites}
    idle.start(COORDINATOR)
    idle.wait_for_status(": 0 of ")

    fedgrove("site", "decline", sites["b"].folder, run.name)
    fedgrove("site", "withdraw", sites["c"].folder, run.name)
    assert "Withdraw from it" in refused("site", "decline", sites["a"].folder, run.name)
    assert f"{run.name}: declined." in fedgrove("site", "status", sites["b"].folder)
    assert "No plan awaits" in refused("site", "show", sites["b"].folder)
    for directory in sites.values():
        catch_up(directory)
    with closing(Connection(outsider)) as connection:
        connection.tell(Decisions(by_run={run.name: "approved", "unknown-1": "approved"}))
    assert run.decisions() == {"a": "approved", "b": "declined", "c": "withdrawn"}
    assert "Approved by: a. Declined by: b. Withdrawn by: c." in idle.status()

    fedgrove("site", "approve", sites["b"].folder, run.name, "--data", idle.table("b"), "--yes")
    catch_up(sites["b"])
    assert run.decisions()["b"] == "approved"
