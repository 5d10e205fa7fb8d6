"""Every format and every type of DataFrame gives the rows, and the folds, that a CSV file gives."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from cohorts import small_study, small_table
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows, read_sites
from fedgrove_shared.study.definition import ColumnRoles
from sas_file import write_sas7bdat

STUDY = small_study()
NUMERIC = ["age", "cough", "pulse", "ill", "grade"]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "csv.gz": lambda frame, path: frame.to_csv(path),
    "CSV.BZ2": lambda frame, path: frame.to_csv(path),
    "csv.zip": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", decimal=",", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=3, startcol=1),
    "parquet": lambda frame, path: frame.astype({"ward": "category"}).to_parquet(path),
    "pq": lambda frame, path: frame.astype({"pulse": "float32"}).set_index("id").to_parquet(path),
    "dta": lambda frame, path: frame.astype({"pulse": "float32", "sex": "category"}).to_stata(path),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@pytest.fixture(scope="module")
def table():
    return small_table(sizes=(30, 30)).astype(dict.fromkeys(NUMERIC, float))


def assert_same(rows, expected):
    for field in ("ids", "values", "outcomes", "split_keys"):
        np.testing.assert_array_equal(getattr(rows, field), getattr(expected, field))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "columns", [ColumnRoles(id="id"), ColumnRoles()], ids=["by id", "by content"]
)
def test_formats_agree(table, tmp_path, suffix, columns):
    study, path = STUDY.model_copy(update={"columns": columns}), tmp_path / f"ward.{suffix}"
    WRITERS[suffix](table, path)
    rows = read_rows(path, study)
    assert_same(rows, read_rows(small_table(sizes=(30, 30)), study))
    np.testing.assert_array_equal(rows.values[:, study.feature_names.index("pulse")], table.pulse)


@pytest.mark.parametrize(
    "retype",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype({"cough": bool, "ill": "boolean", "age": "uint8"}),
        lambda frame: frame.astype({"age": "float16", "grade": "float32"}),
        lambda frame: frame.assign(age=[Decimal(int(age)) for age in frame.age]),
        lambda frame: frame.assign(cough=[("N", True)[int(c)] for c in frame.cough]),
        lambda frame: frame.assign(age=[str(a) if a % 2 else a for a in frame.age]),
        lambda frame: frame.set_index("id"),
    ],
)
def test_types_of_a_dataframe_change_nothing(table, retype):
    assert_same(read_rows(retype(table), STUDY), read_rows(table, STUDY))


def test_an_empty_row_of_a_dataframe_keeps_its_place(table):
    features = table[list(STUDY.features)].reindex([0, -1, 1]).assign(pulse=None)
    rows = read_rows(features, STUDY, outcomes="ignored")
    assert np.isnan(rows.values).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("cells", [pd.Timestamp("2020-01-01"), True, [[1]] * 60])
def test_other_types_are_not_taken_for_numbers(table, cells):
    with pytest.raises(TableError, match="is not a number"):
        read_rows(table.assign(age=cells), STUDY)


def test_a_sas_data_set(table, tmp_path):
    coded = table.drop(columns=["id", "site"]).assign(sex=1.0, ward=2.0)
    write_sas7bdat(tmp_path / "ward.sas7bdat", coded)
    mapping = SiteMapping(not_collected=["id"], codes={"sex": {"1": "male"}, "ward": {"2": "west"}})
    rows = read_rows(tmp_path / "ward.sas7bdat", STUDY, mapping)
    assert_same(rows, read_rows(coded, STUDY, mapping))


def test_value_labels_win_over_the_codes_under_them(table, tmp_path):
    path = tmp_path / "ward.sav"
    coded = table.assign(cough=table.cough + 1, site=(table.site == "b") + 7.0)
    labels = {
        "cough": {1: "No", 2: "Yes"},
        "grade": {1: "mild", 2: "moderate", 3: "severe"},
        "site": {7: "a", 8: "b"},
    }
    pyreadstat.write_sav(coded, path, variable_value_labels=labels)
    assert_same(read_sites(path, STUDY)["b"], read_rows(table[table.site == "b"], STUDY))


@pytest.mark.parametrize(
    "suffix", ["xlsx", "xls", "parquet", "sav", "dta", "sas7bdat", "xpt", "csv", "gz", "zip"]
)
def test_a_damaged_or_absent_file_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"ward.{suffix}"
    with pytest.raises(TableError, match="No such file"):
        read_rows(path, STUDY)
    path.write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(TableError, match=path.name):
        read_rows(path, STUDY)


def test_a_folder_gives_what_the_pooled_table_gives(table, tmp_path):
    folder = tmp_path / "sites"
    folder.mkdir()
    table.to_csv(tmp_path / "pooled.csv")
    first, second = (part.drop(columns="site") for _, part in table.groupby("site"))
    first.to_parquet(folder / "A.parquet")
    second.rename(columns={"age": "Alter"}).to_csv(folder / "b.csv.gz")
    (folder / "b.mapping.toml").write_text('columns.age = "Alter"')
    (folder / "~$b.xlsx").write_text("Excel's lock file")
    sites, pooled = read_sites(folder, STUDY), read_sites(tmp_path / "pooled.csv", STUDY)
    assert list(sites) == ["a", "b"]
    for site in sites:
        assert_same(sites[site], pooled[site])

    first.to_csv(folder / "a.csv")
    (folder / "c.mapping.toml").touch()
    with pytest.raises(TableError, match=r"(?s)mapping of no table.*name the same site"):
        read_sites(folder, STUDY)


def test_another_format_is_named_as_what_it_is(table, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ward.db")) as database:
        table.to_sql("ward", database)
    table.to_csv(tmp_path / "ward.rds", compression="gzip")
    table.to_parquet(tmp_path / "ward.csv")
    table.to_json(tmp_path / "ward.json")
    for suffix, kind in {"db": "SQLite", "rds": "R data", "csv": "Parquet", "json": "JSON"}.items():
        with pytest.raises(TableError, match=f"it is (an? )?{kind}"):
            read_rows(tmp_path / f"ward.{suffix}", STUDY)


@pytest.fixture
def labelled(table, tmp_path):
    def read(name, labels, mapping=None, **cells):
        path = tmp_path / "ward.sav"
        pyreadstat.write_sav(table.assign(**cells), path, variable_value_labels={name: labels})
        return read_rows(path, STUDY, mapping).values[:, STUDY.feature_names.index(name)]

    return read


@pytest.mark.parametrize(
    ("zero", "one"), [("Ja", "Nein"), ("OUI", "NON"), ("Sí", "No"), ("Yes, daily", "No, never")]
)
def test_yes_and_no_are_read_by_their_meaning(table, labelled, zero, one):
    assert (labelled("cough", {0: zero, 1: one}) == 1 - table.cough).all()
    assert (labelled("cough", {0: one, 1: zero}) == table.cough).all()


def test_other_labels_on_a_binary_column_are_shown_or_refused(table, labelled, caplog):
    for zero, one in (("Present", "Absent"), ("Cough", "Clear"), ("Coughs", "Not coughing")):
        with pytest.raises(TableError, match="the opposite of its code"):
            labelled("cough", {0: zero, 1: one})
    assert (labelled("cough", {0: "Absent", 1: "Present"}) == table.cough).all()
    assert not caplog.text
    assert (labelled("cough", {0: "Dry", 1: "Wet"}) == table.cough).all()
    assert "'Wet' as yes and 'Dry' as no" in caplog.text


def test_a_scale_in_value_labels_that_is_not_the_codes_is_refused(labelled):
    ages = [1.0, 2.0] * 30
    with pytest.raises(TableError, match="the two scales differ"):
        labelled("age", {1: "Aged 20", 2: "Aged 30"}, age=ages)
    assert labelled("age", {1: "18-24 years", 2: "25 or more"}, age=ages).tolist() == ages


def test_a_labelled_number_is_blank_or_refused_unless_the_label_describes_it(labelled):
    ages = [99.0, 0.0] * 30
    for label in ("Unknown", "Don't know", "Keine Angabe"):
        assert np.isnan(labelled("age", {99: label}, age=ages)).tolist() == [True, False] * 30
    assert labelled("age", {0: "Newborn", 99: "99 or older"}, age=ages).tolist() == ages
    for labels in ({99: "Ei tietoa"}, {0: "45"}):
        with pytest.raises(TableError, match="may not be the number that it seems"):
            labelled("age", labels, age=ages)
    kept = SiteMapping(codes={"age": {"99": 99}})
    assert labelled("age", {99: "Ei tietoa"}, kept, age=ages).tolist() == ages


@pytest.mark.parametrize("suffix", ["sav", "parquet", "dta"])
def test_a_blank_record_of_a_typed_file_is_no_row(table, tmp_path, suffix):
    path, blank_last = tmp_path / f"ward.{suffix}", table.head(2).reindex([0, 1, 2])
    writers = WRITERS | {"dta": pyreadstat.write_dta}
    writers[suffix](blank_last.reset_index(drop=True), path)
    assert len(read_rows(path, STUDY, outcomes="ignored")) == 2
    assert len(read_rows(path, STUDY)) == 2


@pytest.mark.parametrize(
    ("suffix", "shown"), [("sav", "DATE11"), ("dta", "%td"), ("xpt", "DATE9.")]
)
def test_an_impossible_date_does_not_stop_the_reading(table, tmp_path, suffix, shown):
    path = tmp_path / f"ward.{suffix}"
    write = (WRITERS | {"dta": pyreadstat.write_dta})[suffix]
    write(table.assign(seen=1e15)[["seen", *table]], path, variable_format={"seen": shown})
    assert_same(read_rows(path, STUDY), read_rows(table, STUDY))


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "L1", "windows-1252", "utf8"])
def test_any_name_of_an_encoding_serves_for_spss(table, tmp_path, encoding):
    pyreadstat.write_sav(table, tmp_path / "ward.sav")
    assert len(read_rows(tmp_path / "ward.sav", STUDY, SiteMapping(encoding=encoding))) == 60
