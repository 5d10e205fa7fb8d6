"""A site's own names, codes and units, and the study's cohort."""

import numpy as np
import pandas as pd
import pytest

from cohorts import small_study, small_table
from fedgrove_client.tables.mapping import SiteMapping, load_mapping
from fedgrove_client.tables.reader import TableError, read_rows, read_sites
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study

STUDY = small_study()
TABLE = small_table(sizes=(40, 40), labelled=1)


def column(rows, name):
    return rows.values[:, STUDY.feature_names.index(name)]


def changed(**tables):
    return Study.model_validate(STUDY.model_dump() | tables)


def test_a_mapping_undoes_names_codes_and_units():
    own = TABLE.assign(
        age=TABLE.age.astype(int) * 12,
        cough=TABLE.cough.map({"0": 2, "1": 1}),
        grade=TABLE.grade.astype(int) - 1,
        pulse=TABLE.pulse.fillna("-1"),
    ).rename(columns={"age": "months", "sex": "ward", "ward": "sex"})
    mapping = SiteMapping(
        columns={"age": "Months", "sex": "ward", "ward": "sex"},
        codes={"cough": {"1": "yes", "2": "no"}, "grade": {"0": 1, "1": 2, "2": 3}},
        missing={"pulse": [-1]},
        units={"age": {"site": [0, 12], "study": [0, 1]}},
    )
    rows, expected = read_rows(own, STUDY, mapping), read_rows(TABLE, STUDY)
    np.testing.assert_array_equal(rows.values, expected.values)
    np.testing.assert_array_equal(rows.outcomes, expected.outcomes)


def test_a_code_outside_the_mapping_does_not_fall_back_on_the_study():
    mapping = SiteMapping(codes={"grade": {"0": 1, "1": 2, "2": 3}})
    with pytest.raises(TableError, match="'3' is not one of the mapping's codes"):
        read_rows(TABLE, STUDY, mapping)


def test_a_text_can_stand_for_a_number():
    rows = read_rows(TABLE.assign(age="90+"), STUDY, SiteMapping(codes={"age": {"90+": 92}}))
    assert (column(rows, "age") == 92).all()


def test_what_is_not_collected_is_blank():
    own = TABLE.drop(columns=["pulse", "grade"])
    rows = read_rows(own, STUDY, SiteMapping(not_collected=["pulse", "grade"]))
    assert np.isnan(column(rows, "pulse")).all()
    assert np.isnan(rows.outcomes).all(axis=0).tolist() == [False, True]


def test_a_site_that_lacks_a_level_is_aligned_by_name():
    rows = read_rows(TABLE.assign(ward=pd.Categorical(["annex", "west"] * 40)), STUDY)
    assert column(rows, "ward")[:2].tolist() == [2, 1]


def test_levels_that_differ_only_in_case_are_kept_apart():
    study = changed(
        features=STUDY.features | {"ward": {"type": "category", "levels": ["aa", "Aa"]}}
    )
    assert column(read_rows(TABLE.assign(ward=["Aa", "aa"] * 40), study), "ward")[0] == 1
    with pytest.raises(TableError, match="'AA' is not one of the levels"):
        read_rows(TABLE.assign(ward="AA"), study)


def test_every_misfit_of_a_mapping_is_listed():
    mapping = SiteMapping(
        not_collected=["puls"],
        columns={"cough": "ill"},
        codes={"sex": {"1": "man"}, "age": {"old": "very"}},
        units={"ward": {"site": [0, 1], "study": [0, 2]}},
    )
    with pytest.raises(TableError) as caught:
        read_rows(TABLE, STUDY, mapping)
    for cause in ("did you mean 'pulse'", "share a column", "'man'", "'very'", "[units] 'ward'"):
        assert cause in str(caught.value)


def test_a_mapping_file_is_checked(tmp_path):
    path = tmp_path / "a.mapping.toml"
    path.write_text('encoding = "ansii"\nnot_colected = []\ncolumns.age = ""')
    with pytest.raises(UserError, match=r"(?s)a.mapping.toml has 3 .*did you mean 'not_collected'"):
        load_mapping(path)


def test_rows_outside_the_cohort_are_kept_but_unlabelled():
    study = changed(cohort={"only": {"dead": [0], "sex": ["male"]}, "complete": ["grade", "form"]})
    table = TABLE.head(7).assign(
        dead=["0", "No", "1", None, "0", "0", "0"],
        sex=["male", "MALE", "male", "male", "female", "male", "male"],
        grade=["1", "2", "died", "1", "1", None, "1"],
        form=["x", "x", "x", "x", "x", "x", "NA"],
    )
    rows = read_rows(table, study)
    assert (~np.isnan(rows.outcomes)).sum(axis=1).tolist() == [2, 2, 0, 0, 0, 0, 0]
    with pytest.raises(TableError, match="column 'dead': there is no such column"):
        read_rows(table.drop(columns="dead"), study)
    assert len(read_rows(table.drop(columns="dead"), study, outcomes="ignored")) == 7


def test_a_pooled_table_needs_a_site_column():
    with pytest.raises(UserError, match=r"under \[columns\]"):
        read_sites(TABLE, changed(columns={}))
