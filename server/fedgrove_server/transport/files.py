"""A transport whose replies come as files, alone or beside those of connected sites."""

from collections.abc import Callable, Iterator, Sequence

from fedgrove_server.state.mailbox import Mailbox, Pending
from fedgrove_shared.protocol.transport import Answer, OnWait, Transport


class RepliesAwaitedError(Exception):
    """The round needs files that have not come. The run resumes from its checkpoints."""


class FileTransport:
    """No site is set down as offline: in any round, each may answer either way."""

    def __init__(
        self,
        mailbox: Mailbox,
        on_wait: OnWait,
        connected: Callable[[OnWait], Transport] | None = None,
    ) -> None:
        """Without `connected` there is nothing to wait on, so a missing reply raises."""
        self._mailbox = mailbox
        self._on_wait = on_wait
        self._connected = connected

    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        pending = Pending(request, tuple(sites))
        self._mailbox.post(pending)
        digest = pending.digest
        files = {site: self._mailbox.reply_file(digest, site) for site in sites}

        def awaited(silent: list[str]) -> list[str]:
            return self._on_wait(
                [site for site in silent if not self._mailbox.is_settled(digest, site)]
            )

        if self._connected:
            for site, answer in self._connected(awaited).exchange(request, sites):
                files.pop(site, None)
                yield site, answer
        elif awaited(list(sites)):
            raise RepliesAwaitedError
        yield from ((site, path.read_bytes()) for site, path in files.items() if path.exists())
