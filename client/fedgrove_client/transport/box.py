"""The folder that people carry, as a site reads and writes it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.transport.signed_file import (
    REPLY,
    REQUEST,
    Address,
    RefusedFileError,
    SignedFile,
    files_in,
    write_signed,
)


class Letter(NamedTuple):
    path: Path
    address: Address
    request: bytes


class SiteBox:
    def __init__(self, folder: Path, directory: SiteDirectory) -> None:
        self._folder = folder
        self._secrets = directory.secrets
        self._coordinator = directory.invite.verifying_key

    def requests(self) -> Iterator[Letter | RefusedFileError]:
        """Other sites' requests are passed over, unless the box holds nothing else."""
        keys = self._secrets.public
        misaddressed = []
        is_addressed = False
        # Shortest name first, so that it is the copy of a file which is called the repeat.
        for path in sorted(files_in(self._folder, REQUEST), key=lambda path: len(path.name)):
            try:
                file = SignedFile.open(path)
                address = file.address
                if (address.site, address.site_fingerprint) == (keys.name, keys.fingerprint):
                    is_addressed = True
                    yield self._letter(file)
                else:
                    reason = f"it is addressed to {address.site} ({address.site_fingerprint})"
                    misaddressed.append(RefusedFileError(path, f"{reason}, not to this site"))
            except RefusedFileError as error:
                yield error
        yield from () if is_addressed else misaddressed

    def _letter(self, file: SignedFile) -> Letter:
        request = file.content(self._coordinator, "this site's coordinator")
        address = file.address
        with suppress(ValueError):
            if isinstance(request, bytes):
                envelope = Envelope.from_bytes(request)
                digest = hashlib.sha256(request).hexdigest()
                named = (address.run, address.round, address.request_sha256)
                if (envelope.run, envelope.round, digest) == named:
                    return Letter(file.path, address, request)
        raise RefusedFileError(file.path, "it does not hold the request that it names")

    def plan_of(self, letter: Letter) -> Proposal | None:
        """Find the plan file that a request names. Only the request's signature vouches for it."""
        envelope = Envelope.from_bytes(letter.request)
        for path in files_in(self._folder, ".json"):
            with suppress(UserError, ValueError):  # the box may hold other files
                proposal = storage.load_received(path, Proposal)
                if (proposal.run, proposal.plan.id) == (envelope.run, envelope.plan):
                    return proposal
        return None

    def reply_file(self, letter: Letter) -> Path:
        return self._folder / letter.address.file_name(REPLY)

    def holds_reply(self, letter: Letter) -> bool:
        """Say whether the box holds a whole reply that is more than a code."""
        with suppress(RefusedFileError):
            file = SignedFile.open(self.reply_file(letter))
            answer = file.content(self._secrets.node_key.public_key(), "this site")
            return file.address == letter.address and not isinstance(answer, Code)
        return False

    def leave_reply(self, letter: Letter, answer: Answer) -> None:
        write_signed(self.reply_file(letter), letter.address, answer, self._secrets.node_key)
