"""A SELECT in place of a table, on SQLite and on a real PostgreSQL."""

import logging
import traceback
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from numpy.testing import assert_array_equal

from cohorts import small_study, small_table
from consortium import Consortium, fedgrove
from databases import sqlite_database
from fedgrove_client.tables.findings import UnreadableError
from fedgrove_client.tables.mapping import mapping_beside
from fedgrove_client.tables.reader import TableError, inspect, read_rows
from fedgrove_client.tables.readers import database as reading
from fedgrove_server.study_run import run_study
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study
from sites import federation_of

STUDY = small_study()
TABLE = small_table(sizes=(60,))
TYPED = TABLE.astype({"age": int, "pulse": float, "ill": float, "grade": float}).assign(
    cough=TABLE.cough == "1"
)
only_postgres = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture
def ward(database):
    TYPED.to_sql("patients", database.engine, index=False)
    return database


def refusal(path):
    with pytest.raises(UserError) as caught:
        read_rows(path, STUDY)
    return str(caught.value)


def assert_same(rows, expected):
    for field in ("ids", "values", "outcomes", "split_keys"):
        assert_array_equal(getattr(rows, field), getattr(expected, field))


def test_a_query_gives_the_rows_of_the_same_table(ward, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 1)
    query = (
        "\ufeff-- today's; export\r\nWITH kept AS (SELECT * FROM patients WHERE id LIKE 'p%')\r\n"
        'SELECT id, age AS "Âge", sex, cough, ward, CAST(pulse AS NUMERIC(6, 3)) AS pulse, ill,\r\n'
        "  grade, ':x; ?' AS note FROM kept ORDER BY id; -- done\r\n"
    )
    path = ward.query_file(query, '[columns]\nage = "Âge"')
    assert_same(read_rows(path, STUDY), read_rows(TABLE, STUDY))


@pytest.mark.parametrize("batch", [2, 100])
def test_a_sqlite_column_may_mix_types(tmp_path, monkeypatch, batch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", batch)
    ward = sqlite_database(tmp_path)
    TYPED[:8].drop(columns="pulse").to_sql("patients", ward.engine, index=False)
    cells = ["70", "71", "72.125", "73.5", "'NA'", "'74'", "NULL", "NULL"]
    pulse = " ".join(f"WHEN {row} THEN {cell}" for row, cell in enumerate(cells, start=1))
    rows = read_rows(
        ward.query_file(f"SELECT *, CASE rowid {pulse} END pulse FROM patients"), STUDY
    )
    expected = [70, 71, 72.125, 73.5, np.nan, 74, np.nan, np.nan]
    assert_array_equal(rows.values[:, STUDY.feature_names.index("pulse")], expected)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM patients RETURNING *",
        "SELECT 1; COMMIT; DELETE FROM patients",
        "WITH one AS (SELECT 1) DELETE FROM patients RETURNING *",
        "WITH gone AS (DELETE FROM patients RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM patients",
        "VACUUM INTO 'copied.db'",
        "-- nothing",
    ],
)
def test_nothing_is_written(ward, query, monkeypatch):
    monkeypatch.chdir(ward.folder)
    said = refusal(ward.query_file(query))
    assert "one SELECT" in said or "the database says" in said
    assert len(pd.read_sql("SELECT * FROM patients", ward.engine)) == len(TABLE)
    assert not list(ward.folder.glob("copied*"))


@only_postgres
def test_a_function_cannot_write_either(ward):
    ward.run("CREATE SEQUENCE counter")
    assert "read-only" in refusal(ward.query_file("SELECT *, nextval('counter') FROM patients"))


@pytest.mark.parametrize(
    "query", ["SELECT * INTO copied FROM t", "WITH a AS (SELECT 1 x) DELETE FROM t"]
)
def test_a_query_is_parsed_where_the_database_cannot_be_opened_read_only(query):
    assert reading._one_select("SELECT TOP 5 [a b] FROM t;", "mssql") == "SELECT TOP 5 [a b] FROM t"
    with pytest.raises(UnreadableError, match="one SELECT"):
        reading._one_select(query, "mssql")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM patient", "patient"),
        ("SELECT * FROM patients WHERE age < 0", "no records"),
        ("SELECT *, age FROM patients", "all have this name"),
        ("SELECT 'open FROM patients", "quotes"),
    ],
)
def test_a_mistake_in_a_query_is_named(ward, query, message):
    assert message in refusal(ward.query_file(query))


