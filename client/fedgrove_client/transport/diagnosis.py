"""Why a call to the coordinator failed, in words that say who must do what."""

import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

import httpx
from socksio import SOCKSError

from fedgrove_client.transport.proxy import proxy_for
from fedgrove_shared.protocol.enrolment import VERSION, Invite
from fedgrove_shared.service.text import printable
from fedgrove_shared.transport.fleet import VERSION_HEADER, Rejection

NOTABLE_SKEW_SECONDS = 5

# OpenSSL's X509_V_ERR_* codes.
_NOT_YET_VALID = 9
_EXPIRED = 10
_WRONG_NAME = 62
_WRONG_ADDRESS = 64


def diagnose(error: Exception, invite: Invite) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return _turned_away(error.response, invite)
    if isinstance(error, httpx.ProxyError | SOCKSError):
        return _refused_by_proxy(printable(str(error)).rstrip("."), invite)
    if isinstance(error, ValueError):
        return f"{invite.address} sent something that cannot be read."
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _bad_certificate(cause.verify_code, invite)
        if isinstance(cause, socket.gaierror):
            return (
                f"The host name {invite.host} (or that of the proxy) does not "
                "resolve here. Check it with the coordinator."
            )
        if isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
            return f"{invite.address} speaks plain HTTP. A site sends nothing without TLS."
    symptom = printable(str(error)).rstrip(".") or type(error).__name__
    proxy = proxy_for(invite)
    hint = f"the proxy {proxy.url} may be down" if proxy else "HTTPS_PROXY may be needed"
    return (
        f"Cannot reach {invite.address}: {symptom}. The coordinator may not be serving, "
        f"a firewall may be in the way, or {hint}."
    )


def is_outage(error: Exception) -> bool:
    """Say whether nothing answered, as against something that refused or was not trusted."""
    untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error))
    return isinstance(error, httpx.TransportError) and not untrusted


def is_rejection(error: Exception, rejection: Rejection) -> bool:
    return isinstance(error, httpx.HTTPStatusError) and error.response.status_code == rejection


def describe_skew(lead: float) -> str | None:
    if abs(lead) < NOTABLE_SKEW_SECONDS:
        return None
    return (
        f"Clock skew: this machine's clock is {abs(lead):.0f} s "
        f"{'ahead of' if lead > 0 else 'behind'} the coordinator's. The site allows for it, but "
        "the times in the two logs will not match."
    )


def _refused_by_proxy(symptom: str, invite: Invite) -> str:
    if not symptom.startswith("407"):
        return f"The proxy refused {invite.address}: {symptom}."
    return (
        "The proxy wants a login (407). For a plain one, set HTTPS_PROXY to "
        "http://USER:PASSWORD@HOST:PORT. fedgrove cannot make a Windows login (NTLM or Kerberos): "
        f"ask for {invite.address} to be let through without one, point HTTPS_PROXY at a local "
        "relay such as Px or Cntlm, or use `fedgrove site exchange`."
    )


def _turned_away(response: httpx.Response, invite: Invite) -> str:
    match response.status_code:
        case Rejection.NOT_ADMITTED:
            return f"{Rejection.NOT_ADMITTED.meaning} Ask it to run `fedgrove coordinator admit`."
        case Rejection.OTHER_VERSION:
            theirs = printable(response.headers.get(VERSION_HEADER, "unknown"))
            return f"Version mismatch: the coordinator runs {theirs}, and this site {VERSION}."
        case status if status in set(Rejection):
            return Rejection(status).meaning
    return f"{invite.address} answered with HTTP status {response.status_code}."


def _bad_certificate(code: int, invite: Invite) -> str:
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    if code == _EXPIRED:
        return (
            f"The coordinator's certificate has expired. If today is {today}, ask the coordinator "
            "to run `fedgrove coordinator renew`. If not, set this machine's clock."
        )
    if code == _NOT_YET_VALID:
        return (
            "Clock skew: the coordinator's certificate is not valid yet. "
            f"This machine's clock says {today}."
        )
    if code in (_WRONG_NAME, _WRONG_ADDRESS):
        return (
            f"Wrong host name: the coordinator's certificate is not for {invite.host}. Ask for a "
            f"new invitation, or for `fedgrove coordinator renew --host {invite.host}`."
        )
    return (
        f"The certificate at {invite.address} is not signed by the authority (CA) in your "
        "invitation. Either the invitation is out of date, or something else is answering, such "
        "as a proxy that inspects TLS. Nothing was sent."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
