"""A large message as pieces, each named by its SHA-256 and carried by a call of its own.

No call then lasts long on a slow line, and a dropped connection costs one piece. They travel as
Flower's objects do: the message comes with a tree of their names.
"""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto, recorddict_to_proto
from flwr.proto import message_pb2

from fedgrove_shared.protocol.transport import MAX_MESSAGE_BYTES
from fedgrove_shared.transport.flower import as_content, payload_of

PIECE_BYTES = 2**17
"""This takes two seconds at 0.5 Mbit/s."""


class Parcel(NamedTuple):
    head: message_pb2.Message
    """This is the whole message if it is small, and otherwise all but its payload."""
    tree: message_pb2.ObjectTree
    pieces: Mapping[str, memoryview]


def split(message: Message) -> Parcel:
    head = message_to_proto(message)
    pieces = pieces_of(message)
    if pieces:
        head.content.CopyFrom(recorddict_to_proto(as_content(b"")))
    children = [message_pb2.ObjectTree(object_id=name) for name, _ in pieces]
    return Parcel(head, message_pb2.ObjectTree(children=children), dict(pieces))


def pieces_of(message: Message) -> list[tuple[str, memoryview]]:
    payload = payload_of(message) if message.has_content() else b""
    return _cut(payload) if len(payload) > PIECE_BYTES else []


@lru_cache(maxsize=1)  # every site gets the same request
def _cut(payload: bytes) -> list[tuple[str, memoryview]]:
    whole = memoryview(payload)
    pieces = (whole[start : start + PIECE_BYTES] for start in range(0, len(whole), PIECE_BYTES))
    return [(hashlib.sha256(piece).hexdigest(), piece) for piece in pieces]


class Assembly:
    """This is the message that is arriving from one party. It outlives any one connection."""

    def __init__(self) -> None:
        self._pieces: dict[str, bytes | None] = {}

    def missing(self, tree: message_pb2.ObjectTree) -> list[str]:
        """Expect this tree's pieces, and forget any others."""
        if len(tree.children) * PIECE_BYTES > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message of more than {MAX_MESSAGE_BYTES:,} bytes")
        self._pieces = {
            child.object_id: self._pieces.get(child.object_id) for child in tree.children
        }
        return [name for name, piece in self._pieces.items() if piece is None]

    def add(self, piece: bytes) -> bool:
        """Return whether it was expected."""
        name = hashlib.sha256(piece).hexdigest()
        if expected := name in self._pieces and len(piece) <= PIECE_BYTES:
            self._pieces[name] = piece
        return expected

    def join(self, head: message_pb2.Message, tree: message_pb2.ObjectTree) -> Message:
        """Return the whole message, once nothing is missing."""
        pieces = self._pieces
        self._pieces = {}
        try:
            message = message_from_proto(head)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("not a Flower message") from error
        if tree.children:
            payload = b"".join(pieces[child.object_id] or b"" for child in tree.children)
            message.content = as_content(payload)
        return message
