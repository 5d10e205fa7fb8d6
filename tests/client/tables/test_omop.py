"""OMOP on SQLite and PostgreSQL, against pandas working through the patients one by one."""

import tomllib

import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from databases import sqlite_database
from fedgrove.cli import app
from fedgrove_client.tables.reader import TableError, parse_rows, read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study, study_text
from omop_patients import DOMAINS, STUDY, STUDY_TEXT, by_hand, random_tables

TABLES = random_tables()


@pytest.fixture(scope="module")
def expected():
    table = by_hand(TABLES)
    assert 100 < len(table) < 200
    assert table.bleed.isna().any() and table.sbp.isna().any() and (table.nunique() > 1).all()
    return table


def assert_same(rows, table, study=STUDY):
    for field in ("ids", "values", "outcomes", "exclusions"):
        assert_array_equal(getattr(rows, field), getattr(parse_rows(table, study), field))


def test_every_variable_agrees_with_pandas(database, expected):
    source = database.omop_file(TABLES)
    assert_same(read_rows(source, STUDY), expected)
    later = Study.model_validate(STUDY.model_dump() | {"cohort": {"where": "MONTH(admitted) > 2"}})
    assert 0 < read_rows(source, later).in_cohort(later).sum() < len(expected)
    assert_same(read_rows(source, later), expected, later)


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
    assert_array_equal(rows.values, parse_rows(expected, STUDY).values)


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
    [("concept_ancestor", "lacks 100, 200"), ("observation_period", "no one in it has")],
)
def test_an_empty_table_is_no_silent_loss(tmp_path, table, message):
    source = sqlite_database(tmp_path).omop_file(TABLES | {table: TABLES[table][:0]})
    with pytest.raises(TableError, match=message):
        read_rows(source, STUDY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[-7, 0]", "[-7, 1]", "[omop] features.sbp: window must rise and end by day 0"),
        (" unit = 8876,", "", "needs the concept of its unit"),
        ("[200]", '["200) OR (1"]', "features.diabetes.concepts, entry 1: must be a valid integer"),
        ("[200]", "[]", "condition needs concepts"),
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


def test_a_written_study_reads_back():
    assert Study.model_validate(tomllib.loads(study_text(STUDY))) == STUDY
