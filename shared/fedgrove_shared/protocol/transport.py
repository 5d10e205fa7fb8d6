"""How a request reaches the sites and their replies come back. It carries only bytes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from fedgrove_shared.protocol.codes import Code

MAX_MESSAGE_BYTES = 2**29
"""One request or reply may be this large."""

Answer = bytes | Code
"""An answer is a site's reply, or the code with which it refuses."""

OnWait = Callable[[list[str]], list[str]]
"""This is often told which sites have yet to answer. It returns those that are still to be waited
for."""


class Transport(Protocol):
    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterable[tuple[str, Answer]]:
        """Give each site the same request, and yield the answers by site, in any order.

        It ends without the answer of a site that is no longer waited for.
        """
