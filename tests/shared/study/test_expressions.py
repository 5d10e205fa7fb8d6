"""Expressions against SQLite, which shares no code with them, and all that must be refused."""

import math
import re
import sqlite3
from datetime import date, timedelta
from random import Random

import numpy as np
import pytest
from pydantic import ValidationError

from fedgrove_shared.study.definition import Study

ARMS, GRADES, ITEMS = ("drug", "dose_2", "placebo"), ("mild", "moderate", "severe"), ("1", "2", "5")
INPUTS = {
    "y": {"type": "number", "range": [-9, 9]},
    "flag": {"type": "binary"},
    "arm": {"type": "category", "levels": ARMS},
    "item": {"type": "category", "levels": ITEMS},
    "grade": {"type": "ordinal", "levels": GRADES},
    "born": {"type": "date"},
    "seen": {"type": "date"},
}
ROWS = 80
RANDOM = np.random.default_rng(0)
VALUES = {
    name: np.where(RANDOM.random(ROWS) < 0.2, np.nan, RANDOM.choice(choices, ROWS))
    for name, choices in {
        **dict.fromkeys("xy", (-7.5, -2, -0.5, 0, 0, 1, 2, 2.5, 8)),
        **dict.fromkeys(("arm", "item", "grade"), (0, 1, 2)),
        **dict.fromkeys(("born", "seen"), (-25_000, -1, 0, 11_016, 19_782, 19_783)),
        "flag": (0, 1),
    }.items()
}


def study_with(derived, **tables):
    fields = {
        "name": "sql",
        "features": {"x": {"type": "number", "range": [-9, 9]}},
        "outcomes": {"ill": {"type": "binary"}},
    }
    return Study.model_validate(fields | {"inputs": INPUTS, "derived": derived} | tables)


def ours(text):
    formula = study_with({"result": text}).derivation.formulas["result"]
    return [shown(value, formula) for value in formula.evaluate(VALUES, ROWS)]


def shown(value, variable):
    if math.isnan(value):
        return None
    if getattr(variable, "kind", None) == "date" or variable == {"type": "date"}:
        return str(date(1970, 1, 1) + timedelta(value))
    levels = variable.get("levels") if isinstance(variable, dict) else variable.levels
    return levels[int(value)] if levels else float(value)


@pytest.fixture(scope="module")
def sqlite():
    database = sqlite3.connect(":memory:")
    database.execute("PRAGMA case_sensitive_like = ON")
    types = {"item": "INTEGER"}
    database.execute(f"CREATE TABLE t ({', '.join(f'{n} {types.get(n, str())}' for n in VALUES)})")
    columns = [[shown(it, INPUTS.get(name, {})) for it in VALUES[name]] for name in VALUES]
    marks = ", ".join("?" * len(columns))
    database.executemany(f"INSERT INTO t VALUES ({marks})", zip(*columns, strict=True))
    yield lambda text: [row[0] for row in database.execute(f"SELECT {text} FROM t ORDER BY rowid")]
    database.close()


LEAVES = {
    "#": ["x", "y", "x", "y", "0.0", "2.0", "-0.5", "NULL"],
    "?": ["flag", "arm = 'drug'", "item > 1", "born < seen", "x > 0"],
}
FORMS = {
    "#": "(# + #)|(# - #)|# * #|(# / #)|MOD(#, #)|COALESCE(#, #)|NULLIF(#, #)|ABS(#)|FLOOR(#)"
    "|CASE WHEN ? THEN # ELSE # END|CASE # WHEN # THEN # WHEN # THEN # END|(1.0 * (?))",
    "?": "# < #|# = #|# <> #|# >= #|# IS NULL|# NOT IN (#, #)|# BETWEEN # AND #"
    "|? AND ?|? OR ?|? AND ? OR ?|NOT ?|(?) IS NOT TRUE",
}


def grown(random, kind, depth):
    """A random number (#) or condition (?)."""
    if not depth or random.random() < 0.2:
        return random.choice(LEAVES[kind])
    form = random.choice(FORMS[kind].split("|"))
    return re.sub("[#?]", lambda hole: grown(random, hole[0], depth - 1), form)


