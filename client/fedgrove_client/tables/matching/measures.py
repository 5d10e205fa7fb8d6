"""Matching a column of numbers with a variable's unit, and finding its missing codes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.mapping import Conversion, SiteMapping
from fedgrove_client.tables.matching.survey import SurveyedColumn
from fedgrove_client.tables.parsing.labels import only_means_no_answer
from fedgrove_shared.spelling import BLANK_WORDS, fold
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


class Unit(NamedTuple):
    name: str
    spellings: str
    """A heading, a label or a study's `unit` may name it by any of these words."""

    def is_named_in(self, text: str) -> bool:
        # Only as the last word is "in" a unit, as in "Height (in)".
        words = re.sub(r"\bin$", "inches", words_of(text.lower())).split()
        return not set(self.spellings.split()).isdisjoint(words)


class UnitChange(NamedTuple):
    source: Unit
    target: Unit
    conversion: Conversion
    quantities: str = ""
    """Variables with one of these words are often in the target unit, without saying so."""
    substance: str = ""
    """Between mass and moles, the factor holds only for the substance in this word."""

    @property
    def title(self) -> str:
        change = f"{self.source.name} to {self.target.name}"
        return f"{self.substance}, {change}" if self.substance else change

    def suits(self, about: str) -> bool:
        """Tell whether a variable with this name, label and unit may be in the target unit."""
        words = words_of(about.lower()).split()
        if self.source.is_named_in(about) or (self.substance and self.substance not in words):
            return False
        is_usual = any(word in words for word in (*self.quantities.split(), self.substance))
        return is_usual or self.target.is_named_in(about)


def _scaled(site: float, study: float) -> Conversion:
    return Conversion(site=(0, site), study=(0, study))


_CELSIUS = Unit("°C", "c degc celsius")
_FAHRENHEIT = Unit("°F", "f degf fahrenheit")
_YEARS = Unit("years", "year years yrs")
_MONTHS = Unit("months", "month months mo")
_DAYS = Unit("days", "day days")
_KILOGRAMS = Unit("kg", "kg kilograms")
_CENTIMETRES = Unit("cm", "cm")
_METRES = Unit("metres", "m metres meters")
_MASS = Unit("mg/dL", "mg mgdl")
_MILLIMOLES = Unit("mmol/L", "mmol")
_MICROMOLES = Unit("µmol/L", "umol µmol μmol")

UNIT_CHANGES = (
    UnitChange(_FAHRENHEIT, _CELSIUS, Conversion(site=(32, 212), study=(0, 100)), "temperature"),
    UnitChange(_CELSIUS, _FAHRENHEIT, Conversion(site=(0, 100), study=(32, 212)), "temperature"),
    UnitChange(_MONTHS, _YEARS, _scaled(12, 1), "age"),
    UnitChange(_DAYS, _YEARS, _scaled(365.25, 1), "age"),
    UnitChange(_YEARS, _DAYS, _scaled(1, 365.25)),
    UnitChange(_MONTHS, _DAYS, _scaled(12, 365.25)),
    UnitChange(_DAYS, _MONTHS, _scaled(365.25, 12)),
    UnitChange(_YEARS, _MONTHS, _scaled(1, 12)),
    UnitChange(Unit("pounds", "lb lbs pounds"), _KILOGRAMS, _scaled(1, 0.45359237), "weight"),
    UnitChange(Unit("grams", "g grams"), _KILOGRAMS, _scaled(1000, 1), "weight"),
    UnitChange(Unit("inches", "inch inches"), _CENTIMETRES, _scaled(1, 2.54), "height"),
    UnitChange(_METRES, _CENTIMETRES, _scaled(1, 100), "height"),
    UnitChange(_CENTIMETRES, _METRES, _scaled(100, 1), "height"),
    UnitChange(Unit("a fraction", "fraction"), Unit("per cent", "percent"), _scaled(1, 100)),
    UnitChange(_MASS, _MILLIMOLES, _scaled(18.016, 1), substance="glucose"),
    UnitChange(_MILLIMOLES, _MASS, _scaled(1, 18.016), substance="glucose"),
    UnitChange(_MASS, _MILLIMOLES, _scaled(38.67, 1), substance="cholesterol"),
    UnitChange(_MILLIMOLES, _MASS, _scaled(1, 38.67), substance="cholesterol"),
    UnitChange(_MASS, _MICROMOLES, _scaled(1, 88.42), substance="creatinine"),
    UnitChange(_MICROMOLES, _MASS, _scaled(88.42, 1), substance="creatinine"),
)
UNIT_WORDS = frozenset(
    word
    for change in UNIT_CHANGES
    for unit in (change.source, change.target)
    for word in unit.spellings.split()
)


