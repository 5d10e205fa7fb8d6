"""A draft's `label`, `labels`, `unit` and `good`, from what its tables say of themselves.

These keys change what reports say, and never how a cell is read. Whatever text a file holds, what
is drafted from it here is valid in a study.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.stated_units import as_unit, split_unit, time_unit_in
from fedgrove_client.tables.findings import quoted, some
from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.parsing.levels import parse_levels
from fedgrove_shared.variables import duplicates

LONGEST_LABEL = 80
"""This is Stata's limit. A REDCap label can be a whole paragraph, which no table has room for."""

_CHECKBOX = re.compile(r"(.*?):?\s*\(choice=(.*)\)")
_GOOD = re.compile(
    r"((full|fully|complete|completely) )?"
    r"(recovered|recovery|cured?|healed|remission|survived|alive|discharged (alive|home))"
    r"( (at|by|within|after))?( day)?( ?\d+ ?(d|days?|w|weeks?|m|months?|y|years?)?)?"
)
"""The whole of an outcome's title must be this, so no other word can turn its sense round.
"Survival" is not here, since the event of overall survival is death."""


def worded(source: Source, name: str, guess: Guess) -> Guess:
    """Give the guess with the column's label, and with its unit or the words for its levels."""
    if guess.variable is None:
        return guess
    titles = [*dict.fromkeys(map(_one_line, source.variable_labels(name)))]
    if len(titles) > 1:
        # One table may have pounds where another has kilograms, so neither label is taken.
        remark = f"the tables label it {some([*map(quoted, titles)], 3)}"
        return guess._replace(remark=". ".join(filter(None, (guess.remark, remark))))

    title = _title(source, name)
    variable = dict(guess.variable)
    unit = None
    if guess.type == "number":
        title, unit = _title_and_unit(source, name)
    if title != name:
        variable["label"] = _shortened(title)
    if unit:
        variable["unit"] = unit
    if guess.type == "category" and _is_read_by_code(source, name, guess):
        variable["labels"] = level_labels(guess.levels, source.value_labels(name))
    return guess._replace(variable=variable)


def level_labels(levels: Sequence[str], meanings: Mapping[str, str]) -> dict[str, str]:
    """Give the words for those of the levels that have any. Words that repeat gain their code."""
    words = {level: _shortened(_one_line(meanings.get(level, ""))) or level for level in levels}
    repeated = duplicates(words.values())
    words = {
        level: f"{text} ({level})" if text in repeated and text != level else text
        for level, text in words.items()
    }
    if duplicates(words.values()):
        return {}
    return {level: text for level, text in words.items() if text != level}


def time_unit(source: Source, name: str) -> str | None:
    """Give the unit of a column of times, unless its labels and its heading disagree."""
    labels = [*map(_one_line, source.variable_labels(name))]
    units = {split_unit(text)[1] or time_unit_in(text) for text in (name, *labels)}
    units.add(_noted_unit(source, name))
    units.discard(None)
    return units.pop() if len(units) == 1 else None


def event_wording(name: str, guess: Guess, events: Sequence[str]) -> dict[str, Any]:
    """Give the `label` and `good` of an outcome that is a column's having one of these levels."""
    variable = guess.variable or {}
    title = variable.get("label")
    if guess.type == "binary" and events == ["yes"]:
        return {"label": title, "good": _is_good(title or name)}
    words = [variable.get("labels", {}).get(level, level) for level in events]
    label = _shortened(_one_line(f"{title or name}: {' or '.join(words)}"))
    # "Recovered" is good under "Status", but under another heading it may be of a tumour or a germ.
    is_good = words_of(title or name) in ("status", "outcome") and all(map(_is_good, words))
    return {"label": label if title or variable.get("labels") else None, "good": is_good}


def competing_label(guess: Guess, levels: Sequence[str]) -> str | None:
    """Give the words for a status's competing levels, unless one of them is a bare code."""
    labels = (guess.variable or {}).get("labels", {})
    words = [_one_line(labels.get(level, level)) for level in levels]
    if not (words and all(re.search(r"[^\W\d_]{2}", word) for word in words)):
        return None
    return _shortened(" or ".join(words))


def without_repeated_labels(variables: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Drop each label that two variables share, since only their names would tell them apart."""
    uses = Counter(variable.get("label") or name for name, variable in variables.items())
    return {
        name: variable | {"label": None} if uses[variable.get("label") or ""] > 1 else variable
        for name, variable in variables.items()
    }


def _title(source: Source, name: str) -> str:
    """Give the column's label, or else its heading, which in a labelled export is one."""
    labels = filter(None, map(_one_line, source.variable_labels(name)))
    title = next(labels, name)
    if choice := _CHECKBOX.fullmatch(title):
        return _one_line(f"{choice[1]}: {choice[2]}")
    return title


def _title_and_unit(source: Source, name: str) -> tuple[str, str | None]:
    title, unit = split_unit(_title(source, name))
    noted = _noted_unit(source, name)
    if unit and noted and unit.lower() != noted.lower():
        return _title(source, name), None
    return title, unit or noted


def _noted_unit(source: Source, name: str) -> str | None:
    field = source.fields.get(name)
    return as_unit(field.note.strip("()[]")) if field else None


def _is_read_by_code(source: Source, name: str, guess: Guess) -> bool:
    """Tell whether a column has value labels, and yet its cells are read as they are stored.

    If every cell has a label, the levels are those labels already. Even if not, a label such as
    "2 - Moderate" can make the code 3 be read as the level 2.
    """
    if not source.value_labels(name):
        return False
    by_code = parse_levels(name, source[name], guess.levels, (*guess.missing,), None, {}).values
    return np.array_equal(by_code, source.values(name, guess), equal_nan=True)


def _is_good(title: str) -> bool:
    # `words_of` drops signs, and one could be the "≠" or the "<" that denies the words.
    is_plain = re.fullmatch(r"[\w ,.?()-]+", title) is not None
    return is_plain and _GOOD.fullmatch(words_of(title)) is not None


def _one_line(text: str) -> str:
    """Give the text with single spaces, no control characters, and no colon at its end."""
    spaced = "".join(" " if unicodedata.category(letter) == "Cc" else letter for letter in text)
    return " ".join(spaced.split()).rstrip(": ")


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1].rstrip()}…"
