"""CSV and TSV files, compressed or not.

Arrow reads a file in which each line is a full row. The `csv` module, which is slower, reads the
rest, since it can number rows of any length.
"""

import csv
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, islice, starmap, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import blank_rows
from fedgrove_client.tables.findings import UnreadableError, some
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.sheet import (
    HEADER_WITHIN,
    Sheet,
    Wanted,
    about_rows_above,
    find_header,
    has_decimal_commas,
    refuse_if_too_large,
    rows_sheet,
    wanted_positions,
)
from fedgrove_shared.limits import MAX_LINE_BYTES

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DELIMITERS = ",;\t|"
BLOCK_BYTES, LOT_BYTES = 1 << 20, 1 << 23

_SWALLOWED = (
    'a cell opens with a quotation mark (") and so joins {:,} lines, which look like several '
    "records. Remove that mark, or if the cell is right, its line breaks."
)

# Under the wrong delimiter, all that `_first_lines` gives can be one cell.
csv.field_size_limit(2 * MAX_LINE_BYTES)

_Source = Callable[[], Any]
"""Opens the text as a stream of UTF-8."""


class _Layout(NamedTuple):
    fit: tuple[int, int, int, int]
    """Wanted columns in the header, how early it names them, rows as wide as it, and its width."""
    delimiter: str
    above: list[list[str]]
    header: list[str]
    first_records: list[list[str]]
    header_lines: int
    """Lines up to the header's end, which are more than rows if a cell holds a line break."""


def read_delimited(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    try:
        source = _source(path, mapping.encoding)
        _refuse_if_too_long(source)
        start = _first_lines(source)
        layout = max((_layout(start, it, wanted) for it in DELIMITERS), key=lambda it: it.fit)
        if not "".join(layout.header).strip():
            raise UnreadableError("it is empty.")
        sheet = _read_lines(source, layout, wanted) or _read_rows(source, layout, wanted)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UnreadableError(f"it cannot be unpacked ({error}).") from None
    except UnicodeError:
        raise UnreadableError(
            f"it is not {mapping.encoding or 'UTF-8'} text. Save it as UTF-8 (in Excel, "
            f'"CSV UTF-8"), or name its encoding in the mapping, such as encoding = "cp1252".'
        ) from None
    sheet.semicolons = layout.delimiter == ";"
    sheet.decimal_commas = sheet.semicolons or has_decimal_commas(layout.first_records)
    sheet.warnings += about_rows_above(layout.above, layout.header)
    return sheet


def _source(path: Path, encoding: str | None) -> _Source:
    suffix = path.suffix.lower()
    source = partial(pa.input_stream, path, COMPRESSIONS.get(suffix))
    if suffix == ".zip":
        source = partial(_unzipped, path)
    if encoding is None:
        return source
    return lambda: pa.transcoding_input_stream(source(), encoding, "utf-8")


def _unzipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        names = [it for it in archive.namelist() if not re.search(r"(^|/)\.|/$", it)]
        if len(names) != 1 or not names[0].lower().endswith(TEXT_SUFFIXES):
            raise UnreadableError("an archive must hold one CSV file alone. Unpack it.")
        try:
            return pa.PythonFile(archive.open(names[0]), "r")
        except RuntimeError as error:  # it has a password, or a rare compression
            raise zipfile.BadZipFile(error) from None


def _text(source: _Source) -> io.TextIOWrapper:
    return io.TextIOWrapper(source(), "utf-8-sig", newline="")


def _refuse_if_too_long(source: _Source) -> None:
    """A pass that keeps nothing, since a small archive can unpack to more than memory holds."""
    lines = 0
    unfinished = 0  # bytes since the last line's end
    with source() as file:
        while block := file.read(min(BLOCK_BYTES, MAX_LINE_BYTES)):
            ending = "\n" if b"\n" in block else "\r"
            first_end = block.find(ord(ending))
            unfinished += len(block) if first_end < 0 else first_end
            if unfinished > MAX_LINE_BYTES:
                raise UnreadableError(
                    f"it has a line of more than {MAX_LINE_BYTES:,} bytes, which is the limit. "
                    "Save it with a line for each record, and without any very long text.",
                    [lines + 1],
                )
            if first_end >= 0:
                lines += _count(block, ending)
                unfinished = len(block) - block.rfind(ord(ending)) - 1
            refuse_if_too_large(rows=lines - HEADER_WITHIN)


def _first_lines(source: _Source) -> list[str]:
    """Enough to find the header and the delimiter: fewer where the lines are very long."""
    lines: list[str] = []
    with _text(source) as file:
        for line in islice(file, 2 * HEADER_WITHIN):
            lines.append(line)
            if sum(map(len, lines)) >= MAX_LINE_BYTES:
                break
    return lines


def _layout(lines: list[str], delimiter: str, wanted: Wanted) -> _Layout:
    reader = csv.reader(lines or [""], delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    position, named = find_header(rows[:HEADER_WITHIN], wanted)
    header, records = rows[position], [it for it in rows[position + 1 :] if "".join(it).strip()]
    # Some programs end the header with a delimiter, and some end every other row with one.
    if len(widths := {len(row) for row in records}) == 1:
        (width,) = widths
        if not "".join(header[width:] + records[0][len(header) :]).strip():
            header = (header + [""] * width)[:width]
    earliness = -position if named else 0
    fit = (named, earliness, sum(len(row) == len(header) > 1 for row in records), len(header))
    return _Layout(fit, delimiter, [*rows[:position]], header, records, ends[position])


def _read_lines(source: _Source, layout: _Layout, wanted: Wanted) -> Sheet | None:
    """None unless each line is a row as wide as the header."""
    positions = wanted_positions(layout.header, wanted)
    names = [str(position) for position in range(len(layout.header))]
    schema = pa.schema([(names[position], pa.string()) for position in positions])

    spaced_quote = re.compile(rb'(?:^|[\r\n%b]) +"' % re.escape(layout.delimiter.encode()))

    def parsed(lot: bytes, skipped: int) -> Any:
        # Arrow takes such a quotation mark for text. The two parsers must read each cell alike.
        if b'"' in lot and b' "' in lot and spaced_quote.search(lot):
            raise pa.ArrowInvalid
        table = pyarrow.csv.read_csv(
            pa.BufferReader(lot),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=skipped,
                block_size=max(BLOCK_BYTES, 20_000 * len(names)),
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                include_columns=schema.names,
                column_types=schema,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not lot.isascii(),
            ),
        )
        # Arrow lets a quotation mark that is never closed swallow the rows after it.
        if b'"' in lot:
            lines = _count(lot, "\n") + (not lot.endswith(b"\n"))
            if _count(lot, '"') % 2 or lines != skipped + len(table):
                raise pa.ArrowInvalid
        return table

    try:
        table = spill.gather(starmap(parsed, _lots(source, layout.header_lines)), schema)
    except pa.ArrowInvalid:
        return None
    numbers = np.arange(len(table)) + len(layout.above) + 2
    sheet = Sheet(layout.header, dict(zip(positions, table.columns, strict=True)), numbers)
    blank = blank_rows(table.columns, len(table))
    if len(blank) and len(positions) < len(names):  # a cell in any other column makes a record
        with _text(source) as file:
            chosen = np.bincount(blank + layout.header_lines).tolist()
            rest = [
                it.replace(layout.delimiter, "").replace('"', "") for it in compress(file, chosen)
            ]
        blank = blank[[not line.strip() for line in rest]]
    refuse_if_too_large(rows=len(table) - len(blank))
    return sheet.without(blank)


def _lots(source: _Source, header_lines: int) -> Iterator[tuple[bytes, int]]:
    """Runs of whole lines, each with the number that are not records.

    Arrow parses one on every core, which its own streaming reader does not do.
    """
    with io.BufferedReader(source()) as file:
        header = b"".join(islice(file, header_lines))
        yield header + file.read(LOT_BYTES) + file.readline(), header_lines
        while lot := file.read(LOT_BYTES):
            yield lot + file.readline(), 0


def _count(content: bytes, letter: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(letter)))


