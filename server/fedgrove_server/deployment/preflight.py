"""`coordinator check`: what would keep sites from connecting, or a run from finishing."""

import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

from fedgrove_server.deployment.certificates import Credential
from fedgrove_server.deployment.home import CoordinatorHome
from fedgrove_server.deployment.listener import bind
from fedgrove_server.deployment.runs import all_runs
from fedgrove_server.deployment.status import Presence
from fedgrove_shared.errors import UserError
from fedgrove_shared.findings import Finding, expiry_finding, exposed_keys
from fedgrove_shared.service import is_served

_RENEW = "Run `fedgrove coordinator renew`."


def check(home: CoordinatorHome, listen: str | None = None) -> Iterator[Finding]:
    yield from certificate_findings(home)
    if is_served(home.folder):
        yield _dial(home)
        yield from _site_findings(home)
    else:
        yield _try_to_listen(home, listen)
    for run in all_runs(home):
        if run.state not in ("finished", "cancelled"):
            try:
                run.require_runnable()
            except UserError as error:
                yield Finding("FAIL", f"{run.name}: {error}")


def certificate_findings(home: CoordinatorHome) -> Iterator[Finding]:
    invite, authority = home.invite, Credential.load(home.authority_file)
    server = Credential.load(home.server_file)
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
    yield from exposed_keys(home.authority_file, home.server_file)


def _try_to_listen(home: CoordinatorHome, listen: str | None) -> Finding:
    invite = home.invite
    try:
        for port in bind(listen or invite.host, invite.port):
            port.close()
    except UserError as error:
        return Finding("FAIL", str(error))
    return Finding("ok", f"Not serving yet. Port {invite.port} is free on {listen or invite.host}.")


def _dial(home: CoordinatorHome) -> Finding:
    invite = home.invite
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


def _site_findings(home: CoordinatorHome) -> Iterator[Finding]:
    presence = Presence.load(home)
    for name in home.sites():
        if name in presence.problems:
            yield Finding("FAIL", f"{name} was turned away: {presence.problems[name]}.")
        elif name in presence.connected:
            yield Finding("ok", f"{name} is connected.")
        else:
            yield Finding("note", f"{name} is not connected. `fedgrove site check` there says why.")
