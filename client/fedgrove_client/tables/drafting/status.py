"""What the codes of a status column mean: which are events, and which are censoring.

Words say so themselves. Numbers are read by convention where there is one, and the draft then
states what it assumed. Where conventions disagree, the user is asked.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.parsing.labels import means_no_answer
from fedgrove_shared.spelling import TRUTH_WORDS, fold, is_number

DEATH = re.compile(r"\b(dead|died|deaths?|deceased|expired)\b|mortality")
STATUS = re.compile(
    r"(fu|f|os|pfs|dfs|rfs|efs|final|last|patient|follow ?up|event)? ?stat(us)?|outcome|delta|"
    r"event( (type|code|indicator))?|cause"
)
"""Headings that do not say what the event is, and so follow the conventions of R's `Surv`."""
NO_EVENT = re.compile(
    r"(is )?(alive|living|survived|survivor|censored|cnsr|event ?free)(?P<rest> .*)?"
)
"""Headings under which a yes means that the event did not happen. CDISC's `CNSR` is one."""
EITHER_WAY = re.compile(
    r"cens|censor|censoring( .*)?|(vital|survival|surv|life) ?stat.*|survival|"
    r"(dead|alive) (or )?(dead|alive)"
)
"""Headings of a status under which registries and textbooks use 1 for opposite things."""

_MAY_REVERSE = re.compile(
    r"cens|cnsr|zens|\bcen\b|lost|ltfu|withdr|ongoing|"
    r"surv|aliv|living|\blive[sd]?\b|life|vital|free|leb[et]|viv[aeo]|"
    r"\b(no|un)|no[nt]|never|without|absen|nicht|kein|ohne|\b(sans|sin)\b"
)
"""A word of censoring, survival or denial, even within a longer one, as in `OSCNSR`. It matches
some harmless headings too, which costs the user only a question."""
_CENSORING = re.compile(
    r"(\d+ )?(alive|living|surviv(ed|or|ing)|censored|lost|ltfu|withdr[ae]wn?|ongoing|none|no|not|"
    r"(event|disease|progression|relapse) ?free)\b.*"
)


class Coding(NamedTuple):
    events: list[list[str]]
    """The levels of each kind of event that is to be predicted."""
    censored: list[str]
    """Any level that is in neither list is a competing event."""


def read_coding(
    heading: str, meanings: Mapping[str, str], events: Sequence[str], censored: Sequence[str]
) -> Coding | None:
    """Work out what a status's codes mean, or give None if that cannot be told.

    `meanings` has each level's label, or else the level itself. `events` and `censored` are the
    levels that the user has named as such, if any.
    """
    others = [level for level in meanings if level not in events]
    if not censored and events and len(others) == 1:
        censored = others
    if not censored:
        censored = [level for level in _censoring(heading, meanings) if level not in events]
    causes = [level for level in meanings if level not in censored]
    if not censored or not causes:
        return None
    return Coding([[*events]] if events else [[cause] for cause in causes], [*censored])


def unknown_codes(meanings: Mapping[str, str]) -> list[str]:
    """Give the negative codes beside two or more others, unless a label says otherwise."""
    negative = [level for level in meanings if is_number(level) and float(level) < 0]
    if len(meanings) - len(negative) < 2:
        return []
    return [
        level for level in negative if meanings[level] == level or means_no_answer(meanings[level])
    ]


def is_vital_status(levels: Sequence[str]) -> bool:
    """Tell whether any of the levels is a word for death."""
    return any(DEATH.search(words_of(level)) for level in levels)


def _censoring(heading: str, meanings: Mapping[str, str]) -> list[str]:
    words = words_of(heading)
    levels = [*meanings]
    codes = [*meanings.values()]
    yes_or_no = codes == ["no", "yes"]
    may_reverse = _MAY_REVERSE.search(words) is not None
    if yes_or_no or all(map(is_number, codes)):
        starts_with_no = yes_or_no or codes[0] == "0"
        if may_reverse:
            return levels[1:] if starts_with_no and _plainly_says_no_event(words) else []
        if starts_with_no:
            return levels[:1]
        # Under a heading such as "died", a questionnaire has 1 for yes and 2 for no.
        return levels[:1] if codes == ["1", "2"] and STATUS.fullmatch(words) else []
    # Beside other words, a bare "no" still answers the heading's question.
    if may_reverse and any(fold(code) in TRUTH_WORDS for code in codes):
        return []
    if worded := [level for level in levels if _CENSORING.fullmatch(words_of(meanings[level]))]:
        return worded
    if [*map(fold, codes)] == ["a", "d"]:
        return levels[:1]
    living = [level for level in levels if not is_vital_status([meanings[level]])]
    return living if len(living) == 1 and len(levels) == 2 else []


def _plainly_says_no_event(words: str) -> bool:
    """Tell `alive at 1 year`, which plainly says so, from `alive or dead` and `censored no`."""
    match = NO_EVENT.fullmatch(words)
    if match is None:
        return False
    rest = match["rest"] or ""
    return not (_MAY_REVERSE.search(rest) or DEATH.search(rest) or "stat" in rest)
