"""A column of levels, in the study's codes or in the site's own."""

import math
from collections.abc import Mapping

import numpy as np

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.parsing.columns import Parsed
from fedgrove_client.tables.parsing.label_scores import COMPLAINT, disputed_codes
from fedgrove_client.tables.parsing.labels import (
    means_no_answer,
    plain_answer,
    stated_number,
    with_binary_codes,
)
from fedgrove_shared.spelling import BLANK_WORDS, Codebook, fold, is_number, level_codebook

_UNDECLARED = -1
MIXED_LEVELS = (
    "is named in the study by its code, while other values are named by their labels. Name them "
    "all in one way, or map them under [codes]."
)


def parse_levels(
    name: str,
    column: Column,
    levels: tuple[str, ...],
    missing: tuple[str, ...],
    codes: Mapping[str, str] | None,
    value_labels: Mapping[str, str],
) -> Parsed:
    """Give each cell's level. A site's `codes` replace the study's, whose digits may differ."""
    book = level_codebook(levels)
    expected = f"one of the levels {some([*map(quoted, levels)])}"
    if codes:
        book = Codebook({code: book.get(level) or 0 for code, level in codes.items()})
        expected = f"one of the mapping's codes {some([*map(quoted, codes)])}"
    cells, positions = distinct(column)
    stored = cells.to_pylist()
    missing_codes = set(map(fold, missing))
    # Labels go first, because a file may well store "no" as 1 and "yes" as 2.
    binary = not codes and "yes" in book and "no" in book and len(levels) == 2
    labels = {
        code: plain_answer(label) if binary else label for code, label in value_labels.items()
    }
    for code, label in labels.items():
        if label not in book and (number := stated_number(label)) and number in book:
            labels[code] = number
    labelled = _goes_by_labels(book, labels, len(levels))
    shown = [labels.get(text, text) for text in stored] if labelled else stored
    # NumPy writes the code 1 as 1.0e+00.
    shown = [
        text if text in book or not is_number(text) else f"{float(text):.15g}" for text in shown
    ]

    meanings = np.full(len(stored), math.nan)
    blank_words = np.zeros(len(stored), bool)
    for position, (code, text) in enumerate(zip(stored, shown, strict=True)):
        if text in book:
            level = book.get(text)
            if codes or fold(text) not in missing_codes:
                meanings[position] = _UNDECLARED if level is None else level
        elif missing_codes.isdisjoint(map(fold, (code, value_labels.get(code, code)))):
            meanings[position] = math.nan if fold(text) in BLANK_WORDS else _UNDECLARED
            blank_words[position] = text != "" and fold(text) in BLANK_WORDS
    undeclared = meanings == _UNDECLARED
    meanings[undeclared] = math.nan
    if levels == ("no", "yes") and not codes:
        expected = "yes or no (or y/n, true/false, 1/0)"
    complaint = f"is not {expected}. Correct it, map it, or list it as a missing code."
    faults = [(undeclared[positions], complaint)] if undeclared.any() else []
    worded = int(blank_words[positions].sum()) if blank_words.any() else 0
    parsed = Parsed(meanings[positions], faults, worded)
    are_codes = [code in book and not means_no_answer(labels.get(code, "")) for code in stored]
    if labelled and (by_code := undeclared & np.array(are_codes, bool)).any():
        # Another label decided that these cells are not read, so no flag may blank them.
        return parsed._replace(conflict=(by_code[positions], MIXED_LEVELS))
    if not codes and not labelled:
        disputed = np.isin(stored, disputed_codes(value_labels, book.__contains__))
        disputed &= undeclared | ~np.isnan(meanings)
        if disputed.any():
            return parsed._replace(conflict=(disputed[positions], COMPLAINT))
    if binary and levels == ("no", "yes") and labels and not labelled:
        return with_binary_codes(parsed, name, labels)
    return parsed


def _goes_by_labels(book: Codebook[int], labels: Mapping[str, str], level_count: int) -> bool:
    """Tell whether the study's levels are a column's labels, and not its codes.

    Labels such as "0", "1" and "2 or more" can match the levels 1, 2 and 3 by chance. A numeral
    means what it says unless the codes fit better, and give every level.
    """
    matched = {code: label for code, label in labels.items() if label in book}
    if not all(map(is_number, matched.values())):
        return True
    if all(book.get(code) == book.get(label) for code, label in matched.items()):
        return False
    by_code = [book.get(code) for code in labels if code in book]
    return len(by_code) <= len(matched) or len(set(by_code)) < level_count
