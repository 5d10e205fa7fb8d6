"""The folder that people carry, as the coordinator reads and writes it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from fedgrove_server.state.certificates import Credential
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.mailbox import Pending
from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.transport.signed_file import (
    REPLY,
    REQUEST,
    Address,
    RefusedFileError,
    SignedFile,
    files_in,
    write_signed,
)


class CoordinatorBox:
    """This handles one run's files in the box.

    Those of the coordinator's other runs are left alone.
    """

    def __init__(self, folder: Path, directory: CoordinatorDirectory, run: StoredRun) -> None:
        self._folder = folder
        self._directory = directory
        self._run = run
        self._sites = directory.sites()
        self._taken: dict[str, SignedFile] = {}
        self.refusals: dict[str, Code] = {}
        """These are the sites whose reply is only a code. They are asked again."""

    def take_replies(self) -> Iterator[str]:
        """Copy each good reply to the mailbox, and say what became of every file."""
        pending = self._run.mailbox.pending()
        digest = pending.digest if pending else None
        # Shortest name first, so that it is the copy of a file which is called the repeat.
        for path in sorted(files_in(self._folder, REPLY), key=lambda path: len(path.name)):
            try:
                if self._take(SignedFile.open(path), digest):
                    yield f"Took {path}."
            except RefusedFileError as error:
                yield str(error)

    def _take(self, file: SignedFile, digest: str | None) -> bool:
        address = file.address
        name = file.address.site
        site = self._sites.get(name)
        if site is None or not StoredRun(self._directory, address.run).plan_file.exists():
            reason = f"it is misaddressed, since no run {address.run} here has a site {name}"
            raise RefusedFileError(file.path, reason)
        answer = file.content(site.verifying_key, name)
        if address.run != self._run.name:
            return False
        if address.request_sha256 != digest:
            reason = f"it is stale, since its request of round {address.round} is no longer open"
            raise RefusedFileError(file.path, reason)
        if isinstance(answer, Code):
            self.refusals[name] = answer
            return False
        if name in self._taken:
            raise RefusedFileError(file.path, f"it repeats {self._taken[name].path.name}")
        self._taken[name] = file
        kept = self._run.mailbox.reply_file(digest, name)
        if new := not kept.exists() or kept.read_bytes() != answer:
            storage.write_atomically(kept, answer, private=True, durable=True)
        return new

    def leave_requests(self, pending: Pending, sites: Collection[str]) -> None:
        """Write the request for these sites, and clear away the rounds that it follows."""
        key = Credential.load(self._directory.authority_file).key
        number = Envelope.from_bytes(pending.request).round
        digest = pending.digest
        done = [file for file in self._taken.values() if file.address.request_sha256 != digest]
        for path in files_in(self._folder, REQUEST):
            with suppress(RefusedFileError):
                file = SignedFile.open(path)
                if file.address.run == self._run.name and file.address.request_sha256 != digest:
                    file.content(key.public_key(), "this coordinator")
                    done.append(file)
        for file in done:
            storage.remove(file.path)
        for name in sites:
            address = Address(
                run=self._run.name,
                round=number,
                site=name,
                site_fingerprint=self._sites[name].fingerprint,
                request_sha256=digest,
            )
            write_signed(self._folder / address.file_name(REQUEST), address, pending.request, key)
