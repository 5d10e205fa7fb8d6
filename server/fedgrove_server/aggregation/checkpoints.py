"""Each finished round's sum, on disk.

The coordinator's side of a method is a pure function of the sums, so a run resumes by starting
again and reading them back. No site is asked a finished round twice. Whom a round asks is stored
before it is sent, so the replay drops each site at the same round and spends the same budget.
"""

import time
from pathlib import Path

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.schema import R, RawArray, Schema

CONFIDENTIAL = (
    "These files hold exact sums over patients, with small counts that the reports hide.\n"
    "Keep them as private as the records themselves, and do not share them with the results.\n"
)


class Aggregate(Schema):
    """This is a round's replies, added up. It holds nothing of any one site's answer."""

    envelope: str
    words: RawArray
    bytes: dict[str, int]


class Beginning(Schema):
    absent: tuple[str, ...]
    time: float


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __len__(self) -> int:
        return sum(1 for _ in self._folder.glob("*.json"))

    def begin(self, round_number: int, absent: tuple[str, ...]) -> Beginning:
        """A round that began before keeps the sites that it had then."""
        if not self.has_begun(round_number):
            beginning = Beginning(absent=absent, time=time.time())
            storage.save(self._beginning(round_number), beginning, durable=True)
        return self.beginning(round_number)

    def has_begun(self, round_number: int) -> bool:
        return self._beginning(round_number).exists()

    def was_given_up(self, round_number: int) -> bool:
        """Say if a round with no sum was given up.

        If no site was dropped after it, the sum's file was deleted.
        """
        return self.has_begun(round_number + 1) and (
            self.beginning(round_number + 1).absent != self.beginning(round_number).absent
        )

    def beginning(self, round_number: int) -> Beginning:
        return _read(self._beginning(round_number), Beginning)

    def load(self, round_number: int, envelope: str) -> Aggregate | None:
        if not (path := self._path(round_number)).exists():
            return None
        aggregate = _read(path, Aggregate)
        if aggregate.envelope != envelope:
            raise UserError(
                f"Round {round_number} now asks something other than what its checkpoint answers. "
                "Resume with the software and the kind of processor that began the run, "
                "or propose a new run."
            )
        return aggregate

    def save(self, round_number: int, aggregate: Aggregate) -> None:
        storage.save(self._path(round_number), aggregate, private=True, durable=True)

    def mark_confidential(self) -> None:
        if not (notice := self._folder / "CONFIDENTIAL.txt").exists():
            storage.write_atomically(notice, CONFIDENTIAL)

    def _beginning(self, round_number: int) -> Path:
        return self._folder / "begun" / self._path(round_number).name

    def _path(self, round_number: int) -> Path:
        return self._folder / f"round-{round_number:04}.json"


def _read(path: Path, schema_type: type[R]) -> R:
    try:
        return storage.load(path, schema_type)
    except UserError:
        raise UserError(
            f"The checkpoint {path} is damaged. Restore it, and any .npz file beside it, from a "
            "backup. Or delete both and resume: with noise, the sites then repeat their stored "
            "replies at no cost. With exact sums they keep only their last, so an earlier round "
            "needs a new run."
        ) from None
