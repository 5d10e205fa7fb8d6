"""In Chromium, the form gives `predict`'s figures in the study's words, or refuses to give any."""

import json
import re

import numpy as np
import pandas as pd
import pypdfium2
import pytest

import fedgrove
from archives import unpack
from client.export.test_derived import FORMULAS
from client.export.test_export import ODD, awkward_study
from client.test_unsure import model_with
from cohorts import mixed_table, small_study, small_table
from console_browser import AXE
from counts import COUNT, with_counts
from delayed_entry import AGES, FEATURES, table_of
from delayed_entry import study_of as entry_study
from end_to_end import test_format_1, test_format_2
from fedgrove_client.calculator.page import calculator_of
from fedgrove_client.calculator.serial import serialised
from fedgrove_client.model.files import load_site_model
from fedgrove_client.program.steps import Program
from fedgrove_client.program.variables import values_of
from fedgrove_shared.reporting.page import write_report
from fedgrove_shared.study.definition import Study
from outcome_studies import study_of, trained
from shared.study import test_expressions as expressions

pytestmark = pytest.mark.filterwarnings("ignore:A prediction for a row with no value")

HOSTILE = "</script><script>alert(1)</script><!-- \"'&amp; {{7*7}} ${x}"
PATIENT = {
    "age": "81",
    "sex": "male",
    "cough": "yes",
    "ward": "annex",
    "pulse": "104.5",
    ODD: "E",
    "weight": "80",
    "height": "1.6",
    "arrived": "2024-02-27",
    "left": "2024-03-01",
}


def as_offered(table, study):
    """The form has one spelling of a yes or no, and no code for a missing level or date."""
    table = table[list(study.feature_sources)].astype(object)
    table = table.map(lambda cell: None if pd.isna(cell) or cell == "?" else str(cell))
    for name in table:
        if study.variables[name].type == "binary":
            table[name] = table[name].map({"0": "no", "1": "yes", "no": "no", "yes": "yes"})
    return table


def with_blanks(table):
    """The first row is all blank."""
    blank = np.random.default_rng(0).random(table.shape) < 0.15
    blank[0] = True
    return table.mask(blank)


def assert_matches(form, model, table):
    table = with_blanks(as_offered(table, model.study))
    expected = model.predict(table).dropna(axis="columns", how="all")
    assert (expected.nunique() > 2).any()
    pd.testing.assert_frame_equal(
        form.predict(table), expected, rtol=0, atol=1e-9, check_dtype=False
    )


@pytest.fixture(scope="module")
def worded():
    """Every type of outcome but a count, with derived features, dates, units and hostile labels."""
    study, table = awkward_study()
    fields = study.model_dump()
    features, inputs, outcomes = fields["features"], fields["inputs"], fields["outcomes"]
    fields["name"] = HOSTILE
    features["age"] |= {"label": "Age", "unit": "years"}
    features["sex"] |= {"label": "Sex", "labels": {"female": "woman", "male": "man"}}
    features["ward"] |= {"label": HOSTILE, "labels": {"annex": HOSTILE}}
    features["bmi"] |= {"label": "Body mass index", "unit": "kg/m²"}
    features["stay"] |= {"label": "Length of stay", "unit": "days"}
    inputs["height"] |= {"label": "Height", "unit": "m"}
    outcomes["ill"] |= {"label": "Illness"}
    outcomes[f"{ODD}?"] |= {"label": HOSTILE, "good": True}
    outcomes["grade"] |= {"label": "Grade", "labels": {"1": "mild", "2": "middling", "3": "severe"}}
    outcomes["pain"] |= {"label": "Pain", "unit": "mm"}
    outcomes["death"] |= {"label": "Death", "unit": "days"}
    _, models = trained(Study.model_validate(fields), table)
    return fedgrove.Model(models["a"]), table.head(25)


@pytest.fixture
def filled(exported, worded):
    form = exported(worded[0])
    form.enter(PATIENT)
    return form


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    archives = {"0.1.0": test_format_1.ARCHIVE, "0.2.0": test_format_2.ARCHIVE}
    return {
        release: unpack(archive, tmp_path_factory.mktemp(release), "runs")
        for release, archive in archives.items()
    }


STORED = [("0.1.0", method) for method in test_format_1.METHODS if method != "transformer"]
STORED += [("0.2.0", method) for method in test_format_2.PRIVATE]


@pytest.mark.parametrize(("release", "method"), STORED)
def test_every_method_as_earlier_releases_stored_it(exported, stored, release, method, tmp_path):
    model = fedgrove.load_model(stored[release] / f"{method}-exact/sites/a")
    form = exported(model)
    beside = tmp_path / "calculator.html.patients.csv"
    table = pd.read_csv(beside, dtype=str).head(15)
    for name in model.study.feature_sources:
        codes = model.study.missing_codes(model.study.variables[name])
        table[name] = table[name].mask(table[name].isin(codes))
    assert_matches(form, model, table)


