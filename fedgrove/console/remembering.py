"""Keeping what was read from a file until that file changes.

A plan of 200 sites takes tens of milliseconds to check, and one page may show a hundred plans. Only
pages use this. Whatever approves, proposes or answers reads the files themselves.
"""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class Remembered(Generic[T]):
    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[Hashable, T]] = {}

    def of_file(self, path: Path, read: Callable[[], T]) -> T:
        return self.under(path, stamp_of(path), read)

    def under(self, key: Hashable, stamp: Hashable, read: Callable[[], T]) -> T:
        """Give what `read` gave for this key, unless the stamp has changed since."""
        known = self._values.get(key)
        if known is None or known[0] != stamp:
            known = stamp, read()
            self._values[key] = known
        return known[1]


def stamp_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