def test_a_database_that_cannot_be_found_is_named(tmp_path):
    ward = sqlite_database(tmp_path)
    path = ward.query_file("SELECT 1")
    assert "there is no database file" in refusal(path)
    assert not (tmp_path / "ward.db").exists()
    ward.url = "nosuch://127.0.0.1/ward"
    assert "driver is not installed" in refusal(ward.query_file("SELECT 1"))
    (tmp_path / "ward.mapping.toml").unlink()
    assert "Name it in ward.mapping.toml" in refusal(path)


def test_an_endless_query_is_cut_off(ward, monkeypatch):
    monkeypatch.setattr("fedgrove_client.tables.sheet.MAX_ROWS", 1000)
    query = "WITH RECURSIVE n(age) AS (SELECT 1 UNION ALL SELECT age FROM n) SELECT * FROM n"
    assert "more than 1,000 rows" in refusal(ward.query_file(query))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1/ward",
        "postgresql://me@127.0.0.1/ward?password=hunter2",
        "mssql+pyodbc:///?odbc_connect=SERVER%3D127.0.0.1%3BPWD%3Dhunter2",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_password_in_the_mapping_is_refused_and_not_repeated(tmp_path, url):
    ward = sqlite_database(tmp_path)
    ward.url = url
    said = refusal(ward.query_file("SELECT 1"))
    assert "ward.mapping.toml: database: " in said
    assert "hunter2" not in said


@only_postgres
def test_the_password_is_in_no_message_or_log(ward, postgres, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    path = ward.query_file("SELECT * FROM patients")
    read_rows(path, STUDY)
    monkeypatch.setenv("FEDGROVE_DATABASE_PASSWORD", postgres.password + "!")
    with pytest.raises(TableError, match="read from FEDGROVE_DATABASE_PASSWORD") as caught:
        read_rows(path, STUDY)
    assert postgres.password not in "".join(traceback.format_exception(caught.value)) + caplog.text

    monkeypatch.delenv("FEDGROVE_DATABASE_PASSWORD")
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    assert len(read_rows(path, STUDY)) == len(TABLE)


def test_a_folder_may_hold_a_query_for_each_site(ward):
    for name, rule in {"a": "age < 50", "c": "age >= 50"}.items():
        ward.query_file(f"SELECT * FROM patients WHERE {rule}", name=name)
    sites, findings = inspect(ward.folder, STUDY)
    assert [len(sites["a"]), len(sites["c"])] == [sum(TYPED.age < 50), sum(TYPED.age >= 50)]
    assert not [warning for warning in findings.warnings if "left out" in warning]


@only_postgres
def test_a_run_keeps_to_the_rows_at_approval_and_stores_no_password(ward, postgres, tmp_path):
    (folder := tmp_path / "consortium").mkdir()
    sites = Consortium(folder, {"a": TABLE, "b": TABLE.assign(site="b")})
    sql = {"derived": {"ill": "grade > 1\n  OR cough"}, "cohort": {"where": "age >= 30"}}
    run = sites.propose(Study.model_validate(small_study(noise=False).model_dump() | sql), "b")
    query = ward.query_file("SELECT * FROM patients")
    consent = "--yes", "--allow-exact"
    terms = fedgrove("site", "approve", folder / "a", run.plan_file, "--data", query, *consent)
    assert "ill = grade > 1 OR cough" in " ".join(terms.split())
    assert "age >= 30" in terms

    ward.run("DELETE FROM patients WHERE age > 50")
    run_study(federation_of(sites, run), folder / "results")
    from_database, from_file = (
        pd.read_csv(sites.results(it, run) / "predictions.csv") for it in "ab"
    )
    assert len(from_database) == len(TABLE)
    pd.testing.assert_frame_equal(from_database, from_file)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert ward.url.encode() in stored
    assert postgres.password[-16:].encode() not in stored + terms.encode()


@only_postgres
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_database_with_no_encoding_is_read(database, postgres, encoding):
    name = f"ascii_{next(postgres.numbers)}"
    database.run(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    url = postgres.engine(name).url
    engine = sqlalchemy.create_engine(url, connect_args={"client_encoding": "UTF8"})
    unencoded = replace(database, url=postgres.url(name), engine=engine)
    stored = "Zoë".encode(encoding).hex()
    unencoded.run(f"CREATE TABLE ward AS SELECT CONVERT_FROM('\\x{stored}', 'SQL_ASCII') AS who")
    engine.dispose()

    def names():
        query = unencoded.query_file("SELECT who FROM ward")
        return reading.read_query(query, None, mapping_beside(query)).columns[0].to_pylist()

    if encoding == "cp1252":
        with pytest.raises(UnreadableError, match="client_encoding=WIN1252"):
            names()
        unencoded.url += "?client_encoding=WIN1252"
    assert names() == ["Zoë"]
