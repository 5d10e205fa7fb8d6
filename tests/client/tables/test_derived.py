"""Inputs, derived variables and the cohort, as a table is read."""

import tomllib
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows, read_sites
from fedgrove_shared.study.definition import Study

STUDY_TEXT = """
name = "derived"

[columns]
missing = ["?", -1]

[features]
age = { type = "number", range = [18, 110] }
pre = { type = "number", range = [0, 48] }
bmi = { type = "number", range = [10, 60] }
band = { type = "category", levels = ["young", "old"] }

[inputs]
post = { type = "number", range = [0, 48] }
kg = { type = "number", range = [2, 300] }
cm = { type = "number", range = [0, 250] }
seen = { type = "date" }
died_on = { type = "date" }
consent = { type = "binary" }

[derived]
bmi = "kg / POWER(cm / 100, 2)"
band = "CASE WHEN age >= 65 THEN 'old' WHEN age < 65 THEN 'young' END"
gain = "post - pre"
improved = "gain >= 8"
died = "died_on IS NOT NULL"
days = "COALESCE(died_on, DATE '2024-12-31') - seen"

[cohort]
where = "consent AND age >= 18"
complete = ["pre"]

[outcomes]
gain = { type = "number", range = [-20, 48] }
improved = { type = "binary" }
death = { type = "survival", time = "days", event = "died", horizons = [30] }
"""
STUDY = Study.model_validate(tomllib.loads(STUDY_TEXT))
NAN = np.nan
TABLE = pd.DataFrame(
    [
        ("70", "20", "28", "80", "200", "2024-01-01", "2024-03-01", "yes"),
        ("30", "20", "19", "?", "170", "2024-12-01", "", "yes"),
        ("40", "10", "-1", "50", "0", "2024-12-30", "", "yes"),
        ("5", "10", "child", "9", "100", "2024-01-01", "", "yes"),
        ("50", "10", "30", "90", "150", "2024-01-01", "", "no"),
        ("", "10", "30", "90", "150", "2024-01-01", "", "yes"),
        ("50", "", "30", "90", "150", "2024-01-01", "", "yes"),
    ],
    columns=["age", "pre", "post", "kg", "cm", "seen", "died_on", "consent"],
)


def refusal(table, study=STUDY, **options):
    with pytest.raises(TableError) as caught:
        read_rows(table, study, **options)
    return str(caught.value)


def test_features_and_outcomes_are_derived():
    rows = read_rows(TABLE, STUDY)
    assert STUDY.feature_names == ("age", "band", "bmi", "pre")
    assert_array_equal(rows.values[:3], [[70, 1, 20, 20], [30, 0, NAN, 20], [40, 0, NAN, 10]])
    # A gain of -1 is a value, though a cell of -1 is a missing code.
    assert_array_equal(rows.outcomes[:3], [[8, 1, 60, 1], [-1, 0, 30, 0], [NAN, NAN, 1, 0]])
    assert np.isnan(rows.outcomes[3:]).all()


def test_each_row_names_the_first_rule_that_it_fails():
    rows = read_rows(TABLE, STUDY)
    assert STUDY.cohort_rules == ("consent", "age >= 18", "pre is not blank")
    assert rows.exclusions.tolist() == [0, 0, 0, 2, 1, 2, 3]
    assert rows.eligible(STUDY).ids.tolist() == ["1", "2", "3", "7"]


def test_a_prediction_needs_only_what_the_features_are_made_from():
    adults = TABLE.drop(index=3)
    bare = adults[list(STUDY.feature_sources)].assign(bmi="ignored")
    assert STUDY.feature_sources == ("age", "cm", "kg", "pre")
    values = read_rows(bare, STUDY, outcomes="ignored").values
    assert_array_equal(values, read_rows(adults, STUDY).values)
    assert read_rows(bare, STUDY, outcomes="optional").exclusions.tolist() == [0, 0, 0, 0, 2, 0]
    assert "'kg': there is no such column" in refusal(bare.drop(columns="kg"), outcomes="ignored")
    assert "'post': there is no such column" in refusal(bare)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("post", "49", "column 'post', row 1: '49' is outside the range 0 to 48"),
        ("kg", "heavy", "column 'kg', row 1: 'heavy' is not a number"),
        ("cm", "100", "column 'bmi (derived)', row 1: '80' is outside the range 10 to 60"),
        ("died_on", "2023-12-31", "column 'days (derived)', row 1: '-1' is negative"),
        ("seen", "2024-02-30", "column 'seen', row 1: '2024-02-30' is not a date"),
        ("age", "adult", "column 'age', row 1: 'adult' is not a number"),
        ("consent", "maybe", "column 'consent', row 1: 'maybe' is not yes or no"),
    ],
)
def test_inputs_and_results_are_checked(column, cell, message):
    table = TABLE.copy()
    table.loc[0, column] = cell
    assert refusal(table).count(message) == 1


