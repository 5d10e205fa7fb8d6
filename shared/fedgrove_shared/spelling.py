"""Which spellings of a code or a column's name mean the same."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

BLANK_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!", "."})
"""These are what statistical programs write for a missing value. A declared level takes
precedence."""
TRUTH_WORDS = {
    **dict.fromkeys(("no", "n", "false", "f", "0", "unchecked"), 0),
    **dict.fromkeys(("yes", "y", "true", "t", "1", "checked"), 1),
}
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

_DECIMAL = re.compile(r"\+?(-?)0*(\d+)(?:[.,](\d*))?")
_LOOKALIKES = str.maketrans(
    {"−": "-", "–": "-", "‐": "-", "’": "'", "\u200b": None, "\ufeff": None}
)

V = TypeVar("V")


def fold(code: str) -> str:
    """Return text without regard to letter case, spacing, or the zeros in `01` and `1.0`.

    Nor does the apostrophe count that keeps a spreadsheet from running a code such as `+ve`.
    """
    code = unicodedata.normalize("NFKC", code).translate(_LOOKALIKES)
    code = " ".join(code.split()).casefold()
    if code.startswith(("'=", "'@", "'+", "'-")):
        code = code[1:]
    if number := _DECIMAL.fullmatch(code):
        sign, whole, fraction = number.groups("")
        return f"{sign}{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return code


@lru_cache(maxsize=4096)
def fold_name(column: str) -> str:
    """`Sore throat` and `sore-throat` both name the column `sore_throat`."""
    return fold(re.sub(r'[_"-]', " ", fold(column)))


def is_number(text: str) -> bool:
    return re.match(PLAIN_NUMBER, text) is not None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, if any is near."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f" (did you mean {by_lower_case[nearest[0]]!r}?)" if nearest else ""


class Codebook(Generic[V]):
    """A codebook holds meanings by code.

    Another spelling of a code counts too, if it can mean only one thing.
    """

    def __init__(self, meanings: Mapping[str, V]) -> None:
        self._exact = dict(meanings)
        self._folded = defaultdict[str, set[V]](set)
        for code, meaning in self._exact.items():
            self._folded[fold(code)].add(meaning)

    def get(self, text: str) -> V | None:
        if text in self._exact:
            return self._exact[text]
        meanings = self._folded.get(fold(text), set())
        return next(iter(meanings)) if len(meanings) == 1 else None

    def __contains__(self, text: str) -> bool:
        """A spelling that could stand for several codes counts too."""
        return fold(text) in self._folded


def level_codebook(levels: tuple[str, ...]) -> Codebook[int]:
    """Return each level's position.

    A pair that means no and yes also takes the usual words for them.
    """
    positions = {level: position for position, level in enumerate(levels)}
    truths = [TRUTH_WORDS.get(fold(level)) for level in levels]
    if truths in ([0, 1], [1, 0]) and not {"f", "t"} & set(map(fold, levels)):
        positions |= {word: truths.index(truth) for word, truth in TRUTH_WORDS.items()}
    return Codebook(positions)
