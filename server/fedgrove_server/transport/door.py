"""Who may call the coordinator, and for what. A key that is not admitted can only ask to be."""

import asyncio
import logging
import time
from base64 import b64decode
from collections import deque

from cryptography.exceptions import UnsupportedAlgorithm
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.offers import OfferBoard
from fedgrove_server.transport.fleet_api import FleetApi
from fedgrove_server.transport.link import Link, RegisteredNode
from fedgrove_shared.protocol.enrolment import VERSION
from fedgrove_shared.service.text import printable
from fedgrove_shared.transport.fleet import (
    CAP_HEADER,
    CLOCK_HEADER,
    KEY_HEADER,
    PATIENCE_SECONDS,
    VERSION_HEADER,
    Application,
    Decisions,
    Rejection,
    Route,
)

log = logging.getLogger("fedgrove.coordinator")

MAX_APPLICATION_BYTES = 2**12
MAX_CALL_BYTES = 2**20
MAX_APPLICATIONS = 300
MAX_APPLICATIONS_FROM_ONE_ADDRESS = 60
"""Both limits hold for any one minute."""


class _RejectedError(Exception):
    def __init__(self, rejection: Rejection) -> None:
        self.rejection = rejection


class Door:
    """This is an ASGI application. Build it inside the event loop that will run it."""

    def __init__(self, directory: CoordinatorDirectory, link: Link) -> None:
        self._directory = directory
        self._link = link
        self._fleet = FleetApi(link)
        self._offers = OfferBoard(directory)
        self._applications: deque[tuple[float, str]] = deque()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except _RejectedError as error:
            response = _turn_away(error.rejection)
        except (ClientDisconnect, TimeoutError, asyncio.CancelledError):  # the last, on stopping
            response = _turn_away(Rejection.UNREADABLE)
        except Exception as error:  # noqa: BLE001
            # The error's text could quote what a site sent, which has no place in this log.
            log.warning("A call to %s could not be read: %s", scope["path"], type(error).__name__)
            response = _turn_away(Rejection.UNREADABLE)
        response.headers.update({VERSION_HEADER: VERSION, CLOCK_HEADER: repr(time.time())})
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        """No body is read before the caller is known."""
        if request.method != "POST" or request.scope["path"] not in set(Route):
            raise _RejectedError(Rejection.NO_SUCH_ROUTE)
        route = Route(request.scope["path"])
        if route is Route.APPLY:
            return await self._apply(request)
        node = self._node_of(_signer(request), request)
        if node is None:
            raise _RejectedError(Rejection.NOT_ADMITTED)
        body = await _body(request, MAX_CALL_BYTES)
        if route is Route.PLANS:
            self._directory.caps.note(node.site, request.headers.get(CAP_HEADER, ""))
            # The body is the digest of the copy that the site already has.
            offers = self._offers.to(node.site)
            return Response(b"" if body == offers.digest().encode() else offers.model_dump_json())
        if route is Route.DECISIONS:
            self._offers.note(node.site, Decisions.model_validate_json(body))
            return Response()
        return await self._fleet.answer(route, node, body, request.receive)

    def _node_of(self, key: bytes, request: Request) -> RegisteredNode | None:
        node = self._link.nodes().get(key)
        if node and node.revoked:
            raise _RejectedError(Rejection.REVOKED)
        version = request.headers.get(VERSION_HEADER, "unknown")
        if node:
            problem = f"version mismatch: it runs {printable(version[:40])}, not {VERSION}"
            node.problem = "" if version == VERSION else problem
        if version != VERSION:
            raise _RejectedError(Rejection.OTHER_VERSION)
        return node

    async def _apply(self, request: Request) -> Response:
        """Answer 200 for a site that is admitted, and 202 for one that now waits to be."""
        self._count_application(request.client.host if request.client else "")
        key = _signer(request)
        if self._node_of(key, request):
            return Response(status_code=200)
        application = Application.model_validate_json(await _body(request, MAX_APPLICATION_BYTES))
        site = application.site
        if site.node_key.encode() != key:
            raise _RejectedError(Rejection.BAD_SIGNATURE)
        if application.invitation != self._directory.invite.fingerprint:
            raise _RejectedError(Rejection.NOT_INVITED)
        if self._directory.applicants.add(site):
            log.info("%s (%s) asks to be admitted.", site.name, site.fingerprint)
        return Response(status_code=202, headers={"connection": "close"})

    def _count_application(self, address: str) -> None:
        now = time.monotonic()
        recent = self._applications
        while recent and recent[0][0] < now - 60:
            recent.popleft()
        from_address = sum(caller == address for _, caller in recent)
        if len(recent) >= MAX_APPLICATIONS or from_address >= MAX_APPLICATIONS_FROM_ONE_ADDRESS:
            raise _RejectedError(Rejection.TOO_OFTEN)
        recent.append((now, address))


def _signer(request: Request) -> bytes:
    """Return the public key that signed this call, by Flower's own check."""
    try:
        key = b64decode(request.headers.get(KEY_HEADER, ""))
        request.state.protobuf_request = ActivateNodeRequest(public_key=key)
        authenticate_node(request)
    except (ValueError, HTTPException, UnsupportedAlgorithm):
        raise _RejectedError(Rejection.BAD_SIGNATURE) from None
    return key


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async with asyncio.timeout(PATIENCE_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _RejectedError(Rejection.TOO_LARGE)
    return bytes(body)


def _turn_away(rejection: Rejection) -> Response:
    return JSONResponse({"detail": rejection.meaning}, rejection.value, {"connection": "close"})
