"""CSV and TSV files, compressed or not.

The header alone gives the delimiter, and each record's own text gives its cells. Arrow reads a file
in which each line is a full row of plainly quoted cells. The `csv` module, which is slower, reads
the rest, since it can number rows of any length. Any one record can decide between the two, so
Arrow is given only text that both read alike.

Two stray quotation marks join the rows between them into one cell, and the text cannot tell that
from a note of several lines. So the sheet lists each row that has such a cell, and approval refuses
them unless the mapping's `multiline_cells` vouches for them.
"""

import codecs
import csv
import io
import re
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import compress, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import blank_rows
from fedgrove_client.tables.findings import UnreadableError, some
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.sheet import (
    HEADER_WITHIN,
    HeaderRow,
    Sheet,
    Wanted,
    about_rows_above,
    find_header,
    has_decimal_commas,
    named_width,
    refuse_if_too_large,
    rows_sheet,
    unsure_header_row,
    wanted_positions,
)
from fedgrove_shared.limits import MAX_LINE_BYTES

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DELIMITERS = ",;\t|"
BLOCK_BYTES = 1 << 20
LOT_BYTES = 1 << 23

_SWALLOWED = (
    'a cell opens with a quotation mark (") and so joins {:,} lines, which look like several '
    "records. Remove that mark, or if the cell is right, put multiline_cells = true in the "
    "mapping."
)
_UNCLOSED = 'a cell opens with a quotation mark (") and does not close with one.'

# Under the wrong delimiter, all that `_first_lines` gives can be one cell.
csv.field_size_limit(2 * MAX_LINE_BYTES)

_Source = Callable[[], Any]
"""Opens the text as a stream of UTF-8."""


class _Layout(NamedTuple):
    """The start of a file, as one delimiter parts it."""

    delimiter: str
    header_row: HeaderRow
    above: list[list[str]]
    header: list[str]
    header_lines: list[str]
    """The lines up to the header's end, which are more than rows if a cell holds a line break."""
    lines_above: int
    first_records: list[list[str]]

    @property
    def rank(self) -> tuple[int, ...]:
        """Rank highest the complete header that ends first, whatever the records hold."""
        position, is_complete, named = self.header_row
        width = len(self.header)
        if is_complete:
            return 1, -len(self.header_lines), named, width
        full_rows = sum(len(row) >= width > 1 for row in self.first_records)
        return 0, named, -position if named else 0, full_rows, width


