"""The Gregorian calendar in plain arithmetic, since engines have no date function in common.

Years start in March, so that a leap day comes last (Hinnant, "chrono-Compatible Low-Level Date
Algorithms").
"""

from fedgrove_client.program.terms import Define, Term, case

_MARCH_OF_YEAR_0 = 719_468
"""The first of March of year 0 was this many days before 1970."""


def days_of(digits: Term, define: Define, otherwise: float) -> Term:
    """Return the days since 1970, from a date written as the number YYYYMMDD.

    `otherwise` is for a day that does not exist.
    """
    months = define((digits / 100).floor())
    year = define((digits / 10_000).floor())
    month = months - year * 100
    day = digits - months * 100
    start, end = (define(_first_of_month(year * 12 + month + shift, define)) for shift in (-3, -2))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return case((exists, start + day - (_MARCH_OF_YEAR_0 + 1)), otherwise=otherwise)


def parts_of(date: Term, define: Define) -> dict[str, Term]:
    """Return the year, month and day, from days since 1970."""
    days = define(date.floor() + _MARCH_OF_YEAR_0)
    guess = define(((days + 2) / 365.2425).floor())
    year = define(case((_first_of_march(guess) > days, guess - 1), otherwise=guess))
    into_year = define(days - _first_of_march(year))
    month = define(((into_year * 5 + 2) / 153).floor())
    return {
        "year": case((month < 10, year), otherwise=year + 1),
        "month": case((month < 10, month + 3), otherwise=month - 9),
        "day": into_year - _days_before(month) + 1,
    }


def _first_of_month(months: Term, define: Define) -> Term:
    year = define((months / 12).floor())
    return _first_of_march(year) + _days_before(months - year * 12)


def _first_of_march(year: Term) -> Term:
    return year * 365 + (year / 4).floor() - (year / 100).floor() + (year / 400).floor()


def _days_before(months_from_march: Term) -> Term:
    return ((months_from_march * 153 + 2) / 5).floor()
