"""`sent.jsonl`: one line for each message that left the site, written before it leaves."""

import builtins
import hashlib
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import Finish

SENT_FILE = "sent.jsonl"


class SentSum(Schema):
    what: str
    """The sum, in words."""
    numbers: int
    """How many numbers it holds."""
    sites: int
    """How many sites' values the coordinator must add before it can read them."""
    noise: float
    """The standard deviation that the honest sites alone put in each opened entry."""
    sensitivity: float | None = None
    """The most that one person can move the sum, in L2. An exact sum has no such bound."""
    kept: bool = False
    """It stayed at the site, and is listed because it cost budget."""


class Sent(Schema):
    format: Literal[1, 2, 3] = storage.FORMAT_VERSION
    """The version of the line's format."""
    time: datetime
    """When the line was written, in UTC."""
    round: int
    """The round's number."""
    kind: str
    """The kind of request."""
    purpose: str
    """What the round is for, in words."""
    request_sha256: str
    """The hash of the request."""
    reply_sha256: str = ""
    """The hash of the reply."""
    bytes: int = 0
    """The size of the reply."""
    sums: tuple[SentSum, ...] = ()
    """Each sum that the round paid for."""
    refusal: str | None = None
    """The code, where that was all that left."""
    repeat: bool = False
    """The same bytes as an earlier line, sent again. It lists no sums, since it costs nothing."""

    @classmethod
    def answering(
        cls,
        envelope: Envelope,
        digest: str,
        purpose: str,
        reply: builtins.bytes,
        sums: Iterable[SentSum],
    ) -> Self:
        return cls(
            time=now(),
            round=envelope.round,
            kind=envelope.kind,
            purpose=purpose,
            request_sha256=digest,
            reply_sha256=hashlib.sha256(reply).hexdigest(),
            bytes=len(reply),
            sums=tuple(sums),
        )

    def again(self) -> Self:
        return self.model_copy(update={"time": now(), "sums": (), "repeat": True})

    @classmethod
    def refusing(cls, code: Code, request_sha256: str, kind: str, round_number: int) -> Self:
        return cls(
            time=now(),
            round=round_number,
            kind=kind,
            purpose=f"Refused: {code.meaning}.",
            request_sha256=request_sha256,
            refusal=code.label,
        )


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def cost_in(lines: Iterable[Sent]) -> float:
    """μ², of the sums that have a guarantee."""
    sums = (sent for line in lines for sent in line.sums)
    return sum((sent.sensitivity / sent.noise) ** 2 for sent in sums if sent.sensitivity)


def finishing_request(lines: Iterable[Sent]) -> str | None:
    """The SHA-256 of the request that finished the run, if one has."""
    finishing = (line for line in lines if line.kind == Finish.kind and not line.refusal)
    return next((line.request_sha256 for line in finishing), None)


def read_sent(path: Path) -> list[Sent]:
    """A record that a crash or a full disk cut short is left out: its message never left."""
    lines = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], start=1):
        try:
            # Release 0.1.0 wrote the next record straight after a torn one.
            lines.append(Sent.model_validate_json(line[max(line.rfind(b'{"format":'), 0) :]))
        except ValueError:
            raise UserError(
                f"{path}, line {number}: not a record of a message sent. Restore the file, or "
                "delete that line."
            ) from None
    return lines


class SentLog:
    def __init__(self, path: Path, *, durable: bool) -> None:
        self._path = path
        self._durable = durable
        self._whole = False
        self._answers: dict[str, Sent] = {}
        if not path.exists():
            storage.write_atomically(path, b"", durable=durable)
        self._read()

    def answer_to(self, request_sha256: str) -> Sent | None:
        return self._answers.get(request_sha256)

    def catch_up(self, charged: Iterable[Sent]) -> None:
        """Write those of an account's lines that are not here yet."""
        if not self._whole:
            self._read()
        for line in charged:
            if line.request_sha256 not in self._answers:
                self.append(line)

    def append(self, line: Sent) -> None:
        if not self._whole:
            self._read()
        self._whole = False
        with self._path.open("ab") as file:
            file.write(line.model_dump_json().encode() + b"\n")
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        self._whole = True
        self._note(line)

    def _read(self) -> None:
        """Read the log at the start, and after a failed write, which may have left all, part or
        nothing.
        """
        if (whole := self._path.read_bytes().rfind(b"\n") + 1) < self._path.stat().st_size:
            os.truncate(self._path, whole)
        for line in read_sent(self._path):
            self._note(line)
        self._whole = True

    def _note(self, line: Sent) -> None:
        if not (line.refusal or line.repeat):
            self._answers[line.request_sha256] = line
