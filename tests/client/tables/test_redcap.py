"""REDCap exports, raw and labelled."""

import tomllib

import numpy as np
import pytest

from fedgrove_client.tables.mapping import SiteMapping, load_mapping
from fedgrove_client.tables.reader import TableError, read_rows, read_sites
from fedgrove_shared.study.definition import ColumnRoles, Study
from redcap_files import DICTIONARY, LABELLED, RAW

NAN = np.nan
STUDY = Study.model_validate(
    tomllib.loads("""
name = "registry"
columns = { id = "record_id", site = "redcap_data_access_group" }
[features]
age = { type = "number", range = [0, 110] }
pain = { type = "category", levels = ["None", "Mild", "Severe"] }
signs___1 = { type = "binary" }
weight = { type = "number", range = [0, 200] }
[outcomes]
died = { type = "binary" }
""")
)


@pytest.fixture
def export(tmp_path):
    (tmp_path / "fields.csv").write_text(DICTIONARY)

    def save(text, mapping='events.weight = "last"'):
        (tmp_path / "ward.mapping.toml").write_text(f'dictionary = "fields.csv"\n{mapping}')
        (tmp_path / "ward.csv").write_text(text)
        return tmp_path / "ward.csv"

    return save


@pytest.mark.parametrize("text", [RAW, LABELLED], ids=["raw", "labelled"])
def test_a_persons_events_and_instruments_are_one_record(export, text):
    sites = read_sites(export(text), STUDY)
    assert {site: rows.ids.tolist() for site, rows in sites.items()} == {
        "leeds": ["1", "2"],
        "york": ["3"],
    }
    expected = [[61, 1, 1, 72], [47, 0, 0, 90], [80, 2, 0, NAN]]
    for outcomes in ("ignored", "required"):
        rows = read_rows(export(text), STUDY, outcomes=outcomes)
        np.testing.assert_array_equal(rows.values, expected)
    np.testing.assert_array_equal(rows.outcomes[:, 0], [1, 0, NAN])


@pytest.mark.parametrize("text", [RAW, LABELLED], ids=["raw", "labelled"])
def test_a_study_may_use_the_codes_as_levels(export, text):
    coded = {"pain": {"type": "category", "levels": [1, 2, 3]}}
    study = Study.model_validate(STUDY.model_dump() | {"features": coded})
    assert read_rows(export(text, ""), study).values[:, 0].tolist() == [1, 0, 2]


def test_values_that_differ_are_refused_until_the_mapping_chooses(export):
    with pytest.raises(TableError, match="column 'weight', rows 3, 4: one record has different"):
        read_rows(export(RAW, ""), STUDY)
    assert read_rows(export(RAW, 'baseline = "first"'), STUDY).values[0, 3] == 70
    for text in (RAW, LABELLED):
        assert read_rows(export(text, 'events.weight = "day 30"'), STUDY).values[0, 3] == 72
        assert read_rows(export(text, 'baseline = "baseline"'), STUDY).values[0, 3] == 70
    with pytest.raises(TableError, match="the event 'day_9', and the table has 'baseline_arm_1'"):
        read_rows(export(RAW, 'events.weight = "day_9"'), STUDY)


def test_a_joined_cell_is_named_by_its_own_row(export):
    with pytest.raises(TableError, match="column 'died', row 5: '7' is not yes or no"):
        read_rows(export(RAW.replace(",,,,,,1,2\n", ",,,,,,7,2\n")), STUDY)


def test_with_a_group_each_visit_is_a_record_that_has_what_was_written_once(export):
    study = STUDY.model_copy(update={"columns": ColumnRoles(group="record_id")})
    rows = read_rows(export(RAW, ""), study)
    assert rows.ids.tolist() == ["2", "3", "6", "8"]
    expected = [[61, 1, 1, 70], [61, 1, 1, 72], [47, 0, 0, 90], [80, 2, 0, NAN]]
    np.testing.assert_array_equal(rows.values, expected)
    np.testing.assert_array_equal(rows.outcomes[:, 0], [1, 1, 0, NAN])
    assert len(set(rows.split_keys)) == 3


def test_visits_without_a_group_get_a_warning(export, caplog):
    assert len(read_rows(export(RAW, ""), STUDY.model_copy(update={"columns": ColumnRoles()}))) == 4
    assert "Name the record id as the study's group" in caplog.text


def test_a_visits_own_cell_is_never_carried_back_nor_its_outcome_on(tmp_path):
    (tmp_path / "ward.csv").write_text(
        "record_id,redcap_event_name,age,pain,signs___1,weight,died\n"
        "1,v1,61,,0,70,\n1,v2,,Mild,1,,0\n1,v3,,,0,72,\n"
    )
    study = STUDY.model_copy(update={"columns": ColumnRoles(group="record_id")})
    rows = read_rows(tmp_path / "ward.csv", study)
    np.testing.assert_array_equal(rows.values, [[61, NAN, 0, 70], [61, 1, 1, NAN], [61, 1, 0, 72]])
    np.testing.assert_array_equal(rows.outcomes[:, 0], [NAN, 0, NAN])


def test_a_long_layout_that_is_not_redcaps_is_refused_with_its_cause(tmp_path):
    whole = "".join(f"a,{40 + i},Mild,1,70,{i % 2}\n" for i in range(12))
    split = "".join(f"b,{40 + i},Mild,1,70,\nb,,,,,{i % 2}\n" for i in range(12))
    (tmp_path / "ward.csv").write_text("site,age,pain,signs___1,weight,died\n" + whole + split)
    study = STUDY.model_copy(update={"columns": ColumnRoles(site="site")})
    with pytest.raises(TableError, match="site 'b': no row with an outcome has age, pain"):
        read_sites(tmp_path / "ward.csv", study)


def test_a_stored_mapping_holds_its_dictionary(export):
    path = export(LABELLED)
    stored = load_mapping(path.with_name("ward.mapping.toml")).model_dump_json()
    path.with_name("fields.csv").unlink()
    assert len(read_rows(path, STUDY, SiteMapping.model_validate_json(stored))) == 3
