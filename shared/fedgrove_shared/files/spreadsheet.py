"""Writing result tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.csv
from numpy.typing import NDArray

from fedgrove_shared.files.storage import atomic_file, write_atomically

Columns = Mapping[str, Sequence[Any] | NDArray[Any]]

# Apostrophes may lead the match, so that `=x` and `'=x` stay two different ids.
_FORMULA = r"^'*(\s*[=@+-]|[\t\r\n])"
_HARMLESS = r"^[+-](\d+\.?\d*|\.\d+)?$"


def write_csv(path: Path, columns: Columns) -> None:
    write_atomically(path, csv_bytes(columns))


def write_pieces(path: Path, pieces: Iterable[bytes]) -> None:
    with atomic_file(path) as file:
        file.writelines(pieces)


def write_table(path: Path, table: Sequence[Mapping[str, Any]]) -> None:
    """Write rows that all have the same keys."""
    write_csv(path, {key: [row[key] for row in table] for key in table[0]})


def csv_bytes(columns: Columns, *, header: bool = True) -> bytes:
    """Numbers keep full precision. Text that a spreadsheet would run gets a leading apostrophe."""
    arrays = [_as_text(pyarrow.array(column, from_pandas=True)) for column in columns.values()]
    names = [*map(as_text, columns)]
    content = pyarrow.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=header)
    pyarrow.csv.write_csv(pyarrow.table(arrays, names), content, options)
    return bytes(content.getvalue())


@lru_cache(maxsize=4096)
def as_text(text: str) -> str:
    """Return one cell that a spreadsheet will not run."""
    return "'" + text if re.match(_FORMULA, text) and not re.match(_HARMLESS, text) else text


def _as_text(array: Any) -> Any:
    if array.type not in (pyarrow.string(), pyarrow.large_string()):
        return array
    compute = pyarrow.compute
    formula = compute.match_substring_regex(array, _FORMULA)
    if not compute.any(formula).as_py():
        return array
    formula = compute.and_not(formula, compute.match_substring_regex(array, _HARMLESS))
    return compute.if_else(formula, compute.utf8_replace_slice(array, 0, 0, "'"), array)
