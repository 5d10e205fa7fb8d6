"""Guessing one column's variable. In doubt, the column is left out.

A draft is sent to other sites, so a guess holds common codes and a rounded range, and nothing that
belongs to one person.
"""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.drafting.worded_numbers import worded_numbers
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.parsing.labels import (
    MISSING_CODE,
    means_no_answer,
    parse_labelled_numbers,
    plain_answer,
)
from fedgrove_client.tables.parsing.numbers import NumberRules
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.spelling import BLANK_WORDS, TRUTH_WORDS, fold, is_number

MAX_GUESSED_LEVELS = 30
MAX_NUMERIC_CODES = 5
MAX_NUMERIC_GRADES = 12
"""An outcome with more whole numbers than this is drafted as a number."""
ROWS_PER_LEVEL = 3
"""A word in fewer rows than this is not copied."""

_SCALE_WORDS = (
    "none, never, absent, very low, very poor, minimal, rarely, low, poor, slight, mild, fair, "
    "sometimes, medium, middle, moderate, good, often, high, marked, severe, very good, always, "
    "very high, very severe, extreme, critical, excellent"
)
_SCALE = _SCALE_WORDS.split(", ")
_COMMON_CODES = "other male female or to alive dead died death censored"
_EVERYDAY_WORDS = {*TRUTH_WORDS, *" ".join(_SCALE).split(), *_COMMON_CODES.split()}
_PRIVATE_CELL = re.compile(
    r"@|\n|\d{6}|[^\W\d]-?\d{4}|\d+([/.-])\d+\1\d+|[^\W\d]{3}[ ,-]+(\d+, )?(19|20)\d\d|"
    r"^(Dr|Mr|Mrs|Ms|Prof)\b|(\S+ ){7}|.{61}"
)
"""An address, a serial number, a date, a person's title or a sentence."""
_PERSONAL_NAME = re.compile(r"[A-Z][a-z]*[.,]? [A-Z][a-z]+")


class Guess(NamedTuple):
    variable: dict[str, Any] | None
    remark: str = ""
    """What to check, or why the column is left out."""
    codes: dict[str, str] | None = None
    """For a number, this gives the value of each cell such as "> 89". A site's mapping must list
    them."""

    @property
    def type(self) -> str | None:
        return self.variable["type"] if self.variable else None

    @property
    def levels(self) -> tuple[str, ...]:
        if self.type == "binary":
            return ("no", "yes")
        return tuple((self.variable or {}).get("levels", ()))

    @property
    def missing(self) -> list[str]:
        return list((self.variable or {}).get("missing", ()))


def guess_variable(
    column: Column,
    labels: dict[str, str],
    rules: NumberRules,
    field: ExportedField | None = None,
    most_codes: int = MAX_NUMERIC_CODES,
) -> Guess:
    """Guess a column's type. Up to `most_codes` different whole numbers are taken for codes."""
    texts, positions = distinct(column)
    cells = texts[: 10 * MAX_GUESSED_LEVELS].to_pylist()
    labelled = bool(labels) and all(labels.get(cell) for cell in cells if cell)
    words = filter(None, labels.values()) if labelled else ()
    counts = Counter(dict.fromkeys(words, ROWS_PER_LEVEL))
    spellings = {fold(label): label for label in counts}
    for cell, count in zip(cells, np.bincount(positions).tolist(), strict=False):
        cell = labels.get(cell, cell) if labelled else cell
        if fold(cell) not in BLANK_WORDS:
            counts[spellings.setdefault(fold(cell), cell)] += count
    missing = [cell for cell in counts if _is_no_answer(cell)]
    answers = [cell for cell in counts if cell not in missing]
    meanings = {fold(plain_answer(cell) if labelled else cell) for cell in answers}
    if not answers or not any(cells):
        return Guess(None, "it is blank")
    if (
        meanings <= set(TRUTH_WORDS)
        and meanings != {"f"}
        and not (field and field.kind == "number")
    ):
        return Guess({"type": "binary", "missing": missing})
    if labelled and len(answers) > 1:
        return Guess({"type": "category", "levels": answers, "missing": missing})

    rules = rules._replace(missing=(*missing,))
    known, unread = _read_numbers(column, labels, rules)
    odd_cells = texts.take(np.unique(positions[unread])[: 10 * MAX_GUESSED_LEVELS]).to_pylist()
    codes = worded_numbers(odd_cells, whole=bool(np.all(known == np.rint(known))))
    if codes:
        known, unread = _read_numbers(column, labels, rules._replace(codes=codes))
    # Among a few counts, "3+" or "2b" is a level like the others.
    are_levels = any(map(_may_be_a_value, odd_cells)) and len(answers) <= most_codes
    if known.size > 2 * unread.sum() and not are_levels:
        others = Counter(texts.take(positions[unread]).to_pylist())
        if any("," in cell and is_number(cell.replace(",", ".")) for cell in others):
            return Guess(
                None, "its marks could be decimal or thousands: state `decimal` in a mapping"
            )
        if mistyped := sum(count for cell, count in others.items() if _may_be_a_value(cell)):
            reason = (
                f"{mistyped:,} of its cells have digits but are not plain numbers, as with a unit "
                "or full-width digits"
            )
            return Guess(None, reason)
        if (
            len(others) > MAX_NUMERIC_CODES
            or _rare(others)
            or any(map(_PRIVATE_CELL.search, others))
        ):
            return Guess(None, f"{unread.sum():,} of its cells are not numbers")
        if any(re.fullmatch(r"0\d{2,}", cell) for cell in cells) and not field:
            return Guess(None, "its numbers may be identifiers")
        guess = _guess_number(known, [*missing, *others], field, most_codes)
        if not codes or guess.variable is None:
            return guess
        if guess.type == "number":
            remark = "a site's mapping must give a value to each cell with a sign or a word"
            return Guess(guess.variable, f"{remark}. {guess.remark}".strip(), codes)
    if len(answers) < 2:
        answers = [*counts]
        missing = []
    return _guess_category(column, Counter({cell: counts[cell] for cell in answers}), missing)


