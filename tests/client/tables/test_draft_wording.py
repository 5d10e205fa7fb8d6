"""A draft takes its words and units from the labels of its tables, and loads whatever they hold."""

import csv
import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedgrove_client.tables.dictionary import read_dictionary
from fedgrove_client.tables.drafting.draft import draft_study
from fedgrove_client.tables.drafting.stated_units import split_unit, time_unit_in
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import inspect
from fedgrove_client.tables.summary import summarise, summary_lines
from fedgrove_shared.study.definition import Study

ROWS = 90
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "v1": RANDOM.uniform(40, 90, ROWS).round(1),
        "v2": np.resize([1.0, 2.0, 3.0], ROWS),
        "v3": RANDOM.uniform(1, 400, ROWS).round(1),
        "v4": RANDOM.integers(2, size=ROWS).astype(float),
    }
)
TITLES = {"v1": "Weight (kg)", "v2": "Pain", "v3": "Days of follow-up", "v4": "Full recovery"}
WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
AWKWARD = [
    "",
    " ",
    "Other",
    "1",
    "2",
    "<b>A</b> &amp; B",
    "痛み",
    'a "b" \\',
    "x\x1by\nz",
    "é" * 90,
]


def drafted(path, *outcomes, **options):
    draft = draft_study(path, outcomes=outcomes, **options)
    return Study.model_validate(tomllib.loads(draft.text)), draft


def statistical(path, titles=TITLES, table=TABLE, **options):
    WRITERS[path.suffix[1:]](table, path, column_labels=titles, **options)
    return path


