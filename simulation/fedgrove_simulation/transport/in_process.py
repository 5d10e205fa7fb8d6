"""A transport whose sites are in this process."""

from collections.abc import Callable, Iterator, Sequence

from fedgrove_shared.protocol.transport import Answer


class InProcessTransport:
    def __init__(self, respond: Callable[[str, bytes], Answer]) -> None:
        self._respond = respond

    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        return ((site, self._respond(site, request)) for site in sites)
