"""The six of Flower's Fleet routes that a site needs.

Calls are held open until there is something to say, so a round starts at once and a site that
dies is noticed as its connection closes.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive

from fedgrove_server.transport.link import Link, RegisteredNode
from fedgrove_shared.transport.fleet import HEARTBEAT_SECONDS, PULL_SECONDS, Route
from fedgrove_shared.transport.pieces import pieces_of, split


class FleetApi:
    def __init__(self, link: Link) -> None:
        self._link = link
        loop = asyncio.get_running_loop()
        self._news: asyncio.Future[None] = loop.create_future()
        link.on_news = lambda: loop.call_soon_threadsafe(self._wake)
        self._routes: dict[Route, Callable[[RegisteredNode, bytes], Any]] = {
            # Unlike Flower's own, it succeeds while an earlier connection still seems alive.
            Route.ACTIVATE: lambda node, _: fleet_pb2.ActivateNodeResponse(node_id=node.id),
            Route.HEARTBEAT: lambda *_: heartbeat_pb2.SendNodeHeartbeatResponse(success=True),
            Route.PULL: self._pull,
            Route.PUSH: self._push,
            Route.PULL_PIECE: self._pull_piece,
            Route.PUSH_PIECE: self._push_piece,
        }

    async def answer(
        self, route: Route, node: RegisteredNode, body: bytes, receive: Receive
    ) -> Response:
        if route is not Route.ACTIVATE:  # which `site check` calls too
            node.heard = time.monotonic()
        if route is Route.HEARTBEAT:
            await self._hold(node, receive, HEARTBEAT_SECONDS, lambda: False)
        elif route is Route.PULL:
            await self._hold(node, receive, PULL_SECONDS, lambda: node.revoked or node.unanswered)
        answer = self._routes[route](node, body)
        return Response(answer.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)

    def _pull(self, node: RegisteredNode, body: bytes) -> fleet_pb2.PullMessagesResponse:
        if (message := self._link.next_message(node)) is None:
            return fleet_pb2.PullMessagesResponse()
        head, tree, _ = split(message)
        return fleet_pb2.PullMessagesResponse(messages_list=[head], message_object_trees=[tree])

    def _pull_piece(self, node: RegisteredNode, body: bytes) -> message_pb2.PullObjectResponse:
        name = message_pb2.PullObjectRequest.FromString(body).object_id
        message = self._link.next_message(node)
        piece = bytes(dict(pieces_of(message) if message else ()).get(name, b""))
        return message_pb2.PullObjectResponse(
            object_found=bool(piece), object_available=bool(piece), object_content=piece
        )

    def _push(self, node: RegisteredNode, body: bytes) -> fleet_pb2.PushMessagesResponse:
        """Name the pieces that are missing, or take the reply if none is."""
        request = fleet_pb2.PushMessagesRequest.FromString(body)
        (head,) = request.messages_list
        (tree,) = request.message_object_trees
        if head.metadata.reply_to_message_id in node.unanswered:
            if missing := node.arriving.missing(tree):
                return fleet_pb2.PushMessagesResponse(objects_to_push=missing)
            self._link.accept(node, node.arriving.join(head, tree))
        return fleet_pb2.PushMessagesResponse()

    def _push_piece(self, node: RegisteredNode, body: bytes) -> message_pb2.PushObjectResponse:
        piece = message_pb2.PushObjectRequest.FromString(body).object_content
        return message_pb2.PushObjectResponse(stored=node.arriving.add(piece))

    async def _hold(
        self, node: RegisteredNode, receive: Receive, seconds: float, ready: Callable[[], object]
    ) -> None:
        deadline = time.monotonic() + seconds
        hang_up = asyncio.ensure_future(receive())
        try:
            while not ready() and (left := deadline - time.monotonic()) > 0:
                either: list[asyncio.Future[Any]] = [hang_up, self._news]
                await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                if hang_up.done():
                    node.heard = None
                    raise ClientDisconnect
        finally:
            hang_up.cancel()

    def _wake(self) -> None:
        self._news.set_result(None)
        self._news = asyncio.get_running_loop().create_future()
