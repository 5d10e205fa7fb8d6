"""Telling when two titles that are spelled alike mean different things."""

import re

from fedgrove_client.tables.headings import words_of

_NEGATIONS = {"no", "not", "non", "never", "without", "free", "absent", "negative"}
_NEGATING_PREFIXES = ("non", "un", "in", "a")
_OPPOSITES = (
    ("systolic|sbp", "diastolic|dbp"),
    (r"hyper\w+", r"hypo\w+"),
    (r"before|pre|preop\w*|baseline", r"after|post|postop\w*"),
    ("admission", "discharge"),
    ("first", "last"),
    ("min|minimum|lowest", "max|maximum|highest"),
    ("left", "right"),
    ("hdl", "ldl"),
    ("male", "female"),
)


def are_at_odds(ours: str, theirs: str) -> bool:
    """Tell whether the titles have opposite words, or other numbers, as types 1 and 2 do."""
    our_numbers = set(re.findall(r"\d+", ours))
    their_numbers = set(re.findall(r"\d+", theirs))
    if our_numbers and their_numbers and our_numbers.isdisjoint(their_numbers):
        return True
    return any(
        {_sides(ours, pair), _sides(theirs, pair)} == {(True, False), (False, True)}
        for pair in _OPPOSITES
    )


def is_one_negated(ours: str, theirs: str) -> bool:
    """Tell whether a yes under one title would be a no under the other."""
    our_words = set(words_of(ours).split())
    their_words = set(words_of(theirs).split())
    return _negates(our_words, their_words) != _negates(their_words, our_words)


def _sides(title: str, pair: tuple[str, str]) -> tuple[bool, ...]:
    return tuple(bool(re.search(rf"\b({side})\b", words_of(title))) for side in pair)


def _negates(words: set[str], others: set[str]) -> bool:
    negations = _NEGATIONS - {"no"} if "yes" in words else _NEGATIONS  # as in "Cough, yes or no"
    prefixed = {prefix + word for prefix in _NEGATING_PREFIXES for word in others}
    return not words.isdisjoint(negations | prefixed)
