"""Joining over the connection, with the invitation as the only file."""

import contextlib
import socket
import ssl

import httpx
import pytest

from cohorts import small_study, small_table
from consortium import COORDINATOR, HOST, Consortium, fedgrove, refused, wait_until, write_study
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.transport.connection import Connection
from fedgrove_server.state import applicants
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.transport import door
from fedgrove_shared.transport.fleet import Application, Rejection, Route
from relay import Relay

IMPATIENT = "from fedgrove_shared.transport import fleet\nfleet.PATIENCE_SECONDS = 3"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    tables = dict(list(small_table((60, 60)).groupby("site")))
    with Consortium(tmp_path_factory.mktemp("joining"), tables) as consortium:
        consortium.preludes[COORDINATOR] = IMPATIENT
        consortium.start(COORDINATOR)
        wait_until(lambda: "Serving" in consortium.output(COORDINATOR), "the coordinator")
        yield consortium


def join(consortium, name, folder=None):
    folder = consortium.folder / (folder or name)
    return fedgrove("site", "join", folder, "--name", name, "--invite", consortium.invite)


def status_of(directory, route, body):
    with contextlib.closing(Connection(directory)) as connection:
        try:
            return connection.call(route, body).status_code
        except httpx.HTTPStatusError as error:
            return error.response.status_code


def application(directory, **changes):
    fields = {"site": directory.secrets.public, "invitation": directory.invite.fingerprint}
    return Application(**fields | changes).model_dump_json().encode()


def test_a_site_that_joins_is_admitted_only_once_its_fingerprint_is_confirmed(served):
    told = join(served, "new")
    own = SiteDirectory(served.folder / "new").secrets.public
    assert f"new has asked to be admitted. This site's fingerprint: {own.fingerprint}" in told
    assert f"{own.fingerprint} asks to be admitted" in fedgrove("coordinator", "list", served.hub)
    assert "Asking to be admitted: new" in served.status()
    assert own.fingerprint in refused("coordinator", "admit", served.hub, typed="n\n")
    assert "not admitted" in refused("site", "check", served.folder / "new")
    fedgrove("coordinator", "admit", served.hub, "--yes")
    assert CoordinatorDirectory(served.hub).sites()["new"] == own
    assert "new is admitted" in join(served, "new")
    assert "No new site" in refused("coordinator", "admit", served.hub, "--yes")


def test_of_two_keys_under_one_name_neither_is_admitted_but_by_its_fingerprint(served):
    for name, folder in [("twin", "true"), ("twin", "false"), ("a", "usurper")]:
        join(served, name, folder)
    admit, hub = ("coordinator", "admit", served.hub, "--yes"), CoordinatorDirectory(served.hub)
    assert refused(*admit).count("another key claims that name") == 3
    assert "2 keys ask under the name twin" in refused(*admit, "twin")
    assert "revoke it first" in refused(*admit, "a")
    true = SiteDirectory(served.folder / "true").secrets.public
    fedgrove(*admit, true.fingerprint)
    assert hub.sites()["twin"] == true
    for site in hub.applicants.waiting():
        hub.applicants.remove(site)


def test_a_site_that_joined_too_early_asks_again_when_it_serves(served, monkeypatch):
    with monkeypatch.context() as patch, Relay(served.port, drop_after_bytes=0) as dead:
        patch.setenv("HTTPS_PROXY", dead.address)
        assert "has not had the request" in join(served, "early")
    served.start("early").wait_for_status("Asking to be admitted: early")
    fedgrove("coordinator", "admit", served.hub, "early", "--yes")
    wait_until(lambda: "early is connected" in served.output("early"))
    served.kill("early")


def test_joining_with_another_coordinators_invitation_fails(served, tmp_path):
    other = CoordinatorDirectory.create(tmp_path / "other", [HOST], served.port)
    words = ("--name", "lost", "--invite", other.folder / "invite.json")
    assert "not signed by the authority" in refused("site", "join", tmp_path / "lost", *words)


def test_a_plan_reaches_only_its_own_sites_and_says_what_changed(served):
    def propose(study):
        file = write_study(study, served.folder / "study.toml")
        fedgrove("coordinator", "propose", served.hub, file, "--site", "a", "--site", "b")

    approve = ("site", "approve", served.folder / "a", "--data", served.table("a"), "--yes")
    assert "No plan awaits" in refused(*approve)
    study = small_study()
    propose(study)
    assert "No plan awaits" in refused("site", "show", served.enrol("bystander"))
    assert "What will leave" in fedgrove("site", "show", served.folder / "a")
    assert "small-1: awaits your approval" in fedgrove("site", "status", served.folder / "a")
    assert "changed since" not in fedgrove(*approve)

    features = {name: own for name, own in study.features.items() if name != "cough"}
    features["pulse"] = features["pulse"].model_copy(update={"range": (20.0, 250.0)})
    propose(study.model_copy(update={"features": features}))
    propose(small_study(noise=False))
    assert "small-2, small-3" in refused(*approve)
    changed = fedgrove(*approve, "small-2").partition("What has changed since small-1")[2]
    assert "Removed features.cough" in changed
    assert "Changed features.pulse.range: from [20.0, 220.0] to [20.0, 250.0]" in changed
    assert "features.age" not in changed
    assert "Changed privacy.noise: from true to false" in fedgrove(*approve, "--allow-exact")
    assert list(SiteDirectory(served.folder / "a").approvals()) == [f"small-{n}" for n in "123"]


def test_a_key_that_is_not_admitted_can_only_ask_briefly_and_for_itself(served):
    stranger, other = SiteDirectory(served.enrol("x", admit=False)), served.folder / "b"
    for route in set(Route) - {Route.APPLY}:
        assert status_of(stranger, route, b"") == Rejection.NOT_ADMITTED
    for body, rejection in [
        (application(stranger, invitation="a guess"), Rejection.NOT_INVITED),
        (application(SiteDirectory(other)), Rejection.BAD_SIGNATURE),
        (application(stranger) + b" " * door.MAX_APPLICATION_BYTES, Rejection.TOO_LARGE),
        (b"{", Rejection.UNREADABLE),
    ]:
        assert status_of(stranger, Route.APPLY, body) == rejection
    assert not CoordinatorDirectory(served.hub).applicants.waiting()


def test_a_caller_who_says_nothing_is_cut_off(served):
    trusting = ssl.create_default_context(cadata=CoordinatorDirectory(served.hub).invite.authority)
    plain = socket.create_connection((HOST, served.port), timeout=120)
    with trusting.wrap_socket(plain, server_hostname=HOST) as line:
        line.sendall(b"POST / HTTP/1.1\r\n")
        with contextlib.suppress(ConnectionError):
            assert line.recv(1) == b""


def test_asking_too_often_is_refused_and_hinders_no_admitted_site(served):
    stranger = SiteDirectory(served.enrol("eager", admit=False))
    body, most = application(stranger), door.MAX_APPLICATIONS_FROM_ONE_ADDRESS
    assert any(status_of(stranger, Route.APPLY, body) == 429 for _ in range(most + 1))
    assert len(CoordinatorDirectory(served.hub).applicants.waiting()) == 1
    fedgrove("site", "check", served.folder / "b")


def test_only_so_many_requests_are_kept(idle, monkeypatch):
    monkeypatch.setattr(applicants, "MAX_SITES", 2)
    asking = CoordinatorDirectory(idle.hub).applicants
    for name in idle.sites:
        asking.add(SiteDirectory(idle.folder / name).secrets.public)
    assert [site.name for site in asking.waiting()][1:] == ["c"]
