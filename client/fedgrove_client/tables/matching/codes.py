"""Matching a column's own codes with a variable's levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.matching.survey import SurveyedColumn
from fedgrove_client.tables.parsing.labels import MISSING_CODE, only_means_no_answer, plain_answer
from fedgrove_client.tables.parsing.levels import parse_levels
from fedgrove_shared.spelling import fold, is_number, level_codebook
from fedgrove_shared.study.definition import Study

Meaning = int | Literal["blank", "unknown"]
"""A cell stands for the level at this position, or for no value, or for nothing yet known."""

_FINDINGS = {
    **dict.fromkeys(("positive", "pos", "+", "+ve", "present", "detected"), "yes"),
    **dict.fromkeys(("negative", "neg", "-ve", "absent", "not detected"), "no"),
}


@dataclass(frozen=True)
class CodeMatch:
    cell: str
    label: str | None
    count: int
    meaning: Meaning
    is_suggested: bool


def match_codes(
    study: Study, name: str, column: SurveyedColumn, mapping: SiteMapping, *, suggest: bool
) -> list[CodeMatch]:
    """Give each different cell the meaning that the reader will give it, or else a suggestion."""
    levels = _levels(study, name)
    read = _as_read(study, name, column, mapping)
    guesses: dict[str, Meaning] = {}
    if suggest:
        unknown = [cell for cell, meaning in read.items() if meaning == "unknown"]
        guesses = {cell: _guess(column.labels.get(cell, cell), levels) for cell in unknown}
        has_other_digits = any(is_number(cell) and guesses[cell] == "unknown" for cell in unknown)
        if has_other_digits and name not in mapping.codes:
            # Beside a 2, a 1 may well mean no. So none of the digits is taken at its word.
            read |= {cell: "unknown" for cell in read if is_number(cell) and read[cell] != "blank"}
    return [
        CodeMatch(
            cell,
            column.labels.get(cell),
            column.counts[cell],
            guesses.get(cell, read[cell]),
            is_suggested=guesses.get(cell, "unknown") != "unknown",
        )
        for cell in sorted(column.counts, key=fold)
    ]


def with_codes(
    study: Study,
    name: str,
    column: SurveyedColumn,
    mapping: SiteMapping,
    meanings: Mapping[str, Meaning],
) -> SiteMapping:
    """Give the mapping under which each cell has that meaning, with no more lines than it needs.

    What it said of codes that this table lacks is kept, for the next export.
    """
    levels = _levels(study, name)
    in_table = set(map(fold, column.counts))
    codes = {
        code: level
        for code, level in mapping.codes.get(name, {}).items()
        if fold(code) not in in_table
    }
    missing = [code for code in mapping.missing.get(name, ()) if fold(code) not in in_table]
    unmapped = _as_read(study, name, column, SiteMapping())
    missing += [cell for cell in meanings if meanings[cell] == "blank" != unmapped[cell]]
    if codes or any(meaning not in ("blank", unmapped[cell]) for cell, meaning in meanings.items()):
        codes |= {cell: levels[at] for cell, at in meanings.items() if isinstance(at, int)}
    return mapping.with_entries(name, codes=codes, missing=tuple(missing))


def _levels(study: Study, name: str) -> tuple[str, ...]:
    return tuple(getattr(study.variables[name], "levels", ()))


def _as_read(
    study: Study, name: str, column: SurveyedColumn, mapping: SiteMapping
) -> dict[str, Meaning]:
    cells = [*column.counts]
    parsed = parse_levels(
        name,
        pa.array(cells, pa.string()),
        _levels(study, name),
        mapping.missing_codes(name, study),
        mapping.codes.get(name),
        column.labels,
    )
    is_refused = np.zeros(len(cells), bool)
    for at_fault, _ in [*parsed.faults, *filter(None, [parsed.conflict])]:
        is_refused |= at_fault
    meanings: dict[str, Meaning] = {}
    for cell, value, refused in zip(cells, parsed.values, is_refused, strict=True):
        if refused:
            meanings[cell] = "unknown"
        else:
            meanings[cell] = "blank" if np.isnan(value) else int(value)
    return meanings


def _guess(cell: str, levels: tuple[str, ...]) -> Meaning:
    """Guess from a word alone. Nothing can tell which level a digit stands for."""
    if only_means_no_answer(cell) or MISSING_CODE.fullmatch(cell):
        return "blank"
    word = fold(cell)
    if is_number(word):
        return "unknown"
    if (
        position := level_codebook(levels).get(_FINDINGS.get(word, plain_answer(cell)))
    ) is not None:
        return position
    if levels == ("no", "yes"):
        return "unknown"
    # One may be short for the other, as M is for male.
    alike = [
        position
        for position, level in enumerate(map(fold, levels))
        if level.startswith(word) or (len(level) == 1 and word.startswith(level))
    ]
    return alike[0] if len(alike) == 1 else "unknown"
