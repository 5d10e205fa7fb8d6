"""Who gets through to a serving coordinator, and what each of the others is told."""

import http.server
import ssl
import sys
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from cohorts import small_table
from consortium import COORDINATOR, HOST, Consortium, fedgrove, refused, wait_until, write_study
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.transport import connection
from fedgrove_server.service.daemon import serve
from fedgrove_server.state.certificates import Credential, new_server
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.transport.listener import place_to_listen
from fedgrove_shared.errors import UserError
from fedgrove_shared.transport.fleet import Route
from relay import Relay

LONG_NAME = "coordinator." + "a-very-long-label." * 8 + "example"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    tables = dict(list(small_table((60, 60)).groupby("site")))
    with Consortium(tmp_path_factory.mktemp("door"), tables) as consortium:
        consortium.start(COORDINATOR)
        wait_until(lambda: "Serving" in consortium.output(COORDINATOR), "the coordinator")
        yield consortium


def trusting(served):
    return ssl.create_default_context(cadata=CoordinatorDirectory(served.hub).invite.authority)


def site_with(served, name, **changes):
    """An admitted site whose invitation differs from the true one."""
    directory = SiteDirectory(served.enrol(name))
    directory.accept(directory.invite.model_copy(update=changes))
    return directory.folder


def test_an_admitted_site_passes_both_checks(served):
    assert "a is admitted" in fedgrove("site", "check", served.folder / "a")
    assert "answers with this certificate" in fedgrove("coordinator", "check", served.hub)


def test_propose_knows_the_cap_that_a_site_announced_when_it_last_called(served, study):
    frugal = served.enrol("frugal")
    served.enrol("silent")
    file = write_study(study, served.folder / "capped.toml")
    proposing = "coordinator", "propose", served.hub, file, "--site", "frugal", "--site", "silent"
    fedgrove("site", "budget", frugal, "--cap", 3.5)
    assert "Warning" not in fedgrove(*proposing)
    fedgrove("site", "check", frugal)
    said = fedgrove(*proposing)
    assert "the cap of 3.5 at frugal would refuse this plan" in said
    assert "silent: from ε = 0.00 to 4.00, of a cap of 10 (the default" in said
    fedgrove("site", "budget", frugal, "--cap", 4)
    fedgrove("site", "check", frugal)
    assert "Warning" not in fedgrove(*proposing)


def test_a_key_works_only_between_admission_and_revocation(served):
    directory = served.enrol("late", admit=False)
    assert "not admitted" in refused("site", "check", directory)
    fedgrove("coordinator", "admit", served.hub, directory / "request.json", "--yes")
    fedgrove("site", "check", directory)
    served.start("late").wait_for_status("1 of")
    fedgrove("coordinator", "revoke", served.hub, "late", "--yes")
    assert "revoked" in refused("site", "check", directory)
    assert served.processes["late"].wait(120) == 0  # so that nothing restarts it
    assert "revoked" in served.output("late")
    assert "Traceback" not in served.output("late")


def test_a_wrong_authority_is_named(served, tmp_path):
    other = CoordinatorDirectory.create(tmp_path / "other", [HOST], served.port).invite
    directory = site_with(served, "misled", authority=other.authority)
    assert "not signed by the authority (CA)" in refused("site", "check", directory)


def test_a_wrong_host_name_is_named_and_a_long_one_works_through_a_proxy(served, monkeypatch):
    directory = site_with(served, "remote", host=LONG_NAME)
    with Relay(served.port) as relay:
        monkeypatch.setenv("HTTPS_PROXY", relay.environment["HTTPS_PROXY"])
        assert "Wrong host name" in refused("site", "check", directory)
        fedgrove("coordinator", "renew", served.hub, "--host", HOST, "--host", LONG_NAME)
        fedgrove("site", "check", directory)
        assert relay.asked_for == {f"{LONG_NAME}:{served.port}"}


def test_an_expired_certificate_is_named_and_renewed_without_a_restart(served):
    directory = CoordinatorDirectory(served.hub)
    new_server(Credential.load(directory.authority_file), [HOST], -timedelta(1)).save(
        directory.server_file
    )
    assert "certificate has expired" in refused("site", "check", served.folder / "a")
    assert "certificate expired on" in refused("coordinator", "check", served.hub)
    fedgrove("coordinator", "renew", served.hub)
    fedgrove("site", "check", served.folder / "a")


@pytest.mark.parametrize(("skew", "words"), [(90, "s ahead of"), (-7200, "s behind")])
def test_clock_skew_is_named_and_allowed_for(served, monkeypatch, skew, words):
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=lambda: time.time() + skew))
    text = fedgrove("site", "check", served.folder / "a")
    assert "Clock skew" in text
    assert words in text