def _is_no_answer(cell: str) -> bool:
    """Tell whether a cell means no answer, as SEER's "Blank(s)" does."""
    return (means_no_answer(cell) and len(cell.split()) <= 4) or fold(cell) == "blank(s)"


def _may_be_a_value(cell: str) -> bool:
    """Tell whether a cell has a numeral of any script, and so cannot be a missing code."""
    return any(character.isnumeric() for character in cell)


def _read_numbers(
    column: Column, labels: dict[str, str], rules: NumberRules
) -> tuple[Floats, Flags]:
    """Give the values that can be read, and the rows whose cell cannot."""
    parsed = parse_labelled_numbers(column, rules, labels)
    faults = [*parsed.faults, parsed.conflict] if parsed.conflict else parsed.faults
    unread = np.logical_or.reduce([np.isinf(parsed.values), *(rows for rows, _ in faults)])
    return parsed.values[~np.isnan(parsed.values) & ~unread], unread


def _guess_number(
    values: Floats, missing: list[str], field: ExportedField | None, most_codes: int
) -> Guess:
    if np.abs(values).max() > 1e30:
        return Guess(None, "its numbers are too large to be measurements")
    codes = _missing_codes(values)
    values = values[~np.isin(values, codes)]
    missing = [*missing, *(f"{code:.12g}" for code in codes)]
    kinds = np.unique(values)
    unsure = [quoted(code) for code in missing if not means_no_answer(code)]
    remark = f"does {some(unsure)} mean that there is no value?" if unsure else ""
    declared = field.limits if field and field.kind == "number" else None
    if len(kinds) == 1 and not declared:
        return Guess(None, "it has one value")
    if (kinds == np.rint(kinds)).all() and not declared:
        unique = len(kinds) == len(values) > MAX_GUESSED_LEVELS
        digits = {len(f"{abs(end):.0f}") for end in (kinds[0], kinds[-1])}
        long = min(digits) >= 7 or (unique and digits in ({5}, {6}))
        if (unique and np.ptp(kinds) < 2 * len(kinds)) or (long and (kinds % 10).any()):
            return Guess(None, "its numbers may be identifiers")
        if kinds.tolist() == [0, 1]:
            return Guess({"type": "binary", "missing": missing}, remark)
        if max(digits) < 5 and len(kinds) <= min(most_codes, max(len(values) / ROWS_PER_LEVEL, 2)):
            variable = {
                "type": "category",
                "levels": [f"{kind:.0f}" for kind in kinds],
                "missing": missing,
            }
            return Guess(variable, f"or a number? {remark}".strip())
    # The ends are rounded outwards, since the true ones are two people's values.
    low = float(kinds[0])
    high = float(kinds[-1])
    places = -math.floor(math.log10(max((high - low) / 2, 1e-30) if high > low else 1))
    step = 10.0**-places
    bottom = round((math.ceil(low / step - 0.1) - 1) * step, places)
    top = round((math.floor(high / step + 0.1) + 1) * step, places)
    least, most = declared or (None, None)
    ends = [
        least if least is not None and least <= low else max(bottom, 0) if low >= 0 else bottom,
        most if most is not None and most >= high else top,
    ]
    return Guess({"type": "number", "range": ends, "missing": missing}, remark)


