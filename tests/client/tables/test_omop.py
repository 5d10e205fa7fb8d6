"""OMOP on SQLite and PostgreSQL, against pandas working through the patients one by one."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from databases import sqlite_database
from fedgrove.cli import app
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study, study_text
from omop_patients import (
    ATLAS_STUDY,
    ATLAS_TEXT,
    COHORT_IDS,
    DOMAINS,
    STUDY,
    STUDY_TEXT,
    atlas_entries,
    by_hand,
    random_tables,
)

TABLES = random_tables()
COHORTS = "[cohorts]\n" + "".join(f"{name} = {number}\n" for name, number in COHORT_IDS.items())


@pytest.fixture(scope="module")
def expected():
    table = by_hand(TABLES)
    assert 100 < len(table) < 240
    assert table.bleed.isna().any() and table.sbp.isna().any() and (table.nunique() > 1).all()
    return table


@pytest.fixture(scope="module")
def from_atlas():
    table = by_hand(TABLES, atlas_entries)
    assert 100 < len(table) < 240 and (table.nunique() > 1).all()
    return table


def edited(old, new, text=STUDY_TEXT):
    assert old in text
    return Study.model_validate(tomllib.loads(text.replace(old, new)))


def with_dates(table, spell):
    dated = table.select_dtypes("datetime")
    return table.assign(**{name: dated[name].map(spell, na_action="ignore") for name in dated})


def assert_same(rows, table, study=STUDY):
    for field in ("ids", "values", "outcomes", "exclusions"):
        assert_array_equal(getattr(rows, field), getattr(read_rows(table, study), field))


def test_every_variable_agrees_with_pandas(database, expected):
    source = database.omop_file(TABLES)
    assert_same(read_rows(source, STUDY), expected)
    later = Study.model_validate(STUDY.model_dump() | {"cohort": {"where": "DAY(admitted) < 15"}})
    assert 0 < read_rows(source, later).in_cohort(later).sum() < len(expected)
    assert_same(read_rows(source, later), expected, later)


def test_cohorts_observations_counts_and_operators_agree_with_pandas(database, from_atlas):
    source = database.omop_file(TABLES, COHORTS)
    assert_same(read_rows(source, ATLAS_STUDY), from_atlas, ATLAS_STUDY)


def test_the_operator_is_told_how_many_results_were_bounds(tmp_path, caplog):
    source = sqlite_database(tmp_path).omop_file(TABLES)
    any_operator = edited("unit = 8876,", 'unit = 8876, operators = ["=", "<", ">"],')
    place = STUDY.feature_names.index("sbp")
    fewest = np.isnan(read_rows(source, any_operator).values[:, place]).sum()
    assert "operator" not in caplog.text.replace(str(tmp_path), "")
    bounds = np.isnan(read_rows(source, STUDY).values[:, place]).sum() - fewest
    assert bounds > 10 and f"sbp: {bounds} people's latest result has another" in caplog.text


def test_a_unit_that_no_result_has_is_named_with_those_that_do(database, caplog):
    read_rows(database.omop_file(TABLES), edited("8876", "8840"))
    assert "no result is in unit 8840. This database has them in 0, 8876, 44777602" in caplog.text


@pytest.mark.parametrize(
    "spell",
    [
        pd.Timestamp.timestamp,
        lambda date: int(date.timestamp()),
        pd.Timestamp.to_julian_date,
        lambda date: f"{date:%Y-%m-%dT%H:%M}:00+09:00",
    ],
    ids=["seconds", "whole seconds", "Julian days", "text with a zone"],
)
@pytest.mark.parametrize("names", [["condition_occurrence"], list(TABLES)], ids=["one", "all"])
def test_sqlite_dates_are_read_in_each_of_its_forms(tmp_path, expected, spell, names):
    tables = TABLES | {name: with_dates(TABLES[name], spell) for name in names}
    assert_same(read_rows(sqlite_database(tmp_path).omop_file(tables), STUDY), expected)


@pytest.mark.parametrize(
    ("table", "spell"),
    [
        ("drug_exposure", lambda date: int(f"{date:%Y%m%d}")),
        ("drug_exposure", lambda date: f"{date:%d/%m/%Y}"),
        ("death", lambda date: date.timestamp() * 1000),
        ("observation_period", lambda date: date.timestamp() // 86400),
        ("condition_occurrence", lambda date: pd.NaT if date.day == 9 else date),
    ],
    ids=["20200201", "01/02/2020", "milliseconds", "days since 1970", "some blank"],
)
def test_dates_in_any_other_form_are_refused(database, table, spell):
    source = database.omop_file(TABLES | {table: with_dates(TABLES[table], spell)})
    with pytest.raises(TableError, match=f'_date in .*"{table}" has .* Store each as'):
        read_rows(source, STUDY)


def test_a_bad_date_on_a_record_that_the_study_does_not_use_is_no_fault(database, expected):
    drugs = TABLES["drug_exposure"].copy()
    drugs.loc[drugs.drug_concept_id == 9, "drug_exposure_start_date"] = pd.NaT
    assert_same(read_rows(database.omop_file(TABLES | {"drug_exposure": drugs}), STUDY), expected)


def test_a_database_loaded_from_text_files_gives_the_same_rows(tmp_path, expected, from_atlas):
    """Every column is then text, and what should be NULL is blank."""
    tables = {name: table.astype("string").fillna("") for name, table in TABLES.items()}
    source = sqlite_database(tmp_path).omop_file(tables, COHORTS)
    for study, table in ((STUDY, expected), (ATLAS_STUDY, from_atlas)):
        by_text = table.sort_values("id", key=lambda ids: ids.astype(str))
        assert_same(read_rows(source, study), by_text, study)


def test_whole_numbers_that_are_stored_as_reals_give_the_same_rows(database, expected):
    tables = {
        name: table.astype(dict.fromkeys(table.select_dtypes("integer"), float))
        for name, table in TABLES.items()
    }
    assert_same(read_rows(database.omop_file(tables), STUDY), expected)


@pytest.fixture(scope="module")
def expected_with_blanks():
    blank = TABLES["measurement"].assign(operator_concept_id=0, measurement_datetime=pd.NaT)
    return by_hand(TABLES | {"measurement": blank})


def test_an_extract_needs_no_concept_table_and_no_optional_column(database, expected_with_blanks):
    measured = TABLES["measurement"].drop(columns=["operator_concept_id", "measurement_datetime"])
    tables = {name: table for name, table in TABLES.items() if name != "concept"}
    source = database.omop_file(tables | {"measurement": measured})
    assert_same(read_rows(source, STUDY), expected_with_blanks)
    with pytest.raises(TableError, match=r"concept 300 is neither in .* nor in any record"):
        read_rows(source, edited("[600]", "[300]"))


def test_nothing_after_the_index_date_enters_a_feature(database, expected):
    index, tables = expected.set_index("id").admitted, dict(TABLES)
    for name, (_, date) in (DOMAINS | {"death": ("", "death_date")}).items():
        table = TABLES[name]
        tables[name] = table[~(table[date] > table.person_id.map(index))]
        assert len(tables[name]) < len(table)
    periods = TABLES["observation_period"]
    end, own = periods.observation_period_end_date, periods.person_id.map(index)
    tables["observation_period"] = periods.assign(
        observation_period_end_date=end.mask(end > own, own)
    )
    rows = read_rows(database.omop_file(tables), STUDY, outcomes="ignored")
    assert_array_equal(rows.values, read_rows(expected, STUDY).values)


def test_the_printed_sql_needs_no_connection_and_gives_the_same_rows(database, expected):
    source, study = database.omop_file(TABLES), database.folder / "study.toml"
    study.write_text(STUDY_TEXT)
    unopened = source.with_name("unopened.omop")
    unopened.write_text(source.read_text().replace(database.url, f"{database.url}-absent"))
    printed = CliRunner().invoke(app, ["omop-sql", str(study), str(unopened)])
    assert_same(read_rows(database.query_file(printed.stdout), STUDY), expected)


def test_a_name_stays_a_name(database, expected):
    name = '" FROM person; -- %s :x ? {cdm} ' + "long" * 20
    study = Study.model_validate(tomllib.loads(STUDY_TEXT.replace("\nstent =", f"\n'{name}' =")))
    rows = read_rows(database.omop_file(TABLES), study)
    assert_same(rows, expected.rename(columns={"stent": name}), study)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("concept_ancestor", 'index: "concept_ancestor" lacks 100'),
        ("observation_period", 'the table "observation_period" is empty'),
        ("drug_exposure", """'statin': the table "drug_exposure" is empty"""),
        ("death", """'cut': the table "death" is empty(?s:.*)'died': the table"""),
    ],
)
def test_an_empty_table_is_no_silent_loss(tmp_path, table, message):
    source = sqlite_database(tmp_path).omop_file(TABLES | {table: TABLES[table][:0]})
    with pytest.raises(TableError, match=message):
        read_rows(source, STUDY)


def test_a_definition_that_could_match_no_record_is_refused_by_name(database):
    source = database.omop_file(TABLES, COHORTS + "absent = 77")
    for old, new, message in [
        ("[600]", "[250]", "'bleed': concept 250 ('Made-up 250') is not a standard concept"),
        ("[600]", "[600, 250], descendants = false", "maps to, or source = true"),
        ("[600]", "[700]", "is in the domain 'Observation', so no condition record has it"),
        ("[600]", "[800], descendants = false", "is in the domain 'Observation'"),
        ("[600]", "[66], descendants = false", "concept 66 is neither in"),
        ("[600]", "[251], source = true", "has the source concept 251"),
        ("[300, 310]", "[900], descendants = false", "only classifies other concepts"),
        ('"condition", concepts = [200]', '"observation", concepts = [200]', "domain 'Condition'"),
        ('"condition", concepts = [200]', '"visit", concepts = [200]', "there is no table"),
        ('"condition", concepts = [200]', '"cohort", cohort = "x"', "no id for the cohort 'x'"),
        ('"condition", concepts = [200]', '"cohort", cohort = "absent"', "no one in cohort 77"),
        ('"condition", concepts = [200]', '"observation", concepts = [700], values = [3]', "has 3"),
        ("concepts = [100] }", "concepts = [300] }", "[omop] index: concept 300"),
        ("prior_observation = 10", "prior_observation = 999", "no one in it meets these rules"),
    ]:
        with pytest.raises(TableError) as caught:
            read_rows(source, edited(old, new))
        assert message in str(caught.value)


def test_a_concept_of_another_kind_serves_through_its_descendants(tmp_path, expected):
    broader = edited("[300, 310]", "[900, 300, 310]", STUDY_TEXT.replace("[200]", "[800]"))
    assert_same(read_rows(sqlite_database(tmp_path).omop_file(TABLES), broader), expected)


def test_what_a_database_cannot_give_matters_only_where_it_is_needed(database, expected):
    tables = {name: table for name, table in TABLES.items() if name != "drug_exposure"}
    source = database.omop_file(tables)
    with pytest.raises(TableError, match="list it under not_collected"):
        read_rows(source, STUDY)
    source.with_name("ward.mapping.toml").write_text('not_collected = ["statin"]')
    assert_same(read_rows(source, STUDY), expected.assign(statin=None))
    patients = read_rows(source, edited("[600]", "[250]"), outcomes="ignored")
    assert_array_equal(patients.values, read_rows(source, STUDY).values)


def test_the_printed_sql_has_the_sites_own_cohort_ids(database, from_atlas):
    source, study = database.omop_file(TABLES, COHORTS), database.folder / "study.toml"
    study.write_text(ATLAS_TEXT)
    printed = CliRunner().invoke(app, ["omop-sql", str(study), str(source)])
    assert_same(
        read_rows(database.query_file(printed.stdout), ATLAS_STUDY), from_atlas, ATLAS_STUDY
    )


def test_each_definition_is_put_in_words():
    words = {name: variable.in_words() for name, variable in ATLAS_STUDY.omop.variables.items()}
    assert ATLAS_STUDY.omop.index.in_words().startswith("entry into the site's cohort 'stroke'")
    assert words["readmission"] == (
        "the first entry into the site's cohort 'readmitted', from day 1 to day 20"
    )
    assert words["doses"] == (
        "a count of every drug record with concept 300 or a descendant, from day -30 to day -1"
    )
    assert words["coded"] == "any condition record with source concept 250, up to day 0"
    assert words["fall"].endswith(
        "concept 700 or a descendant and the answer 4188539, from day 1 to day 3"
    )
    assert words["sbp_above"].endswith("in unit 8876, from day -7 to day 0, if its operator is >")
    assert "with no unit" in words["score"] and "not answered No" in words["frail"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[-7, 0]", "[-7, 1]", "[omop] features.sbp: window must rise and end by day 0"),
        (" unit = 8876,", "", "needs the concept of its unit"),
        ("[200]", '["200) OR (1"]', "features.diabetes.concepts, entry 1: must be a valid integer"),
        ("[200]", "[]", "condition needs concepts"),
        ("[200]", "[200], count = true", "condition needs the type 'number'"),
        ("[200]", "[200], values = [1]", "only an observation or a measurement has values"),
        ("[200]", "[200], unit = 0", "only a measurement or an observation has a unit"),
        ("[200]", '[200], operators = [">"]', "only a measurement with a unit has operators"),
        ("8876", "8876, count = true", "takes no values and no count"),
        ('"condition", concepts = [200]', '"cohort"', "goes with a name for it"),
        (", within = 12", "", "a binary outcome needs days"),
        ('age = { type = "age" }', "", "it does not define 'age'"),
        ('age = { type = "age" }', 'age = { type = "sex" }', "sex needs the type 'category'"),
        ('"female", "male"', '"f", "m"', "sex needs the levels female and male"),
        ("[omop.outcomes]", '[omop.outcomes]\nstent = { type = "death" }', "binary or survival"),
        ("[omop.outcomes]", '[omop.outcomes]\nadmitted = { type = "death" }', "binary or survival"),
        ("[omop]", '[derived]\nstent = "died"\n[omop]', "made from the outcome 'died'"),
    ],
)
def test_a_mistaken_definition_is_refused(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY_TEXT.replace(old, new))
    with pytest.raises(UserError) as caught:
        load_study(tmp_path / "study.toml")
    assert message in str(caught.value)


@pytest.mark.parametrize("study", [STUDY, ATLAS_STUDY])
def test_a_written_study_reads_back(study):
    assert Study.model_validate(tomllib.loads(study_text(study))) == study


def test_a_definition_that_uses_no_new_key_keeps_the_bytes_that_were_stored():
    assert STUDY.omop.features["sbp"].model_dump_json() == (
        '{"type":"measurement","concepts":[500],"descendants":true,"window":[-7,0],"unit":8876}'
    )
