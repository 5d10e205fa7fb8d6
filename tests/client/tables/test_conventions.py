"""No cell changes how another person's row is read, and none need keep a site from approving."""

import itertools
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

from fedgrove_client.tables import reader
from fedgrove_client.tables.cells import as_text
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parsing.numbers import NumberRules, parse_numbers
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_client.tables.readers import database, delimited
from fedgrove_client.tables.rows import value_keys
from fedgrove_shared.study.definition import Study

NUMBERS = ["1.234", "1,234", "99.125", "1.5", "1,5", "7", "1,234.5", "1.234,5"]
DATES = ["01/02/2024", "13/02/2024", "02/13/2024", "2024-02-01"]


def study(**more):
    fields = {
        "name": "s",
        "features": {"x": {"type": "number", "range": [0, 50_000]}},
        "outcomes": {"y": {"type": "binary"}},
    }
    return Study.model_validate(fields | more)


DATED = study(
    inputs={"seen": {"type": "date"}, "kept": {"type": "binary"}},
    derived={"x": "seen - DATE '2024-01-01'"},
    cohort={"where": "kept"},
)


def saved(folder, header, rows, delimiter=","):
    lines = [header, *([f'"{cell}"' for cell in row] for row in rows)]
    path = folder / "table.csv"
    path.write_text("".join(delimiter.join(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_further_number_changes_no_other(delimiter, tmp_path):
    def read(cells):
        rows = [(cell, 1) for cell in cells]
        with suppress(TableError):
            return read_rows(saved(tmp_path, ["x", "y"], rows, delimiter), study()).values[:, 0]

    pairs = 0
    for cells in itertools.combinations_with_replacement(NUMBERS, 2):
        before = read(cells)
        for further in NUMBERS if before is not None else ():
            if (after := read([*cells, further])) is not None:
                assert after[:2].tolist() == before.tolist(), (cells, further)
                pairs += 1
    assert pairs > 50


def test_the_cell_with_the_other_mark_is_the_one_named(tmp_path):
    path = saved(tmp_path, ["x", "y"], [("1.234", 1), ("2.468", 0), ("1,5", 1)])
    with pytest.raises(TableError, match="row 4: '1,5' does not fit the decimal point"):
        read_rows(path, study())


def test_a_date_in_the_other_order_is_an_error_even_outside_the_cohort(tmp_path):
    complete = study(inputs={"seen": {"type": "date"}}, cohort={"complete": ["seen"]})
    rows = [("01/02/2024", 1, 1), ("13/02/2024", 1, 1), ("14/02/2024", 1, 1)]
    assert read_rows(saved(tmp_path, ["seen", "x", "y"], rows), complete).labelled == 3
    rows = [(*row, 1) for row in rows] + [("02/13/2024", 1, 1, 0)]
    with pytest.raises(TableError, match="row 5: '02/13/2024' does not have the day first"):
        read_rows(saved(tmp_path, ["seen", "x", "y", "kept"], rows), DATED)


def test_a_further_date_changes_no_one_elses_place_in_the_cohort(tmp_path):
    recent = study(
        inputs={"seen": {"type": "date"}},
        derived={"recent": "seen > DATE '2024-01-15'"},
        cohort={"only": {"recent": ["yes"]}},
    )

    def labelled(cells):
        path = saved(tmp_path, ["seen", "x", "y"], [(cell, 1, 1) for cell in cells])
        with suppress(TableError):
            return read_rows(path, recent).has_outcome.tolist()

    pairs = 0
    for cells in itertools.permutations(DATES, 2):
        before = labelled(cells)
        for further in DATES if before else ():
            if after := labelled([*cells, further]):
                assert after[:2] == before, (cells, further)
                pairs += 1
    assert pairs > 10


def test_approval_fixes_the_order_for_later_tables(tmp_path):
    header = ["seen", "kept", "y"]
    path = saved(tmp_path, header, [("01/02/2024", 1, 1), ("13/02/2024", 1, 0)])
    mapping = reader.read_for_approval(path, DATED, SiteMapping()).mapping
    assert mapping.conventions == {"seen": "day first"}
    later = saved(tmp_path, header, [("01/03/2024", 1, 1)])
    assert read_rows(later, DATED, mapping).values.tolist() == [[60]]
    with pytest.raises(TableError, match="does not have the day first"):
        read_rows(saved(tmp_path, header, [("03/13/2024", 1, 1)]), DATED, mapping)


def test_cells_that_the_study_does_not_allow_can_be_taken_as_blank(tmp_path):
    probing = study(
        features={
            "age": {"type": "number", "range": [0, 96]},
            "ward": {"type": "category", "levels": ["a", "b"]},
            "probe": {"type": "number", "range": [0, 1]},
        },
        derived={"probe": "CASE WHEN age = 41 THEN 5 ELSE 0 END"},
    )
    rows = [(97, "a", 1), (41, "c", 0), (50, "b", 1)]
    path, lenient = saved(tmp_path, ["age", "ward", "y"], rows), SiteMapping(blank_invalid=True)
    with pytest.raises(TableError):
        read_rows(path, probing)
    expected = [[np.nan, 0, 0], [41, np.nan, np.nan], [50, 0, 1]]
    np.testing.assert_array_equal(read_rows(path, probing, lenient).values, expected)
    with pytest.raises(TableError, match="outside the range"):
        reader.read_patients(path, probing, None, remembered=lenient)


def test_a_labelled_negative_code_is_never_blank_in_one_table_and_a_value_in_the_next(tmp_path):
    signed = study(features={"x": {"type": "number", "range": [-9, 9]}})
    table, lenient = pd.DataFrame({"x": [-1, 3, -2], "y": 1}), SiteMapping(blank_invalid=True)
    for name, rows in (("without", table[:2]), ("with", table)):
        labels = {"x": {-1: "a little worse"}}
        rows.to_stata(tmp_path / f"{name}.dta", write_index=False, value_labels=labels)
    assert read_rows(tmp_path / "with.dta", signed, lenient).values[0, 0] == -1
    with pytest.raises(TableError, match="has a label"):
        read_rows(tmp_path / "without.dta", signed, lenient)


def test_a_study_cannot_take_one_patients_group_away(tmp_path, caplog):
    columns = {"group": "patient", "missing": ["P7731", "-7731", "unknown 7", "?"]}
    patients = ["P7731", "-7731", "unknown 7", "?"] * 3
    path = saved(tmp_path, ["patient", "x", "y"], [(name, 1, 1) for name in patients])
    keys = read_rows(path, study(columns=columns)).split_keys.reshape(3, 4)
    assert [len(set(column)) for column in keys.T] == [1, 1, 1, 3]
    assert "'P7731' are one group" in caplog.text


def test_no_rows_values_can_pass_for_a_table_with_no_groups(tmp_path):
    """A coordinator who knows the first row can derive values whose hash is that row's key."""
    grouped = study(columns={"group": "patient"})
    path = saved(tmp_path, ["patient", "x", "y"], [("a", 1, 1), ("b", 2, 1), ("b", 3, 0)])
    rows = read_rows(path, grouped)
    rows.split_keys[0] = value_keys(rows.values)[0]
    assert len(set(rows.each_alone(grouped, "site").split_keys)) == 2


def test_a_line_break_in_one_cell_changes_how_no_other_is_read(tmp_path):
    """It decides which parser reads the file."""
    path, lenient = tmp_path / "table.csv", SiteMapping(blank_invalid=True)
    for last in ("ok", '"two\nlines"'):
        path.write_text(f'x, y, note\n1, "yes", ok\n2, "no",{last}\n')
        assert read_rows(path, study(), lenient).outcomes.ravel().tolist() == [1, 0]


@pytest.mark.parametrize(
    "cell", ["inf", "-inf", "+Infinity", "INF", "1e999", "nan", "-nan", "1e-999", "+1", "5.", "-0"]
)
def test_a_cell_has_one_value_whichever_parser_another_cell_calls_for(cell):
    rules = NumberRules((0, 50))
    quick, slow = (parse_numbers(pa.array([cell, other]), rules) for other in ("1", "n/a"))
    np.testing.assert_array_equal(quick.values[0], slow.values[0])


def test_a_decimal_comma_in_another_column_settles_nothing(tmp_path):
    rows = [("3,560", 1, ""), ("2,900", 0, "1,5")]
    with pytest.raises(TableError, match="decimal mark or a thousands mark"):
        read_rows(saved(tmp_path, ["x", "y", "note"], rows), study())


def test_one_impossible_date_does_not_blank_the_others(tmp_path):
    table = pd.DataFrame({"kept": 1, "y": 1, "seen": [23_400.0, 99_999_999.0]})
    pyreadstat.write_dta(table, tmp_path / "table.dta", variable_format={"seen": "%td"})
    with pytest.raises(TableError, match=r"seen.* has a date that no calendar has"):
        read_rows(tmp_path / "table.dta", DATED, SiteMapping(blank_invalid=True))


def test_bytes_that_are_not_text_change_no_other_cell():
    valid = [b"icu", b"\x00\t", b"\x00\n"]
    texts = as_text(pa.array([*valid, b"M\xfcller", b"M\xf6ller"])).to_pylist()
    assert texts[:3] == as_text(pa.array(valid)).to_pylist()
    assert texts[0] == "icu" and len(set(texts)) == 5


@pytest.mark.parametrize("further", [1, "none"])
def test_a_cell_of_another_type_respells_no_other_in_a_database(further):
    cells = [0.00005, 1.005, 2.5, 3.0, 1e-9, 1e22, None]
    alone, mixed = (as_text(database._as_text(own)) for own in (cells, [*cells, further]))
    assert alone.to_pylist() == mixed.to_pylist()[:-1]
    assert alone[0].as_py() == "0.00005"


@pytest.mark.parametrize("header", ["x,y,note", "x,y,note,"])
@pytest.mark.parametrize("between", [0, 5])
def test_two_stray_quotation_marks_do_not_swallow_the_rows_between(header, between, tmp_path):
    lines = [header, '1,0,"feels dizzy', *["2,1,ok"] * between, '3,1,5ft 11"', "4,0"]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(TableError, match=f"joins {between + 2} lines"):
        read_rows(tmp_path / "table.csv", study())


@pytest.mark.parametrize("note", ["Event name", "a;x;y;event name\na;5;1;e"])
def test_no_record_is_taken_for_a_better_header(note, tmp_path):
    rows = [("y", "x", note), (7, 1, ""), (8, 0, ""), (9, 1, "")]
    mapping = SiteMapping(blank_invalid=True)
    found = read_rows(saved(tmp_path, ["x", "y", "note"], rows), study(), mapping)
    assert found.values[1:, 0].tolist() == [7, 8, 9]


def test_a_note_of_two_lines_does_not_hide_a_stray_quotation_mark(tmp_path):
    lines = ["x,y,note", '1,0,"feels dizzy', "and sick", "2,1,ok", '3,1,5ft 11"']
    (tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(TableError, match="joins 4 lines"):
        read_rows(tmp_path / "table.csv", study())


def test_a_table_inside_a_note_does_not_choose_the_delimiter(tmp_path):
    note = "\n".join(["", "a;x;y", *["a;5;1"] * 9, ""])
    path = saved(tmp_path, ["x", "y", "note"], [(7, 1, ""), (8, 0, note)])
    assert read_rows(path, study()).values[:, 0].tolist() == [7, 8]


def test_a_quotation_mark_inside_a_line_needs_no_mapping(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text('x,y,note\n1,0,ok\n2,1,5ft 11"\n')
    assert reader.read_for_approval(path, study(), SiteMapping()).values[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('x,y,note\n1,0,"two\nlines"\n2,1,"a\rb"\n', "rows 2, 3"),
        ('x,y,"a\nnote"\n1,0,\n2,1,\n', "row 1"),
        ('"Ward\naudit"\nx,y\n1,0\n2,1\n', "row 1"),
        ('x,y,note,remark,more\n1,0,"dizzy\n7,1\n7,0\n1,0,better"\n2,1\n', "row 2"),
    ],
)
def test_approval_takes_a_cell_of_several_lines_only_on_the_mappings_word(
    text, rows, tmp_path, caplog
):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    with pytest.raises(TableError, match=f"{rows}: .*put multiline_cells = true"):
        reader.read_for_approval(path, study(), SiteMapping())
    vouched = reader.read_for_approval(path, study(), SiteMapping(multiline_cells=True))
    assert vouched.values[:, 0].tolist() == [1, 2]
    assert "site approve" not in caplog.text
    assert len(read_rows(path, study())) == 2
    assert "`site approve` refuses the table" in caplog.text


def test_the_mapping_settles_a_cell_whose_lines_look_like_records(tmp_path):
    path = saved(tmp_path, ["x", "y", "note"], [(1, 0, "pale, cold, sick\nfed, dry, warm")])
    assert len(read_rows(path, study(), SiteMapping(multiline_cells=True))) == 1
    with pytest.raises(TableError, match=r"row 2: .* does not close"):
        read_rows(path, study(), SiteMapping(multiline_cells=False))


def test_a_stray_quotation_mark_in_the_header_swallows_no_records(tmp_path):
    (tmp_path / "table.csv").write_text('x,y,a,"note\n' + "1,0\n" * 150)
    with pytest.raises(TableError, match=r"row 1: .*quotation mark"):
        read_rows(tmp_path / "table.csv", study())


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_record_that_names_an_absent_site_column_is_not_the_header(suffix, tmp_path):
    table = pd.DataFrame({"x": [7, 8, "x", 9], "y": [1, 0, "y", 1], "note": ["", "", "site", ""]})
    path = tmp_path / f"table{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_excel)(path, index=False)
    pooled = study(columns={"site": "site"})
    rows = reader.read_for_approval(path, pooled, SiteMapping(blank_invalid=True))
    np.testing.assert_array_equal(rows.values[:, 0], [7, 8, np.nan, 9])


def test_a_byte_order_mark_stays_in_its_cell_wherever_a_block_starts(tmp_path, monkeypatch):
    (tmp_path / "table.csv").write_text("id,x,y\na,1,0\n\ufeffb,2,1\n", "utf-8")
    for size in (1, 1000):
        monkeypatch.setattr(delimited, "LOT_BYTES", size)
        rows = read_rows(tmp_path / "table.csv", study(columns={"id": "id"}))
        assert rows.ids.tolist() == ["a", "\ufeffb"]


@pytest.mark.parametrize("further", ["ok", '"two\nlines"'])
def test_a_row_that_holds_only_a_quotation_mark_counts_under_either_parser(further, tmp_path):
    (tmp_path / "table.csv").write_text(f'x,y,note\n,,""""\n1,0,{further}\n')
    assert len(read_rows(tmp_path / "table.csv", study())) == 2


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["3,100"]).dictionary_encode(),
        pa.array(["3,100"], pa.string_view()),
        pa.array([b"3,100"]),
        pa.array([3.1]).dictionary_encode(),
        pa.array([Decimal("3.100")]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_decimal_comma_applies_to_text_of_every_type_and_to_no_number(column, tmp_path):
    pyarrow.parquet.write_table(pa.table({"x": column, "y": [1]}), tmp_path / "table.parquet")
    rows = read_rows(tmp_path / "table.parquet", study(), SiteMapping(decimal=","))
    assert rows.values.tolist() == [[3.1]]


def test_a_databases_decimal_has_no_thousands_mark():
    cells = database._as_text([Decimal("3.100")])
    assert parse_numbers(cells, NumberRules(decimal=",")).values.tolist() == [3.1]
