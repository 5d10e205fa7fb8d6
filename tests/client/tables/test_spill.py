"""A table too large for memory is read, kept and used just as a small one is."""

import json
import tempfile

import numpy as np
import pyarrow as pa
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table
from fedgrove_client.state.snapshot import digest_of, load_snapshot, save_snapshot
from fedgrove_client.tables import blocks, spill
from fedgrove_client.tables.reader import inspect, read_rows, read_sites
from fedgrove_client.tables.readers import delimited
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study

STUDY = mixed_study()
TABLE = mixed_table((200, 150)).sample(frac=1, random_state=0)
TABLE["person"] = np.random.default_rng(0).choice(["", *map(str, range(99))], len(TABLE))


def shrink_memory(monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 500)
    monkeypatch.setattr(spill, "BATCH_ROWS", 64)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 50)
    monkeypatch.setattr(delimited, "LOT_BYTES", 1000)
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)


def assert_same(found, expected):
    assert found.ids.tolist() == expected.ids.tolist()
    for name in ("values", "outcomes", "split_keys", "exclusions"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def saved(table, form, folder):
    path = folder / ("table.parquet" if form == "parquet" else "table.csv")
    if form == "parquet":
        table.astype({"ward": "category"}).to_parquet(path, row_group_size=100)
    else:
        remarks = table.assign(remark="two\nlines" if form == "long cells" else "")
        path.write_text(remarks.to_csv(index=False) + "\n\n")
    return path


@pytest.mark.parametrize("form", ["csv", "long cells", "parquet"])
@pytest.mark.parametrize("roles", [{"id": "id"}, {"group": "person"}, {}], ids=str)
def test_the_rows_are_the_same_and_no_file_is_left(form, roles, tmp_path, monkeypatch):
    own = {"columns": {"site": "site", **roles}, "cohort": {"where": "age + pulse > 110"}}
    study, path = Study.model_validate(STUDY.model_dump() | own), saved(TABLE, form, tmp_path)
    expected = read_sites(path, study)
    shrink_memory(monkeypatch)
    with spill.inside(tmp_path):
        found = read_sites(path, study)
    assert list(found) == list(expected) == ["a", "b"]
    for site, rows in found.items():
        assert not rows.values.flags.writeable, "it is not a map of a file"
        assert_same(rows.each_alone(study, site), expected[site].each_alone(study, site))
    assert list(tmp_path.iterdir()) == [path]


def test_problems_are_found_across_the_whole_table(tmp_path, monkeypatch):
    table = TABLE.assign(site="a", pulse="70").reset_index(drop=True)
    table.loc[300, "id"], table.loc[[7, 333], "age"] = table.id[2], "old"
    table.loc[[1, 340], "pulse"] = "70,500", "71,5"  # the last row settles the first one's mark
    shrink_memory(monkeypatch)
    _, findings = inspect(saved(table, "csv", tmp_path), STUDY)
    assert {it.column: it.rows for it in findings.problems} == {"age": (9, 335), "id": (4, 302)}


def test_a_snapshot_comes_back_whole(tmp_path, monkeypatch):
    rows = read_rows(TABLE[TABLE.site == "a"], STUDY)
    shrink_memory(monkeypatch)
    save_snapshot(tmp_path / "rows.npz", rows)
    assert_same(loaded := load_snapshot(tmp_path / "rows.npz", rows.mapping), rows)
    assert digest_of(loaded.take(np.arange(len(rows))[::-1])) == digest_of(rows)
    assert digest_of(loaded.take(np.arange(1, len(rows)))) != digest_of(rows)


def test_predictions_and_a_validation_are_the_same(tmp_path, monkeypatch):
    def results(out):
        model = fedgrove.simulate(STUDY, TABLE, out / "run").models["a"]
        fedgrove.validate(model, TABLE[TABLE.site == "b"], out / "check")
        figures = json.loads((out / "check/validation.json").read_text())["performance"]
        return (out / "run/sites/a/predictions.csv").read_text().splitlines(), figures

    def numbers(lines):
        return np.loadtxt([line.partition(",")[2] for line in lines[1:]], delimiter=",")

    lines, figures = results(tmp_path / "small")
    shrink_memory(monkeypatch)
    large_lines, large_figures = results(tmp_path / "large")
    assert [it.split(",")[0] for it in large_lines] == [it.split(",")[0] for it in lines]
    np.testing.assert_allclose(numbers(large_lines), numbers(lines), atol=1e-9)
    for task, own in figures.items():
        for name, estimate in own.items():
            assert large_figures[task][name] == pytest.approx(estimate, abs=1e-6)


def test_a_scratch_folder_that_fails_is_named(tmp_path, monkeypatch):
    shrink_memory(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(UserError, match=r"scratch file in .*gone"):
        read_sites(saved(TABLE, "csv", tmp_path), STUDY)
