"""A column of numbers, with either decimal mark."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgrove_client.tables.cells import Column, distinct, holds_numbers, is_text
from fedgrove_client.tables.mapping import Convention, Conversion
from fedgrove_client.tables.parsing.columns import Fault, Parsed
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.spelling import BLANK_WORDS, PLAIN_NUMBER, Codebook, fold, is_number

_SPACE = "[ '’\u00a0\u202f]"
_INFINITY = "^[+-]?(?i:inf|infinity)$"
_CONVENTIONS: dict[str, Convention] = {".": "decimal point", ",": "decimal comma"}
_STATE_IT = 'state decimal = "," or decimal = "." in the mapping.'


class NumberRules(NamedTuple):
    range: tuple[float, float] = (-np.inf, np.inf)
    missing: tuple[str, ...] = ()
    codes: Mapping[str, str] | None = None
    """Texts that stand for a number, such as "90+"."""
    conversion: Conversion | None = None
    decimal: str | None = None
    """The decimal mark, if the site states it."""
    likely_comma: bool = False
    """This is set if the file shows signs of decimal commas. That can only get a cell refused."""
    semicolons: bool = False
    convention: Convention | None = None
    """Unlike `decimal`, it makes an error of a cell that has the other mark."""


def parse_numbers(column: Column, rules: NumberRules) -> Parsed:
    parsed = _parse_plain(column, rules) or _parse_text(column, rules)
    values = parsed.values
    listed = map(fold, rules.missing)
    if codes := [float(code) for code in listed if is_number(code) or re.match(_INFINITY, code)]:
        values = np.where(np.isin(values, codes), np.nan, values)
    values = _converted(values, rules.conversion)
    low, high = rules.range
    outside = (values < low) | (values > high) | np.isinf(values)
    if parsed.conflict:  # those cells are refused anyway, and their values are only a guess
        outside &= ~parsed.conflict[0]
    converted = ", once converted," if rules.conversion else ""
    wrong = f"outside the range {low:g} to {high:g}"
    if (low, high) == (0, sys.float_info.max):
        wrong = "negative or infinite, which a time cannot be"
    complaint = (
        f"is{converted} {wrong}. Correct it, convert its unit, or list it as a missing code."
    )
    return parsed._replace(values=values, faults=[*parsed.faults, (outside, complaint)])


def _parse_plain(column: Column, rules: NumberRules) -> Parsed | None:
    """Parse at full speed, or give None unless every cell is a number as programs write it.

    Any one cell can send a column to `_parse_text`, so the two must give a cell the same value.
    """
    kind = column.type
    commas = rules.likely_comma or rules.decimal == "," or rules.convention == "decimal comma"
    if rules.codes or (is_text(column) and commas):
        return None
    if kind == pa.float32() or pa.types.is_decimal(kind):
        column = column.cast(pa.string())  # so that 37.8 does not become 37.79999924
    elif not (is_text(column) or pa.types.is_integer(kind) or kind == pa.float64()):
        return None
    with suppress(pa.ArrowInvalid):
        return Parsed(np.asarray(column.cast(pa.float64(), safe=False), float), [])
    with suppress(pa.ArrowInvalid):  # R writes NA for a blank
        worded = pc.equal(column, "NA")
        values = pc.if_else(worded, None, column).cast(pa.float64())
        return Parsed(np.asarray(values, float), [], pc.sum(worded).as_py())
    return None


def _parse_text(column: Column, rules: NumberRules) -> Parsed:
    cells, positions = distinct(column)
    if rules.codes:
        book = Codebook(rules.codes)
        recoded = ((text, book.get(text)) for text in cells.to_pylist())
        cells = pa.array([text if new is None else new for text, new in recoded], pa.string())
    texts = pc.replace_substring(cells, "−", "-")
    spaced = _matches(texts, rf"^[+-]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d+)?$")
    if spaced.any():
        texts = pc.if_else(spaced, pc.replace_substring_regex(texts, _SPACE, ""), texts)

    readings = _Readings(texts, _read(texts, ".", ","), _read(texts, ",", "."))
    mark, conflict = (".", None) if holds_numbers(column) else _decimal_mark(readings, rules)
    values = readings.values(mark)

    skipped = np.zeros(len(values), bool)
    blank_words = np.zeros(len(values), bool)
    missing = set(map(fold, rules.missing))
    odd = np.flatnonzero(np.isnan(values))
    for position, text in zip(odd, map(fold, cells.take(odd).to_pylist()), strict=True):
        skipped[position] = text in missing or text in BLANK_WORDS
        blank_words[position] = skipped[position] and text != "" and text not in missing
    complaint = "is not a number. Correct it, or list it as a missing code."
    return Parsed(
        values[positions],
        [((np.isnan(values) & ~skipped)[positions], complaint)],
        int(blank_words[positions].sum()),
        convention=_CONVENTIONS[mark] if readings.ambiguous.any() else None,
        conflict=conflict and (conflict[0][positions], conflict[1]),
    )


class _Readings(NamedTuple):
    """Each distinct cell's value under a decimal point, and under a decimal comma."""

    texts: Column
    by_point: Floats
    by_comma: Floats

    @property
    def ambiguous(self) -> Flags:
        """Give the cells such as 1,234, whose mark could set off either decimals or thousands."""
        both = ~np.isnan(self.by_point) & ~np.isnan(self.by_comma)
        return np.asarray(both & (self.by_point != self.by_comma))

    def needing(self, mark: str) -> Flags:
        """Give the cells that are numbers only if this is the decimal mark."""
        under_it, under_other = self._ordered(mark)
        return np.asarray(~np.isnan(under_it) & np.isnan(under_other))

    def values(self, mark: str) -> Floats:
        under_it, under_other = self._ordered(mark)
        return np.where(np.isnan(under_it), under_other, under_it)

    def _ordered(self, mark: str) -> tuple[Floats, Floats]:
        return (self.by_point, self.by_comma) if mark == "." else (self.by_comma, self.by_point)


