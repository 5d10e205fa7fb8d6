"""The coordinator's only port: uvicorn, over TLS 1.3.

Three hooks add what uvicorn lacks. A renewed certificate is used with no restart, a caller who
speaks plain HTTP is told what is wrong, and one who says nothing is cut off.
"""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import Invite
from fedgrove_shared.transport.fleet import PATIENCE_SECONDS

_TLS_ONLY = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: 52\r\n"
    b"Connection: close\r\n\r\nPlain HTTP is refused: this port speaks HTTPS only.\n"
)


def place_to_listen(invite: Invite, listen: str | None) -> tuple[str, int]:
    """Read `HOST`, `HOST:PORT` or `:PORT`. What is left out is as sites dial it."""
    with suppress(ValueError):
        return str(IPv6Address(listen)), invite.port
    try:
        parts = urlsplit(f"//{listen or ''}")
        return parts.hostname or invite.host, parts.port or invite.port
    except ValueError:
        raise UserError(f"--listen takes HOST, HOST:PORT or :PORT, not {listen!r}.") from None


def bind(host: str, port: int) -> list[socket.socket]:
    """Return a listening socket on each of the host's addresses that this machine has."""
    advice = "Behind a NAT or in a container, give this machine's own address with --listen."
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise UserError(f"The host name {host!r} does not resolve here. {advice}") from None
    sockets = []
    for family, address in dict.fromkeys((entry[0], entry[4]) for entry in addresses):
        try:
            sockets.append(socket.create_server(address, family=family, backlog=1024))
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                reason = os.strerror(error.errno or 0)
                raise UserError(f"Cannot listen on {address[0]} port {port}: {reason}.") from None
    if not sockets:
        raise UserError(f"{host} is not an address of this machine. {advice}")
    return sockets


async def listen_on(sockets: list[socket.socket], app: ASGIApp, credential: Path) -> None:
    tls = _Renewable(ssl.PROTOCOL_TLS_SERVER)
    tls.credential = credential
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=_Http,
        ws="none",
        lifespan="off",
        ssl_context_factory=lambda *_: tls,
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
    )
    await _Server(config).serve(sockets)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Held calls are not worth waiting for, so an interrupt ends the process at once."""
        yield


class _Http(H11Protocol):
    """h11 limits the size of headers, which httptools does not."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.loop.call_later(PATIENCE_SECONDS, lambda: self.cycle is None and transport.abort())


class _TlsSession(ssl.SSLObject):
    outgoing: ssl.MemoryBIO

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            if error.reason != "HTTP_REQUEST":
                raise
            self.outgoing.write(_TLS_ONLY)
            raise ssl.SSLWantReadError from None  # so that the words are sent


class _Renewable(ssl.SSLContext):
    """This gives each new connection the certificate that is on disk now."""

    credential: Path

    def wrap_bio(
        self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *options: Any, **named: Any
    ) -> ssl.SSLObject:
        stat = self.credential.stat()
        context = _tls_context(self.credential, (stat.st_ino, stat.st_mtime_ns))
        session = context.wrap_bio(incoming, outgoing, *options, **named)
        vars(session)["outgoing"] = outgoing
        return session


@lru_cache(maxsize=1)
def _tls_context(credential: Path, version: tuple[int, int]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.sslobject_class = _TlsSession
    context.load_cert_chain(credential)
    return context
