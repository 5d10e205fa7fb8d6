"""What a worksheet's XML says about its cells besides their values (ECMA-376, part 1, section 18).

Calamine gives only values, and openpyxl cannot open every workbook that Excel can.
"""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, iterparse

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}


@dataclass
class Markup:
    """Rows are numbered from 1, and columns from 0."""

    hidden: set[int] = field(default_factory=set)
    percentages: set[int] = field(default_factory=set)
    """The columns that show a number as a hundred times what it is."""
    padded: dict[tuple[int, int], int] = field(default_factory=dict)
    """A cell shows this many digits, if it adds leading zeros, as for ids."""
    uncalculated: dict[int, list[int]] = field(default_factory=dict)
    """By column, the rows whose formulas have no true result."""


def read_markup(path: Path, title: str, header_row: int, positions: Collection[int]) -> Markup:
    """Read the markup of the rows under the header, in the columns at `positions`."""
    markup = Markup()
    results = defaultdict[int, dict[int, str | None]](dict)
    with zipfile.ZipFile(path) as archive:
        book, formats, part = _parts(archive, title)
        number = 0
        wanted = set(positions)
        for _, row in iterparse(archive.open(part)):
            if row.tag.rpartition("}")[2] != "row":
                continue
            number = int(row.get("r", number + 1))
            position = -1
            if row.get("hidden") in ("1", "true"):
                markup.hidden.add(number)
            for cell in row if number > header_row else ():
                letters = cell.get("r", "").rstrip("0123456789")
                position = _position(letters) if letters else position + 1
                if position not in wanted or not len(cell):
                    continue
                if len(cell) > 1 or cell[0].tag.endswith("}f"):
                    result = cell.findtext("{*}v")
                    results[position][number] = result or ("" if cell.get("t") == "str" else None)
                shown = formats.get(cell.get("s", "0"), "") if cell.get("t", "n") == "n" else ""
                if "%" in shown:
                    markup.percentages.add(position)
                elif shown.startswith("00") and not shown.strip("0") and cell.findtext("{*}v"):
                    markup.padded[number, position] = len(shown)
            row.clear()
    # A library that cannot calculate stores 0, and asks the spreadsheet to calculate on opening.
    stale = any(
        setting.get("fullCalcOnLoad") in ("1", "true") for setting in book.iterfind("{*}calcPr")
    )
    for position, by_row in results.items():
        untrue = {None, "0"} if stale and set(by_row.values()) <= {None, "0"} else {None}
        markup.uncalculated[position] = [row for row, result in by_row.items() if result in untrue]
    return markup


def _parts(archive: zipfile.ZipFile, title: str) -> tuple[Element, dict[str, str], str]:
    """Give the workbook, each style's number format without literal text, and the sheet's file."""
    book = fromstring(archive.read("xl/workbook.xml"))
    links = {
        link.get("Id"): link for link in fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    }
    (sheet,) = (entry for entry in book.iterfind("{*}sheets/*") if entry.get("name") == title)
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    has_styles = "xl/styles.xml" in archive.namelist()
    styles = fromstring(archive.read("xl/styles.xml")) if has_styles else Element("")
    codes = _BUILT_IN_FORMATS | {
        entry.get("numFmtId", ""): re.sub(r'"[^"]*"|[\\_*].', " ", entry.get("formatCode", ""))
        for entry in styles.iterfind("{*}numFmts/*")
    }
    kinds = enumerate(styles.iterfind("{*}cellXfs/*"))
    formats = {str(index): codes.get(style.get("numFmtId", ""), "") for index, style in kinds}
    return book, formats, posixpath.join("xl", links[link].attrib["Target"]).lstrip("/")


@cache
def _position(letters: str) -> int:
    """Give a column's position from its letters, so that A is 0 and AA is 26."""
    digits = [ord(letter) - ord("A") + 1 for letter in reversed(letters)]
    return sum(digit * 26**power for power, digit in enumerate(digits)) - 1
