"""Columns of any type, seen as text. The work is done once for each distinct value."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgrove_client.tables import spill
from fedgrove_shared.arrays import Flags, Ints

Column: TypeAlias = Any
"""An Arrow array, chunked or not."""

_BYTES = pa.binary(), pa.large_binary(), pa.binary_view()
_MAX_EXACT_INTEGER = 2.0**53
_LEAST_WITHOUT_EXPONENT = 1e-4
"""Python writes smaller numbers with an exponent. A study would spell 0.00005 in full."""


class Distinct(NamedTuple):
    texts: Column
    """Each distinct cell, as `as_text` gives it."""
    positions: NDArray[np.int32]
    """Each row has its cell's position among the texts."""


def distinct(column: Column) -> Distinct:
    column = _without_dictionary(column)
    if pa.types.is_null(column.type) or pa.types.is_nested(column.type) or _holds_bytes(column):
        column = as_text(column)
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return Distinct(as_text(encoded.dictionary), encoded.indices.to_numpy())


def as_text(column: Column) -> Column:
    """Give trimmed text, in which a blank is "" and a whole number has no decimal point."""
    column = _without_dictionary(column)
    if _holds_bytes(column):
        column = from_objects(column.to_pylist())  # a cast would succeed or fail for all cells
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        exact = pc.less(pc.abs(column.cast(pa.float64())), _MAX_EXACT_INTEGER)
        whole = pc.and_(pc.equal(pc.floor(column), column), exact)
        integers = pc.if_else(whole, column, None).cast(pa.int64(), safe=False)
        column = pc.if_else(whole, integers.cast(pa.string()), column.cast(pa.string()))
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = from_objects(column.to_pylist())
    return pc.utf8_trim_whitespace(text.fill_null(""))


def from_objects(cells: Iterable[object]) -> Column:
    """Make a column of text from Python values of mixed types."""
    return pa.array([text_of(cell) for cell in cells], pa.string())


def text_of(cell: object) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER:
        return str(int(cell))
    if isinstance(cell, float | Decimal) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", str(cell)):
        return f"{cell}0"  # so that its point cannot be taken for a thousands mark
    if isinstance(cell, float) and abs(cell) < _LEAST_WITHOUT_EXPONENT:
        return np.format_float_positional(cell)
    if isinstance(cell, bytes):
        text = cell.decode(errors="replace")
        return text if text.isprintable() and "\ufffd" not in text else f"0x{cell.hex()}"
    return None if cell is None else str(cell)


def is_blank(column: Column) -> Flags:
    column = _without_dictionary(column)
    if is_text(column):
        column = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).fill_null(True)
    else:
        column = pc.is_null(column, nan_is_null=True)
    return np.asarray(column, bool)


def blank_rows(columns: Iterable[Column], count: int) -> Ints:
    """Give the positions of the rows that are blank in every column."""
    rows = np.arange(count)
    for column in columns:
        if len(rows):
            rows = rows[is_blank(column if len(rows) == count else column.take(rows))]
            spill.release()
    return rows


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string())


def holds_numbers(column: Column) -> bool:
    """Tell whether a column's type is numeric, so that no cell has a decimal mark of its own."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _holds_bytes(column: Column) -> bool:
    """Tell whether a column's cells are stored as bytes, as UUIDs are too."""
    kind = getattr(column.type, "storage_type", column.type)
    return bool(kind in _BYTES or pa.types.is_fixed_size_binary(kind))


def _without_dictionary(column: Column) -> Column:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
