"""Nothing that a study says, and no flag, splits or merges a protected unit unseen."""

import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import omop_patients
from databases import sqlite_database
from fedgrove_client.tables import hashes
from fedgrove_client.tables import rows as rows_module
from fedgrove_client.tables.cells import as_text
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parsing.dates import parse_dates
from fedgrove_client.tables.reader import TableError, read_for_approval, read_rows
from fedgrove_shared.study.definition import Study

FIELDS = "Field Name,Form Name,Field Type,Field Label,Choices\nrecord_id,a,text,Record ID,\n"
AGE = {"age": {"type": "number", "range": [0, 110]}}


def study_of(features=AGE, **more):
    return Study(
        **{"name": "s", "features": features, "outcomes": {"y": {"type": "binary"}}} | more
    )


@pytest.fixture
def approve(tmp_path):
    def read(text, study, fields=None, **mapping):
        (tmp_path / "ward.csv").write_text(text.replace(" / ", "\n"))
        if fields:
            (tmp_path / "fields.csv").write_text(FIELDS + fields)
            mapping["dictionary"] = str(tmp_path / "fields.csv")
        return read_for_approval(tmp_path / "ward.csv", study, SiteMapping(**mapping))

    return read


def test_a_second_name_for_the_groups_column_hides_no_split(approve):
    study = study_of(
        columns={"group": "home_no", "missing": ["DK"]}, cohort={"complete": ["Home_no"]}
    )
    with pytest.raises(TableError, match="rows 3, 4: the rows that have 'DK'"):
        approve("Home No,age,y / a,1,0 / DK,2,0 / DK,3,1", study)


def test_blanking_invalid_cells_splits_no_group(approve):
    text = "record_id,home,age,y / 1,1,5,0 / 2,7,6,0 / 3,7,7,1"
    study = study_of(columns={"group": "home"})
    with pytest.raises(TableError, match="the rows that have '7'"):
        approve(text, study, 'home,a,radio,Home,"1, A | 2, B"', blank_invalid=True)


def test_a_group_that_is_not_collected_needs_the_operators_word(approve):
    study = study_of(columns={"group": "home"})
    (sign,) = approve("age,y / 1,0 / 2,1", study, not_collected=["home"]).repeats
    assert "home is not collected" in sign


@pytest.mark.parametrize("name", ["age", "redcap_event_name"])
def test_a_plain_table_with_an_event_name_is_not_joined(approve, name):
    features = AGE | {name: AGE["age"]}
    study = study_of(features, columns={"group": "patient_id"})
    rows = approve("patient_id,event_name,age,y / a,1,50,0 / a,2,,1 / a,2,,0", study)
    assert np.isnan(rows.values[:, study.feature_names.index("age")]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("heading", "mapping"), [("Event Name", {}), ("event name", {"export": "labelled"})]
)
def test_an_export_is_known_by_its_headings_or_by_the_mapping(approve, heading, mapping):
    study = study_of(columns={"id": "id"})
    assert len(approve(f"id,{heading},age,y / a,v1,50, / a,v2,,1", study, **mapping)) == 1


def test_a_studys_id_cannot_join_two_redcap_records_unseen(approve):
    text = "pnr,redcap_event_name,bed,age,y / 1,v1,b1,50, / 2,v2,b1,,1"
    (sign,) = approve(text, study_of(columns={"id": "bed"})).repeats
    assert "different values of 'pnr' are joined" in sign


@pytest.mark.parametrize("name", ["pnr", "redcap_id"])
@pytest.mark.parametrize("heading", ["", "X", "Unnamed: 0"])
def test_row_numbers_before_the_record_id_hide_no_repeats(approve, heading, name):
    text = f"{heading},{name},redcap_repeat_instance,tube,age,y / 0,1,1,t1,50,0 / 1,1,2,t2,51,1"
    (sign,) = approve(text, study_of(columns={"id": "tube"})).repeats
    assert f"'{name}' has 1 values that come with more than one record" in sign


def test_an_export_without_its_record_id_needs_the_operators_word(approve):
    (sign,) = approve("redcap_event_name,age,y / v1,50,0 / v2,51,1", study_of()).repeats
    assert "no record id before them" in sign


def test_a_record_id_of_any_name_joins_rows_before_the_group_does(approve):
    text = "pin,redcap_event_name,home,age,y / 1,v1,h,50, / 1,v2,,,1 / 2,v1,h,60, / 2,v2,,,0"
    approved = approve(text, study_of(columns={"group": "home"}))
    assert not approved.repeats and len(approved) == 2


@pytest.mark.parametrize(
    "study",
    [
        study_of(AGE | {"sex": {"type": "category", "levels": ["0", "1", "Other"]}}),
        study_of(cohort={"only": {"sex": ["0", "1", "Other"]}}),
    ],
)
def test_one_persons_label_cannot_turn_the_others_codes_into_blanks(study, tmp_path):
    table = pd.DataFrame({"age": 50, "sex": pd.Categorical(["Female", "Male", "Other"]), "y": 1})
    table.to_stata(tmp_path / "ward.dta", write_index=False)
    with pytest.raises(TableError, match="other values are named by their labels"):
        read_for_approval(tmp_path / "ward.dta", study, SiteMapping(blank_invalid=True))


