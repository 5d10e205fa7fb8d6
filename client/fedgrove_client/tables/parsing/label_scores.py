"""Scores inside value labels, such as `ECOG 0` under the code 1.

A study could mean either number, so a column whose labels form such a scale is refused. Only the
labels and the study decide that, and no cell does.
"""

import re
from collections.abc import Callable, Mapping

from fedgrove_shared.spelling import fold

COMPLAINT = (
    "may mean its code or the score that its label stands for, and the two scales differ. Say "
    "what each code means under [codes] in the mapping."
)

_NUMBER = r"(?:(?<!\w)-)?\d+(?:\.\d+)?"
_RANGE_OR_BOUND = re.compile(
    rf"{_NUMBER}%? ?(-|to|or|and) ?[$£€]?{_NUMBER}"
    rf"|([<>≤≥]=?|\b(over|under|above|below|than|least|most|up to)) ?[$£€]?{_NUMBER}"
    rf"|{_NUMBER}(\+|( \w+)? (or|and) (more|less|fewer|over|under|above|below|older|younger)\b)"
)


def disputed_codes(labels: Mapping[str, str], is_allowed: Callable[[str], bool]) -> list[str]:
    """Give the codes in doubt, if the labels hold a scale that is not the codes' own.

    That takes two or more different scores, one of which no label has as its code, and a study that
    allows as many of the scores as of their codes. So "Type 2 diabetes" among words is no scale,
    and nor are "1 year", "5 years" and "10 years" for the levels 1, 2 and 3.
    """
    numbers = {code: _numbers_in(label) for code, label in labels.items()}
    agreed = {fold(code) for code in labels if fold(code) in numbers[code]}
    scores = {
        code: fold(code) if fold(code) in agreed else numbers[code][0]
        for code in labels
        if numbers[code]
    }
    scale = set(scores.values())
    allowed_scores = [*filter(is_allowed, scores.values())]
    allowed_codes = [*filter(is_allowed, scores)]
    if len(scale) < 2 or scale <= agreed or len(allowed_scores) < max(len(allowed_codes), 1):
        return []
    return [code for code in labels if fold(code) not in agreed]


def _numbers_in(label: str) -> list[str]:
    """Give a label's numbers, with any in brackets first. "18-24" and "2 or more" have none."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", fold(label))
    text = _RANGE_OR_BOUND.sub(" ", text)
    numbers = re.findall(rf"[(\[]\+?({_NUMBER})[)\]]", text) + re.findall(_NUMBER, text)
    return [*map(fold, numbers)]