def test_a_version_mismatch_is_named_on_both_sides(served, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(connection, "VERSION", "0.0.1")
        assert "Version mismatch" in refused("site", "check", served.folder / "b")
    wait_until(lambda: "it runs 0.0.1" in fedgrove("coordinator", "list", served.hub))
    assert "b was turned away" in refused("coordinator", "check", served.hub)
    fedgrove("site", "check", served.folder / "b")
    wait_until(lambda: "0.0.1" not in fedgrove("coordinator", "list", served.hub))


def test_a_proxy_setting_that_cannot_work_is_named(served, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"gopher://{HOST}:{served.port}")
    assert "HTTPS_PROXY" in refused("site", "check", served.folder / "a")


@pytest.mark.parametrize(
    ("settings", "through"),
    [
        (
            {"HTTPS_PROXY": "{relay}", "NO_PROXY": "::1,[::1],fd00::/8,10.0.0.0/8,.example"},
            "{host}:",
        ),
        ({"HTTPS_PROXY": "http://{relay}", "NO_PROXY": "fd00::/8, 127.0.0.0/8"}, None),
        ({"HTTPS_PROXY": "http://{relay}", "NO_PROXY": "localhost,{host}"}, None),
        ({"HTTPS_PROXY": "http://{relay}", "ALL_PROXY": "socks://{relay}"}, "{host}:"),
        ({"ALL_PROXY": "socks5://{relay}"}, "socks "),
        ({"ALL_PROXY": "socks5h://{relay}"}, "socks "),
        ({"HTTP_PROXY": "gopher://{relay}"}, None),
    ],
)
def test_the_proxy_settings_of_a_real_machine_are_followed(served, monkeypatch, settings, through):
    with Relay(served.port) as relay:
        for name, value in settings.items():
            monkeypatch.setenv(name, value.format(relay=relay.address, host=HOST))
        fedgrove("site", "check", served.folder / "a")
    assert relay.asked_for == ({f"{through.format(host=HOST)}{served.port}"} if through else set())


def test_a_proxy_that_wants_a_windows_login_is_named(served, monkeypatch):
    class Ntlm(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(407)
            self.send_header("Proxy-Authenticate", "NTLM")
            self.end_headers()

    with http.server.HTTPServer((HOST, 0), Ntlm) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hush@{HOST}:{proxy.server_port}")
        text = refused("site", "check", served.folder / "a")
    assert "NTLM" in text
    assert "hush" not in text


@pytest.mark.parametrize(
    ("listen", "place"),
    [
        (None, ("hub.example", 443)),
        (":8443", ("hub.example", 8443)),
        ("192.0.2.7", ("192.0.2.7", 443)),
        ("192.0.2.7:8443", ("192.0.2.7", 8443)),
        ("2001:db8::7", ("2001:db8::7", 443)),
        ("[::]:8443", ("::", 8443)),
    ],
)
def test_what_listen_leaves_out_is_as_sites_dial_it(listen, place):
    assert place_to_listen(SimpleNamespace(host="hub.example", port=443), listen) == place


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_a_key_file_that_others_can_read_is_named(served):
    directory = SiteDirectory(served.enrol("careless"))
    directory.secrets_file.chmod(0o644)
    assert "Other users may read" in refused("site", "check", directory.folder)


def test_plain_http_is_refused_in_words(served):
    response = httpx.post(f"http://{HOST}:{served.port}/v1/fleet/pull-messages")
    assert response.status_code == 400
    assert response.text == "Plain HTTP is refused: this port speaks HTTPS only.\n"


def test_of_all_flowers_routes_only_those_of_a_site_exist_and_each_needs_a_key(served):
    paths = [path for _, path in PROTOBUF_REQUEST_TYPES] + ["/docs", "/openapi.json", "/health"]
    paths += list(Route)
    with httpx.Client(base_url=f"https://{HOST}:{served.port}", verify=trusting(served)) as caller:
        responses = {path: caller.post(path) for path in paths}
    assert "nor runs started" in responses["/v1/control/start-run"].text
    answered = {path: r.status_code for path, r in responses.items() if r.status_code != 404}
    assert answered == dict.fromkeys(Route, 401)


def test_flowers_own_signature_is_understood_and_anothers_public_key_is_not_enough(served):
    own, other = (SiteDirectory(served.folder / name).secrets.node_key for name in "ab")

    def status(private, public, method, request):
        signer = NodeAuthHttpInterceptor(private, public.public_key())
        url = f"https://{HOST}:{served.port}"
        client = FleetHttpClient(url, interceptors=[signer], verify=trusting(served))
        with client, pytest.raises(httpx.HTTPStatusError) as refusal:
            getattr(client, method)(request)
        return refusal.value.response.status_code

    assert status(own, other, "PullMessages", PullMessagesRequest(node=Node(node_id=5))) == 401
    # The signature is accepted. What a stock SuperNode lacks is fedgrove's version.
    assert status(own, own, "ActivateNode", ActivateNodeRequest()) == 426
    fedgrove("site", "check", served.folder / "a")


def test_a_port_in_use_is_named(served, tmp_path):
    CoordinatorDirectory.create(tmp_path / "second", [HOST], served.port)
    assert "already in use" in refused("coordinator", "check", tmp_path / "second")


def test_a_folder_is_served_by_one_process(served):
    with pytest.raises(UserError, match="already serving"):
        serve(CoordinatorDirectory(served.hub))


@pytest.mark.parametrize(("tls", "words"), [(True, "HTTP status 307"), (False, "plain HTTP")])
def test_a_site_follows_no_redirect_and_never_speaks_plain_http(idle, tls, words):
    asked = []

    class Redirecting(http.server.BaseHTTPRequestHandler):
        timeout = 1

        def handle(self):
            asked.append(self.connection.recv(65536))
            self.wfile.write(b"HTTP/1.1 307 Go\r\nLocation: /else\r\nContent-Length: 0\r\n\r\n")
            time.sleep(0.3)

    with http.server.HTTPServer((HOST, idle.port), Redirecting) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(CoordinatorDirectory(idle.hub).server_file)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert words in refused("site", "check", idle.folder / "a")
        server.shutdown()
    assert [request.startswith(b"POST") for request in asked] == [tls]
