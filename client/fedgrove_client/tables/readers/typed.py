"""Tables whose columns have types: DataFrames, and Parquet, SAS, SPSS and Stata files."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column, blank_rows, from_objects, text_of
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.sheet import (
    Sheet,
    Wanted,
    refuse_if_too_large,
    wanted_positions,
)
from fedgrove_shared.spelling import fold_name

STATISTICAL_READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
}
_IMPOSSIBLE_DATE = "it has a date that no calendar has. Correct it, or empty its cell."


def frame_sheet(table: pd.DataFrame, wanted: Wanted) -> Sheet:
    """Take every row for a record, even an empty one, so that results line up with the frame."""
    refuse_if_too_large(rows=len(table))
    indexes = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(indexes) if indexes else table
    header = [str(name) for name in table.columns]
    positions = wanted_positions(header, wanted)
    columns = {i: _to_arrow(table.iloc[:, i]) for i in positions}
    return Sheet(header, columns, np.arange(1, len(table) + 1))


def read_parquet(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    return _without_blank_records(partial(_parquet_sheet, path), wanted)


def read_statistical(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    return _without_blank_records(partial(_statistical_sheet, path, mapping), wanted)


def _without_blank_records(read: Callable[[Wanted], Sheet], wanted: Wanted) -> Sheet:
    """Leave out the records that are blank in every column, wanted or not.

    A SAS transport file cannot tell those at its end from padding, so if they were rows, they would
    count only when someone follows them.
    """
    sheet = read(wanted)
    blank = blank_rows(sheet.columns.values(), len(sheet))
    if len(blank) and len(sheet.columns) < len(sheet.header):
        blank = blank_rows(read(None).columns.values(), len(sheet))
    return sheet.without(blank)


def _parquet_sheet(path: Path, wanted: Wanted) -> Sheet:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            refuse_if_too_large(rows=file.metadata.num_rows)
            header = file.schema_arrow.names
            positions = wanted_positions(header, wanted)
            schema = pa.schema(
                [file.schema_arrow.field(header[position]) for position in positions]
            )
            batches = file.iter_batches(columns=schema.names)
            table = spill.gather((batch.select(schema.names) for batch in batches), schema)
        columns = {position: table[header[position]] for position in positions}
    except (pa.ArrowException, OSError, KeyError):
        raise UnreadableError("it is not a Parquet file, or it is damaged.") from None
    return Sheet(header, columns, np.arange(1, len(table) + 1))


def _statistical_sheet(path: Path, mapping: SiteMapping, wanted: Wanted) -> Sheet:
    import pyreadstat

    # The library knows Python's canonical name for an encoding, and not its aliases.
    encoding = mapping.encoding and codecs.lookup(mapping.encoding).name.removesuffix("-sig")
    read = partial(
        getattr(pyreadstat, STATISTICAL_READERS[path.suffix.lower()]), path, encoding=encoding
    )
    try:
        _, about = read(metadataonly=True)
        refuse_if_too_large(rows=about.number_rows or 0)
        header = about.column_names
        names = {position: header[position] for position in wanted_positions(header, wanted)}
        table, about, impossible = _read_with_dates(read, [*names.values()])
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise UnreadableError(
            f"it cannot be read as a {path.suffix} file ({error}). If its text is in an encoding "
            'that it does not state, name that in the mapping, such as encoding = "latin1".'
        ) from None
    refuse_if_too_large(rows=len(table))
    single = [name for name in table if about.readstat_variable_types[name] == "float"]
    table = table.astype(dict.fromkeys(table[single].select_dtypes("number"), np.float32))
    columns = {position: _to_arrow(table[name]) for position, name in names.items()}
    labels = {
        header.index(name): {str(text_of(code)): label.strip() for code, label in labels.items()}
        for name, labels in about.variable_value_labels.items()
    }
    titles = {
        header.index(name): title for name, title in about.column_names_to_labels.items() if title
    }
    sheet = Sheet(header, columns, np.arange(1, len(table) + 1), labels, titles)
    # This must stop the reading, or one person's cell would change everyone's.
    used = [name for name in impossible if wanted is not None and fold_name(name) in wanted]
    sheet.faults += [(_IMPOSSIBLE_DATE, header.index(name), []) for name in used]
    return sheet


def _read_with_dates(read: Callable[..., Any], names: list[str]) -> tuple[Any, Any, list[str]]:
    """Give the frame, its metadata, and the columns that hold a date that no calendar has.

    The library converts all of a column's dates or none, so such a column is left as numbers.
    """
    with suppress(OverflowError, ValueError):
        table, about = read(usecols=names)
        return table, about, []
    table, about = read(usecols=names, disable_datetime_conversion=True)
    impossible = []
    for name in names:
        try:
            table[name] = read(usecols=[name])[0][name]
        except (OverflowError, ValueError):
            impossible.append(name)
    return table, about, impossible


def _to_arrow(series: pd.Series) -> Column:
    series = series.astype(np.float32) if series.dtype == np.float16 else series
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        cells = zip(series, series.isna(), strict=True)
        column = from_objects(None if blank else cell for cell, blank in cells)
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
