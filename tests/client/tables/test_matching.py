"""Suggested matches are right or absent, and a form's answers are read as they were given."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedgrove_client.tables.dictionary import ExportedField
from fedgrove_client.tables.mapping import SiteMapping, load_mapping, mapping_text
from fedgrove_client.tables.matching.codes import match_codes, with_codes
from fedgrove_client.tables.matching.columns import match_columns, restricted_to, with_columns
from fedgrove_client.tables.matching.measures import UNIT_CHANGES, match_measure
from fedgrove_client.tables.matching.survey import survey
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

STUDY = Study.model_validate(
    tomllib.loads("""
name = "matching"
columns = { id = "id" }
outcomes = { ill = { type = "binary" } }

[features]
age = { type = "number", range = [0, 110] }
sex = { type = "category", levels = ["female", "male"] }
temperature = { type = "number", range = [30, 45] }
weight = { type = "number", range = [2, 400], unit = "kg" }
ward = { type = "category", levels = ["east", "west"] }
""")
)
NO_MAPPING = SiteMapping()


@pytest.fixture
def surveyed(tmp_path):
    def survey_of(columns):
        pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
        return survey(tmp_path / "table.csv", NO_MAPPING)

    return survey_of


def test_a_survey_counts_each_cell_once_and_sets_blanks_aside(surveyed):
    column = surveyed({"x": ["3", " 3", "", "10", "n.d.", "3"], "row": range(6)}).columns[0]
    assert column.counts == {"3": 3, "10": 1, "n.d.": 1}
    assert (column.extremes, column.median, column.words) == ((3, 10), 3, ("n.d.",))


def test_headings_are_suggested_by_their_words_or_cells_and_never_twice(surveyed):
    table = surveyed(
        {
            "MRN": ["a", "b"],
            "Stage": ["1", "2"],
            "Gender": ["1", "2"],
            "Temp (F)": ["98", "99"],
            "Where": ["east", "west"],
            "Pill": ["0", "1"],
            "ILL": ["0", "1"],
        }
    )
    matches = {match.name: match for match in match_columns(STUDY, table, NO_MAPPING)}
    assert {name: match.column and match.column.heading for name, match in matches.items()} == {
        "id": "MRN",
        "age": None,
        "sex": "Gender",
        "temperature": "Temp (F)",
        "weight": None,
        "ward": "Where",
        "ill": "ILL",
    }
    assert [name for name in matches if not matches[name].is_suggested] == ["age", "weight", "ill"]


@pytest.mark.parametrize(
    ("name", "headings", "suggested"),
    [
        ("diabetes", ["No diabetes"], None),
        ("diabetes", ["Diabetes yes/no"], "Diabetes yes/no"),
        ("diabetes", ["Diabetis"], "Diabetis"),
        ("no_gain", ["Gain"], None),
        ("vaccinated", ["Unvaccinated"], None),
        ("type1_diabetes", ["type2_diabetes"], None),
        ("death_30d", ["Death (90 days)", "Death"], "Death"),
        ("hypertension", ["Hypotension"], None),
        ("systolic_blood_pressure", ["Diastolic blood pressure"], None),
        ("heart_failure", ["Heart rate"], None),
        ("score_before", ["Score after"], None),
        ("weight", ["Birth weight", "weight_lbs"], "weight_lbs"),
    ],
)
def test_a_heading_that_means_something_else_is_not_suggested(surveyed, name, headings, suggested):
    study = Study(name="s", features={name: {"type": "binary"}}, outcomes=STUDY.outcomes)
    table = surveyed({heading: [0, 1] for heading in headings})
    match = match_columns(study, table, NO_MAPPING)[0]
    assert (match.name, match.column and match.column.heading) == (name, suggested)


@pytest.mark.parametrize(
    ("name", "meanings"),
    [
        ("sex", {"F": 0, "M": 1, "Unknown": "blank"}),
        ("sex", {"1": "unknown", "2": "unknown"}),
        ("ill", {"0": "unknown", "1": "unknown", "3": "unknown"}),
        ("ill", {"0": 0, "1": 1, "99": "blank"}),
        ("ill", {"1": "unknown", "2": "unknown"}),
        ("ill", {"nein": 0, "ja": 1, "Positive": 1, "nearly": "unknown"}),
    ],
)
def test_words_get_a_suggestion_and_digits_of_another_coding_get_none(surveyed, name, meanings):
    column = surveyed({name: [*meanings]}).columns[0]
    matches = match_codes(STUDY, name, column, NO_MAPPING, suggest=True)
    assert {match.cell: match.meaning for match in matches} == meanings


@pytest.mark.parametrize("is_labelled", [False, True])
@pytest.mark.parametrize("meanings", [(0, 1, "blank"), (1, 0, 0), ("blank", 1, 0), (0, 1, 1)])
def test_each_code_is_read_as_the_form_gave_it(tmp_path, meanings, is_labelled):
    frame = pd.DataFrame({"age": [40, 50, 60], "ill": [0, 1, 2]})
    table = tmp_path / ("table.sav" if is_labelled else "table.csv")
    if is_labelled:
        labels = {"ill": {0: "No", 1: "Yes", 2: "Perhaps"}}
        pyreadstat.write_sav(frame, table, variable_value_labels=labels)
    else:
        frame.to_csv(table, index=False)
    mapping = with_columns(
        NO_MAPPING, dict.fromkeys(("id", "sex", "temperature", "weight", "ward"))
    )
    column = survey(table, mapping).by_heading["ill"]
    mapping = with_codes(STUDY, "ill", column, mapping, dict(zip("012", meanings, strict=True)))

    expected = [np.nan if meaning == "blank" else meaning for meaning in meanings]
    np.testing.assert_array_equal(read_rows(table, STUDY, mapping).outcomes[:, 0], expected)
    shown_again = match_codes(STUDY, "ill", column, mapping, suggest=False)
    assert tuple(match.meaning for match in shown_again) == meanings


@pytest.mark.parametrize(
    ("name", "heading", "values", "unit", "missing", "fits"),
    [
        ("temperature", "Temp", [97, 99, 104, 999], "°F to °C", ("999",), True),
        ("temperature", "Temp (F)", [36, 37, 39], None, (), True),
        ("weight", "Weight (lb)", [120, 150, 210], "pounds to kg", (), True),
        ("weight", "Weight", [120, 150, 210], None, (), True),
        ("age", "Age in months", [200, 600, 900], "months to years", (), True),
        ("age", "Age", [200, 600, 900], None, (), False),  # months or days
        ("age", "Age", [20, 45, 70, 4500], None, (), False),  # one cell is mistyped
        ("age", "Age", [20, 88, 99], None, (), True),  # real ages that look like codes
    ],
)
def test_a_unit_is_suggested_only_if_the_values_need_just_that_one(
    surveyed, name, heading, values, unit, missing, fits
):
    column = surveyed({heading: values}).columns[0]
    match = match_measure(STUDY, name, STUDY.features[name], column, NO_MAPPING, suggest=True)
    by_title = {change.title: change.conversion for change in UNIT_CHANGES}
    assert (match.conversion, match.missing, match.fits) == (by_title.get(unit), missing, fits)


@pytest.mark.parametrize(
    ("heading", "values", "is_converted", "is_in_doubt"),
    [
        ("Height (in)", [60, 74], True, False),
        ("Height in the clinic", [150, 190], False, False),
        ("Height", [1.5, 1.9], False, True),
    ],
)
def test_a_wide_range_does_not_hide_another_unit(
    surveyed, heading, values, is_converted, is_in_doubt
):
    height = Number(type="number", range=(0, 250), label="Height (cm)")
    column = surveyed({heading: values}).columns[0]
    match = match_measure(STUDY, "height", height, column, NO_MAPPING, suggest=True)
    assert (match.is_unit_suggested, match.is_unit_in_doubt) == (is_converted, is_in_doubt)


def test_a_survey_finds_dates_that_could_be_of_either_order(surveyed):
    table = surveyed({"either": ["01/02/2024"], "day": ["13/02/2024"], "iso": ["2024-01-02"]})
    assert [column.has_dates_of_either_order for column in table.columns] == [True, False, False]


def test_a_name_that_moves_to_another_column_leaves_its_codes_and_unit_behind():
    mapping = SiteMapping(
        columns={"sex": "Gender", "temperature": "T1"},
        codes={"sex": {"1": "male"}, "other": {"1": "yes"}},
        units={"temperature": UNIT_CHANGES[0].conversion},
    )
    moved = with_columns(restricted_to(STUDY, mapping), {"sex": "Gender", "temperature": "T2"})
    assert moved == SiteMapping(
        columns={"sex": "Gender", "temperature": "T2"}, codes={"sex": {"1": "male"}}
    )


def test_a_mapping_survives_being_written_as_a_file(tmp_path):
    mapping = SiteMapping(
        encoding="cp1252",
        not_collected=("ward",),
        columns={"age": 'Âge "réel"\\n'},
        codes={"sex": {"a.b": "male", "": "female"}},
        units={"temperature": UNIT_CHANGES[0].conversion},
    )
    field = ExportedField(label="Age", kind="number", choices={}, limits=(0, None))
    file = tmp_path / "table.mapping.toml"
    file.write_text(mapping_text(mapping.with_settings(dictionary={"age": field})), "utf-8")
    loaded = load_mapping(file)
    assert loaded.dictionary["age"].limits == (0, np.inf)
    assert loaded.with_settings(dictionary={}) == mapping


def test_a_time_in_days_is_converted_to_the_outcomes_months(surveyed):
    death = SurvivalOutcome(type="survival", time="t", event="died", horizons=[12], unit="months")
    column = surveyed({"exit_days": [30, 700, 1400]}).columns[0]
    match = match_measure(STUDY, "t", death.columns("death")["t"], column, NO_MAPPING, suggest=True)
    assert (match.conversion.site, match.conversion.study) == ((0, 365.25), (0, 12))
