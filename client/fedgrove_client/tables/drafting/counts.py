"""Noticing that an outcome counts events, and offering an exposure for it."""

import json
import re

import numpy as np

from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.variables import guess_time
from fedgrove_client.tables.drafting.wording import time_unit, worded
from fedgrove_client.tables.headings import words_of

_COUNTED = re.compile(r"(total )?((number|no|count) of|n|num) .+")
"""A title that only ends in "count" may be a measurement, as a platelet count is."""


def has_whole_levels(guess: Guess) -> bool:
    """Tell whether there are over two levels, and each is a whole number with no label."""
    is_labelled = bool(guess.variable and guess.variable.get("labels"))
    return len(guess.levels) > 2 and all(map(str.isdecimal, guess.levels)) and not is_labelled


def as_count(source: Source, name: str, guess: Guess) -> Guess | None:
    """Give a count, if a title such as "Number of falls" says so and the values bear it out."""
    title = (guess.variable or {}).get("label") or name
    if not _COUNTED.fullmatch(words_of(title)):
        return None
    if has_whole_levels(guess):
        guess = worded(source, name, guess_time(source, name))
    if guess.variable is None or guess.type != "number":
        return None
    values = source.values(name, guess)
    if np.any((values < 0) | (values % 1 > 0)):
        return None
    _, highest = guess.variable["range"]
    return guess._replace(variable=guess.variable | {"type": "count", "range": [0, highest]})


def exposure_keys(source: Source, time: str) -> str:
    """Give the keys, as they are typed, that make a column of times a count's exposure."""
    keys = {"exposure": time, "exposure_unit": time_unit(source, time)}
    return ", ".join(
        f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in keys.items() if text
    )
