"""A console shows patients' data and can approve a run. Each of its guards has a test here."""

import re
import socket
import sys
import tempfile
from contextlib import ExitStack

import pytest

from console_study import STUDY
from console_visitor import Consoles
from consortium import refused
from fedgrove.console import coordinator, guard, site
from fedgrove.console.listening import listening

HOSTILE = "<i onclick=x>\"'{{7*7}}"


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """These consoles have something on every page, and every name on them is markup."""
    with Consoles(tmp_path_factory.mktemp("busy"), None) as consoles:
        consoles.tables[HOSTILE] = consoles.tables["north"]
        consoles.enrol(["east", HOSTILE])
        quoted = f"'''{HOSTILE}.'''"
        study = STUDY.replace('"chest"', f"'''chest {HOSTILE}.'''").replace('"years"', quoted)
        study = study.replace('"male"]', f'"male", {quoted}]')
        consoles.approved = consoles.propose(study)
        consoles.approve(consoles.approved)
        consoles.exchange(consoles.approved)
        consoles.checked = consoles.propose(study.replace("110", "111"))
        table = consoles.tables["east"].rename(columns={"age": f"age ({HOSTILE})"})
        consoles.east = consoles.check("east", consoles.checked, table)
        consoles.hub.post("/propose", {"workflow": "train", "sites": ["east", HOSTILE]})
        yield consoles


def every_path(busy, kind):
    """Yield each console with the path of each of its pages, or of its actions, for each run."""
    for visitor, groups in ((busy.east, site.ROUTES), (busy.hub, coordinator.ROUTES)):
        patterns = [pattern for group in groups for pattern in getattr(group, kind)]
        patterns += ["/style.css", "/script.js", "/alerts"] if kind == "pages" else []
        for pattern in patterns:
            pattern = re.sub(r"\{name.*?\}", "sent.jsonl", pattern)
            for path in {pattern.format(run=run) for run in (busy.approved, busy.checked)}:
                yield visitor, path


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.suffix != ".lock")
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_it_listens_on_the_loopback_address_alone(tmp_path, monkeypatch):
    listeners = []
    create_server = socket.create_server

    def watched(*arguments, **options):
        listeners.append(create_server(*arguments, **options))
        return listeners[-1]

    monkeypatch.setattr(socket, "create_server", watched)
    with listening(site.SiteConsole(tmp_path / "ward"), site.ROUTES) as address:
        ((host, port),) = (listener.getsockname() for listener in listeners)
        assert host == "127.0.0.1"
        assert re.fullmatch(rf"http://127\.0\.0\.1:{port}/[\w-]{{32}}/", address)
        assert "Cannot listen on port" in refused("site", "console", tmp_path / "x", "--port", port)


def test_a_folder_that_is_something_else_is_left_alone(busy):
    assert "is not a site's folder" in refused("site", "console", busy.hub.folder)
    assert "is not a coordinator's folder" in refused("coordinator", "console", busy.east.folder)


@pytest.mark.parametrize(("kind", "method"), [("pages", "GET"), ("actions", "POST")])
def test_every_path_needs_the_secret_the_host_and_the_origin(busy, kind, method):
    before = contents(busy.folder)
    for visitor, path in every_path(busy, kind):
        other = busy.hub if visitor is busy.east else busy.east
        own = {"origin": visitor.origin}
        attempts = [
            (visitor.origin, own),
            (f"{visitor.origin}/{other.console.secret}", own),
            (visitor.address[:-1], own),
            (visitor.address, {"host": "console.example", "origin": "http://console.example"}),
            (visitor.address, {"origin": other.origin}),
            (visitor.address, {"origin": "null"}),
            *([(visitor.address, {})] if method == "POST" else []),
        ]
        for address, headers in attempts:
            response = visitor.client.request(method, address + path, headers=headers)
            assert response.status_code == 403, (address, path, headers)
            assert visitor.console.secret not in response.text
    assert contents(busy.folder) == before


def test_no_get_changes_anything(busy):
    before = contents(busy.folder)
    token = busy.east.console.checks[busy.checked].token
    query = f"?check={token}&token={busy.hub.console.preview.token}&cap=1&site=east"
    for kind in ("pages", "actions"):
        for visitor, path in every_path(busy, kind):
            assert visitor.get(path + query).status_code in (200, 404, 405), visitor.text
    assert contents(busy.folder) == before
    assert busy.east.console.checks[busy.checked].token == token


