"""What an export's header, the study and the mapping say about its columns."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_shared.arrays import Flags
from fedgrove_shared.spelling import fold
from fedgrove_shared.study.definition import Study


class Layout(NamedTuple):
    """Columns go by their position in the header. Nothing here depends on a cell."""

    study: Study
    mapping: SiteMapping
    header: list[str]
    fields: dict[int, str]
    """The dictionary's name for each column that it lists."""
    variables: dict[int, list[str]]
    """The study's names for each column that it reads. It may read one at several events."""

    def field(self, position: int) -> ExportedField | None:
        return self.mapping.dictionary.get(self.fields.get(position, ""))

    def checkbox(self, position: int) -> str | None:
        """Give the name or label of the checkbox field that a column is one choice of."""
        for title in (fold(self.header[position]), self.fields.get(position, "")):
            for separator in ("___", "(choice="):
                if separator in title:
                    return title.partition(separator)[0].strip()
        return None


def is_one_of(column: Column, words: Container[str]) -> Flags:
    """Give the rows whose cell is one of the folded `words`."""
    texts, positions = distinct(column)
    return np.array([fold(text) in words for text in texts.to_pylist()], bool)[positions]
