"""The site as a Flower node: it pulls a message, runs the ClientApp, and pushes the reply.

Flower's own SuperNode sleeps between polls, fetches app bundles and ends the process when a call is
refused, so only its protocol is used.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, Self, TypeVar

from flwr.app import Context, Message, RecordDict
from flwr.proto import fleet_pb2, message_pb2
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from fedgrove_client.transport.client_app import build_client_app
from fedgrove_client.transport.connection import FAILURES, Connection
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.transport.fleet import Route
from fedgrove_shared.transport.pieces import Assembly, Parcel, split


class _Protobuf(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802

    @classmethod
    def FromString(cls, content: bytes, /) -> Self: ...  # noqa: N802


P = TypeVar("P", bound=_Protobuf)


class Node:
    """It outlives each connection, so a transfer that was cut goes on from its last piece."""

    def __init__(self, respond: Callable[[bytes], Answer]) -> None:
        self._app = build_client_app(lambda _, request: respond(request))
        self._id = 0
        self._arriving = Assembly()
        self._unsent: Parcel | None = None

    @contextmanager
    def active(self, connection: Connection) -> Iterator[None]:
        """Heartbeats let the coordinator tell a site that is computing from one that is lost."""
        request = fleet_pb2.ActivateNodeRequest()
        self._id = _call(
            connection, Route.ACTIVATE, request, fleet_pb2.ActivateNodeResponse
        ).node_id
        ended = threading.Event()
        threading.Thread(target=_beat, args=(connection, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def answer_next(self, connection: Connection) -> bool:
        """Answer the next request as soon as there is one, or return False after a while."""
        if self._unsent is None:
            if (message := self._receive(connection)) is None:
                return False
            context = Context(message.metadata.run_id, self._id, {}, RecordDict(), {})
            self._unsent = split(self._app(message, context))
        _send(connection, self._unsent)
        self._unsent = None
        return True

    def _receive(self, connection: Connection) -> Message | None:
        request = fleet_pb2.PullMessagesRequest()
        pulled = _call(connection, Route.PULL, request, fleet_pb2.PullMessagesResponse)
        if not pulled.messages_list:
            return None
        (head,) = pulled.messages_list
        (tree,) = pulled.message_object_trees
        for name in self._arriving.missing(tree):
            wanted = message_pb2.PullObjectRequest(object_id=name)
            piece = _call(connection, Route.PULL_PIECE, wanted, message_pb2.PullObjectResponse)
            self._arriving.add(piece.object_content)
        # A piece is missing if the request was withdrawn meanwhile.
        return None if self._arriving.missing(tree) else self._arriving.join(head, tree)


def _send(connection: Connection, reply: Parcel) -> None:
    request = fleet_pb2.PushMessagesRequest(
        messages_list=[reply.head], message_object_trees=[reply.tree]
    )
    while missing := _call(
        connection, Route.PUSH, request, fleet_pb2.PushMessagesResponse
    ).objects_to_push:
        for name in missing:
            if name not in reply.pieces:
                raise ValueError("a piece that is not of this reply")
            piece = message_pb2.PushObjectRequest(
                object_id=name, object_content=bytes(reply.pieces[name])
            )
            _call(connection, Route.PUSH_PIECE, piece, message_pb2.PushObjectResponse)


def _call(connection: Connection, route: Route, request: _Protobuf, answer_type: type[P]) -> P:
    try:
        return answer_type.FromString(connection.call(route, request.SerializeToString()).content)
    except DecodeError as error:
        raise ValueError("not a Flower response") from error


def _beat(connection: Connection, ended: threading.Event) -> None:
    with suppress(RuntimeError):  # raised once the connection is closed
        while not ended.is_set():
            start = time.monotonic()
            with suppress(*FAILURES):
                connection.call(Route.HEARTBEAT, b"")
            # Quick beats would let a coordinator watch for the moment when the site is idle.
            ended.wait(start + 1 - time.monotonic())
