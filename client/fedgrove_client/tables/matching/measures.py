"""Matching a column of numbers with a variable's unit, and finding its missing codes."""

from dataclasses import dataclass
from typing import NamedTuple

from fedgrove_client.tables.headings import words_of
from fedgrove_client.tables.mapping import Conversion, SiteMapping
from fedgrove_client.tables.matching.survey import SurveyedColumn
from fedgrove_client.tables.parsing.labels import only_means_no_answer
from fedgrove_shared.spelling import BLANK_WORDS, fold
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number


class UnitChange(NamedTuple):
    title: str
    conversion: Conversion
    signs: str
    """A heading in the first unit may have one of these words."""
    needs: str
    """A variable in the second unit has one of these words in its name, label or unit."""


def _scaled(site: float, study: float) -> Conversion:
    return Conversion(site=(0, site), study=(0, study))


UNIT_CHANGES = (
    UnitChange(
        "°F to °C",
        Conversion(site=(32, 212), study=(0, 100)),
        "f degf fahrenheit",
        "c celsius temp temperature",
    ),
    UnitChange(
        "°C to °F",
        Conversion(site=(0, 100), study=(32, 212)),
        "c degc celsius",
        "f fahrenheit temp temperature",
    ),
    UnitChange("months to years", _scaled(12, 1), "month months mo", "year years age"),
    UnitChange("days to years", _scaled(365.25, 1), "day days", "year years age"),
    UnitChange("years to days", _scaled(1, 365.25), "year years", "day days"),
    UnitChange("months to days", _scaled(12, 365.25), "month months", "day days"),
    UnitChange("pounds to kg", _scaled(1, 0.45359237), "lb lbs pounds", "kg weight"),
    UnitChange("grams to kg", _scaled(1000, 1), "g grams", "kg weight"),
    UnitChange("inches to cm", _scaled(1, 2.54), "in inch inches", "cm height"),
    UnitChange("metres to cm", _scaled(1, 100), "m metres meters", "cm height"),
    UnitChange("cm to metres", _scaled(100, 1), "cm", "m height"),
    UnitChange("a fraction to per cent", _scaled(1, 100), "fraction", "percent"),
    UnitChange("glucose, mg/dL to mmol/L", _scaled(18.016, 1), "mg", "glucose"),
    UnitChange("glucose, mmol/L to mg/dL", _scaled(1, 18.016), "mmol", "glucose"),
    UnitChange("cholesterol, mg/dL to mmol/L", _scaled(38.67, 1), "mg", "cholesterol hdl ldl"),
    UnitChange("cholesterol, mmol/L to mg/dL", _scaled(1, 38.67), "mmol", "cholesterol hdl ldl"),
    UnitChange("creatinine, mg/dL to µmol/L", _scaled(1, 88.42), "mg", "creatinine"),
    UnitChange("creatinine, µmol/L to mg/dL", _scaled(88.42, 1), "umol µmol", "creatinine"),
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
    )


def _guess_unit(name: str, variable: Number, column: SurveyedColumn) -> Conversion | None:
    """Suggest a change only if the values need one, and just one that suits the variable mends it.

    Where several would, the heading must name the unit.
    """
    values = [value for value in column.extremes if value not in column.customary_codes]
    if all(_is_in_range(value, variable, None) for value in values):
        return None
    about = set(words_of(f"{name} {variable.label or ''} {variable.unit or ''}").split())
    mending = [
        change
        for change in UNIT_CHANGES
        if about & set(change.needs.split())
        and all(_is_in_range(value, variable, change.conversion) for value in values)
    ]
    heading = set(words_of(column.heading).split())
    named = [change for change in mending if heading & set(change.signs.split())]
    # One mistyped cell is no reason to convert the rest, whose median would then be in range.
    is_mostly_outside = column.median is not None and not _is_in_range(
        column.median, variable, None
    )
    choices = named or (mending if is_mostly_outside else [])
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
