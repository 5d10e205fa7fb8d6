"""What each column of a table holds, before any study gives it a meaning.

A survey quotes cells, so like the table itself it must stay at the site.
"""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.findings import Problem, TableError, UnreadableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parsing.labels import MISSING_CODE
from fedgrove_client.tables.parsing.numbers import NumberRules, parse_numbers
from fedgrove_client.tables.readers.formats import read_sheet
from fedgrove_shared.schema import Schema

MOST_CODES = 100
"""A column with more different cells than this is not taken for a column of codes."""
EXAMPLES = 8
_EITHER_ORDER = re.compile(r"(0?[1-9]|1[0-2])[-./](0?[1-9]|1[0-2])[-./]\d\d")


class SurveyedColumn(Schema):
    heading: str
    different: int
    """The column has this many different cells that are not blank."""
    counts: dict[str, int]
    """This counts each such cell, commonest first. Past `MOST_CODES`, it holds only examples."""
    labels: dict[str, str]
    """SPSS and Stata show these for the cells."""
    words: tuple[str, ...]
    """These are the commonest cells that are not numbers."""
    extremes: tuple[float, ...]
    """These are the lowest and the highest numbers, rising, among which a missing code would be."""
    median: float | None

    @property
    def lists_every_cell(self) -> bool:
        return len(self.counts) == self.different

    @property
    def has_dates_of_either_order(self) -> bool:
        """Tell whether a cell such as 01/02/2024 is among those listed."""
        return any(_EITHER_ORDER.match(cell) for cell in self.counts)

    @property
    def customary_codes(self) -> list[float]:
        """Give those extremes, such as 999 and -1, that by custom stand for no answer."""
        return [value for value in self.extremes if MISSING_CODE.fullmatch(f"{value:g}")]


class Survey(Schema):
    rows: int
    columns: tuple[SurveyedColumn, ...]

    @property
    def by_heading(self) -> dict[str, SurveyedColumn]:
        return {column.heading: column for column in self.columns}


def survey(table: Path, mapping: SiteMapping) -> Survey:
    """Read every column that has a heading. The mapping says only how to open the table."""
    try:
        sheet = read_sheet(table, None, mapping)
        if not len(sheet):
            raise UnreadableError("it has no records under its header.")
    except UnreadableError as error:
        raise TableError([Problem(table.name, str(error), rows=error.rows)]) from None
    rules = NumberRules(decimal=mapping.decimal or ("," if sheet.decimal_commas else None))
    columns = []
    for position, cells in sheet.columns.items():
        if heading := sheet.header[position].strip():
            labels = sheet.value_labels.get(position, {})
            columns.append(_surveyed(heading, cells, labels, rules))
        spill.release()
    return Survey(rows=len(sheet), columns=tuple(columns))


def _surveyed(
    heading: str, cells: Column, labels: dict[str, str], rules: NumberRules
) -> SurveyedColumn:
    texts, positions = distinct(cells)
    # Cells that differ only in their spaces have one text, so they are counted together.
    texts, merged = distinct(texts)
    counts = np.bincount(merged[positions], minlength=len(texts))
    counts[texts.index("").as_py() == np.arange(len(texts))] = 0
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    listed = commonest if len(commonest) <= MOST_CODES else commonest[:EXAMPLES]

    values = parse_numbers(texts, rules).values
    is_number = np.isfinite(values)
    rising = np.flatnonzero(is_number)[np.argsort(values[is_number])]
    median = None
    if len(rising):
        so_far = np.cumsum(counts[rising])
        median = float(values[rising[np.searchsorted(so_far, so_far[-1] / 2)]])
    extremes = np.unique(values[np.concatenate([rising[:EXAMPLES], rising[-EXAMPLES:]])])
    words = commonest[~is_number[commonest]][:EXAMPLES]
    return SurveyedColumn(
        heading=heading,
        different=len(commonest),
        counts=dict(zip(texts.take(listed).to_pylist(), counts[listed].tolist(), strict=True)),
        labels=labels,
        words=tuple(texts.take(pa.array(words)).to_pylist()),
        extremes=tuple(extremes.tolist()),
        median=median,
    )
