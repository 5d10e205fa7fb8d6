"""Writing result tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.csv
from numpy.typing import NDArray

from fedgrove_shared.storage import write_atomically

_FORMULA = r"^([=@\t\r]|[+-].*[^0-9.eE+-])"


def write_csv(path: Path, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> None:
    """Numbers keep full precision. Text that a spreadsheet would run gets a leading apostrophe."""
    arrays = [pyarrow.array(column, from_pandas=True) for column in columns.values()]
    names = _as_text(pyarrow.array(list(columns), pyarrow.string())).to_pylist()
    content = pyarrow.BufferOutputStream()
    pyarrow.csv.write_csv(pyarrow.table([_as_text(array) for array in arrays], names), content)
    write_atomically(path, content.getvalue().to_pybytes())


def _as_text(array: Any) -> Any:
    if array.type not in (pyarrow.string(), pyarrow.large_string()):
        return array
    return pyarrow.compute.replace_substring_regex(array, "(?s)" + _FORMULA, r"'\1")