def _hold_several_records(lines: list[str], layout: _Layout) -> bool:
    """Whether two or more of a row's lines are wide enough to be rows of their own."""
    last_named = max(i for i, title in enumerate(layout.header) if title.strip())
    least = max(last_named, 1)
    return sum(line.count(layout.delimiter) >= least for line in lines) > 1


def _read_rows(source: _Source, layout: _Layout, wanted: Wanted) -> Sheet:
    width, ragged = len(layout.header), defaultdict[int, list[int]](list)

    def rows(file: io.TextIOWrapper) -> Iterator[tuple[int, list[str]]]:
        lines, copies = tee(islice(file, layout.header_lines, None))
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        number, lines_read = len(layout.above) + 1, 0
        try:
            for row in reader:
                number += 1
                own_lines = [*islice(copies, reader.line_num - lines_read)]
                lines_read = reader.line_num
                if len(own_lines) > 1 and _hold_several_records(own_lines, layout):
                    raise UnreadableError(_SWALLOWED.format(len(own_lines)), [number])
                if len(row) != width and "".join(row).strip():
                    ragged[len(row)].append(number)
                if len(row) <= width:
                    yield number, row + [""] * (width - len(row))
        except csv.Error:
            message = 'a cell opens with a quotation mark (") and does not close with one.'
            raise UnreadableError(message, [number + 1]) from None

    with _text(source) as file:
        sheet = rows_sheet(layout.header, rows(file), wanted)
    named = max(i for i, title in enumerate(layout.header) if title.strip()) + 1
    needed = min(max(sheet.columns) + 1, named)
    short = sorted(number for cells in ragged if cells < named for number in ragged[cells])
    for cells, numbers in ragged.items():
        counted = f"{cells} cell{'s' * (cells != 1)} under a header of {width}."
        if cells > width:
            advice = f"Put quotation marks round any cell that holds {layout.delimiter!r}."
            sheet.faults.append((f"{counted} {advice}", None, numbers))
        # A program that omits blanks at the end does so often. One such row is more likely damage.
        elif cells < needed and 1 in (cells, len(short)):
            advice = "Complete the row, or remove it if it is not a record."
            sheet.faults.append((f"{counted} {advice}", None, numbers))
            sheet = sheet.without(np.flatnonzero(np.isin(sheet.row_numbers, numbers)))
    if short and not sheet.faults:
        sheet.warnings.append(f"the cells missing from the end of rows {some(short, 5)} are blank.")
    return sheet
