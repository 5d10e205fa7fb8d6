"""The cells from which a study is drafted: one table's, or those of a folder's tables together."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedgrove_client.tables.cells import Column, as_text
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.findings import (
    Findings,
    Problem,
    TableError,
    UnreadableError,
    quoted,
    some,
)
from fedgrove_client.tables.mapping import SiteMapping, mapping_beside
from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.parsing.levels import parse_levels
from fedgrove_client.tables.parsing.numbers import NumberRules, parse_numbers
from fedgrove_client.tables.readers import redcap
from fedgrove_client.tables.readers.formats import read_sheet, tables_in
from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.spelling import fold, fold_name, is_number, suggestion

_KEYED_BY_STUDY = ("columns", "codes", "missing", "units", "events", "conventions")


class Source:
    """Columns go by the first table's headings, and hold the rows of every table in turn."""

    def __init__(
        self, path: Path, mapping: SiteMapping | None, dictionary: dict[str, ExportedField] | None
    ) -> None:
        """Open the tables. With no `mapping`, the one beside each table applies."""
        self.path = path
        paths = tables_in(path) if path.is_dir() else [path]
        if not paths:
            raise UserError(f"There is no table in the folder {path}.")
        self.mappings = {table: _for_any_study(mapping or mapping_beside(table)) for table in paths}
        self._tables = {table: _open(table, self.mappings[table]) for table in paths}
        first_mapping = self.mappings[paths[0]]
        self.header = self._tables[paths[0]].header
        self.is_redcap = bool(redcap.redcap_columns(self.header, first_mapping))
        self.reads_labels = bool(first_mapping.dictionary)
        """This says whether a raw REDCap export's codes can be read as their labels."""
        dictionary = dictionary or first_mapping.dictionary
        self.fields = {
            self.header[position]: dictionary[name]
            for position, name in redcap.field_names(self.header, dictionary).items()
        }
        sheets = [columns.sheet for columns in self._tables.values()]
        self.rules = NumberRules(
            decimal=first_mapping.decimal,
            likely_comma=all(sheet.decimal_commas for sheet in sheets),
            semicolons=all(sheet.semicolons for sheet in sheets),
        )
        self.table_of_row = np.repeat(np.arange(len(sheets)), [len(sheet) for sheet in sheets])
        self.unusable: dict[str, str] = {}
        """By heading, why a column cannot be in the study."""
        self._columns: dict[str, Column] = {}
        self._labels: dict[str, dict[str, str]] = {}
        self._titles: dict[str, list[str]] = {}
        self._join()

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def value_labels(self, name: str) -> dict[str, str]:
        return self._labels[name]

    def variable_labels(self, name: str) -> list[str]:
        """Give each label that the dictionary or the files have for a column."""
        if name in self.fields:
            return [self.fields[name].label]
        return self._titles[name]

    def find(self, wish: str) -> str | None:
        """Give the column with this heading, or else with another spelling of it."""
        if wish in self._columns:
            return wish
        return next((name for name in self if fold_name(name) == fold_name(wish)), None)

    def named(self, wish: str) -> str:
        name = self.find(wish)
        if (reason := self.unusable.get(name or wish)) is not None:
            raise UserError(f"{wish!r} cannot be used: {reason}.")
        if name is None:
            raise UserError(f"{self.path} has no column {wish!r}{suggestion(wish, self)}.")
        return name

    def values(self, name: str, guess: Guess) -> Floats:
        """Give each row's number or the position of its level, as a study would read it, or NaN."""
        variable = guess.variable or {}
        missing = tuple(map(str, variable.get("missing", ())))
        if guess.type == "number":
            rules = self.rules._replace(missing=missing, codes=guess.codes)
            return parse_numbers(self[name], rules).values
        labels = self.value_labels(name)
        return parse_levels(name, self[name], guess.levels, missing, None, labels).values

    def varies(self, name: str, guess: Guess) -> bool:
        values = self.values(name, guess)
        return len(np.unique(values[~np.isnan(values)])) > 1

    def _join(self) -> None:
        first, *others = self._tables.values()
        headings = [{fold_name(name): name for name in table} for table in others]
        copies = Counter(first.header)
        for name in first:
            parts = [(first, name)]
            for table, spellings in zip(others, headings, strict=True):
                if heading := (name if name in table else spellings.get(fold_name(name))):
                    parts.append((table, heading))
            self._labels[name] = first.value_labels(name)
            titles = (table.variable_label(heading) for table, heading in parts)
            self._titles[name] = [*dict.fromkeys(filter(None, titles))]
            if len(parts) < len(self._tables):
                files = {table.file for table, _ in parts}
                absent = [quoted(path.name) for path in self._tables if str(path) not in files]
                self.unusable[name] = f"it is not in {some(absent, 3)}"
            elif copies[name] > 1:
                self.unusable[name] = "several columns have this heading"
            elif any(table.value_labels(title) != self._labels[name] for table, title in parts):
                self.unusable[name] = "its value labels differ between the tables"
            elif others:
                texts = (as_text(table[heading]) for table, heading in parts)
                self._columns[name] = pa.chunked_array(texts, pa.string())
            else:
                self._columns[name] = first[name]
        in_first = set(map(fold_name, first))
        for name in (name for table in others for name in table):
            if fold_name(name) not in in_first:
                self.unusable[name] = f"it is not in {quoted(Path(first.file).name)}"


def _for_any_study(mapping: SiteMapping) -> SiteMapping:
    """Drop the keys that go by a study's names, since there is no study yet."""
    return mapping.model_copy(update={key: {} for key in _KEYED_BY_STUDY} | {"not_collected": ()})


def _open(path: Path, mapping: SiteMapping) -> Columns:
    try:
        sheet = read_sheet(path, None, mapping)
        redcap.unify(sheet, frozenset(map(fold_name, mapping.dictionary)), mapping)
        names = list(dict.fromkeys(title.strip() for title in sheet.header if title.strip()))
        if not len(sheet) and not sheet.faults:
            raise UnreadableError("it has no records under its header.")
        if 4 * sum(is_number(fold(name)) for name in names) > len(names):
            raise UnreadableError("its first row holds values. Add a header of column names.")
    except UnreadableError as error:
        raise TableError([Problem(str(path), str(error), rows=error.rows)]) from None
    columns = Columns(str(path), sheet, {name: name for name in names}, Findings())
    if problems := [problem for problem in columns.findings.problems if problem.column is None]:
        raise TableError(problems)
    return columns