def test_others_text_stays_text_and_no_page_may_load_or_be_framed_from_elsewhere(busy):
    showing = set()
    for visitor, path in every_path(busy, "pages"):
        response = visitor.get(path)
        if response.headers["content-type"].startswith("text/html"):
            assert "<i " not in visitor.html, path
            assert not re.search(r'(src|href|action)="(?!/[\w-]{32}/|#|data:,)', visitor.html)
            showing |= {path} if HOSTILE in visitor.text else set()
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["referrer-policy"] == "same-origin"
    steps = {f"/runs/{busy.checked}/{step}" for step in ("terms", "columns", "codes", "check")}
    assert showing >= {"/sites", "/study", "/propose/cost", "/peers", *steps}

    busy.east.post("/peers", {"site": HOSTILE, "fingerprint": f"`{HOSTILE}`"})
    assert "is no fingerprint" in busy.east.text
    assert "<i " not in busy.east.html


def test_no_file_is_served_from_outside_the_results(busy):
    east = busy.east
    results = east.console.shown.results(busy.approved)
    secrets = east.console.shown.secrets_file
    with ExitStack() as undoing:
        if sys.platform != "win32":
            for name, target in (("link.json", secrets), ("linked", secrets.parent)):
                (results / name).symlink_to(target)
                undoing.callback((results / name).unlink)
        base = f"/runs/{busy.approved}/results"
        assert east.get(f"{base}/sent.jsonl").content == (results / "sent.jsonl").read_bytes()
        for path in (
            f"{base}/{'%2e%2e/' * 4}keys/secrets.json",
            f"{base}/{'..%5c' * 4}keys%5csecrets.json",
            f"{base}/{secrets}",
            f"{base}/link.json",
            f"{base}/linked/secrets.json",
            f"{base}/%00",
            "/runs/%2e%2e/results/keys/secrets.json",
            "/exchange/replies/..%2fkeys%2fsecrets.json",
            "/keys/secrets.json",
        ):
            assert east.get(path).status_code == 404, path
    for path in ("results/%2e%2e/plan.json", "requests/..%2f..%2f..%2fkeys%2fserver.pem"):
        assert busy.hub.get(f"/runs/{busy.approved}/{path}").status_code == 404

    # Nor can a key be shown by taking it for a table.
    east.post(f"/runs/{busy.checked}/path", {"path": str(secrets)})
    assert "is not a kind of table" in east.text


def test_an_upload_is_capped(busy, monkeypatch):
    before = contents(busy.folder)
    table = busy.tables["east"].to_csv(index=False).encode()
    path = f"/runs/{busy.checked}/upload"
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", len(table))
    busy.east.post(path, files={"table": ("ward.csv", table)})
    assert "over the limit" in busy.east.text

    headers = {"origin": busy.east.origin}
    unsized = busy.east.client.post(
        busy.east.address + path, content=iter([table]), headers=headers
    )
    assert "did not say how large" in unsized.text
    assert contents(busy.folder) == before


def test_an_upload_is_kept_as_privately_as_the_keys(busy, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "is not there"))
    visitor = busy.sites[HOSTILE]
    before = contents(busy.folder)
    # This is larger than Starlette would hold in memory.
    table = busy.tables["north"].assign(note="x" * 20_000).to_csv(index=False)
    visitor.post(f"/runs/{busy.checked}/upload", files={"table": ("../../ward.csv", table)})
    assert "Match the columns" in visitor.text

    new = contents(busy.folder).keys() - before.keys()
    (upload,) = (path for path in new if path.suffix == ".csv")
    assert upload.parent.parent == visitor.folder / "uploads"
    assert all(path.is_relative_to(visitor.folder) for path in new)
    if sys.platform != "win32":
        assert {path.stat().st_mode & 0o077 for path in (*new, visitor.folder)} == {0}

    visitor.post("/tables/delete", {"upload": upload.parent.name})
    left = b"".join(filter(None, map(contents(busy.folder).get, new)))
    assert b"p0120" not in left


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("ward.csv", b"", "empty"),
        ("ward.csv", b"id,age\n", "no records"),
        ("ward.csv", b"%PDF-1.7", "it is a document"),
        ("ward.csv", "id,âge\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("ward.xlsx", b"PK\3\4 cut short", "ward.xlsx"),
        ("ward.exe", b"MZ", "not a kind of table"),
        ("x" * 300 + ".csv", b"id\n1\n", "too long"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_loses_nothing(busy, name, content, complaint):
    before = contents(busy.folder)
    file = name, content
    busy.east.post(f"/runs/{busy.checked}/upload", files={"table": file})
    assert complaint in busy.east.text
    assert "You have chosen ward.csv" in busy.east.text
    for visitor, path, field in (
        (busy.east, "/plan-file", "plan"),
        (busy.east, "/connection/invitation", "invitation"),
        (busy.east, "/exchange", "requests"),
        (busy.hub, "/sites/requests", "requests"),
        (busy.hub, f"/runs/{busy.approved}/exchange", "replies"),
    ):
        visitor.post(path, files={field: file})
        assert 'class="conclusion bad" role="alert">' in visitor.html, path
        assert "unexpected error" not in visitor.text
    assert contents(busy.folder) == before
