"""A number with its unit, as a sentence has it."""

import re

_SINGULARS = {
    f"{word}s": word for word in ("minute", "hour", "day", "week", "month", "year", "point")
}


def with_unit(text: str, unit: str | None) -> str:
    """Return a number that is already text, followed by its unit if it has one."""
    if not unit:
        return text
    if unit == "%":
        return f"{text}%"
    return f"{text} {singular(unit) if text == '1' else unit}"


def amount(value: float, unit: str | None) -> str:
    """Return a declared value, such as a horizon or a cut, in full: "1 year" or "2.5 mg/dL"."""
    return with_unit(f"{value:z.10g}".replace("-", "−"), unit)


def singular(unit: str) -> str:
    """Return "year" for "years", and "person-year" for "person-years".

    A unit that ends in no common English plural stays as it is, as does "1,000 days".
    """
    if re.search(r"\d", unit):
        return unit
    return re.sub(r"\w+$", lambda word: _SINGULARS.get(word[0], word[0]), unit)