def dictionary(path, choices="1, None | 2, Mild | 3, Severe", **titles):
    titles = TITLES | {"v1": "<b>Weight</b>:"} | titles
    header = ["field_name", "field_type", "field_label", "choices", "field_note", "validation"]
    rows = [
        ["v1", "text", titles["v1"], "", "kg", "number"],
        ["v2", "radio", titles["v2"], choices, "", ""],
        ["v3", "text", titles["v3"], "", "From the first visit", "number"],
        ["v4", "yesno", titles["v4"], "", "", ""],
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return read_dictionary(path)


@pytest.fixture
def raw(tmp_path):
    TABLE.astype({"v2": int, "v4": int}).to_csv(tmp_path / "raw.csv", index=False)
    return tmp_path / "raw.csv"


@pytest.mark.parametrize("suffix", WRITERS)
def test_variable_labels_give_labels_and_units(suffix, tmp_path):
    study, draft = drafted(statistical(tmp_path / f"a.{suffix}"), "v3:v4", "v1")
    weight = study.outcomes["v1"]
    recovery = study.outcomes["v4"]
    assert (weight.label, weight.unit, weight.good) == ("Weight", "kg", False)
    assert (recovery.label, recovery.unit, recovery.good) == ("Full recovery", "days", True)
    assert study.features["v2"].label == "Pain"
    assert any("remove `good = true`" in sentence for sentence in draft.assumptions)


@pytest.mark.parametrize(
    ("labels", "levels", "words"),
    [
        ({1: "Low", 2: "Mid", 3: "Top", 9: "Unknown"}, ("Low", "Mid", "Top"), None),
        ({1: "Low", 3: "Top", 9: "Unknown"}, ("1", "2", "3"), ("Low", "2", "Top")),
        ({1: "Any", 3: "Any"}, ("1", "2", "3"), ("Any (1)", "2", "Any (3)")),
    ],
)
def test_value_labels_are_the_levels_or_their_words(labels, levels, words, tmp_path):
    path = statistical(tmp_path / "a.sav", variable_value_labels={"v2": labels})
    pain = drafted(path, "v4")[0].features["v2"]
    assert pain.levels == levels
    assert pain.level_words == (words or levels)


def test_a_dictionary_gives_words_for_a_raw_export_and_check_shows_them(raw, tmp_path):
    study, _ = drafted(raw, "v3:v4", dictionary=dictionary(tmp_path / "d.csv"))
    assert study.features["v2"].labels == {"1": "None", "2": "Mild", "3": "Severe"}
    assert (study.features["v1"].label, study.features["v1"].unit) == ("Weight", "kg")
    lines = "\n".join(summary_lines(summarise(study, inspect(raw, study)[0])))
    assert "Pain: 1 = None (30), 2 = Mild (30), 3 = Severe (30)" in lines
    assert f"median {TABLE.v3.median():.7g} days" in lines


def test_a_scale_with_words_only_at_its_ends_keeps_every_level(raw, tmp_path):
    mapping = SiteMapping(dictionary=dictionary(tmp_path / "d.csv", "1, Never | 2, | 3, Always"))
    study, _ = drafted(raw, "v4", mapping=mapping)
    assert study.features["v2"].level_words == ("Never", "2", "Always")
    assert summarise(study, inspect(raw, study, mapping)[0])["v2"].levels == dict.fromkeys(
        "123", 30
    )


def test_a_labelled_export_s_headings_give_labels_and_units(tmp_path):
    ticks = np.resize(["Checked", "Unchecked"], ROWS)
    table = TABLE.rename(columns=TITLES).assign(**{"Signs (choice=Fever)": ticks})
    table.to_csv(tmp_path / "a.csv", index=False)
    features = drafted(tmp_path / "a.csv", "Full recovery")[0].features
    assert (features["Weight (kg)"].label, features["Weight (kg)"].unit) == ("Weight", "kg")
    assert features["Signs (choice=Fever)"].label == "Signs: Fever"


def test_a_status_has_its_event_s_words_and_none_for_a_missing_code(tmp_path):
    TABLE.assign(v2=np.resize([0, 1, -1], ROWS)).to_csv(tmp_path / "a.csv", index=False)
    fields = dictionary(tmp_path / "d.csv", "0, Alive | 1, Dead | -1, Unknown", v2="Status")
    study, _ = drafted(tmp_path / "a.csv", "v3:v2", dictionary=fields)
    (outcome,) = study.outcomes.values()
    assert (outcome.label, outcome.good) == ("Status: Dead", False)
    assert study.inputs["v2"].labels == {"0": "Alive", "1": "Dead"}


def test_tables_that_disagree_on_a_unit_give_none(tmp_path):
    statistical(tmp_path / "a.sav")
    statistical(tmp_path / "b.sav", TITLES | {"v1": "Weight (lb)", "v3": "Months of follow-up"})
    study, draft = drafted(tmp_path, "v3:v4")
    assert study.features["v1"].unit is None
    assert study.outcomes["v4"].unit is None
    assert "'Weight (lb)'" in draft.text


@pytest.mark.parametrize(
    ("title", "outcome", "is_good"),
    [
        ("Alive at 90 days", "v4", True),
        ("recovered_6m", "v4", True),
        ("Alive at 90 days", "v4=0", False),
        ("Not recovered", "v4", False),
        ("≠ recovered", "v4", False),
        ("Recovery failed", "v4", False),
        ("Overall survival", "v3:v4", False),
    ],
)
def test_an_outcome_is_good_only_if_it_plainly_says_so(title, outcome, is_good, tmp_path):
    study, _ = drafted(statistical(tmp_path / "a.sav", {"v4": title}), outcome)
    assert [outcome.good for outcome in study.outcomes.values()] == [is_good]


@pytest.mark.parametrize(
    ("label", "unit"),
    [
        ("Age in years", "years"),
        ("Age (yrs)", "years"),
        ("Glucose, mmol/L", "mmol/L"),
        ("BMI [kg/m2]", "kg/m2"),
        ("eGFR (mL/min/1.73m²)", "mL/min/1.73m²"),
        ("Platelets (10^9/L)", "10^9/L"),
        ("Saturation (%)", "%"),
        ("Saturation (min)", None),
        ("Stroke(s)", None),
        ("Score (0-10)", None),
        ("Smoker (Y)", None),
        ("Falls in 12 months", None),
        ("Pressure (systolic)", None),
    ],
)
def test_only_a_usual_unit_is_taken_from_a_label(label, unit):
    assert split_unit(label)[1] == unit


def test_a_time_s_unit_is_not_that_of_a_horizon():
    assert time_unit_in("OS_MONTHS") == "months"
    assert time_unit_in("Days to death within 5 years") == "days"
    assert time_unit_in("Time to death within five years") is None
    assert time_unit_in("Days or weeks") is None


@pytest.mark.parametrize("seed", range(25))
def test_a_draft_loads_whatever_its_labels_hold(seed, raw, tmp_path):
    random = np.random.default_rng(seed)
    titles = dict(zip(TITLES, random.choice(AWKWARD, 4).tolist(), strict=True))
    words = dict(enumerate(random.choice(AWKWARD, 3).tolist(), start=1))
    choices = " | ".join(f"{code}, {text}" for code, text in words.items())
    fields = dictionary(tmp_path / "d.csv", choices, **titles)
    some_words = {code: text[:50] for code, text in words.items() if code > seed % 2}
    path = statistical(tmp_path / "a.sav", titles, variable_value_labels={"v2": some_words})
    for study, _ in (
        drafted(raw, "v4", dictionary=fields),
        drafted(raw, "v4", mapping=SiteMapping(dictionary=fields)),
        drafted(path, "v4"),
    ):
        labels = [one.label for one in (study.features | study.outcomes).values() if one.label]
        assert len(set(labels)) == len(labels)
        assert all(label.isprintable() and len(label) <= 80 for label in labels)


def test_a_number_of_events_is_a_count_and_is_offered_its_exposure(tmp_path):
    table = TABLE.assign(v2=np.resize([0.0, 1.0, 2.0, 4.0], ROWS)).rename(columns={"v3": "fu"})
    titles = {"v2": "Number of falls", "fu": "Follow-up (years)"}
    study, draft = drafted(statistical(tmp_path / "falls.sav", titles, table), "v2")
    falls = study.outcomes["v2"]
    assert (falls.type, falls.label, falls.range[0]) == ("count", "Number of falls", 0)
    assert "fu" not in study.features
    offer = 'exposure = "fu", exposure_unit = "years"'
    assert any(offer in sentence and "survival" not in sentence for sentence in draft.assumptions)

    study, draft = drafted(
        statistical(tmp_path / "grade.sav", titles | {"v2": "Falls"}, table), "v2"
    )
    assert study.outcomes["v2"].type == "ordinal"
    assert 'type = "count"' in draft.text
    assert any(offer in sentence for sentence in draft.assumptions)


@pytest.mark.parametrize(
    ("meanings", "label"), [({1: "Censored", 2: "Relapse", 3: "Death"}, "Death"), ({}, None)]
)
def test_a_competing_event_takes_the_words_for_its_code(tmp_path, meanings, label):
    path = statistical(tmp_path / "relapse.sav", variable_value_labels={"v2": meanings})
    study, _ = drafted(path, "v3:v2=2", censored=["1"])
    (outcome,) = study.outcomes.values()
    assert outcome.competing and outcome.competing_label == label
