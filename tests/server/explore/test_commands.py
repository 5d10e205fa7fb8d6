"""`explore`, from `describe` to its files, on the command line and from Python."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedgrove
from explored_people import as_site_table, cohort_of, every_outcome, people
from fedgrove.cli import app
from fedgrove_server.explore import page
from fedgrove_server.explore.regression import regression
from fedgrove_shared.study.formula import parse_formula
from result_pages import CODES, page_text, require_sentences_agree, require_words, worded

TABLE = people(3000)
STUDY = worded(synopsis={"cross": ["treated"]})
MARKUP = "<script>alert(1)</script>"


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("described") / "run"
    fedgrove.describe(STUDY, as_site_table(TABLE), out)
    return out / "coordinator" / "synopsis"


@pytest.fixture(scope="module")
def synopsis(folder):
    return fedgrove.load_synopsis(folder)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """It has sites, start-stop follow-up, a level of six people, and text that could be run."""
    levels = ["I", MARKUP, "=1+1"]
    fields = STUDY.model_dump()
    study = every_outcome(
        name=MARKUP,
        columns={"site": "hospital", "group": "person"},
        features=fields["features"] | {"stage": {"type": "category", "levels": levels}},
        outcomes={name: fields["outcomes"][name] for name in ("ill", "relapse")},
        environments={"north": ["leeds", "york"]},
        privacy={"noise": False},
        report={"by_site": True},
    )
    stages = np.where(TABLE.index < 6, 2, TABLE.stage.clip(upper=1)).astype(int)
    table = as_site_table(TABLE).assign(stage=np.array(levels)[stages], person=TABLE.index)
    out = tmp_path_factory.mktemp("exact") / "run"
    fedgrove.describe(study, table, out)
    return out


@pytest.mark.parametrize("outcome", STUDY.outcomes)
def test_each_outcome_type_gives_about_the_real_rows_answer(outcome, folder, tmp_path):
    formula = f"{outcome} ~ treated * stage + age"
    said = run(
        "explore", folder, formula, "--effect", "treated", "--by", "stage", "--out", tmp_path
    )
    assert "exploratory" in said
    assert "exploratory" in (tmp_path / "report.html").read_text()

    real = regression(cohort_of(TABLE), STUDY, parse_formula(formula, STUDY))
    got = pd.read_csv(tmp_path / "coefficients.csv")
    assert tuple(got.term) == real.terms
    assert (abs(got.coefficient - real.estimates) < 3 * got.standard_error).all()
    assert (got.standard_error > 0.9 * np.sqrt(real.covariance.diagonal())).all()

    effects = pd.read_csv(tmp_path / "effects.csv")
    assert effects.subgroup.nunique() == 3
    assert (
        effects[effects.subgroup.isna() & effects.measure.str.endswith("difference")].high < 0
    ).all()
    assert (tmp_path / "curves.csv").exists() == (outcome in ("death", "relapse"))


@pytest.mark.parametrize("outcome", STUDY.outcomes)
def test_the_page_and_the_terminal_agree_in_words_and_units(outcome, synopsis, tmp_path):
    formula = f"{outcome} ~ treated * age + stage"
    answer = fedgrove.explore(synopsis, formula, tmp_path, effect="treated", by="ages")
    text = page_text(tmp_path).replace(formula, "")
    require_words(text, outcome)
    assert require_sentences_agree(text, text)
    assert require_sentences_agree(answer.summary, text)
    assert "per 10 years" in answer.summary
    assert not re.findall(CODES, answer.summary)


def test_with_no_formula_there_is_table_1_and_curves(folder, synopsis, tmp_path):
    run("explore", folder, "--by", "ages", "--out", tmp_path)
    answer = fedgrove.explore(synopsis, by="ages")
    assert answer.coefficients is None
    assert "by Age." in answer.summary
    assert list(answer.table1.columns[-2:]) == ["ages=under 60", "ages=60 and over"]
    assert list(pd.read_csv(tmp_path / "table1.csv").columns) == list(answer.table1.columns)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "curves.csv").risk, answer.curves.risk)
    risks = answer.curves.query("task == 'death' and time == 5").set_index("group").risk
    assert risks["ages = 60 and over"] > risks["ages = under 60"] + 0.05
    assert fedgrove.explore(synopsis, by="ill").curves is None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("ill ~ age * stage", {}, r'cross = \["age"\]'),
        ("ill ~ age * stage * treated", {}, "interactions of two variables"),
        ("ill ~ spline(age, 2) * treated", {}, "add age:treated"),
        ("ill ~ spline(age, 6)", {}, "curves"),
        ("ill ~ site", {}, "by_site"),
        ("ill ~ environment", {}, "no environments"),
        ("ill ~ age", {"effect": "treated"}, "add treated to the formula"),
        ("ill ~ age", {"effect": "age"}, "it is a number"),
        ("ill ~ treated", {"effect": "treatd"}, "did you mean 'treated'"),
        ("ill ~ treated + stage", {"effect": "treated", "by": "stage"}, r"treated \* stage"),
        ("ill ~ treated", {"effect": "treated", "by": "treated"}, "only one"),
        ("ill ~ treated", {"effect": "treated", "by": "ill"}, "it is an outcome"),
        (None, {"by": "site"}, "by_site"),
        (None, {"by": "age"}, r"\[population\]"),
        (None, {"effect": "stage", "by": "ages"}, "cross = "),
    ],
)
def test_what_cannot_be_answered_is_refused(formula, options, message, synopsis, tmp_path):
    with pytest.raises(fedgrove.UserError, match=message):
        fedgrove.explore(synopsis, formula, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_folder_is_written_whole_or_not_at_all(synopsis, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(fedgrove.UserError, match="already exists"):
        fedgrove.explore(synopsis, "ill ~ age", tmp_path)
    monkeypatch.setattr(page, "write_report", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fedgrove.explore(synopsis, "ill ~ age", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_exact_synopsis_hides_a_few_people_and_text_stays_text(exact, tmp_path):
    said = run("explore", exact, "ill ~ stage + site", "--effect", "stage", "--out", tmp_path)
    html = (tmp_path / "report.html").read_text()
    assert "confidential" in said
    assert "confidential" in html
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    got = pd.read_csv(tmp_path / "coefficients.csv")
    assert got.term[got.coefficient.isna()].tolist() == ["stage = =1+1"]
    assert got.term.tolist()[-2:] == ["site = leeds", "site = york"]
    effects = pd.read_csv(tmp_path / "effects.csv")
    assert effects.value.isna().tolist() == (effects.level == "'=1+1").tolist()
    assert effects.value.isna().any()


def test_an_effect_is_not_split_by_site_since_no_sum_measured_that(exact):
    with pytest.raises(fedgrove.UserError, match="how an effect differs between settings"):
        fedgrove.explore(exact, "ill ~ treated + site", effect="treated", by="site")


def test_start_stop_rows_have_table_1_but_no_hazard_ratio_or_curve(exact):
    with pytest.raises(fedgrove.UserError, match="fedgrove analyse"):
        fedgrove.explore(exact, "relapse ~ age")
    answer = fedgrove.explore(exact, by="site")
    assert answer.curves is None
    assert "There are no curves for recurrence" in answer.summary
    assert any("leeds" in column for column in answer.table1)
