"""Formulas: what they mean, what is refused, and that no text of one is ever run."""

import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgrove_shared.errors import UserError
from fedgrove_shared.features.formula_design import FormulaDesign
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Factor, parse_formula

NUMBER = {"type": "number", "range": [0, 100]}
BINARY = {"type": "binary"}
MANY = [f"x{number}" for number in range(40)]
STUDY = Study.model_validate(
    {
        "name": "Formulas",
        "features": {
            **dict.fromkeys(["age", "blood pressure", *MANY], NUMBER),
            **dict.fromkeys(["aspirin", "environment", "a+b", "größe"], BINARY),
            "sex": {"type": "category", "levels": ["female", "male"]},
        },
        "inputs": {"height": NUMBER},
        "outcomes": {
            "dead": BINARY,
            "death": {"type": "survival", "time": "days", "event": "died", "horizons": [30]},
        },
    }
)
PLACES = {"site": "(site)", "environment": "(environment)"}


def terms(text):
    formula = parse_formula(text, STUDY, PLACES)
    return [":".join(factor.name for factor in term) for term in formula.terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dead ~ aspirin * sex + age", ["aspirin", "sex", "age", "aspirin:sex"]),
        ("dead~sex:aspirin+aspirin+sex+aspirin:sex", ["aspirin", "sex", "sex:aspirin"]),
        ("dead ~ aspirin * (age + sex)", ["aspirin", "age", "sex", "aspirin:age", "aspirin:sex"]),
        ("dead ~ 1 + age + age", ["age"]),
        (
            "`death` ~ `a+b` + größe + spline(`blood pressure`, df=3)",
            ["a+b", "größe", "blood pressure"],
        ),
        ("dead ~ spline(age, 4) + sex + age:sex", ["age", "sex", "age:sex"]),
        ("dead ~ site + environment", ["(site)", "environment"]),
    ],
)
def test_terms(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "an outcome, ~ and then terms"),
        ("age + sex", "an outcome, ~ and then terms"),
        ("~ age", "an outcome, ~ and then terms"),
        ("dead ~", "cannot be read"),
        ("dead ~ 1", "names no variable"),
        ("dead ~ age ~ sex", "one ~"),
        ("dead + death ~ age", "one outcome"),
        ("Surv(days, died) ~ age", "one outcome"),
        ("died ~ age", "did you mean 'death'"),
        ("age ~ sex", "not an outcome"),
        ("dead ~ asprin", "did you mean 'aspirin'"),
        ("dead ~ blood pressure", "backticks"),
        ("dead ~ death", "belongs to an outcome"),
        ("dead ~ days", "belongs to an outcome"),
        ("dead ~ height", r"not under \[features\]"),
        ("dead ~ age - 1", "intercept always stays"),
        ("dead ~ -1 + age", "intercept always stays"),
        ("dead ~ 0 + age", "intercept always stays"),
        ("dead ~ .", "Name each one"),
        ("dead ~ age^2", "spline"),
        ("dead ~ age:age", "by itself"),
        ("dead ~ age + (1 | site)", "no random effects"),
        ("dead ~ sex / age", "but not '/'"),
        ("dead ~ log(age)", "only function"),
        ("dead ~ spline(age)", "only function"),
        ("dead ~ spline(age, 1)", "2 to 6"),
        ("dead ~ spline(age, 99)", "2 to 6"),
        ("dead ~ spline(sex, 3)", "not a number"),
        ("dead ~ age + spline(age, 3)", "Keep one"),
        ("dead ~ age + age:sex", "age:sex without sex"),
        ("dead ~ age + sex + spline(age, 3):sex", r"without spline\(age, 3\)"),
        ("dead ~ (age", "cannot be read"),
        ("dead ~ `age", "cannot be read"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(UserError, match=message):
        terms(text)


@pytest.mark.parametrize(
    "text",
    [
        "dead ~ {{{code}}}",
        "dead ~ I({code})",
        "dead ~ spline({code}, 3)",
        "dead ~ spline(age, {code})",
        "dead ~ spline(age, 3)[{code}]",
        "dead ~ `{code}`",
        "dead ~ age ** {code}",
        "{code} ~ age",
    ],
)
def test_code_is_refused_and_never_run(text, tmp_path):
    trace = tmp_path / "ran"
    with pytest.raises(UserError):
        terms(text.format(code=f"open({str(trace)!r}, 'w')"))
    assert not trace.exists()


@pytest.mark.parametrize(
    "right",
    [
        "*".join(MANY),
        ":".join(f"({MANY[n]}+{MANY[n + 1]})" for n in range(0, 40, 2)),
        "+".join(["x1"] * 600),
        "age" + " " * 10**7,
    ],
    ids=["products", "sums", "repeats", "length"],
)
def test_a_formula_past_the_limits_is_refused_quickly(right):
    started = time.process_time()
    with pytest.raises(UserError, match="limit"):
        terms(f"dead ~ {right}")
    assert time.process_time() - started < 1


def test_deep_brackets_are_harmless():
    assert terms("dead ~ " + "(" * 900 + "age" + ")" * 900) == ["age"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"~+:*()[]{}`'%\\.,01 ", "age", "sex", "spline("]), max_size=9))
def test_any_text_gives_a_formula_or_a_clear_error(pieces):
    for start in ("", "dead ~ "):
        with suppress(UserError):
            assert terms(start + "".join(pieces))


def test_columns_are_named_in_order_and_are_limited():
    formula = parse_formula("dead ~ sex * spline(age, 2)", STUDY)
    knots = {Factor("age", 2): np.array([0.0, 1, 2])}
    design = FormulaDesign(formula, {"sex": ("f", "m", "x")}, knots, {})
    row = design.matrix({"sex": np.array([2.0]), "age": np.array([0.5])})[0]
    assert {
        column.name: value for column, value in zip(design.coefficients, row, strict=True) if value
    } == {
        "sex = x": 1,
        "spline(age, 2)[1]": 0.5,
        "spline(age, 2)[2]": 0.5**3 / 4,
        "sex = x : spline(age, 2)[1]": 0.5,
        "sex = x : spline(age, 2)[2]": 0.5**3 / 4,
    }
    with pytest.raises(UserError, match="limit is 300"):
        FormulaDesign(formula, {"sex": tuple(map(str, range(200)))}, knots, {})