def test_every_outcome_type_with_derived_features_and_dates(exported, worded):
    model, table = worded
    assert_matches(exported(model), model, table)


def test_a_counts_rate(exported):
    table = with_counts(600, np.random.default_rng(2))
    model = fedgrove.Model(trained(study_of(COUNT), table)[1]["a"])
    form = exported(model)
    assert_matches(form, model, table.head(10))
    form.enter({"x": "1", "z": "no"})
    rate = model.predict(pd.DataFrame({"x": [1], "z": [0]})).y[0]
    assert f"Rate per year {rate:.3g}" in form.text(".result")


def test_a_horizon_that_was_not_observed_has_its_reason_and_no_figure(exported):
    cohort = AGES._replace(people=1500, chosen_horizons=(40, 70, 90))
    table = table_of(cohort, 0)
    model = fedgrove.Model(trained(entry_study(cohort), table)[1]["s0"])
    form = exported(model)
    assert_matches(form, model, table[FEATURES].head(10))
    assert list(form.figures()) == ["y_70", "y_90"]
    card = form.text(".result")
    assert "by 40 (stop) Not given: too few people were observed before 49 (stop)." in card
    assert "counted from 49 (stop)," in card and "What drove the risk by 90 (stop)" in card


def test_the_shared_model_in_each_environment(exported, run):
    table = small_table((8,), seed=5)
    found = {}
    for environment in (None, "north", "south"):
        form = exported(run, environment=environment)
        unlabelled = table.drop(columns=["ill", "grade"])
        assert_matches(form, fedgrove.adapt(run, unlabelled, environment=environment), table)
        found[environment] = form.figures()["ill"]
    assert found["north"] != pytest.approx(found["south"], abs=1e-4)
    assert "the shared model, in south" in form.text("header")
    assert "not covered" not in form.text()


def test_a_sites_report_has_the_same_form(form, mixed_folder):
    site = mixed_folder / "sites/a"
    form.open(site / "report.html")
    assert_matches(form, fedgrove.load_model(site), mixed_table((10,), seed=3))
    assert "privacy guarantee does not cover" in form.text("#calculator + div")
    assert "not a medical device" in form.text("#calculator + div")
    assert "script-src" not in (mixed_folder / "coordinator/report.html").read_text("utf-8")


def test_an_outcome_that_the_study_could_not_fit_is_marked(exported, form, tmp_path):
    table = small_table((150, 150)).assign(grade=None)
    with pytest.warns(UserWarning, match="Too few records to fit"):
        run = fedgrove.simulate(small_study(noise=False), table, tmp_path / "run")
    for open_form in (
        lambda: exported(run),
        lambda: form.open(tmp_path / "run/sites/a/report.html"),
    ):
        open_form().enter({"age": "60"})
        ill, grade = form.page.locator(".result").all_inner_texts()
        assert "too few records" in grade and "too few records" not in ill


def test_a_network_has_no_form_and_its_report_says_so(stored, tmp_path):
    shared = stored["0.2.0"] / "transformer-exact"
    with pytest.raises(fedgrove.UserError, match="cannot be exported"):
        fedgrove.export(shared, tmp_path / "calculator.html", format="html")
    model = load_site_model(shared / "sites/a")
    facts = {"calculator": calculator_of(model)}
    write_report(tmp_path, "fedgrove_client.calculator", "calculator.html", model.study, **facts)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "A transformer model cannot run in a page" in page
    assert "<script" not in page and "<form" not in page


def test_every_operator_of_a_derived_variable(filled):
    formulas = [formula for kind in FORMULAS.values() for formula in kind]
    study = expressions.study_with({f"line {n}": text for n, text in enumerate(formulas)})
    program = Program(study)
    terms, _ = values_of(program, study, list(study.derived))
    cells = dict(expressions.VALUES)
    for name in ("born", "seen"):
        dates = pd.to_datetime(cells[name], unit="D")
        cells[name] = (dates.year * 10_000 + dates.month * 100 + dates.day).to_numpy(float)
    rows = [
        [[step, cells[source.column][row]] for step, source in program.sources.items()]
        for row in range(expressions.ROWS)
    ]
    steps = json.dumps([(name, serialised(term)) for name, term in program.steps.items()])
    found = filled.page.evaluate(
        """([steps, rows, wanted]) => {
            const run = runner(JSON.parse(steps));
            const given = JSON.parse(rows, (key, cell) => cell ?? NaN);
            return JSON.stringify(given.map(run).map(all => wanted.map(step => all.get(step))));
        }""",
        [steps, json.dumps(rows).replace("NaN", "null"), [term.value for term in terms]],
    )
    for name, values in zip(study.derived, np.array(json.loads(found), float).T, strict=True):
        expected = study.derivation.formulas[name].evaluate(expressions.VALUES, expressions.ROWS)
        np.testing.assert_allclose(values, expected, 1e-12, 1e-12, err_msg=study.derived[name])


