"""The outcomes that the user asks for with `--outcome`, or the one that a table suggests."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.drafting import status
from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.variables import guess_time
from fedgrove_client.tables.headings import words_of
from fedgrove_shared.errors import UserError

_OUTCOME = re.compile(r"outcome|label|target|y|died|dead|death|event")
_TIME = "(time|days|weeks|months|years)"
_FOLLOW_UP = re.compile(
    rf"{_TIME}( to (event|death))?|(fu|follow ?up|survival)( ?{_TIME})*|"
    rf"(d|r|p|os|pfs|dfs|rfs|efs|surv|obs|event) ?{_TIME}|"
    r"t? ?stop( time)?|exit( time)?|time ?2|aval|lenfol"
)


class Wish(NamedTuple):
    column: str
    time: str | None = None
    entry: str | None = None
    event_codes: str | None = None
    """This is as it was typed: one code, or several with commas between."""

    def __str__(self) -> str:
        """Give the option that asks for it."""
        text = ":".join(name for name in (self.entry, self.time, self.column) if name)
        if self.event_codes is not None:
            text += f"={self.event_codes}"
        plain = re.fullmatch(r"[\w.:=,-]+", text)
        return f"--outcome {text if plain else json.dumps(text, ensure_ascii=False)}"


def parse_wish(source: Source, text: str) -> Wish:
    """Parse [[ENTRY:]TIME:]COLUMN[=CODES], where a heading may itself hold : or =."""
    readings: list[tuple[str, str | None]] = [(text, None)]
    readings += [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
    for headings, codes in readings:
        if names := _columns_in(source, headings, 3):
            column, time, entry, *_ = [*reversed(names), None, None]
            return Wish(str(column), time, entry, codes)
    for heading in text.partition("=")[0].split(":"):
        source.named(heading)
    raise UserError(f"{text!r} has too many parts. The most is --outcome ENTRY:TIME:STATUS=CODES.")


def likeliest_wish(source: Source, guesses: Mapping[str, Guess]) -> Wish:
    """Guess the outcome by name, else the last binary column, last with levels, or last of all."""
    named_times = [name for name in source if _FOLLOW_UP.fullmatch(words_of(name))]

    def is_status(name: str) -> bool:
        headings = (status.STATUS, status.NO_EVENT, status.EITHER_WAY)
        named = any(pattern.fullmatch(words_of(name)) for pattern in headings)
        return status.is_vital_status(guesses[name].levels) or bool(named_times and named)

    def rank(name: str) -> tuple[bool, ...]:
        named = bool(_OUTCOME.fullmatch(words_of(name))) or is_status(name)
        return named, guesses[name].type == "binary", guesses[name].type == "category"

    # A status or its time that cannot be read is chosen all the same, so that the user is told.
    candidates = [
        name
        for name, guess in guesses.items()
        if (source.varies(name, guess) if guess.variable else is_status(name))
    ]
    if not candidates:
        raise UserError(f"{source.path} has no column that could be an outcome.")
    name = max(reversed(candidates), key=rank)
    kind = guesses[name].type
    ends_follow_up = is_status(name) or status.DEATH.search(words_of(name))
    if kind != "binary" and not (kind == "category" and ends_follow_up):
        return Wish(name)
    times = follow_up_columns(source) or (named_times if is_status(name) else [])
    return Wish(name, _time_of(source, name, [time for time in times if time != name]))


def follow_up_columns(source: Source) -> list[str]:
    """Give the columns that are named as a time of follow-up, and could be one."""
    times = []
    for name in source:
        if _FOLLOW_UP.fullmatch(words_of(name)):
            guess = guess_time(source, name)
            if guess.type == "number" and not np.any(source.values(name, guess) < 0):
                times.append(name)
    return times


def _time_of(source: Source, event: str, times: list[str]) -> str | None:
    """Find an event's time: the column that starts alike, as in `OS_MONTHS`, or the nearest."""
    headings = [*source]

    def distance(time: str) -> tuple[bool, int]:
        unlike = words_of(time).split()[:1] != words_of(event).split()[:1]
        return unlike, abs(headings.index(time) - headings.index(event))

    return min(times, key=distance, default=None)


def _columns_in(source: Source, text: str, most: int) -> list[str] | None:
    """Give the columns that the text names, with a colon between each."""
    if name := source.find(text):
        return [name]
    for colon in re.finditer(":", text) if most > 1 else ():
        first = source.find(text[: colon.start()])
        if first and (rest := _columns_in(source, text[colon.end() :], most - 1)):
            return [first, *rest]
    return None
