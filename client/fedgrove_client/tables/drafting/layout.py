"""What a person's several rows in a survival table are: intervals, endpoints or visits."""

import re
from typing import NamedTuple

import numpy as np

from fedgrove_client.tables.drafting.guess import Guess
from fedgrove_client.tables.drafting.roles import numbered_within_sites
from fedgrove_client.tables.drafting.source import Source
from fedgrove_client.tables.drafting.variables import guess_column, guess_time
from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.start_stop import continues_earlier_rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.study.sql_parser import sql_code, sql_name

_ENTRY = re.compile(r"(t? ?start|entry)( ?(time|days?))?|time ?[01]|t0")
_ENTRY_AGE = re.compile(r"age ?(at )?(start|entry)|(start|entry) ?age")
_ENDPOINT = re.compile(r"e ?type|(event|outcome) ?type|end ?point|param(cd)?")
_VISIT = re.compile(r"(visit ?)?(day|week|month|year|time)|visit( ?(no|num|number))?|obs ?time")


class Choice(NamedTuple):
    """One of each person's rows."""

    column: str
    guess: Guess
    where: str
    reason: str


def find_entry(source: Source, time: str, times: Floats, people: Ints | None) -> str | None:
    """Give the column at which each row's follow-up starts, if that is not always 0.

    Either its heading says so, or it holds the time at which the person's previous row ended.
    """
    for name in source:
        guess = guess_time(source, name)
        if name == time or guess.type != "number":
            continue
        starts = source.values(name, guess)
        within = (starts >= 0) & (starts <= times)
        if not np.any(starts > 0) or not within[~np.isnan(times)].all():
            continue
        words = words_of(name)
        # An age at entry is a feature, unless the time is an age too.
        named = _ENTRY.fullmatch(words) or (_ENTRY_AGE.fullmatch(words) and "age" in words_of(time))
        if named or continues_earlier_rows(starts, times, people):
            return name
    return None


def find_person(source: Source, starts: Floats, times: Floats, site: str | None) -> str | None:
    """Give the first column within each of whose values the intervals follow one another."""
    for name in source:
        people = numbered_within_sites(source, name, site)
        order = np.lexsort((times, people))
        same_person = np.diff(people[order]) == 0
        gaps = (starts[order][1:] - times[order][:-1])[same_person]
        if np.count_nonzero(gaps == 0) >= MIN_COUNT and not np.any(gaps < 0):
            return name
    return None


def choose_rows(source: Source, taken: set[str], times: Floats, people: Ints) -> Choice | None:
    """Choose among a person's rows, if they have one for each endpoint or for each visit.

    Together, the first would mix different events. The second would predict from time 0 with what
    was measured later.
    """
    _, first_rows = np.unique(people, return_index=True)
    if len(first_rows) == len(people):
        return None
    one_follow_up = np.array_equal(times, times[first_rows][people], equal_nan=True)
    for name in (name for name in source if name not in taken):
        if _ENDPOINT.fullmatch(words_of(name)):
            guess = guess_column(source, name)
            if guess.type == "category" and _tells_rows_apart(source.values(name, guess), people):
                where = f"{sql_name(name)} = {sql_code(guess.levels[-1])}"
                return Choice(name, guess, where, "Each person has a row for each kind of event")
        elif one_follow_up and _VISIT.fullmatch(words_of(name)):
            guess = guess_time(source, name)
            if guess.variable and _tells_rows_apart(visits := source.values(name, guess), people):
                earliest = np.nanmin(visits)
                if np.count_nonzero(visits == earliest) == len(first_rows):
                    where = f"{sql_name(name)} = {earliest:.15g}"
                    return Choice(name, guess, where, "Later visits are not known at time 0")
    return None


def _tells_rows_apart(values: Floats, people: Ints) -> bool:
    return len(np.unique(np.column_stack([people, values]), axis=0)) == len(people)
