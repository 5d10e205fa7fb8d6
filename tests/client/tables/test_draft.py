"""Drafting a study from a table."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from fedgrove_client.tables.dictionary import read_dictionary
from fedgrove_client.tables.drafting.draft import draft_study
from fedgrove_client.tables.drafting.mapping_files import write_mappings
from fedgrove_client.tables.findings import TableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import inspect
from fedgrove_shared.errors import UserError
from fedgrove_shared.study_file import load_study
from redcap_files import DICTIONARY, LABELLED, RAW

ROWS = 300


def checked_draft(path, *outcomes, mapping=None, **options):
    draft = draft_study(path, mapping, outcomes, **options)
    list(write_mappings(draft, None))
    path.with_name("draft.toml").write_bytes(draft.text.encode())
    assert not inspect(path, load_study(path.with_name("draft.toml")), mapping)[1].problems
    return tomllib.loads(draft.text)


@pytest.fixture
def drafted(tmp_path):
    def draft(*outcomes, **columns):
        cells = {"age": range(30, 70), **columns, "ill": [0, 1]}
        table = pd.DataFrame({name: np.resize([*own], ROWS) for name, own in cells.items()})
        table.to_csv(tmp_path / "ward.csv", index=False)
        return checked_draft(tmp_path / "ward.csv", *outcomes)

    return draft


@pytest.mark.parametrize(
    ("cells", "missing"),
    [
        ([*range(101), 999], ["999"]),
        ([*range(101), -1, 888, 999], ["-1", "888", "999"]),
        ([*range(18, 91), 99], ["99"]),
        ([36.5, 37.1, 38.2, 39.9, 36.9, 37.4, 99.9], ["99.9"]),
        ([1, 2, 3, 9], ["9"]),
        ([0, 1, 9], ["9"]),
        ([*range(-20, 20), -999], ["-999"]),
        ([*range(40), *"?" * 100, "Not done"], ["?", "Not done"]),
        ([*np.arange(40) / 50, -1], ["-1"]),
        (["yes", "no", "Unknown"], ["Unknown"]),
        (range(85, 100), []),
        (range(1, 10), []),
        (range(-3, 4), []),
        (range(-5, 40), []),
        ([-1, 0, 1], []),
    ],
)
def test_missing_codes_are_found_and_ordinary_values_are_not(drafted, cells, missing):
    feature = drafted(x=cells)["features"]["x"]
    assert feature.get("missing", []) == missing
    assert feature.get("range", [0, 0])[1] <= 110


@pytest.mark.parametrize(
    "levels",
    [
        ["Current Smoker", "Former Smoker", "Never Smoker"],
        ["Asian", "Native Hawaiian or Other Pacific Islander", "White"],
        ["0", "1", "2", "3+"],
        ["35.0-37.9", "38.0-41.5"],
        ["none", "mild", "moderate", "severe"],
        ["<5", "5 to 9", "10 to 14", ">14"],
    ],
)
def test_ordinary_levels_are_kept_in_their_order(drafted, levels):
    assert drafted(x=levels[::-1])["features"]["x"]["levels"] == levels


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([*range(5, 40), "<5", "40+"], {"<5": "4", "40+": "40"}),
        ([*np.arange(1, 40) / 2, *["< 0.5"] * 60], {"< 0.5": "0.5"}),
        ([f"{age} years" for age in range(50)], {f"{age} years": str(age) for age in range(50)}),
    ],
)
def test_a_number_with_a_sign_or_a_word_is_not_missing(tmp_path, cells, codes):
    table = pd.DataFrame({"x": np.resize(cells, ROWS), "ill": np.resize([0, 1], ROWS)})
    table.to_csv(tmp_path / "ward.csv", index=False)
    draft = draft_study(tmp_path / "ward.csv")
    assert draft.codes == {"x": codes}
    assert tomllib.loads(draft.text)["features"]["x"].keys() == {"type", "range"}


def test_large_measures_are_features_and_serial_numbers_are_not(drafted):
    random = np.random.default_rng(0)
    features = drafted(
        platelets=random.integers(150, 450, ROWS) * 1000,
        cost=random.lognormal(10, 1, ROWS).round(),
        chart=random.choice(800_000, ROWS, replace=False) + 100_000,
    )["features"]
    assert set(features) == {"age", "platelets", "cost"}


def test_every_type_of_outcome(drafted):
    columns = {"grade": range(4), "score": range(49), "stay": range(1, 400, 7), "left": "yyn"}
    draft = drafted("grade", "score", "stay:left", "ill", **columns)
    kinds = {name: outcome["type"] for name, outcome in draft["outcomes"].items()}
    assert kinds == {"grade": "ordinal", "score": "number", "left": "survival", "ill": "binary"}
    assert draft["outcomes"]["left"]["horizons"] == [80, 100, 200]
    assert list(draft["features"]) == ["age"]


def test_follow_up_time_is_never_a_feature(drafted):
    assert drafted(follow_up_days=range(1, 99, 2))["outcomes"]["ill"]["time"] == "follow_up_days"
    assert list(drafted("ill", follow_up_days=range(1, 99, 2))["features"]) == ["age"]


def test_a_constant_is_never_the_outcome(drafted):
    assert list(drafted(outcome=["no", "?"], died=[1])["outcomes"]) == ["ill"]
    with pytest.raises(UserError, match="'died' cannot be an outcome: it has one value"):
        drafted("died", died=[1])


def test_value_labels_keep_the_files_order(tmp_path):
    table = pd.DataFrame({"state": [0.0, 1, 2, 9] * 5, "smokes": [0.0, 1] * 10})
    labels = {
        "state": {0: "Well", 1: "Ailing", 2: "Bedbound", 3: "Dying", 9: "Unknown"},
        "smokes": {0: "Ja", 1: "Nein"},
    }
    pyreadstat.write_sav(table, tmp_path / "ward.sav", variable_value_labels=labels)
    draft = checked_draft(tmp_path / "ward.sav", "state")
    assert draft["outcomes"]["state"]["levels"] == ["Well", "Ailing", "Bedbound", "Dying"]
    assert draft["features"] == {"smokes": {"type": "binary"}}


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        (RAW, ["redcap_data_access_group", "record_id"]),
        (LABELLED, ["Data Access Group", "Record ID"]),
    ],
    ids=["raw", "labelled"],
)
def test_redcap_gives_its_site_and_group_and_the_dictionary_its_variables(tmp_path, text, roles):
    path, fields = tmp_path / "ward.csv", tmp_path / "fields.csv"
    path.write_text(text)
    fields.write_text(DICTIONARY)
    draft = checked_draft(path, dictionary=read_dictionary(fields))
    assert draft["columns"] == dict(zip(["site", "group"], roles, strict=True))
    age, pain, *others = draft["features"].values()
    assert (age["range"], len(pain["levels"])) == ([18, 100], 4)
    assert [it["type"] for it in others] == ["binary", "binary", "number"]

    draft = checked_draft(path, mapping=SiteMapping(dictionary=str(fields)))
    assert draft["features"]["pain"]["levels"] == ["None", "Mild", "Severe", "Worst, ever"]
    assert draft["outcomes"] == {"died": {"type": "binary", "label": "Has the patient died?"}}


HEADINGS = st.sampled_from(
    ["id", "site", "age", "Age", "sex", "days", "died", "family", "redcap_event_name", "x", "y"]
) | st.text(max_size=5)
ODD_CELLS = st.sampled_from(
    ["", "NA", "?", "-", "999", "-1", "1,5", "1,234", "1.234", "01", "1e3", "inf", "<5", "t", "F"]
) | st.text(max_size=4)
CELLS = st.one_of(
    st.lists(st.sampled_from(["0", "1", "yes", "No"]), min_size=2, max_size=4),
    st.lists(st.integers(-5, 120).map(str), min_size=2, max_size=40),
    st.lists(st.floats(allow_nan=False).map(str), min_size=2, max_size=12),
    st.lists(st.text("abAB é", max_size=3), min_size=2, max_size=4),
)


@settings(max_examples=100, phases=[Phase.explicit, Phase.generate])
@example(columns=[("redcap_event_name", ["a", "b"], []), ("id", ["1", "2", "3"], [])], suffix="csv")
@given(
    columns=st.lists(st.tuples(HEADINGS, CELLS, st.lists(ODD_CELLS, max_size=2)), max_size=5),
    suffix=st.sampled_from(["csv", "tsv", "parquet"]),
)
def test_any_table_that_init_accepts_passes_check(tmp_path_factory, columns, suffix):
    path = tmp_path_factory.mktemp("any") / f"ward.{suffix}"
    cells = {name: np.resize(np.array(usual + odd, object), 40) for name, usual, odd in columns}
    table = pd.DataFrame({"pulse": np.arange(40) * 2.5, "ill": [0, 1] * 20, **cells})

    def draft_of(table):
        if suffix == "parquet":
            table.to_parquet(path)
        else:
            table.to_csv(path, index=False, sep="," if suffix == "csv" else "\t", quoting=1)
        try:
            return checked_draft(path)
        except TableError:
            # Random events need not make a possible export. The other columns must still draft.
            if "redcap_event_name" in table:
                return draft_of(table.drop(columns="redcap_event_name"))
            raise

    try:
        draft = draft_of(table)
    except UserError as error:
        assert "Add a header" in str(error)
    else:
        assert "pulse" in draft["features"]


def test_an_export_that_repeats_a_records_event_is_refused_as_check_would(drafted):
    with pytest.raises(TableError, match=r"same record id, event.*Export the file again"):
        drafted(record_id=range(50), redcap_event_name=["baseline_arm_1"])


@pytest.mark.parametrize("cell", ["１２", "１２．５", "٣", "12 kg", "½"])
def test_a_cell_with_digits_is_never_a_missing_code(drafted, tmp_path, cell):
    assert "weight" not in drafted(weight=[*range(1, 30), cell])["features"]
    said = (tmp_path / "draft.toml").read_text(encoding="utf-8")
    assert "'weight': 10 of its cells have digits but are not plain numbers" in said


def test_a_level_in_full_width_digits_is_that_level(drafted):
    grade = drafted(grade=[1, 2, 3, 1, 2, 3, "２"])["features"]["grade"]
    assert grade == {"type": "category", "levels": ["1", "2", "3"]}
