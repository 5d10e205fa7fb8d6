"""Which sites a run has gone on without, and which are still owed its model."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema

ATTENDANCE_FILE = "attendance.json"


class _Record(Schema):
    dropped: list[str] = []  # noqa: RUF012
    owed: list[str] = []  # noqa: RUF012


class Attendance:
    def __init__(self, folder: Path) -> None:
        self._path = folder / ATTENDANCE_FILE

    def dropped(self) -> list[str]:
        return self._read().dropped

    def owed(self) -> list[str]:
        """They get the model once there is one."""
        return self._read().owed

    def stamp(self) -> int:
        return self._path.stat().st_mtime_ns

    def drop(self, sites: Collection[str], plan: Plan, *, delivering: bool) -> None:
        """Drop sites for good. A delivery holds no sums, so it needs no quorum."""
        with self._changing() as record:
            new = sorted(set(sites) - set(record.dropped))
            left = len(plan.members([*record.dropped, *new]))
            if left < plan.min_members and not delivering:
                raise UserError(
                    f"Without {', '.join(new)}, {left} of the {len(plan.sites)} sites would be "
                    f"left, and they approved a quorum of {plan.min_members}. Wait, or propose a "
                    "new run."
                )
            record.dropped.extend(new)
            record.owed.extend(new)

    def note(self, site: str, *, owed: bool) -> None:
        with self._changing() as record:
            record.owed[:] = [other for other in record.owed if other != site] + [site] * owed

    @contextmanager
    def _changing(self) -> Iterator[_Record]:
        with FileLock(self._path.with_suffix(".lock")):
            yield (record := self._read())
            storage.save(self._path, record, durable=True)

    def _read(self) -> _Record:
        try:
            return storage.load(self._path, _Record) if self._path.exists() else _Record()
        except UserError as error:
            raise UserError(f"{error} Delete it, and drop the same sites again.") from None