def test_what_is_shown_is_the_prediction_in_the_studys_words(filled, worded):
    risks = worded[0].predict(pd.DataFrame([PATIENT])).iloc[0]
    text = filled.text()
    assert f"Illness Risk {risks.ill:.1%}" in text
    assert f"{HOSTILE} Chance " in text
    assert f"Grade mild {risks.grade_1:.1%} middling {risks.grade_2:.1%}" in text
    assert f"Risk by 14 days {risks.death_14:.1%} Risk by 90 days {risks.death_90:.1%}" in text
    interval = f"90% prediction interval {risks.pain_low:.1f} to {risks.pain_high:.1f} mm"
    assert f"Pain Predicted {risks.pain:.1f} mm {interval}" in text
    assert "competing event (died)" in text
    assert "Worked out: Body mass index: 31.25 kg/m²; Length of stay: 3 days; quarter: 1." in text
    assert "Left blank" not in text and "unsure" not in text
    assert "not covered by the privacy guarantee" in text and "not a medical device" in text
    assert filled.page.get_by_label("Height (m)").input_value() == "1.6"
    assert filled.text("h1") == filled.text("[name=ward] option:checked") == HOSTILE
    assert filled.text("[name=sex] option:checked") == "man"


def test_each_driver_is_what_predict_gives_with_that_one_value_changed(filled, worded):
    """The reference values are read from the page's words. A derived one is set by its inputs."""
    model, _ = worded
    patient = PATIENT | {"pulse": None}
    filled.enter(patient)
    level = re.search("the risk of “(middling|severe)”", filled.text())[1]
    explained = {
        "Illness": ["ill"],
        HOSTILE: [f"{ODD}?"],
        "Grade": ["grade_2", "grade_3"] if level == "middling" else ["grade_3"],
        "Pain": ["pain"],
        "Death": ["death_90"],
        "relapse": ["relapse_90"],
    }

    def changed(predictor, words):
        reference = words.rpartition(", compared with ")[2]
        amount = reference.split()[0]
        if predictor == "bmi":
            return {"weight": repr(float(amount) * 1.6**2)}
        if predictor == "stay":
            return {"left": f"{pd.Timestamp('2024-02-27') + pd.Timedelta(days=int(amount)):%F}"}
        if predictor == "quarter":
            arrived = pd.Timestamp(2024, 3 * int(amount), 1)
            return {"arrived": f"{arrived:%F}", "left": f"{arrived + pd.Timedelta(days=3):%F}"}
        codes = {"woman": "female"}
        return {predictor: amount if predictor == "age" else codes.get(reference, reference)}

    cards = filled.drivers()
    assert cards.keys() == explained.keys()
    for title, drivers in cards.items():
        others = [patient | changed(line["predictor"], line["words"]) for line in drivers]
        own, *theirs = model.predict(pd.DataFrame([patient, *others]))[explained[title]].sum(axis=1)
        differences = np.array([line["difference"] for line in drivers])
        np.testing.assert_allclose(differences, own - np.array(theirs), atol=1e-9)
        assert (np.diff(np.abs(differences)) <= 0).all()
        shown = [float(line["shown"].replace("−", "-")) for line in drivers]
        np.testing.assert_allclose(shown, differences * (1 if title == "Pain" else 100), atol=0.051)
    assert {line["predictor"] for drivers in cards.values() for line in drivers} >= {"bmi", "pulse"}
    # Pain was made to grow with age alone, and the study's ages run evenly from 18 to 89.
    assert cards["Pain"][0]["words"] == "Age: 81 years, compared with 50 years"


REFUSED = [
    ({"age": "111"}, ["age"], "It must be from 0 to 110 years."),
    ({"age": "-1"}, ["age"], "It must be from 0 to 110 years."),
    *(
        ({"age": text}, ["age"], "Give a number alone, or leave this blank.")
        for text in ("old", "81 years", "10-20", "1.2.3", "1,2,3", "-", "0x10", "1e999", "8 1")
    ),
    ({"height": "1,600"}, ["height"], "Write 1600 or 1.600, whichever you mean."),
    ({"height": "160"}, ["height"], "It must be from 0.4 to 2.5 m."),
    (
        {"height": "0.5"},
        ["weight", "height"],
        "Body mass index would be 320 kg/m². It must be from 8 to 70 kg/m².",
    ),
    (
        {"left": "2024-02-25"},
        ["arrived", "left"],
        "Length of stay would be −2 days. It must be from 0 to 400 days.",
    ),
    (
        {"arrived": "2023-08-15"},
        ["arrived"],
        "This gives quarter a value that is none of its levels.",
    ),
    ({"left": "0024-03-01"}, ["left"], "Give a whole date, with a year of four digits."),
]