def test_a_number_may_serve_as_a_level_if_it_is_one():
    fields = STUDY.model_dump()
    fields["features"]["band"]["levels"] = [7, 4, 3]
    fields["derived"] |= {"band": "FLOOR(age / 10)", "improved": "CASE WHEN band > 3 THEN 1 END"}
    study = Study.model_validate(fields)
    rows = read_rows(TABLE[:3], study)
    assert_array_equal([rows.values[:, 1], rows.outcomes[:, 1]], [[0, 2, 1], [1, NAN, 1]])
    assert "'band (derived)', row 7: '5' is not one of the levels" in refusal(TABLE, study)


def test_a_mapping_applies_before_anything_is_derived():
    own = TABLE.assign(cm=TABLE.cm.astype(float) / 100).rename(columns={"kg": "weight"})
    units = {"cm": {"site": [0, 1], "study": [0, 100]}}
    mapping = SiteMapping(columns={"kg": "weight"}, units=units)
    assert_array_equal(read_rows(own, STUDY, mapping).values, read_rows(TABLE, STUDY).values)


def test_an_outcome_whose_input_is_not_collected_is_blank():
    rows = read_rows(TABLE, STUDY, SiteMapping(not_collected=["died_on"]))
    assert np.isnan(rows.outcomes[:, 2:]).all()
    assert rows.outcomes[0, 0] == 8


def days_read(cells, **mapping):
    table = pd.concat([TABLE[1:2]] * len(cells)).assign(seen=cells)
    return read_rows(table, STUDY, SiteMapping(**mapping)).outcomes[:, 2].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-12-01", "2024-12-21"],
        ["2024-12-01 23:59:59.5", "2024-12-21T00:10:00+02:00"],
        ["1/12/2024", "21/12/2024 9:30"],
        ["12/1/2024 1:30 PM", "12/21/2024"],
        ["01.12.2024", "21.12.2024"],
        ["01DEC2024:00:00:00", "December 21, 2024"],
        ["1-Dec-2024", "2024/12/21"],
        [20241201, 20241221],
        [date(2024, 12, 1), date(2024, 12, 21)],
        pd.to_datetime(["2024-12-01 23:30", "2024-12-21 00:30"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_dates_as_people_save_them(cells):
    assert days_read(cells) == [30, 10]


@pytest.mark.parametrize(
    ("cells", "date_format", "message"),
    [
        (["01/12/2024", "11/12/2024"], "%d/%m/%Y", "the day or the month first"),
        (["1/12/2024 9:30", "11/12/2024"], "%d/%m/%Y %H:%M", "the day or the month first"),
        (["1.12.24", "11.12.24"], "%d.%m.%y", "is not a date"),
    ],
)
def test_a_date_is_never_guessed(cells, date_format, message):
    with pytest.raises(TableError, match=message):
        days_read(cells)
    assert days_read(cells, date_format=date_format) == [30, 20]


@pytest.mark.parametrize("date_format", ["%d/%Q", "%d/%d/%Y", "DD/MM/YYYY", "mixed", "%d"])
def test_a_wrong_date_format_is_named(date_format):
    with pytest.raises(TableError, match="date_format"):
        days_read(["01/12/2024"], date_format=date_format)


def test_a_column_in_both_orders_is_refused():
    with pytest.raises(TableError, match="the day or the month first"):
        days_read(["21/12/2024", "12/21/2024"])


def test_the_codes_for_every_column_spare_a_level_and_reach_groups_and_sites():
    fields = STUDY.model_dump()
    fields["columns"] = {"missing": ["?", -1, 9], "group": "home", "site": "site"}
    fields["features"]["arm"] = {"type": "category", "levels": [1, 9]}
    study = Study.model_validate(fields)
    table = TABLE[:4].assign(arm=["9", "?", "1", "1"], pre="9", home=["?", "?", "9", "9"], site="a")
    rows = read_rows(table, study)
    assert_array_equal(rows.values[:, [1, -1]], [[1, NAN], [NAN, NAN], [0, NAN], [0, NAN]])
    assert len(set(rows.split_keys)) == 3
    with pytest.raises(TableError, match=r"row 4: '[?]' is not a site"):
        read_sites(table.assign(site=["a", "a", "b", "?"]), study)
