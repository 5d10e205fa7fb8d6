"""A run's unfinished round on disk: its request, and the replies that have come as files.

It is where `coordinator exchange` meets whichever process drives the run. The replies are masked,
and are removed when the next round begins.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from fedgrove_shared.files import storage


class Pending(NamedTuple):
    request: bytes
    sites: tuple[str, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.request).hexdigest()


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._request = folder / "request"

    def post(self, pending: Pending) -> None:
        content = json.dumps(pending.sites).encode() + b"\n" + pending.request
        storage.write_atomically(self._request, content, private=True, durable=True)
        digest = pending.digest
        for path in self._folder.glob("[!.]*.*"):
            if not path.name.startswith(digest):
                storage.remove(path)

    def pending(self) -> Pending | None:
        try:
            sites, _, request = storage.when_free(self._request.read_bytes).partition(b"\n")
            return Pending(request, tuple(json.loads(sites)))
        except (FileNotFoundError, ValueError):  # a run that resumes posts it again
            return None

    def reply_file(self, digest: str, site: str) -> Path:
        """Where that site's reply to the request with this SHA-256 is kept, if it has come."""
        return self._folder / f"{digest}.{hashlib.sha256(site.encode()).hexdigest()[:16]}.reply"

    def receipt_file(self, digest: str, site: str) -> Path:
        """It exists once a request that needs no reply has been left in a box for that site."""
        return self.reply_file(digest, site).with_suffix(".left")

    def is_settled(self, digest: str, site: str) -> bool:
        return self.reply_file(digest, site).exists() or self.receipt_file(digest, site).exists()
