"""Excel workbooks, as spreadsheets and libraries save them."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cohorts import small_study, small_table
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_shared.study.definition import Study

STUDY = small_study()
TABLE = small_table(sizes=(30, 30)).head(3).astype({"age": float, "pulse": float})


@pytest.fixture
def book(tmp_path):
    TABLE.to_excel(tmp_path / "ward.xlsx", index=False, sheet_name="Data")
    return openpyxl.load_workbook(tmp_path / "ward.xlsx")


def read_book(book, tmp_path, **mapping):
    book.save(tmp_path / "ward.xlsx")
    return read_rows(tmp_path / "ward.xlsx", STUDY, SiteMapping(**mapping))


@pytest.mark.parametrize(
    ("cell", "cause"), [("#DIV/0!", "'#DIV/0!' is not a number"), ("=40+2", "a formula has no")]
)
def test_a_broken_formula_is_not_a_blank(book, tmp_path, cell, cause):
    book["Data"]["C3"] = cell
    with pytest.raises(TableError, match=f"column 'age', row 3: {cause}"):
        read_book(book, tmp_path)


def test_merged_cells_are_not_blanks(book, tmp_path):
    book["Data"].merge_cells("D2:D4")
    with pytest.raises(TableError, match=r"column 'sex', rows 3, 4: .*merged"):
        read_book(book, tmp_path)


def test_a_decimal_comma_in_text_does_not_change_a_true_number(book, tmp_path):
    book["Data"]["C2"], book["Data"]["C3"] = 1.234, "2,5"
    assert read_book(book, tmp_path, decimal=",").values[:2, 0].tolist() == [1.234, 2.5]


def test_text_with_a_point_is_not_guessed_at_beside_decimal_commas(book, tmp_path):
    book["Data"]["C2"], book["Data"]["G2"] = "0.050", "80,5"
    assert read_book(book, tmp_path).values[0, 0] == 0.05
    wide = STUDY.features | {"age": {"type": "number", "range": [0, 5000]}}
    book["Data"]["C2"] = "1.050"
    book.save(tmp_path / "ward.xlsx")
    with pytest.raises(TableError, match="thousands mark"):
        read_rows(tmp_path / "ward.xlsx", Study(**STUDY.model_dump() | {"features": wide}))


def test_an_id_keeps_the_zeros_that_excel_shows(book, tmp_path):
    book["Data"]["A2"], book["Data"]["A2"].number_format = 7, "0000"
    assert read_book(book, tmp_path).ids[0] == "0007"


def test_the_sheet_with_the_records_is_found_unless_two_have_them(book, tmp_path, caplog):
    book.create_sheet("About", 0).append(["age", "in years"])
    assert len(read_book(book, tmp_path)) == 3
    book.copy_worksheet(book["Data"]).delete_rows(2)
    with pytest.raises(TableError, match="any of the sheets 'Data', 'Data Copy'"):
        read_book(book, tmp_path)
    assert len(read_book(book, tmp_path, sheet="Data Copy")) == 2
    book["Data Copy"].delete_cols(3)
    assert len(read_book(book, tmp_path)) == 3
    assert "'Data' is read, and not 'Data Copy'" in caplog.text


def rewritten(path, replacements):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name).decode() for name in old.namelist()}
    assert all(before in "".join(parts.values()) for before in replacements)
    with zipfile.ZipFile(path, "w") as new:
        for name, text in parts.items():
            for before, after in replacements.items():
                text = text.replace(before, after)
            new.writestr(name, text)
    return path


def with_formulas(path, results):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        TABLE.to_excel(writer, index=False)
        for row, result in enumerate(results, start=1):
            writer.sheets["Sheet1"].write_formula(row, 2, "=A1", None, result)
    return path


def test_a_formula_gives_its_saved_result_unless_it_was_never_calculated(tmp_path):
    path = with_formulas(tmp_path / "ward.xlsx", [42, 0])
    assert read_rows(path, STUDY).values[:2, 0].tolist() == [42, 0]
    with pytest.raises(TableError, match="column 'age', rows 2, 3: a formula has no saved result"):
        read_rows(with_formulas(path, [0, 0]), STUDY)
    saved_by_excel = rewritten(path, {' fullCalcOnLoad="1"': ""})
    assert read_rows(saved_by_excel, STUDY).values[:2, 0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "replacements",
    [
        {'<fill><patternFill patternType="none"/></fill>': "<fill/>"},
        {
            "schemas.openxmlformats.org/spreadsheetml/2006": "purl.oclc.org/ooxml/spreadsheetml",
            "schemas.openxmlformats.org/officeDocument/2006": "purl.oclc.org/ooxml/officeDocument",
        },
        {'<dimension ref="A1:I4"/>': '<dimension ref="A1"/>'},
    ],
    ids=["empty fill", "strict", "wrong size"],
)
def test_other_dialects_are_read(tmp_path, replacements):
    path = with_formulas(tmp_path / "ward.xlsx", [])
    rows = read_rows(rewritten(path, replacements), STUDY)
    np.testing.assert_array_equal(rows.values, read_rows(TABLE, STUDY).values)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(book, tmp_path, state):
    old = book.copy_worksheet(book["Data"])
    old.delete_rows(2)
    old.sheet_state = state
    book["Data"].delete_cols(2)
    assert len(read_book(book, tmp_path)) == 3
    assert len(read_book(book, tmp_path, sheet="Data Copy")) == 2
    book["Data"].delete_rows(1)
    with pytest.raises(TableError, match="no visible sheet"):
        read_book(book, tmp_path)


def test_hidden_rows_and_percentages_are_remarked_on(book, tmp_path, caplog):
    book["Data"]["C2"].number_format = '0"%"'
    read_book(book, tmp_path)
    assert not caplog.text
    book["Data"].row_dimensions[3].hidden = True
    book["Data"]["C2"], book["Data"]["C2"].number_format = 0.45, "0.0%"
    assert read_book(book, tmp_path).values[:, 0].tolist() == [0.45, *TABLE.age[1:]]
    assert "hidden rows are read like the others: 3." in caplog.text
    assert "45% as 0.45, in 'age'" in caplog.text