def test_an_impossible_value_is_refused_beside_its_field_and_no_figure_remains(filled):
    before = filled.figures()
    for cells, fields, message in REFUSED:
        filled.enter(PATIENT | cells)
        assert filled.refusals() == dict.fromkeys(fields, message), cells
        assert filled.figures() == {} and filled.text("[role=status]").startswith("No prediction")
        filled.enter(PATIENT)
        assert filled.refusals() == {} and filled.figures() == before


def test_a_decimal_comma_is_read_as_one(filled):
    before = filled.figures()
    filled.enter(PATIENT | {"height": " 1,6 ", "pulse": "104,50"})
    assert filled.figures() == before


def test_a_half_typed_date_is_not_taken_for_a_blank(filled):
    filled.enter(PATIENT | {"left": None})
    filled.page.locator("[name=left]").press_sequentially("03")
    assert list(filled.refusals()) == ["left"] and filled.figures() == {}
    filled.page.get_by_role("button", name="Clear").click()
    assert filled.refusals() == {}


def test_what_was_left_blank_is_named(filled):
    filled.enter(PATIENT | {"sex": None, "weight": "99"})
    assert "Left blank (2 of 10): Sex; weight. Could not be worked out: Body mass" in filled.text()
    assert "This is the study's code for a blank." in filled.text("form")


def test_an_empty_form_gives_figures_only_when_asked_and_says_they_are_no_ones(filled):
    filled.page.get_by_role("button", name="Clear").click()
    assert filled.figures() == {}
    filled.page.get_by_role("button", name="Calculate").click()
    assert filled.figures() and "no patient's predictions" in filled.text("[role=status]")
    assert "this patient" not in filled.text()


@pytest.mark.parametrize(("columns", "unsure"), [((1,), ["coma"]), ((0, 2), ["drowsy", None])])
def test_a_prediction_is_called_unsure_for_just_the_rare_levels(exported, columns, unsure):
    form = exported(fedgrove.Model(model_with(columns)))
    for state in ("alert", "drowsy", "coma", None):
        form.predict(pd.DataFrame({"state": [state]}))
        said = f"These predictions are unsure (state: {state or 'left blank'})" in form.text()
        assert said == ("unsure" in form.text()) == (state in unsure)


def test_no_other_script_can_run(filled):
    filled.page.evaluate("""() => {
        const script = document.createElement("script");
        script.textContent = "window.ran = true";
        document.body.append(script);
    }""")
    assert filled.page.evaluate("window.ran") is None
    assert "Content Security Policy" in filled.faults.pop()


def test_the_keyboard_alone_gets_a_prediction(exported, run):
    form = exported(run.models["a"])
    keyboard = form.page.keyboard
    for typed in ("70", "m", "y", "w", "300"):
        keyboard.press("Tab")
        keyboard.type(typed)
    keyboard.press("Tab")
    keyboard.press("Enter")
    assert form.page.evaluate("document.activeElement.name") == "pulse"
    keyboard.press("ControlOrMeta+A")
    keyboard.type("90\n")
    assert form.page.evaluate("document.activeElement.role") == "status"
    patient = {"age": 70, "sex": "male", "cough": "yes", "ward": "west", "pulse": 90}
    expected = run.models["a"].predict(pd.DataFrame([patient])).iloc[0].to_dict()
    assert form.figures() == pytest.approx(expected, abs=1e-9)


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed: `make test` fetches it")
def test_on_a_phone_it_fits_and_axe_finds_nothing(filled):
    page = filled.page
    page.evaluate(AXE.read_text("utf-8"))
    for theme, cells in (("dark", {"height": "0.5"}), ("light", {"sex": None})):
        page.emulate_media(color_scheme=theme)
        filled.enter(PATIENT | cells)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        violations = page.evaluate("""async () => (await axe.run({resultTypes: ["violations"]}))
            .violations.map(fault => [fault.id, fault.nodes[0].html])""")
        assert violations == []


def test_paper_has_what_was_entered_and_no_empty_form(filled):
    def printed():
        sheets = pypdfium2.PdfDocument(filled.page.pdf())
        return " ".join(sheet.get_textpage().get_text_range() for sheet in sheets)

    text = printed()
    assert "104.5" in text and "Illness" in text and "Calculate" not in text
    filled.enter({})
    assert "Height" not in printed()
