"""The unit that a column's label or heading states. In doubt, it states none."""

import re

from fedgrove_client.tables.headings import words_of

_TIME_UNITS = {
    "hours": "hours hrs hr h",
    "days": "days d",
    "weeks": "weeks wks",
    "months": "months mths mos mo",
    "years": "years yrs yr y",
}
_TIME_UNIT = {short: unit for unit, shorts in _TIME_UNITS.items() for short in shorts.split()}
_AMOUNT = r"(?:[kmµμunp]?(?:g|mol)|mcg|[dmµμuf]?l|[cm]?m|m?eq|[mk]?i?u|cells|kcal|beats|breaths)"
_PER = r"(?:min|hr?|d|day|week|sec|s|mol|[km]?g|[dmµμu]?l|(?:1\.73 ?)?[cm]?m\^?[23²³])"
_UNIT = re.compile(
    rf"(?:{_AMOUNT}|[x×]? ?10\^?[\d⁰¹²³⁴-⁹]+)(?:/{_PER})+|/min|"
    r"%|°\s?[cf]|mm ?hg|kpa|bpm|[kmµμnp]g|mcg|[cm]m|[dmµμf]l|lbs?|kcal|"
    r"(?:kilo|milli)?grams|pounds|inches|(?:centi|milli)?met(?:re|er)s|lit(?:re|er)s|"
    r"seconds|minutes|mins|points|percent|celsius|fahrenheit",
    re.IGNORECASE,
)
_LETTER_UNITS = ("g", "m", "L")
"""In another case these could be anything, as the "M" of "Sex (M)" is."""
_ENDINGS = (r"(.*\S)\s+\(([^()]+)\)", r"(.*\S)\s*\[([^][]+)\]", r"(.*\S)(?:,? in|,)\s+([^,]+)")
"""Each splits a label into a title and what may be a unit: "Age (years)", or "Age in years"."""
_COUNTED = re.compile(r".*\d|one|two|three|four|five|six|seven|eight|nine|ten|twelve|\w+(teen|ty)")


def as_unit(text: str) -> str | None:
    """Give the unit that this text is, if it is a usual one and nothing else."""
    text = re.sub(r"(?i)^in ", "", text.strip())
    if text in _LETTER_UNITS or _UNIT.fullmatch(text):
        return text
    return _TIME_UNIT.get(text.lower() if len(text) > 1 else text)


def split_unit(label: str) -> tuple[str, str | None]:
    """Give a label without the unit at its end, and that unit if it has one."""
    for ending in _ENDINGS:
        if (parts := re.fullmatch(ending, label)) and (unit := as_unit(parts[2])):
            return parts[1], unit
    return label, None


def time_unit_in(text: str) -> str | None:
    """Give the one unit of time that the text names, as `OS_MONTHS` does and "5 years" does not."""
    words = words_of(text).split()
    named = {
        word
        for before, word in zip(["", *words], words, strict=False)
        if word in _TIME_UNITS and not _COUNTED.fullmatch(before)
    }
    return named.pop() if len(named) == 1 else None