def read_delimited(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    try:
        source = _source(path, mapping.encoding)
        _refuse_if_too_long(source)
        start = _first_lines(source)
        layouts = (_layout(start, delimiter, wanted) for delimiter in DELIMITERS)
        layout = max(layouts, key=lambda layout: layout.rank)
        if _is_blank(layout.header):
            raise UnreadableError("it is empty.")
        multiline_headers = _multiline_headers(layout, mapping)
        sheet = _read_lines(source, layout, wanted) or _read_rows(source, layout, wanted, mapping)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UnreadableError(f"it cannot be unpacked ({error}).") from None
    except UnicodeError:
        raise UnreadableError(
            f"it is not {mapping.encoding or 'UTF-8'} text. Save it as UTF-8 (in Excel, "
            '"CSV UTF-8"), or name its encoding in the mapping: encoding = "cp1252" for Excel\'s '
            'plain CSV in Western languages, or encoding = "utf-16" for its "Unicode Text".'
        ) from None
    sheet.multiline_rows = multiline_headers + sheet.multiline_rows
    sheet.semicolons = layout.delimiter == ";"
    sheet.decimal_commas = sheet.semicolons or has_decimal_commas(layout.first_records)
    sheet.unsure_header_row = unsure_header_row(layout.above, layout.header)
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
        names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
        if len(names) != 1 or not names[0].lower().endswith(TEXT_SUFFIXES):
            raise UnreadableError("an archive must hold one CSV file alone. Unpack it.")
        try:
            return pa.PythonFile(archive.open(names[0]), "r")
        except RuntimeError as error:  # it has a password, or a rare compression
            raise zipfile.BadZipFile(error) from None


def _text(source: _Source) -> io.TextIOWrapper:
    return io.TextIOWrapper(source(), "utf-8-sig", newline="")


def _refuse_if_too_long(source: _Source) -> None:
    """Check the limits in a pass that keeps nothing, since an archive can outgrow memory."""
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
    """Give enough lines to find the header, or fewer where they are very long."""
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
    header_row = find_header(rows[:HEADER_WITHIN], wanted)
    position = header_row.position
    records = [row for row in rows[position + 1 :] if not _is_blank(row)]
    above = list(rows[:position])
    header_lines = lines[: ends[position]]
    lines_above = ends[position - 1] if above else 0
    return _Layout(delimiter, header_row, above, rows[position], header_lines, lines_above, records)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _read_lines(source: _Source, layout: _Layout, wanted: Wanted) -> Sheet | None:
    """Read with Arrow, or give None unless the lines are full rows, all of one width.

    That width may differ from the header's by blank cells, as when only one ends with a delimiter.
    """
    positions = wanted_positions(layout.header, wanted)
    first_width = len(layout.first_records[0]) if layout.first_records else 0
    refuse_if_too_large(columns=first_width)
    width = max(first_width, named_width(layout.header), positions[-1] + 1)
    names = [str(position) for position in range(width)]
    surplus = names[len(layout.header) :]
    kept = [names[position] for position in positions]
    schema = pa.schema([(name, pa.string()) for name in kept + surplus])
    ends = rf"\r\n{layout.delimiter}"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{ends}]*)'
    plainly_quoted = f"^{cell}(?:[{ends}]{cell})*$"

    def parsed(lot: bytes) -> Any:
        if b'"' in lot and not pc.match_substring_regex(pa.scalar(lot), plainly_quoted).as_py():
            raise pa.ArrowInvalid
        return pyarrow.csv.read_csv(
            pa.BufferReader(lot),
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=1, block_size=max(BLOCK_BYTES, 20_000 * len(names))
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

    try:
        table = spill.gather(map(parsed, _lots(source, layout)), schema)
    except pa.ArrowInvalid:
        return None
    if any(table[name].null_count < len(table) for name in surplus):
        return None
    table = table.select(kept)
    numbers = np.arange(len(table)) + len(layout.above) + 2
    sheet = Sheet(layout.header, dict(zip(positions, table.columns, strict=True)), numbers)
    blank = blank_rows(table.columns, len(table))
    if len(blank) and len(positions) < len(names):  # a cell in any other column makes a record
        with _text(source) as file:
            lines = compress(file, np.bincount(blank + len(layout.header_lines)).tolist())
            blank = blank[[*map(_is_blank, csv.reader(lines, delimiter=layout.delimiter))]]
    refuse_if_too_large(rows=len(table) - len(blank))
    return sheet.without(blank)


def _lots(source: _Source, layout: _Layout) -> Iterator[bytes]:
    """Give the records in runs of whole lines, each of which Arrow can parse on every core.

    A run starts with an empty line, since Arrow would drop a byte-order mark from its first cell.
    """
    with io.BufferedReader(source()) as file:
        if file.peek().startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        file.read(len("".join(layout.header_lines).encode()))
        while lot := file.read(LOT_BYTES):
            yield b"".join([b"\n", lot, file.readline()])


def _count(content: bytes, letter: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(letter)))