def _missing_codes(values: Floats) -> list[float]:
    """Find customary codes, such as 999 and −1, that a gap sets apart from the other values."""
    kinds, counts = np.unique(values, return_counts=True)
    customary = (MISSING_CODE.fullmatch(f"{kind:.12g}") or kind in (8, 9) for kind in kinds)
    inner = np.flatnonzero([not is_code for is_code in customary])
    if len(inner) < 2:
        return []
    low = kinds[inner[0]]
    high = kinds[inner[-1]]
    step = np.median(np.diff(kinds[inner]))
    below = kinds[: inner[0]]
    # Beside counts or probabilities, a negative number is a code. From −3 to 3 it is not.
    is_measure = low >= 0 and (high >= 2 or len(inner) > 2)
    lone = is_measure and (len(below) < 2 or below[0] < -len(below))
    codes: list[float] = below[(below < 0) & (lone | (low - below > 2 * (high - low)))].tolist()
    for position in range(inner[-1] + 1, len(kinds)):
        last = kinds[position - 1]
        gap = kinds[position] - kinds[position - 1]
        # As many values lie within this distance below the gap as would be expected inside it.
        expected = counts[(kinds <= last) & (kinds > last - gap + step)].sum()
        crowded = kinds[position] > 9 and counts[position] > 1 and expected >= 10
        if gap > 1.5 * step and (gap > (last - low) / 2 or crowded):
            return [*codes, *kinds[position:].tolist()]
    return codes


def _guess_category(column: Column, counts: Counter[str], missing: list[str]) -> Guess:
    if len(counts) == 1:
        return Guess(None, "it has one value")
    shared = Counter(word for cell in counts for word in _words(cell))
    names = [
        cell
        for cell in counts
        if _PERSONAL_NAME.fullmatch(cell) and all(shared[word] == 1 for word in _words(cell))
    ]
    varied = len(counts) > min(MAX_GUESSED_LEVELS, counts.total() / ROWS_PER_LEVEL)
    if varied or 2 * len(names) > len(counts) or any(map(_PRIVATE_CELL.search, counts)):
        return Guess(None, "it may hold identifiers, dates or free text")
    order = []
    if pa.types.is_dictionary(column.type) and column.type.ordered:
        order = [fold(str(level)) for level in column.chunk(0).dictionary.to_pylist()]
    elif set(map(fold, counts)) <= set(_SCALE):
        order = _SCALE
    levels = sorted(
        counts, key=lambda cell: order.index(fold(cell)) if order else _natural_order(cell)
    )
    if rare := _rare(counts):
        common = some([quoted(level) for level in levels if level not in rare], MAX_GUESSED_LEVELS)
        reason = (
            f"{len(rare)} of its values may be one person's. To use it, list them with {common}"
        )
        return Guess(None, reason)
    return Guess({"type": "category", "levels": levels, "missing": missing})


def _rare(counts: Counter[str]) -> list[str]:
    """Give the rare cells that may be one person's. "90 to 99" beside "80 to 89" is not one."""
    common = (_words(cell) for cell, count in counts.items() if count >= ROWS_PER_LEVEL)
    harmless = _EVERYDAY_WORDS.union(*common)
    return [cell for cell in counts if not _words(cell) <= harmless]


def _words(cell: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{2,}", fold(cell)))


def _natural_order(level: str) -> Any:
    """Give a sort key by which "<5" precedes "5 to 9", and that precedes "10 or more"."""
    parts = re.split(r"(\d+(?:\.\d+)?)", fold(level).lstrip("<>≤≥= "))
    key = [float(part) if position % 2 else part for position, part in enumerate(parts)]
    return not level.startswith(("<", "≤")), level.startswith((">", "≥")), key
