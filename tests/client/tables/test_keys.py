"""Keys: a fixed hash, which depends on a person's own rows alone."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohorts import small_study, small_table
from fedgrove_client.tables.hashes import hash_numbers, hash_text, mix
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import (
    TableError,
    read_for_approval,
    read_rows,
    read_sites,
)
from fedgrove_shared.study.definition import ColumnRoles, Study

TABLE = small_table(sizes=(30, 30))


def study_with(**columns):
    return small_study().model_copy(update={"columns": ColumnRoles(**columns)})


def chained(words):
    state = 0
    for word in words:
        state = (state + word + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state


def test_the_step_is_splitmix64():
    assert mix(np.array([0, 1234567], np.uint64)).tolist() == [
        0xE220A8397B1DCDAF,
        6457827717110365317,
    ]


@given(st.lists(st.text(max_size=20)), st.lists(st.floats(allow_nan=False), min_size=1))
def test_hashes_are_as_stated(texts, numbers):
    def words(data):
        eights = (data[i : i + 8] for i in range(0, len(data), 8))
        return [len(data), *(int.from_bytes(eight, "little") for eight in eights)]

    assert hash_text(texts).tolist() == [chained(words(text.encode())) for text in texts]
    bits = [struct.unpack("<Q", struct.pack("<d", number + 0.0))[0] for number in numbers]
    assert hash_numbers(np.array([numbers])).tolist() == [chained(bits)]


def test_a_hash_does_not_depend_on_its_place_in_a_long_table():
    numbers = np.arange(40_000.0)[:, None]
    texts = numbers[:, 0].astype(str)
    assert (hash_text(texts[::-1].tolist())[::-1] == hash_text(texts.tolist())).all()
    assert (hash_numbers(numbers[::-1])[::-1] == hash_numbers(numbers)).all()


def test_folds_ignore_row_order_and_how_ids_were_typed():
    study, numbers = study_with(id="id"), np.arange(len(TABLE)) * 10
    folds = read_rows(TABLE.assign(id=numbers), study).folds
    assert len(set(folds)) == 5
    for ids in (numbers * 1.0, [f"{n:05}" for n in numbers], [f" {n}.0" for n in numbers]):
        assert (read_rows(TABLE.assign(id=ids)[::-1], study).folds == folds[::-1]).all()


@pytest.mark.parametrize("id_column", ["id", None])
def test_a_row_with_a_blank_group_is_a_person_of_its_own(id_column):
    study = study_with(id=id_column, group="home")
    copies = TABLE.iloc[[0] * 7].assign(
        id=["1", "2", "7", "07", "a", "A", "3"], home=["7", "07 ", None, "NA", None, None, "a"]
    )
    keys = read_rows(copies, study).each_alone(study, "a").split_keys
    assert keys[0] == keys[1]
    assert len(set(keys)) == 6
    uncollected = read_rows(copies, study, SiteMapping(not_collected=["home"]))
    assert len(set(uncollected.split_keys)) == 7


@pytest.mark.parametrize("columns", [{}, {"group": "home"}, {"id": "id", "group": "home"}])
def test_removing_a_row_moves_no_other(columns):
    study = study_with(**columns)
    table = TABLE.iloc[[0, 0, 0, 1, 1, 2, 3]].assign(id=range(7), home=[None] * 5 + ["h"] * 2)
    table = table.assign(pulse=[80 + 1e-9, 80, 80, 70, 70, 60, 50]).reset_index(drop=True)

    def keyed(part):
        rows = read_rows(part, study).each_alone(study, "a")
        return set(zip(rows.split_keys, map(bytes, rows.values), strict=True))

    assert len(keyed(table)) == len(table)
    for row in table.index:
        assert keyed(table.drop(row)) < keyed(table)


def test_a_site_has_the_same_keys_alone_as_in_a_pooled_table():
    study = study_with(site="site", group="home")
    table = TABLE.iloc[[0] * 4].assign(site=list("abab"), home=None)
    alone = read_rows(table[table.site == "b"], study)
    assert read_sites(table, study)["b"].split_keys.tolist() == alone.split_keys.tolist()


def only_adults(**columns):
    fields = {
        "name": "s",
        "columns": columns,
        "features": {"sex": {"type": "binary"}},
        "inputs": {"age": {"type": "number", "range": [0, 110]}},
        "outcomes": {"y": {"type": "binary"}},
        "cohort": {"where": "age >= 18"},
    }
    return Study.model_validate(fields)


ALIKE = pd.DataFrame({"sex": 1, "age": [10, 40] * 50, "y": [np.nan] * 99 + [1], "person": ""})


@pytest.mark.parametrize("columns", [{}, {"group": "person"}])
def test_a_row_outside_the_cohort_changes_the_key_of_none_inside(columns):
    study = only_adults(**columns)
    before, after = (
        read_rows(table, study).each_alone(study, "a").eligible(study).split_keys
        for table in (ALIKE[1:], ALIKE)
    )
    assert before.tolist() == after.tolist()


def test_a_persons_rows_are_in_one_order_though_only_the_cohort_tells_them_apart():
    study, table = only_adults(group="person"), ALIKE.assign(person="p")
    tables = table, table.sort_values("age")
    first, second = (read_rows(rows, study).by_person() for rows in tables)
    assert first.exclusions.tolist() == second.exclusions.tolist()


def test_a_text_among_numbers_changes_no_other_key():
    study, numbers = only_adults(group="person"), [101.001, 7.25, 3.0]
    before, after = (
        read_rows(ALIKE[-len(people) :].assign(person=people), study).split_keys
        for people in (numbers, [*numbers, "X1"])
    )
    assert before.tolist() == after[:3].tolist()


def test_rows_with_a_blank_group_are_never_one_person():
    assert len(set(read_rows(ALIKE, only_adults(group="person")).split_keys)) == len(ALIKE)


@pytest.mark.parametrize("pair", [("ab", "AB"), ("7", "007"), ("7", "7.0"), ("é", "e\u0301")])
def test_groups_that_share_a_key_are_refused_at_approval(pair, tmp_path, caplog):
    study = only_adults(group="person")
    path = tmp_path / "ward.csv"
    people = [pair[0], "c", " c", "", "NA", pair[1], pair[0]]
    ALIKE[:7].assign(person=people).to_csv(path, index=False)
    with pytest.raises(TableError, match=r"column 'person', rows 2, 7, 8: .* count as one person"):
        read_for_approval(path, study, SiteMapping())
    assert len(read_rows(path, study)) == 7
    assert "`site approve` refuses the table" in caplog.text


def test_groups_that_share_a_value_label_are_refused_at_approval(tmp_path):
    labels = {"person": {1: "Ward A", 2: "Ward A", 3: "Ward B"}}
    table = ALIKE[:3].assign(person=[1, 2, 3])
    pyreadstat.write_sav(table, tmp_path / "ward.sav", variable_value_labels=labels)
    with pytest.raises(TableError, match="rows 1, 2: values such as '1' and '2'"):
        read_for_approval(tmp_path / "ward.sav", only_adults(group="person"), SiteMapping())


@pytest.mark.parametrize("columns", [{"id": "id"}, {"id": "id", "group": "person"}])
def test_ids_that_differ_only_in_case_or_zeros_are_different_people(columns, tmp_path):
    study = only_adults(**columns)
    ALIKE[:4].assign(id=["ab", "AB", "7", "007"], age=40).to_csv(tmp_path / "ward.csv", index=False)
    rows = read_for_approval(tmp_path / "ward.csv", study, SiteMapping())
    assert len(set(rows.persons(study))) == 4
