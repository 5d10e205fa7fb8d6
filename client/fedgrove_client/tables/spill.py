"""Arrays too large for memory, as read-only maps of a temporary file.

The file has no name, or on Windows is marked for deletion, so no way of ending leaves it behind.
A map is an ordinary array. Code that walks one calls `release` as it goes, to stay small.
"""

import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError

MEMORY_BYTES = 2**26
"""A larger array goes to a file."""
BATCH_ROWS = 2**15

_folder: Path | None = None
_maps = weakref.WeakValueDictionary[int, mmap.mmap]()


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    """Use this folder, and not the system's temporary one."""
    global _folder
    earlier = _folder
    _folder = folder
    try:
        yield
    finally:
        _folder = earlier


def batches(rows: int) -> list[slice]:
    """Cut so many rows into batches, of which there is at least one."""
    return [slice(start, start + BATCH_ROWS) for start in range(0, rows or 1, BATCH_ROWS)]


def stack(columns: Iterable[Floats], rows: int, width: int) -> Floats:
    """Stack columns as rows × `width`. Each is contiguous, since all the work goes by column."""
    if 8 * rows * width <= MEMORY_BYTES:
        stacked = np.empty((width, rows))
        for place, column in zip(stacked, columns, strict=True):
            place[:] = column
        return stacked.T
    with _scratch() as (file, mapped):
        for column in columns:
            file.write(np.ascontiguousarray(column, float).data)
            release()
        return np.frombuffer(mapped()).reshape(width, rows).T


def columns(block: Floats) -> Iterator[Floats]:
    """Give a block's columns one at a time, and release the pages of each."""
    for column in block.T:
        yield column
        release()


def take(block: Floats, rows: NDArray[Any] | slice) -> Floats:
    """Give the rows at some positions, or under a mask."""
    if isinstance(rows, slice):
        return block[rows]
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return stack((column[rows] for column in columns(block)), len(rows), block.shape[1])


def gather(parts: Iterable[Any], schema: Any) -> Any:
    """Join record batches or tables into one Arrow table, in a file if it is large."""
    tables = _in_lots(parts, schema)
    if (first := next(tables)).nbytes <= MEMORY_BYTES:
        return first
    with _scratch() as (file, mapped):
        with pa.ipc.new_stream(file, schema) as writer, ThreadPoolExecutor(1) as scribe:

            def write(table: Any) -> None:
                writer.write_table(table.combine_chunks())
                release()

            # Each lot is written while the next is made.
            writing = scribe.submit(write, first)
            del first
            for table in tables:
                writing.result()
                writing = scribe.submit(write, table)
            writing.result()
        return pa.ipc.open_stream(pa.py_buffer(mapped())).read_all()


def gather_text(parts: Iterable[Any]) -> Any:
    """Join parts into one column of text, in a file if it is large."""
    schema = pa.schema([("text", pa.large_string())])
    tables = (pa.table([part.cast(pa.large_string())], schema=schema) for part in parts)
    return gather(tables, schema)[0]


def release() -> None:
    """Give back the pages that have been read. Any that is needed again is read again."""
    if sys.platform != "win32":  # which takes them back only when memory runs short
        for reference in _maps.valuerefs():
            if (pages := reference()) is not None:
                pages.madvise(mmap.MADV_DONTNEED)


def _in_lots(parts: Iterable[Any], schema: Any) -> Iterator[Any]:
    """Join parts into tables just over `MEMORY_BYTES`, so that a column lies in long runs."""
    lot = list[Any]()
    size = 0
    for part in parts:
        lot += part.to_batches() if isinstance(part, pa.Table) else [part]
        if (size := size + part.nbytes) > MEMORY_BYTES:
            yield pa.Table.from_batches(lot, schema)
            lot = []
            size = 0
    yield pa.Table.from_batches(lot, schema)


@contextmanager
def _scratch() -> Iterator[tuple[IO[bytes], Callable[[], mmap.mmap]]]:
    """Give a file to write, and a call that maps it. It lasts as long as the map."""

    def mapped() -> mmap.mmap:
        file.flush()
        pa.default_memory_pool().release_unused()  # or NumPy could not have what Arrow has freed
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _maps[id(pages)] = pages
        return pages

    try:
        with tempfile.TemporaryFile(dir=_folder) as file:
            yield file, mapped
    except OSError as error:
        if error.errno is None:  # Arrow's, about the table that it is reading
            raise
        raise UserError(
            f"A table this large needs a scratch file in {_folder or tempfile.gettempdir()}, and "
            f"that failed: {error.strerror}."
        ) from None
