"""`coordinator check`: what would keep sites from connecting, or a run from finishing."""

import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

from fedgrove_server.service.status import Presence
from fedgrove_server.state.certificates import Credential
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import all_runs
from fedgrove_server.transport.listener import bind, place_to_listen
from fedgrove_shared.errors import UserError
from fedgrove_shared.service.process import is_served
from fedgrove_shared.service.text import Finding, expiry_finding, exposed_keys

_RENEW = "Run `fedgrove coordinator renew`."


def check(directory: CoordinatorDirectory, listen: str | None = None) -> Iterator[Finding]:
    yield from certificate_findings(directory)
    if is_served(directory.folder):
        yield _dial(directory)
        yield from _site_findings(directory)
    else:
        yield _try_to_listen(directory, listen)
    for run in all_runs(directory):
        if run.state not in ("finished", "cancelled"):
            try:
                run.require_runnable()
            except UserError as error:
                yield Finding("FAIL", f"{run.name}: {error}")


def certificate_findings(directory: CoordinatorDirectory) -> Iterator[Finding]:
    invite = directory.invite
    authority = Credential.load(directory.authority_file)
    server = Credential.load(directory.server_file)
    yield expiry_finding("The certificate", server.certificate.not_valid_after_utc, _RENEW)
    yield expiry_finding(
        "Its authority",
        authority.certificate.not_valid_after_utc,
        "Run `fedgrove coordinator renew --new-authority`.",
    )
    if server.certificate.not_valid_before_utc > datetime.now(UTC):
        yield Finding("FAIL", "The certificate is not valid yet, so this machine's clock is wrong.")
    if invite.host not in server.hosts:
        names = ", ".join(server.hosts)
        yield Finding("FAIL", f"Wrong host name: sites dial {invite.host}, not {names}. {_RENEW}")
    if (
        invite.authority != authority.public_text
        or server.certificate.issuer != authority.certificate.subject
    ):
        yield Finding("FAIL", f"The invitation names another authority. {_RENEW}")
    yield from exposed_keys(directory.authority_file, directory.server_file)


def _try_to_listen(directory: CoordinatorDirectory, listen: str | None) -> Finding:
    try:
        host, port = place_to_listen(directory.invite, listen)
        for listener in bind(host, port):
            listener.close()
    except UserError as error:
        return Finding("FAIL", str(error))
    return Finding("ok", f"Not serving yet. Port {port} is free on {host}.")


def _dial(directory: CoordinatorDirectory) -> Finding:
    invite = directory.invite
    context = ssl.create_default_context(cadata=invite.authority)
    try:
        with socket.create_connection((invite.host, invite.port), timeout=5) as connection:
            context.wrap_socket(connection, server_hostname=invite.host).close()
    except ssl.SSLError as error:
        return Finding("FAIL", f"{invite.address} does not present this certificate: {error}")
    except OSError as error:
        return Finding(
            "note",
            f"Serving, but {invite.address} cannot be dialled from this machine ({error}). "
            "Behind a NAT that may be normal: ask a site to run `fedgrove site check`.",
        )
    return Finding("ok", f"Serving, and {invite.address} answers with this certificate.")


def _site_findings(directory: CoordinatorDirectory) -> Iterator[Finding]:
    presence = Presence.load(directory)
    for name in directory.sites():
        if name in presence.problems:
            yield Finding("FAIL", f"{name} was turned away: {presence.problems[name]}.")
        elif name in presence.connected:
            yield Finding("ok", f"{name} is connected.")
        else:
            yield Finding("note", f"{name} is not connected. `fedgrove site check` there says why.")
