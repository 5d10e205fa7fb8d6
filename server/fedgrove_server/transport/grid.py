"""A transport over a Flower Grid, whether fedgrove's own or a SuperLink's."""

from collections.abc import Iterator, Mapping, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.transport.flower import MESSAGE_TYPE, as_content, payload_of


class GridTransport:
    def __init__(self, grid: Grid, nodes: Mapping[int, str]) -> None:
        self._grid = grid
        self._nodes = nodes

    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        nodes = {node: site for node, site in self._nodes.items() if site in sites}
        messages = [Message(as_content(request), node, MESSAGE_TYPE) for node in nodes]
        for message in self._grid.send_and_receive(messages):
            # Any other sender is a SuperLink, with its own notice that a node is lost.
            if site := nodes.get(message.metadata.src_node_id):
                yield site, _answer_in(message, site)


def _answer_in(message: Message, site: str) -> Answer:
    if message.has_error():
        return Code(message.error.code) if message.error.code in set(Code) else Code.INTERNAL
    try:
        return payload_of(message)
    except (ValueError, LookupError):
        raise UserError(f"{site} sent a reply that cannot be read.") from None