def _read(texts: Column, decimal: str, thousands: str) -> Floats:
    """Give each text's value under one convention, or NaN if it breaks that convention."""
    grouped = _matches(texts, rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
    fits = grouped | ~np.asarray(pc.match_substring(texts, thousands), bool)
    plain = pc.replace_substring(pc.replace_substring(texts, thousands, ""), decimal, ".")
    is_a_number = _matches(plain, f"{PLAIN_NUMBER}|{_INFINITY}")
    readable = pc.if_else(fits & is_a_number, plain, None)
    return np.array(readable.cast(pa.float64()), float)


def _decimal_mark(readings: _Readings, rules: NumberRules) -> tuple[str, Fault | None]:
    """Give the mark that settles cells such as 1,234, and any cells that leave it in doubt.

    Each cell calls for a mark, or for none, by its own text and the file's delimiter. The column is
    read only if all call for the same. So a further row can never change the mark.
    """
    for mark, convention in _CONVENTIONS.items():
        if convention == rules.convention:
            return mark, _disagreeing(readings, mark, "Correct it.")
    if rules.decimal or not readings.ambiguous.any():
        return rules.decimal or ".", None

    with_point = readings.ambiguous & _matches(readings.texts, r"\.")
    with_comma = readings.ambiguous & ~with_point
    low, high = rules.range
    as_thousands = _converted(readings.by_comma, rules.conversion)
    may_be_thousands = with_point & (low <= as_thousands) & (as_thousands <= high)
    presumed = set()
    if (with_point & ~(may_be_thousands & rules.semicolons)).any():
        presumed.add(".")
    if with_comma.any() and rules.semicolons:
        presumed.add(",")
    evident = {mark for mark in _CONVENTIONS if readings.needing(mark).any()}

    marks = presumed or evident
    is_suspect = rules.likely_comma and may_be_thousands.any() and not evident
    if len(marks) != 1 or is_suspect or (with_comma.any() and not (evident or rules.semicolons)):
        remedy = f"Remove the thousands marks, or {_STATE_IT}"
        return ".", (readings.ambiguous, f"could have a decimal mark or a thousands mark. {remedy}")
    (mark,) = marks
    remedy = f"Other cells may then have a thousands mark. Correct it, or {_STATE_IT}"
    return mark, _disagreeing(readings, mark, remedy)


def _disagreeing(readings: _Readings, mark: str, remedy: str) -> Fault | None:
    others = readings.needing("," if mark == "." else ".")
    complaint = f"does not fit the {_CONVENTIONS[mark]} by which its column is read. {remedy}"
    return (others, complaint) if others.any() else None


def _converted(values: Floats, conversion: Conversion | None) -> Floats:
    if conversion is None:
        return values
    (site_low, site_high) = conversion.site
    (low, high) = conversion.study
    # Rounding keeps a value that lies on the edge of the range, or on a cut, from crossing it.
    return (low + (values - site_low) * (high - low) / (site_high - site_low)).round(10)


def _matches(texts: Any, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(texts, pattern), bool)
