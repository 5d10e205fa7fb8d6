import json
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohorts import STUDY_TEXT, small_study
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study, study_text

ILL = 'ill = { type = "binary" }'
MISTAKES = [
    ("[0, 110]", "[110, 0]", "[features] age: range must run"),
    ("range = [20", "rnage = [20", "pulse.rnage: is not a setting here (did you mean 'range'?)"),
    ('cough = { type = "binary"', 'cough = { type = "bool"', "[features] cough: type is 'bool'"),
    ("[1, 2, 3]", '[1, 1.0, "3"]', "[outcomes] grade.levels: duplicate level '1'"),
    ('"annex"]', '"annex"], missing = ["East"]', "ward: 'East' is both a level and a missing"),
    (ILL, f"{ILL}\n{ILL.replace('ill', 'id')}", "two columns named 'id'"),
    (ILL, f"{ILL}\n{ILL.replace('ill', 'cough')}", "[outcomes] cough: it is also under"),
    ('"c", "d"', '"c", "a"', "[environments] south: 'a' is also in 'north'"),
    ('column = "sex"', 'column = "sx"', "[population] sex: 'sx' is not under [features]"),
    ('site = "site"', 'site = "pulse"', "[columns] site: 'pulse' is also under [features]"),
    ("[columns]", '[model]\nmethod = "lasso"\n[columns]', "[model] method: there is no method"),
    ("[columns]", "[model.logistic]\nspeed = 1\n[columns]", "[model.logistic] speed: is not a"),
    ("[columns]", "[model.logit]\n[columns]", "[model.logit]: there is no method"),
]
LONE_MISTAKES = [
    (ILL, ILL.replace("ill", "grade_2"), "two columns named 'grade_2'"),
    ("cuts = [50]", "cuts = [50, 40]", "[population] age: cuts must rise"),
    ("cuts = [50]", "cuts = [500]", "cuts must lie within the range"),
    (", cuts = [50]", "", "it needs cuts"),
    ("[1, 2, 3]", "[1]", "grade.levels: list at least two"),
    ("[1, 2, 3]", str(list(range(1001))), "1,001 levels, and the limit is 1,000"),
    ("[1, 2, 3]", str(list(range(300))), "300 tasks, and the limit is 200"),
    ("[columns]", '[cohort]\nonly.sex = ["man"]\n[columns]', "only.sex: 'man' is not one of"),
    ('"small"', "small", "line 2"),
    ('"small"', "“small”", "curly quotes"),
    ("name = ", "name =\u00a0", "a non-breaking space"),
    ("[columns]", '[derived]\nold = "agee > 65"\n[columns]', "[derived] old: 'agee' is not a"),
    ("[columns]", '[inputs]\nseen = { type = "day" }\n[columns]', "[inputs] seen: type is 'day'"),
]


def refusal(tmp_path, text):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(UserError, match=r"study\.toml") as caught:
        load_study(tmp_path / "study.toml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"), MISTAKES + LONE_MISTAKES, ids=lambda text: text[:20]
)
def test_a_mistake_is_named_by_table_and_key(tmp_path, old, new, message):
    assert message in refusal(tmp_path, STUDY_TEXT.replace(old, new))


def test_all_mistakes_come_at_once(tmp_path):
    text = STUDY_TEXT
    for old, new, _ in MISTAKES:
        text = text.replace(old, new)
    said = refusal(tmp_path, text)
    assert [message for _, _, message in MISTAKES if message not in said] == []


@given(st.text("a.= #\"'\\\n\t\x00\x7fé𝛼", min_size=1).map(lambda text: f"<{text}>"))
def test_a_written_study_reads_back_whatever_its_text(text):
    fields = small_study(noise=False, method="logistic").model_dump()
    fields["features"][text] = {"type": "category", "levels": [text, 0.5], "label": text}
    study = Study.model_validate(fields | {"name": text})
    assert Study.model_validate(tomllib.loads(study_text(study))) == study


@pytest.mark.parametrize("name", ["flu", "stroke", "eq5d", "heart"])
def test_the_real_studies_load(shared, name):
    assert load_study(shared / "studies" / f"{name}.toml").name == name


def test_a_study_without_newer_keys_keeps_the_digest_that_release_0_1_0_gave_it():
    """Stored plans and approvals are checked against a digest of the study's bytes."""
    study = Study(
        name="old",
        columns={"id": "id"},
        features={"age": {"type": "number", "range": [0, 110], "missing": [999]}},
        outcomes={"ill": {"type": "binary"}},
        cohort={"complete": ["age"]},
    )
    assert study.digest() == "4f747ff8f61e8a94f70cbb86014a237dc3b70747bd0d1d9271dace7d91fd7de6"
    for newer in ({"report": {"by_site": True}}, {"derived": {"old": "age > 65"}}):
        changed = Study.model_validate(study.model_dump() | newer)
        assert Study.from_bytes(changed.to_bytes()).digest() == changed.digest() != study.digest()


def with_lines(tmp_path, lines):
    (tmp_path / "study.toml").write_text(f"{STUDY_TEXT}\n{lines}")
    return tmp_path / "study.toml"


@pytest.mark.parametrize(
    "formula", ["-age ^ 2", "-age ** 2", "EXP(-(age - 50) ^ 2)", "3 * -2 ^ age", "age ^ 2 ^ 3"]
)
def test_an_ambiguous_power_is_refused_in_a_file(tmp_path, formula):
    with pytest.raises(UserError, match=r"\[derived\] m: .* is ambiguous. Write"):
        load_study(with_lines(tmp_path, f'[derived]\nm = "{formula}"'))
    with pytest.raises(UserError, match=r"\[cohort\] where: .* is ambiguous. Write"):
        load_study(with_lines(tmp_path, f'[cohort]\nwhere = "{formula} > 0"'))


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("-(age ^ 2)", -16),
        ("(-age) ^ 2", 16),
        ("POWER(-age, 2)", 16),
        ("-pow (age, 2)", -16),
        ("1 - age ^ 2", -15),
        ("age ^ -1", 0.25),
        ("POWER(age, 2) ^ 2", 256),
    ],
)
def test_a_clear_power_is_read(tmp_path, formula, value):
    study = load_study(with_lines(tmp_path, f'[derived]\nm = "{formula}"'))
    assert study.derivation.formulas["m"].evaluate({"age": np.array([4.0])}, 1) == value


def test_a_stored_study_with_an_ambiguous_power_keeps_its_meaning():
    fields = tomllib.loads(STUDY_TEXT) | {"derived": {"m": "-age ^ 2"}}
    study = Study.model_validate_json(json.dumps(fields))
    assert study.derivation.formulas["m"].evaluate({"age": np.array([4.0])}, 1) == 16
