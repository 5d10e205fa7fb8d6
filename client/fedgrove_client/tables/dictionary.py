"""A REDCap data dictionary, as REDCap gives it or as a spreadsheet has saved it again."""

import csv
import html
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from python_calamine import CalamineError, CalamineWorkbook

from fedgrove_client.tables.cells import text_of
from fedgrove_client.tables.findings import quoted
from fedgrove_shared.errors import UserError
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.spelling import TRUTH_WORDS, fold, fold_name, is_number

_YES_NO = {"0": "No", "1": "Yes"}
_HEADINGS = {
    "name": r"(variable / )?field name",
    "form": r"form name",
    "type": r"field type",
    "label": r"field label",
    "choices": r"(select )?choices\b.*",
    "note": r"field note",
    "validation": r"(text )?validation( type.*)?",
    "minimum": r"(text validation )?min",
    "maximum": r"(text validation )?max",
    "identifier": r"identifier\??",
    "branching": r"branching logic.*",
    "annotation": r"field annotation",
}
"""These match each column's folded heading, both in the download and in the API's metadata."""
_CHOICE_TYPES = ("radio", "dropdown", "select", "checkbox")
_DOWNLOAD_AGAIN = "Download the dictionary from REDCap again, and do not save it in a spreadsheet."


class ExportedField(Schema):
    """One column of an export."""

    label: str
    """Its heading in a labelled export."""
    kind: Literal["binary", "choice", "number", "text", "identifier"]
    choices: dict[str, str]
    """This gives each code's label, in the form's order."""
    limits: tuple[float | None, float | None]
    note: str = added_key("")
    """The hint under a number on its form, which is where REDCap's users put its unit."""
    form: str = added_key("")
    """The instrument that it is on."""
    calculated: bool = added_key(False)
    """Whether REDCap fills it in, which it does even on a form that no one has opened."""
    branching: bool = added_key(False)
    """Whether it has branching logic, which may hide it."""
    damaged: bool = added_key(False)
    """This is set if its choices could not be read. That is an error only if a study uses it."""


def read_dictionary(path: Path) -> dict[str, ExportedField]:
    """Give each column of an export, by its raw heading, in the dictionary's order."""
    fields: dict[str, ExportedField] = {}
    names = set()
    for number, entry in _entries(path):
        name = entry["name"]
        if not re.fullmatch(r"[A-Za-z]\w*", name) or name in names or not entry["type"]:
            raise UserError(
                f"{path}, row {number}: {quoted(name)} is not a field with a type and a name of "
                f"its own. {_DOWNLOAD_AGAIN}"
            )
        names.add(name)
        fields |= _exported_fields(entry)
    if not fields:
        raise UserError(f"{path} lists no fields. {_DOWNLOAD_AGAIN}")
    return fields


def plain_text(label: str) -> str:
    """Remove the markup that a label may have on a form."""
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^>]*>", "", label)).split())


def _entries(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Give each row's number, and its cells under the keys of `_HEADINGS`."""
    for rows in _possible_tables(path):
        for header_number, header in enumerate(rows, 1):
            if not (positions := _column_positions(path, header)):
                continue
            for number, row in enumerate(rows[header_number:], header_number + 1):
                cells = dict(enumerate(cell.strip() for cell in row))
                if any(cells.values()):
                    yield number, {key: cells.get(positions.get(key, -1), "") for key in _HEADINGS}
            return
    raise UserError(
        f'{path} is not a REDCap data dictionary, since it has no column "Variable / Field Name". '
        "Download one from the project's Dictionary page, as CSV."
    )


def _possible_tables(path: Path) -> Iterator[list[list[str]]]:
    """Give the rows of each sheet of a workbook, or of a text file under each delimiter."""
    try:
        content = path.read_bytes()
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False)
                yield [[text_of(cell) or "" for cell in row] for row in rows]
        else:
            text = content.decode("utf-8-sig")
            for delimiter in ",;\t|":
                lines = io.StringIO(text, newline="")
                yield [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
    except (CalamineError, csv.Error) as error:
        raise UserError(f"{path} cannot be read ({error}). {_DOWNLOAD_AGAIN}") from None


def _column_positions(path: Path, row: list[str]) -> dict[str, int]:
    """Find the columns that a row heads. There are none unless it is the header."""
    titles = [fold_name(cell) for cell in row]
    positions = {
        key: position
        for key, pattern in _HEADINGS.items()
        for position, title in enumerate(titles)
        if re.fullmatch(pattern, title)
    }
    if "name" not in positions:
        return {}
    for key in ("type", "label", "choices"):
        if key not in positions:
            raise UserError(f"{path} has no column for each field's {key}. {_DOWNLOAD_AGAIN}")
    return positions


def _exported_fields(entry: dict[str, str]) -> dict[str, ExportedField]:
    """Give a field's columns: one for each choice of a checkbox, and none for descriptive text."""
    name = entry["name"]
    label = plain_text(entry["label"])
    field_type = fold(entry["type"])
    if field_type == "descriptive":
        return {}

    headings = {name: label}
    kind = "text"
    choices = _choices(entry["choices"]) if field_type in _CHOICE_TYPES else {}
    damaged = field_type in _CHOICE_TYPES and not choices
    if field_type == "checkbox":
        headings = {
            f"{name}___{re.sub(r'[^a-z0-9]', '_', code.lower())}": f"{label} (choice={text})"
            for code, text in choices.items()
        }
    if field_type in ("checkbox", "yesno", "truefalse"):
        kind = "binary"
        choices = _YES_NO
    elif field_type in _CHOICE_TYPES:
        kind = "choice"
    elif field_type in ("calc", "slider") or re.match("integer|number", fold(entry["validation"])):
        kind = "number"

    limits = [fold(entry["minimum"]), fold(entry["maximum"])]
    if field_type == "slider":
        limits = [limits[0] or "0", limits[1] or "100"]
    shared = {
        "kind": "identifier" if TRUTH_WORDS.get(fold(entry["identifier"])) else kind,
        "choices": choices,
        "limits": [limit if is_number(limit) else None for limit in limits],
        "note": plain_text(entry["note"]) if kind == "number" else "",
        "form": entry["form"],
        "calculated": field_type == "calc" or "@calc" in fold(entry["annotation"]),
        "branching": bool(entry["branching"]),
        "damaged": damaged,
    }
    return {
        heading: ExportedField.model_validate({"label": text, **shared})
        for heading, text in headings.items()
    }


def _choices(listed: str) -> dict[str, str]:
    """Read `1, Mild | 2, Severe`. Anything else, such as a date made of it, gives no choices."""
    choices = {}
    for choice in filter(str.strip, re.split(r"\||\\n", listed)):
        code, comma, label = choice.partition(",")
        code = code.strip()
        if not comma or not re.fullmatch(r"[\w.+-]+", code) or code in choices:
            return {}
        choices[code] = plain_text(label)
    return choices
