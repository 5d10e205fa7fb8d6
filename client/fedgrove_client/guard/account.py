"""What one run has cost this site, and the replies that it paid for.

A reply is stored and charged before it leaves. So a round that is asked again gets the very same
bytes and costs nothing, and a crash can lose only a reply that no one has seen.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from fedgrove_client.guard.sent_log import Sent
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.schema import Array, Schema

ACCOUNT_FILE = "account"
ATTEMPT_FILE = "attempt"
ROUNDING = 1e-12
_CHECKSUM_BYTES = 32


class ForfeitError(Exception):
    """This failure may have depended on the rows, so the run must send nothing more."""


class Grant(Schema):
    """This is what an operator's approval gives a run."""

    proposal: str
    """This is the approved proposal's digest."""
    cohort: str
    epsilon: float | None
    rows: str
    """This is a digest of the rows that the run is answered from."""


class _Charge(Schema):
    share: float
    """This is a share of the run's μ²."""
    line: Sent
    """This goes into `sent.jsonl`. It is written with the charge, so no crash can part the two."""


class _Stored(Schema):
    allowance: Grant | None = None
    charges: dict[str, _Charge] = {}  # noqa: RUF012
    """Each charge is under the digest of its envelope."""
    kept: dict[str, tuple[Array, Array]] = {}  # noqa: RUF012
    """This holds each kept total's value, then its other fields."""


class RunAccount:
    def __init__(self, folder: Path | None, sent: Iterable[Sent] = ()) -> None:
        """It must hold every sum in `sent`, or it is an older copy, which would free budget.

        With no folder, as in a simulation, nothing is stored and no round can be repeated.
        """
        self._folder = folder
        stored = _read(folder / ACCOUNT_FILE) if folder else _Stored()
        if any(line.sums and line.request_sha256 not in stored.charges for line in sent):
            raise UserError(f"{folder} lacks rounds that the run's sent.jsonl lists.")
        self.allowance = stored.allowance
        self._charges = dict(stored.charges)
        self.kept = {name: Total(value, *rest) for name, (value, rest) in stored.kept.items()}
        self._paid_for = dict(self.kept)

    @staticmethod
    def create(folder: Path, allowance: Grant) -> None:
        _write(folder / ACCOUNT_FILE, _Stored(allowance=allowance))

    @property
    def spent(self) -> float:
        """Return the share of the run's μ² that has been spent."""
        return sum(charge.share for charge in self._charges.values())

    @property
    def was_interrupted(self) -> bool:
        """Whether the site stopped on a request, and has not answered that one since."""
        return self._folder is not None and (self._folder / ATTEMPT_FILE).exists()

    @property
    def lines(self) -> list[Sent]:
        return [charge.line for charge in self._charges.values()]

    def require(self, share: float, most_rounds: int) -> None:
        if len(self._charges) >= most_rounds:
            detail = f"the run has had its {most_rounds} rounds"
            raise RefusalError(Code.TOO_MANY_REQUESTS, detail)
        if self.spent + share > 1 + ROUNDING:
            detail = f"it asks for {share:.1%} of the run's budget, and {self.spent:.1%} is spent"
            raise RefusalError(Code.TOO_MANY_REQUESTS, detail)

    def charge(self, share: float, line: Sent, reply: bytes) -> None:
        charge = _Charge(share=share, line=line)
        charges = {**self._charges, line.request_sha256: charge}
        if self._folder:
            kept = {name: (total.value, np.array(total[1:])) for name, total in self.kept.items()}
            path = self._folder / _reply_file(charge)
            storage.write_atomically(path, reply, private=True, durable=True)
            stored = _Stored(allowance=self.allowance, charges=charges, kept=kept)
            _write(self._folder / ACCOUNT_FILE, stored)
        self._charges = charges
        self._paid_for = dict(self.kept)

    @contextmanager
    def attempting(self, envelope: str) -> Iterator[None]:
        """Leave a mark while a request is worked on, which outlives a process that is killed.

        The system kills one that runs out of memory, and that may depend on the rows. The same
        request may then be tried again, and any other raises `ForfeitError`. So does a lack of
        memory within the block. The mark then stays, in case the forfeit cannot be stored.
        """
        mark = self._folder and self._folder / ATTEMPT_FILE
        if mark and mark.exists() and mark.read_bytes() not in (envelope.encode(), b""):
            raise ForfeitError("the site stopped during another request, which was given up")
        if mark:
            storage.write_atomically(mark, envelope)
        forfeited = False
        try:
            yield
        except (ForfeitError, MemoryError) as error:
            forfeited = True
            raise ForfeitError("the request could not be answered") from error
        finally:
            if mark and not forfeited:
                storage.remove(mark)

    def discard_unpaid(self) -> None:
        """Forget what a failed round drew, which must not reach a later reply."""
        self.kept.clear()
        self.kept.update(self._paid_for)

    def earlier_reply(self, envelope: str) -> bytes | None:
        """Masks must never hide a second value, so an envelope is never answered afresh."""
        if (charge := self._charges.get(envelope)) is None:
            return None
        if not charge.line.bytes:
            raise RefusalError(Code.TOO_MANY_REQUESTS, charge.line.purpose)
        with suppress(OSError):
            reply = (self._folder / _reply_file(charge)).read_bytes() if self._folder else b""
            if hashlib.sha256(reply).hexdigest() == charge.line.reply_sha256:
                return reply
        raise RefusalError(
            Code.ANSWER_CHANGED,
            f"the reply to that round, {_reply_file(charge)}, is damaged or no longer stored. "
            "Restore it, or ask the coordinator to go on without this site",
        )


def _reply_file(charge: _Charge) -> str:
    """An exact run may have hundreds of large replies, so it keeps only its last."""
    return f"{charge.line.request_sha256}.reply" if charge.share else "last.reply"


def _write(path: Path, stored: _Stored) -> None:
    content = stored.to_bytes()
    content += hashlib.sha256(content).digest()
    storage.write_atomically(path, content, private=True, durable=True)


def _read(path: Path) -> _Stored:
    try:
        whole = storage.when_free(path.read_bytes)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    content = whole[:-_CHECKSUM_BYTES]
    checksum = whole[-_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        raise UserError(f"{path} is damaged: its checksum does not match.")
    return _Stored.from_bytes(content)
