"""Excel workbooks."""

import zipfile
from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from fedgrove_client.tables.cells import text_of
from fedgrove_client.tables.findings import UnreadableError, quoted, some
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers.workbook_markup import read_markup
from fedgrove_client.tables.sheet import (
    HEADER_WITHIN,
    Sheet,
    Wanted,
    about_rows_above,
    find_header,
    has_decimal_commas,
    named_width,
    rows_sheet,
    unsure_header_row,
    wanted_positions,
)

_NO_RESULT = (
    "a formula has no saved result. Recalculate the workbook in a spreadsheet, and save it."
)
_MERGED = "the cell is merged with another, and so holds nothing. Unmerge it and fill it in."


def read_workbook(path: Path, wanted: Wanted, mapping: SiteMapping) -> Sheet:
    try:
        with CalamineWorkbook.from_path(path) as book:
            worksheet, header_row, warnings = _choose_sheet(book, wanted, mapping.sheet)
        rows = _texts(worksheet)
        header = rows[header_row - 1]
        header = header[: named_width(header)]  # each row comes as wide as the widest
        markup = read_markup(path, worksheet.name, header_row, wanted_positions(header, wanted))
    except (CalamineError, zipfile.BadZipFile, KeyError, ValueError, ParseError) as error:
        raise UnreadableError(
            f"it is not an Excel workbook, or it is damaged or protected by a password ({error})."
        ) from None
    for (number, position), digits in markup.padded.items():
        if rows[number - 1][position].isdigit():
            rows[number - 1][position] = rows[number - 1][position].zfill(digits)
    sheet = rows_sheet(header, enumerate(rows[header_row:], header_row + 1), wanted)

    numbers = sheet.row_numbers.tolist()
    covered: dict[int, list[int]] = {position: [] for position in sheet.columns}
    for (top, left), (bottom, right) in worksheet.merged_cell_ranges:
        within = numbers[bisect_left(numbers, top + 1) : bisect_right(numbers, bottom + 1)]
        for position in covered.keys() & range(left, right + 1):
            covered[position] += [row for row in within if (row - 1, position) != (top, left)]
    for message, places in ((_NO_RESULT, markup.uncalculated), (_MERGED, covered)):
        sheet.faults += [(message, position, at) for position, at in places.items() if at]
    sheet.decimal_commas = has_decimal_commas(rows[header_row:][: 2 * HEADER_WITHIN])
    sheet.unsure_header_row = unsure_header_row(rows[: header_row - 1], header)
    sheet.warnings = warnings + about_rows_above(rows[: header_row - 1], header)
    if hidden := sorted(markup.hidden.intersection(numbers)):
        sheet.warnings.append(f"hidden rows are read like the others: {some(hidden, 5)}.")
    if percentages := [quoted(header[position]) for position in sorted(markup.percentages)]:
        sheet.warnings.append(
            f"cells shown as percentages are read as stored, 45% as 0.45, in {some(percentages)}. "
            "If the study expects 45, convert them under [units] in the mapping."
        )
    return sheet


def _texts(worksheet: Any, limit: int | None = None) -> list[list[str]]:
    """Give the cells from A1 on. An error such as #DIV/0! stays as text, and so is no blank."""
    rows = worksheet.to_python(skip_empty_area=False, nrows=limit, preserve_errors=True)
    return [
        [cell.value if isinstance(cell, CellError) else text_of(cell) or "" for cell in row]
        for row in rows
    ]


def _choose_sheet(book: Any, wanted: Wanted, chosen: str | None) -> tuple[Any, int, list[str]]:
    """Give the sheet that holds the records, its header's row, and any warnings.

    Of the visible sheets with a complete header, it is the one whose header names most columns.
    """
    if chosen is not None and chosen not in book.sheet_names:
        titles = some([*map(quoted, book.sheet_names)])
        raise UnreadableError(f"it has no sheet {chosen!r}, only {titles}.")
    hidden = [
        sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible
    ]
    visible = [title for title in book.sheet_names if title not in hidden]
    sheets = {}
    headers = {}
    for title in visible if chosen is None else [chosen]:
        sheets[title] = book.get_sheet_by_name(title, load_merged_cells=True)
        if any(map(any, rows := _texts(sheets[title], HEADER_WITHIN))):
            headers[title] = find_header(rows, wanted)
    complete = [title for title, header in headers.items() if header.is_complete]
    named = {title: header.named for title, header in headers.items()}
    most = max((named[title] for title in complete or named), default=0)
    best = [title for title in complete or named if named[title] == most]
    if hidden and chosen is None and not (most if wanted else best):
        raise UnreadableError(
            "no visible sheet has the records. To read a hidden one, name it in the mapping, "
            f'such as sheet = "{hidden[0]}".'
        )
    if not best:
        raise UnreadableError("it is empty.")
    if len(best) > 1:
        raise UnreadableError(
            f"the records could be on any of the sheets {some([*map(quoted, best)])}. Keep one, "
            f'or name it in the mapping, such as sheet = "{best[0]}".'
        )
    others = [quoted(title) for title in named if title != best[0] and named[title] > most / 2]
    warnings = [f"the sheet {best[0]!r} is read, and not {some(others)}."] if others else []
    return sheets[best[0]], headers[best[0]].position + 1, warnings
