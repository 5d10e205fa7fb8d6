"""SQL that reads a cell of any type, by way of its text, in both SQLite and PostgreSQL."""

import string
from collections import defaultdict

from fedgrove_client.program.steps import UNREADABLE, InputColumn, spellings
from fedgrove_shared.variables import Date, Number

_LINE = 80
_DIGITS = f"'{string.digits}'"
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MAX_DECIMAL_PLACES = 300
"""A number may have this many digits on either side of the point. PostgreSQL stops with an error at
a number that no double holds."""


def cell_text(source: InputColumn, column: str) -> str:
    """Return the column's cell without spaces around it, and in lower case unless case parts
    levels.
    """
    text = f"CAST({column} AS TEXT)"
    if isinstance(source.variable, Date):
        text = _date_text(column)
    return f"LOWER(TRIM({text}))" if _lower_case_spellings(source) else f"TRIM({text})"


def cell_value(source: InputColumn, cell: str) -> str:
    """Return what `Program.read` promises, from the name of the step that holds `cell_text`."""
    meanings = _lower_case_spellings(source) or spellings(source)
    texts_by_level = defaultdict(list)
    for text in sorted(meanings):
        texts_by_level[meanings[text]].append(_text(text))
    tests = {level: f"{cell} IN ({', '.join(texts)})" for level, texts in texts_by_level.items()}
    branches = [f"WHEN {cell} IS NULL OR {tests.pop(None)} THEN NULL"]
    branches += [f"WHEN {test} THEN {level}" for level, test in sorted(tests.items())]
    if isinstance(source.variable, Number):
        branches += _number_branches(cell)
    elif isinstance(source.variable, Date):
        digits = f"SUBSTR({cell}, 1, 4) || SUBSTR({cell}, 6, 2) || SUBSTR({cell}, 9, 2)"
        shaped = f"{cell} LIKE '____-__-__%' AND LTRIM({digits}, {_DIGITS}) = ''"
        branches.append(f"WHEN {shaped} THEN {as_double(digits)}")
    return as_double(case_text(branches, repr(UNREADABLE)))


def case_text(branches: list[str], otherwise: str) -> str:
    parts = ["CASE", *branches, f"ELSE {otherwise} END"]
    return (" " if sum(map(len, parts)) < _LINE else "\n    ").join(parts)


def as_double(text: str) -> str:
    return f"CAST({text} AS DOUBLE PRECISION)"


def _lower_case_spellings(source: InputColumn) -> dict[str, int | None] | None:
    """Return the spellings in lower case, or None if two levels differ only in case."""
    # LOWER changes letters outside ASCII in PostgreSQL, and not in SQLite.
    lowered = {
        (lower, level)
        for text, level in spellings(source).items()
        for lower in (text.lower(), text.translate(_ASCII_LOWER))
    }
    meanings = dict(lowered)
    return meanings if len(meanings) == len(lowered) else None


def _date_text(column: str) -> str:
    """Return a column of text as it stands, and a date or a timestamp as YYYY-MM-DD.

    PostgreSQL writes its own dates as the `DateStyle` says, and SQLite has none of its functions
    for choosing a format. So a known day is written out, to show which field comes first. COALESCE
    gives that day the column's type, which keeps text such as 03/04/2024 from being guessed at.
    """
    known_day = "'2001-02-03'"
    as_the_column = f"CAST(COALESCE(NULLIF({column}, {column}), {known_day}) AS TEXT)"
    as_a_date = f"CAST(DATE({known_day}) AS TEXT)"
    date = f"CAST(DATE({column}) AS TEXT)"
    first = f"SUBSTR({date}, 1, 2)"
    second = f"SUBSTR({date}, 4, 2)"
    year = f"SUBSTR({date}, 7)"
    branches = [
        f"WHEN {as_the_column} LIKE '2001%' THEN CAST({column} AS TEXT)",
        f"WHEN {as_a_date} LIKE '02%' THEN {year} || '-' || {first} || '-' || {second}",
    ]
    return case_text(branches, f"{year} || '-' || {second} || '-' || {first}")


def _number_branches(cell: str) -> list[str]:
    """Only text that matches `spelling.PLAIN_NUMBER` is cast.

    SQLite casts any text to a number, `37,5` to 37 and `--5` to 0, and PostgreSQL stops with an
    error. They have no regular expressions in common.
    """
    exponent = f"LTRIM(LTRIM({cell}, '+-'), '{string.digits}.')"
    first_digit = f"SUBSTR(LTRIM({cell}, '+-.'), 1, 1)"
    exponents_size = as_double(f"'0' || LTRIM({exponent}, 'e+-')")
    faults = [
        f"SUBSTR({cell}, 2, 1) IN ('+', '-')",
        f"{cell} LIKE '%.%.%'",
        f"LTRIM({first_digit}, {_DIGITS}) = {first_digit}",
        f"RTRIM({exponent}, {_DIGITS}) NOT IN ('', 'e', 'e+', 'e-')",
        f"{exponent} IN ('e', 'e+', 'e-')",
        f"LENGTH({cell}) > {_MAX_DECIMAL_PLACES}",
    ]
    any_fault = "\n      OR ".join(faults)
    return [
        f"WHEN {any_fault} THEN {UNREADABLE}",
        f"WHEN LENGTH({cell}) + {exponents_size} <= {_MAX_DECIMAL_PLACES} THEN {as_double(cell)}",
    ]


def _text(code: str) -> str:
    return "'" + code.replace("'", "''") + "'"
