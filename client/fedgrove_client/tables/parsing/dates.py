"""A column of dates, as days since 1970-01-01. A time of day is dropped."""

import re
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pandas as pd

from fedgrove_client.tables.cells import Column, distinct
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import Convention
from fedgrove_client.tables.parsing.columns import Fault, Parsed
from fedgrove_shared.arrays import Floats
from fedgrove_shared.spelling import BLANK_WORDS, fold

_TIME = r"[ T:,]+\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?$"
_CERTAIN = ("%Y-%m-%d", "%d-%b-%Y", "%d%b%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
"""These forms apply once every separator is a hyphen. Two-digit years are never guessed at."""
_ORDERS: dict[Convention, str] = {"day first": "%d-%m-%Y", "month first": "%m-%d-%Y"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXAMPLE = 'in the mapping, such as date_format = "%d/%m/%Y"'


def parse_dates(
    column: Column,
    missing: tuple[str, ...],
    date_format: str | None,
    convention: Convention | None = None,
) -> Parsed:
    cells, positions = distinct(column)
    texts = pd.Series(cells.to_pylist(), dtype=object)
    folded = texts.map(fold)
    coded = folded.isin(set(map(fold, missing))).to_numpy()
    worded = folded.isin(BLANK_WORDS).to_numpy() & ~coded
    texts = texts.mask(coded | worded, "")
    dates = texts.str.replace(_TIME, "", regex=True, flags=re.IGNORECASE)
    hyphenated = dates.str.replace(r"[/., -]+", "-", regex=True)
    hyphenated = hyphenated.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)

    order = None
    conflict = None
    if date_format:
        # The form's time of day goes the way of the cells'.
        days = _days(dates, re.sub(r"[ T:,]+%[HI].*", "", date_format))
        days = np.where(np.isnan(days), _days(hyphenated, _CERTAIN[0]), days)
    else:
        days, order, conflict = _in_one_order(hyphenated, convention)
        for certain in _CERTAIN:
            days = np.fmin(days, _days(hyphenated, certain))
    unread = f"is not a date. Correct it, list it as a missing code, or give its form {_EXAMPLE}."
    return Parsed(
        days[positions],
        [((np.isnan(days) & ~coded & ~worded)[positions], unread)],
        int((worded & (folded != "").to_numpy())[positions].sum()),
        convention=order,
        conflict=conflict and (conflict[0][positions], conflict[1]),
    )


def _in_one_order(
    texts: "pd.Series[str]", fixed: Convention | None
) -> tuple[Floats, Convention | None, Fault | None]:
    """Read dates such as 01-02-2024, and give their order and any cells that dispute it.

    Without a `fixed` order, it is the one that more of the cells fit.
    """
    readings = {order: _days(texts, form) for order, form in _ORDERS.items()}
    day_first, month_first = readings.values()
    either = np.fmin(day_first, month_first)
    ambiguous = ~np.isnan(day_first + month_first) & (day_first != month_first)
    misfits = {order: np.isnan(days) & ~np.isnan(either) for order, days in readings.items()}
    if fixed not in _ORDERS:
        fitting = sum(not cells.any() for cells in misfits.values())
        if fitting and not ambiguous.any():
            return either, None, None
        if fitting == len(_ORDERS):
            complaint = f"could have the day or the month first. Say which {_EXAMPLE}."
            return either, None, (ambiguous, complaint)
    order = fixed if fixed in _ORDERS else min(misfits, key=lambda name: misfits[name].sum())
    complaint = (
        f"does not have the {order}. A column has the day or the month first in every row, so "
        "correct it."
    )
    conflict = (misfits[order], complaint) if misfits[order].any() else None
    return np.where(misfits[order], either, readings[order]), order, conflict


def _days(texts: "pd.Series[str]", date_format: str) -> Floats:
    """Read each text by itself. pandas would choose one resolution, and so range, for them all."""
    try:
        if "%" not in date_format:
            raise ValueError
        datetime.strptime(_EPOCH.strftime(date_format), date_format)
    except (ValueError, re.error):
        raise UnreadableError(f"date_format {date_format!r} is not a form like %d/%m/%Y.") from None

    @cache
    def day(text: str) -> float:
        try:
            return datetime.strptime(text, date_format).toordinal() - _EPOCH.toordinal()
        except ValueError:
            return np.nan

    return np.array([day(text) for text in texts], float)