@dataclass(frozen=True)
class MeasureMatch:
    conversion: Conversion | None
    is_unit_suggested: bool
    missing: tuple[str, ...]
    is_missing_suggested: bool
    lowest: float | None
    highest: float | None
    """These two are in the table's own unit, and leave the missing codes out."""
    fits: bool
    """Once converted, they lie within the study's range."""
    is_unit_in_doubt: bool
    """No conversion is suggested, though the heading or the values hint at another unit."""


def match_measure(
    study: Study,
    name: str,
    variable: Number,
    column: SurveyedColumn,
    mapping: SiteMapping,
    *,
    suggest: bool,
) -> MeasureMatch:
    conversion = mapping.units.get(name)
    is_unit_suggested = False
    if suggest and conversion is None:
        conversion = _guess_unit(name, variable, column)
        is_unit_suggested = conversion is not None

    declared = set(map(fold, mapping.missing_codes(name, study)))
    guessed = _guess_missing(variable, column, conversion) if suggest else []
    guessed = [code for code in guessed if fold(code) not in declared]
    left_out = declared.union(map(fold, guessed))
    values = [value for value in column.extremes if fold(f"{value:.15g}") not in left_out]
    return MeasureMatch(
        conversion,
        is_unit_suggested,
        missing=(*mapping.missing.get(name, ()), *guessed),
        is_missing_suggested=bool(guessed),
        lowest=min(values, default=None),
        highest=max(values, default=None),
        fits=all(_is_in_range(value, variable, conversion) for value in values),
        is_unit_in_doubt=suggest and not conversion and _hints_at_a_unit(name, variable, column),
    )


def _about(name: str, variable: Number) -> str:
    return f"{name} {variable.label or ''} {variable.unit or ''}"


def _hints_at_a_unit(name: str, variable: Number, column: SurveyedColumn) -> bool:
    """A range that starts at 0 lets metres pass for centimetres, but they fill little of it."""
    low, high = variable.range
    is_tiny = column.median is not None and column.median < low + (high - low) / 100
    return any(
        change.suits(_about(name, variable))
        and not change.target.is_named_in(column.heading)
        and (is_tiny or change.source.is_named_in(column.heading))
        for change in UNIT_CHANGES
    )


def _guess_unit(name: str, variable: Number, column: SurveyedColumn) -> Conversion | None:
    """Suggest a change that brings the values into range, if there is reason for just one."""
    values = [value for value in column.extremes if value not in column.customary_codes]
    about = _about(name, variable)
    possible = [
        change
        for change in UNIT_CHANGES
        if change.suits(about)
        and not change.target.is_named_in(column.heading)
        and all(_is_in_range(value, variable, change.conversion) for value in values)
    ]
    named = [change for change in possible if change.source.is_named_in(column.heading)]
    if all(_is_in_range(value, variable, None) for value in values):
        # Pounds can pass for kilograms, so both sides naming their unit is reason enough.
        choices = [change for change in named if change.target.is_named_in(about)]
    elif column.median is not None and _is_in_range(column.median, variable, None):
        choices = named  # one mistyped cell is no reason to convert the rest
    else:
        choices = named or possible
    return choices[0].conversion if len(choices) == 1 else None


def _guess_missing(
    variable: Number, column: SurveyedColumn, conversion: Conversion | None
) -> list[str]:
    words = [word for word in column.words if only_means_no_answer(word)]
    codes = [
        f"{code:g}"
        for code in column.customary_codes
        if not _is_in_range(code, variable, conversion)
    ]
    return [*codes, *(word for word in words if fold(word) not in BLANK_WORDS)]


def _is_in_range(value: float, variable: Number, conversion: Conversion | None) -> bool:
    if conversion:
        (first, second), (first_there, second_there) = conversion.site, conversion.study
        value = first_there + (value - first) * (second_there - first_there) / (second - first)
    low, high = variable.range
    return low <= round(value, 9) <= high