def test_any_expression_has_sqlites_value(sqlite):
    random = Random(0)
    for kind in "#?" * 200:
        text = grown(random, kind, 3)
        assert ours(text) == sqlite(text), text


def test_a_rows_value_does_not_depend_on_the_other_rows():
    """Or one person could move everyone across a threshold. These squares round in two ways."""
    formula = study_with({"result": "power(x, y)"}).derivation.formulas["result"]
    x, y = np.array([2356.4, 2713.7, 2766.1, 5]), np.array([2.0, 2, 2, 3])
    without = formula.evaluate({"x": x[:3], "y": y[:3]}, 3)
    assert formula.evaluate({"x": x, "y": y}, 4).tolist() == [*without, 125]


def test_where_is_split_into_conditions_in_its_own_words():
    rules = (
        "x BETWEEN 1 AND 2",
        "(flag AND y > 0 OR x < 0)",
        "born is not null",
        "CASE WHEN flag AND flag THEN TRUE END",
    )
    assert study_with({}, cohort={"where": "\n  and ".join(rules)}).cohort_rules == rules
    either = "flag AND x > 0 OR y > 0"
    assert study_with({}, cohort={"where": either}).cohort_rules == (either,)


SAME_IN_SQLITE = [
    "ROUND(x)",
    "ROUND(x / 4, 2)",
    "CEIL(x) - SIGN(y)",
    "SQRT(x) + LN(y)",
    "EXP(x) * LOG10(y) + LOG(2, x)",
    "2 * flag + (x > 0) + item",
    'X + "y" -- a remark',
    "flag = 1 OR flag = FALSE",
    "arm IN ('drug', 'placebo')",
    "arm NOT IN ('drug', NULL)",
    "arm LIKE 'd%' AND arm NOT LIKE '_ru_'",
    "UPPER(arm)",
    "item IN (1, 5)",
    "CASE arm WHEN 'drug' THEN 'on' WHEN 'dose_2' THEN grade END",
    "COALESCE(arm, grade, 'none') = 'mild'",
    "NULLIF(arm, 'placebo')",
    "arm = COALESCE(grade, 'drug')",
    "x IS DISTINCT FROM y",
    "IIF(flag, x, y)",
    "CAST(x > 1 AS INTEGER) / CAST(item AS REAL)",
    "JULIANDAY(seen) - JULIANDAY(born)",
    "seen BETWEEN '2000-02-29' AND '2024-02-29'",
    "COALESCE(seen, born, '2001-01-01')",
]
DAYS = "JULIANDAY(seen) - JULIANDAY(born)"
SPELLED_OTHERWISE = {
    "7 / 2": "3.5",
    "POWER(x, y)": "NULLIF(ABS(POWER(x, y)), 9e999) * SIGN(POWER(x, y))",
    "x ^ 2 % 4": "MOD(x * x, 4)",
    "ROUND(2.675, 2) + ROUND(-150, -2)": "2.68 - 200",
    "GREATEST(x, y, 0) - LEAST(x, y)": "MAX(x, y, 0) - MIN(x, y)",
    "EXP(1000 * x)": "CASE WHEN x <= 0.5 THEN EXP(1000 * x) END",
    "flag = 'yes'": "flag",
    "'moderate' <= grade": "grade <> 'mild'",
    "seen - born": DAYS,
    "DATE_DIFF('day', born, seen)": DAYS,
    "DATEDIFF(day, born, seen)": DAYS,
    "LEAST(seen + INTERVAL '9' DAY, '2024-03-05')": "MIN(DATE(seen, '+9 day'), '2024-03-05')",
    "YEAR(born) * 1e4 + EXTRACT(MONTH FROM born) * 100 + DAY(born)": "0 + STRFTIME('%Y%m%d', born)",
}


@pytest.mark.parametrize("text", [*SAME_IN_SQLITE, *SPELLED_OTHERWISE])
def test_each_function_has_sqlites_value(sqlite, text):
    expected = sqlite(SPELLED_OTHERWISE.get(text, text) + "\n")
    assert any(value is not None for value in expected)
    assert ours(text) == [
        pytest.approx(it, rel=1e-14) if it and it != str(it) else it for it in expected
    ]