def _read_rows(source: _Source, layout: _Layout, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    """Read with the `csv` module. A row's cells are padded or cut to the header's width."""
    width = len(layout.header)
    numbers_by_width = defaultdict[int, "array[int]"](partial(array, "q"))
    overfilled = set[int]()
    multiline_rows = []

    def padded_rows(file: io.TextIOWrapper) -> Iterator[tuple[int, list[str]]]:
        lines = islice(file, len(layout.header_lines), None)
        for number, row, row_lines in _numbered_rows(lines, len(layout.above) + 2, layout):
            if len(row_lines) > 1:
                _refuse_stray_marks(row_lines, number, layout, mapping)
                multiline_rows.append(number)
            if _is_blank(row):
                continue
            numbers_by_width[len(row)].append(number)
            if not _is_blank(row[width:]):
                overfilled.add(len(row))
            yield number, row[:width] + [""] * (width - len(row))

    with _text(source) as file:
        sheet = rows_sheet(layout.header, padded_rows(file), wanted)
    sheet.multiline_rows = multiline_rows
    return _with_width_faults(sheet, layout, numbers_by_width, overfilled)


def _multiline_headers(layout: _Layout, mapping: SiteMapping) -> list[int]:
    """Give the numbers of the rows of several lines, among the header and any title above it."""
    heading_lines = layout.header_lines[layout.lines_above :]
    if len(heading_lines) > 1:
        for number, _, lines in _numbered_rows(heading_lines, len(layout.above) + 1, layout):
            _refuse_stray_marks(lines, number, layout, mapping)
    rows = enumerate([*layout.above, layout.header], start=1)
    return [number for number, row in rows if re.search(r"[\r\n]", "".join(row))]


def _numbered_rows(
    lines: Iterable[str], first_number: int, layout: _Layout
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Give each row's number, cells and lines, or refuse a quoted cell that does not close."""
    lines, copies = tee(lines)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    number = first_number
    lines_read = 0
    try:
        for row in reader:
            yield number, row, list(islice(copies, reader.line_num - lines_read))
            lines_read = reader.line_num
            number += 1
    except csv.Error:
        raise UnreadableError(_UNCLOSED, [number]) from None


def _refuse_stray_marks(
    lines: list[str], number: int, layout: _Layout, mapping: SiteMapping
) -> None:
    """Refuse a row of several lines if the mapping rules it out, or it is plainly damage."""
    if mapping.multiline_cells is False:
        raise UnreadableError(_UNCLOSED, [number])
    if mapping.multiline_cells is None and _hold_several_records(lines, layout):
        raise UnreadableError(_SWALLOWED.format(len(lines)), [number])


def _hold_several_records(lines: list[str], layout: _Layout) -> bool:
    """Tell whether two or more of a row's lines are wide enough to be rows of their own."""
    least = max(named_width(layout.header) - 1, 1)
    return sum(line.count(layout.delimiter) >= least for line in lines) > 1


def _with_width_faults(
    sheet: Sheet, layout: _Layout, numbers_by_width: dict[int, "array[int]"], overfilled: set[int]
) -> Sheet:
    """Refuse rows whose width looks like damage, and leave their cells unchecked.

    Some programs end every record with a delimiter, and some omit blanks at the end. Either does so
    often, so one such row is more likely damage. `overfilled` holds the widths of the rows that
    have something beyond the header's end.
    """
    width = len(layout.header)
    named = named_width(layout.header)
    needed = min(max(sheet.columns) + 1, named)
    short = sorted(
        number for cells, numbers in numbers_by_width.items() if cells < named for number in numbers
    )
    for cells, numbers in numbers_by_width.items():
        if cells in overfilled or (cells > width and len(numbers_by_width) > 1):
            advice = f"Put quotation marks round any cell that holds {layout.delimiter!r}."
        elif cells < needed and 1 in (cells, len(short)):
            advice = "Complete the row, or remove it if it is not a record."
        else:
            continue
        counted = "1 cell" if cells == 1 else f"{cells} cells"
        sheet.faults.append((f"{counted} under a header of {width}. {advice}", None, [*numbers]))
        sheet = sheet.without(np.flatnonzero(np.isin(sheet.row_numbers, numbers)))
    if short and not sheet.faults:
        sheet.warnings.append(f"the cells missing from the end of rows {some(short, 5)} are blank.")
    return sheet
