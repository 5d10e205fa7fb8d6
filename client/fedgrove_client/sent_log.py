"""`sent.jsonl`: one line for each message that left the site, written before it leaves."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fedgrove_shared.records import Record
from fedgrove_shared.storage import FORMAT_VERSION

SENT_FILE = "sent.jsonl"


class SentSum(Record):
    what: str
    numbers: int
    sites: int
    """How many sites' values the coordinator must add before it can read them."""
    noise: float
    """The standard deviation of the noise in that total, in records."""


class Sent(Record):
    format: Literal[1] = FORMAT_VERSION
    time: datetime
    round: int
    kind: str
    purpose: str
    request_sha256: str
    reply_sha256: str = ""
    bytes: int = 0
    sums: tuple[SentSum, ...] = ()
    refusal: str | None = None
    """The code, where that was all that left."""
    repeat: bool = False
    """The same bytes as an earlier line, sent again."""


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def read_sent(path: Path) -> list[Sent]:
    """A last line that a crash cut short is left out: its message never left."""
    return [Sent.model_validate(json.loads(line)) for line in path.read_bytes().split(b"\n")[:-1]]


class SentLog:
    def __init__(self, path: Path, *, durable: bool) -> None:
        self._path, self._durable = path, durable
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        self._answers = {line.request_sha256: line for line in read_sent(path) if not line.refusal}

    def answer_to(self, request_sha256: str) -> Sent | None:
        return self._answers.get(request_sha256)

    def answers_of_kind(self, kind: str) -> int:
        return sum(line.kind == kind for line in self._answers.values())

    def append(self, line: Sent) -> None:
        with self._path.open("ab") as file:
            file.write(line.model_dump_json().encode() + b"\n")
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        if not line.refusal:
            self._answers[line.request_sha256] = line