REFUSED = {
    "(SELECT MAX(x) FROM t)": "it is a query",
    "x IN (SELECT 1)": "it is a query",
    "EXISTS (SELECT 1)": "is not allowed",
    "SELECT x": "it is a query",
    "x; DROP TABLE t": "one ",
    "x - AVG(x)": "aggregate",
    "COUNT(*)": "aggregate",
    "MAX(x, y)": "GREATEST",
    "LAG(x) OVER (ORDER BY y)": "window",
    "COALESCE(x, y) OVER ()": "window",
    "ABS(DISTINCT x)": "is not allowed",
    "read_text('notes.txt')": "is not allowed",
    "pg_read_file('notes.txt')": "is not allowed",
    "RANDOM() < 0.5": "is not allowed",
    "CURRENT_DATE - born": "is not allowed",
    "NOW()": "is not allowed",
    "JULIANDAY('now')": "is not a date",
    "DATE()": "is not allowed",
    "t.x": "is not allowed",
    "x + ?": "is not allowed",
    "rowid": "'rowid' is not a feature",
    "result + 1": "'result' is not a feature",
    'arm = "drug"': "single quotes",
    "arm = 'plaecbo'": "did you mean 'placebo'",
    "item = 3": "'3' is not one of the levels",
    "arm > 'drug'": "'arm' is text, where a number is needed",
    "x AND flag": "'x' is a number, where a condition is needed",
    "born + seen": "is a date, where a number is needed",
    "born > 2020": "where a date is needed",
    "born + INTERVAL '1' MONTH": "number of days",
    "DATE_DIFF('year', born, seen)": "later - earlier",
    "arm LIKE 'a!%' ESCAPE '!'": "is not allowed",
    "CAST(x AS INTEGER)": "ROUND or FLOOR",
    "LOG(x)": "LN or LOG10",
    "ROUND(x, y)": "whole number of places",
    "1e999": "is not allowed",
    "x – y": "In place of – type -",
    "x ≥ 8": "In place of ≥ type >=",
    "x +": "near '+'",
    "'open": "quotes",
    " ": "one ",
    "(" * 500 + "x" + ")" * 500: "SQL",
    "+".join("x" * 500): "steps deep",
    "NULLIF(" * 15 + "x" + ", 1)" * 15: "too many steps",
    "x" + " " * 10_000: "the limit is 10,000",
}


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:24])
def test_anything_else_is_refused_with_its_reason(text):
    with pytest.raises(ValidationError, match=r"\[derived\] result: ") as caught:
        study_with({"result": text})
    assert REFUSED[text] in str(caught.value)


@pytest.mark.parametrize(
    ("derived", "tables", "message"),
    [
        ({"x": "y + ill"}, {}, "a feature made from the outcome 'ill'"),
        ({"ill": "y > 0", "z": "ill", "x": "z"}, {}, "a feature made from the outcome 'ill'"),
        ({"a": "b", "b": "x"}, {}, "[derived] a: 'b' is not a feature"),
        ({"y": "x"}, {}, "[inputs] y: it is also under [derived]"),
        ({"ill": "arm"}, {}, "'drug' is not one of the levels no, yes"),
        ({"x": "seen"}, {}, "is a date, where a number is needed"),
        ({"home": "x"}, {"columns": {"group": "home"}}, "must be read from the table"),
        ({}, {"cohort": {"where": "x > (SELECT 1)"}}, "[cohort] where: "),
        ({}, {"cohort": {"where": "x + 1"}}, "where a condition is needed"),
    ],
)
def test_lines_must_agree_with_the_rest_of_the_study(derived, tables, message):
    with pytest.raises(ValidationError) as caught:
        study_with(derived, **tables)
    assert message in str(caught.value)


def test_one_mistake_is_not_blamed_on_later_lines():
    with pytest.raises(ValidationError) as caught:
        study_with({"a": "SUM(x)", "b": "a + 1", "c": "b + 1"})
    assert str(caught.value.errors()[0]["msg"]).count("[derived]") == 1
