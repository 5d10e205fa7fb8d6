"""Cells that hold a number with a sign or a word, such as "> 89", "90+" and "45 years"."""

import re
from collections.abc import Iterable

from fedgrove_shared.spelling import fold

_WORDED = re.compile(
    r"(?P<sign>[<>]=?|[≤≥])? ?(?P<number>-?\d{1,5}(\.\d+|,\d\d?)?) ?"
    r"(?P<more>\+|(or|and) (more|over|older|above))?( ?years?)?"
)


def worded_numbers(cells: Iterable[str], whole: bool) -> dict[str, str]:
    """Give the number for each such cell: the nearest one that the cell allows.

    So "> 89" is 90 among whole numbers, and "< 0.5" is 0.5. Taking such cells as missing would
    drop the very people at the ends of the scale.
    """
    numbers = {}
    for cell in cells:
        if (match := _WORDED.fullmatch(fold(cell))) and match[0] != match["number"]:
            number = float(match["number"].replace(",", "."))
            if whole and number.is_integer():
                number += {">": 1, "<": -1}.get(match["sign"], 0)
            numbers[cell] = f"{number:.12g}"
    return numbers