def test_one_cells_nanoseconds_change_no_other_date():
    form, open_end = "%Y%m%d%H%M%S.%f", "99991231000000.0"
    alone = parse_dates(pa.array([open_end]), (), form).values
    beside = parse_dates(pa.array([open_end, "20200101000000.1234567", "now"]), (), form).values
    assert (
        alone[0] == beside[0] == (np.datetime64("9999-12-31") - np.datetime64(0, "D")).astype(int)
    )
    assert np.isnan(beside[2])


def test_a_study_cannot_take_a_record_for_the_header(approve):
    features = {"male": {"type": "category", "levels": ["male", "female"]}}
    study = study_of(features, outcomes={"yes": {"type": "binary"}})
    with pytest.raises(TableError, match="row 3: this row is taken for the header"):
        approve("sex,died / female,no / male,yes / female,yes", study)
    assert len(approve("Audit,2024 / age,y / 50,1", study_of(), header_row=2)) == 1


def test_a_note_beyond_the_header_changes_no_one_elses_row(tmp_path):
    fields = 'name,a,text,,\nage,a,text,Age,\ny,a,yesno,Died,\nsx,b,checkbox,Signs,"1, Cough"'
    (tmp_path / "fields.csv").write_text(FIELDS + fields)
    mapping = SiteMapping(dictionary=str(tmp_path / "fields.csv"))
    book = openpyxl.Workbook()
    book.active.append(["Record ID", "Age", "Died", "Signs (choice=Cough)", "Complete?"])
    book.active.append([1, 50, "No", "Unchecked", "Incomplete"])
    book.active.append([2, 60, "No", "Checked", "Complete", "rang twice"])
    book.save(tmp_path / "ward.xlsx")
    rows = read_rows(tmp_path / "ward.xlsx", study_of({"sx___1": {"type": "binary"}}), mapping)
    assert np.isnan(rows.values[:, 0]).tolist() == [True, False]


@pytest.mark.parametrize("suffix", ["xpt", "parquet", "sql"])
def test_only_a_wholly_blank_record_is_no_row(suffix, tmp_path):
    table = pd.DataFrame({"age": ["5", "", "", "7"], "y": ["1", "", "", "0"], "note": [*"a c", ""]})
    path = tmp_path / f"ward.{suffix}"
    if suffix == "xpt":
        pyreadstat.write_xport(table, path, file_format_version=5)
    elif suffix == "parquet":
        table.to_parquet(path)
    else:
        database = sqlite_database(tmp_path)
        table.to_sql("ward", database.engine, index=False)
        database.query_file("SELECT * FROM ward")
    assert len(read_rows(path, study_of())) == 3


def test_a_uuid_is_spelt_alike_in_any_company():
    ids = pa.array([uuid.UUID(bytes=b"a" * 16).bytes, b"\xff" * 16], pa.uuid())
    assert as_text(ids[:1])[0] == as_text(ids)[0]


def test_colliding_hashes_move_no_key_and_no_row(monkeypatch):
    def colliding(*blocks, **options):
        return np.zeros(len(blocks[0]), np.uint64)

    monkeypatch.setattr(hashes, "hash_numbers", colliding)
    table = pd.DataFrame({"age": [1, 2, 1, 2, 1, 3], "y": 0, "home": "h"})
    before, after = (
        read_rows(part, study_of()).each_alone(study_of(), "a") for part in (table[1:], table)
    )
    assert set(before.split_keys) < set(after.split_keys)
    monkeypatch.setattr(rows_module, "hash_numbers", colliding)
    grouped = read_rows(table, study_of(columns={"group": "home"}))
    assert (
        grouped.by_person().values.tolist()
        == grouped.take(slice(None, None, -1)).by_person().values.tolist()
    )


def read_omop(tables, folder):
    study = omop_patients.STUDY
    binary = [name for name, outcome in study.outcomes.items() if outcome.type == "binary"]
    source = sqlite_database(folder).omop_file(tables, 'deaths_until = "observation"')
    return read_for_approval(source, study, SiteMapping(not_collected=binary))


def spelt_twice(table):
    table = table.astype({"person_id": str})
    return pd.concat([table, table.assign(person_id="0" + table.person_id)])


def test_an_omop_person_has_one_row_however_their_records_spell_the_id(tmp_path):
    tables = omop_patients.random_tables(40)
    expected = read_omop(tables, tmp_path)
    (tmp_path / "ward.db").unlink()
    tables["condition_occurrence"] = spelt_twice(tables["condition_occurrence"])
    rows = read_omop(tables, tmp_path)
    assert rows.ids.tolist() == expected.ids.tolist()
    assert rows.outside == expected.outside


def test_two_omop_people_with_one_number_are_refused(tmp_path):
    tables = omop_patients.random_tables(40)
    with pytest.raises(TableError, match="which are the same number"):
        read_omop(tables | {"person": spelt_twice(tables["person"])}, tmp_path)
