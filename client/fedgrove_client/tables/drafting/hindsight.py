"""Noticing the columns that are known only once the outcome is, and so would give it away."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.status import DEATH, is_vital_status
from fedgrove_client.tables.headings import words_of
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.limits import MIN_COUNT

_FORECAST = re.compile(r"pred|risk|score|prob|expected|family|history|father|mother")
_AFTER_DEATH = re.compile(r"discharge|^actual|\bcod\b|\blos\b|length of stay|survival")
_A_TIME = re.compile(r"(time|days|weeks|months) ?\d*$|^(time|days|weeks|months)\b")
_ROW_COUNTER = re.compile(r"enum|obs|interval|episode")
_SAME_TIME_SHARE = 0.25
"""Two times to different events agree in those who have neither, and two measures seldom do."""
_SAME_ROWS_SHARE = 0.8


class Ending(NamedTuple):
    """This is what an outcome says of each row."""

    happened: Flags
    is_death: bool
    times: Floats | None = None


def known_too_late(
    source: Source, features: Mapping[str, Guess], ending: Ending
) -> Iterator[tuple[str, str]]:
    """Give each feature that seems to be known only after the outcome, with the reason."""
    values = {name: source.values(name, guess) for name, guess in features.items()}
    for name, guess in features.items():
        words = words_of(name)
        about_death = DEATH.search(words) or is_vital_status(guess.levels)
        at_the_end = about_death or (ending.is_death and _AFTER_DEATH.search(words))
        if at_the_end and not _FORECAST.search(words):
            yield name, "it may be known only after the outcome"
        elif _is_filled_for_events(values[name], ending.happened):
            yield name, "it is filled in only where the event happened"
        elif ending.times is not None and _ROW_COUNTER.fullmatch(words):
            yield name, "it may count a person's rows"
        elif ending.times is not None and guess.type == "number":
            if not _is_within_follow_up(words, values[name], ending.times):
                continue
            yield name, "it may be a time during follow-up"
            earlier = values[name] < ending.times
            for flag in (flag for flag in features if features[flag].type == "binary"):
                if _are_alike(values[flag] == 1, earlier):
                    yield flag, f"it may be the event that happened at {name!r}"


def _is_within_follow_up(words: str, values: Floats, times: Floats) -> bool:
    """Tell a time during follow-up from one such as a clotting time, which is far shorter."""
    if np.mean(values == times) > _SAME_TIME_SHARE:
        return True
    overlaps_follow_up = np.nanmax(values) >= np.nanquantile(times, 0.25)
    return bool(_A_TIME.search(words) and overlaps_follow_up and not np.any(values > times))


def _is_filled_for_events(values: Floats, happened: Flags) -> bool:
    """Tell whether a column is filled in only for events, as a cause of death is."""
    blank = np.isnan(values)
    return _are_alike(~blank, happened) and _are_alike(blank, ~happened)


def _are_alike(first: Flags, second: Flags) -> bool:
    """Tell whether most of the rows that are in either set are in both."""
    both = np.count_nonzero(first & second)
    return bool(both >= max(MIN_COUNT, _SAME_ROWS_SHARE * np.count_nonzero(first | second)))
