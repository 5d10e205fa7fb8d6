"""CSV and TSV files as people save them."""

import csv
import io
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgrove_client.tables import sheet
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parsing import keys
from fedgrove_client.tables.reader import TableError, inspect, read_rows, read_sites
from fedgrove_client.tables.readers import delimited
from fedgrove_shared.study.definition import Study

STUDY = Study.model_validate(
    tomllib.loads("""
name = "ward"
columns = { id = "id", site = "site" }
[features]
dose = { type = "number", range = [-5, 5000], missing = [9999, "unknown"] }
pain = { type = "category", levels = ["None", "NA", "Très fort"] }
sore_throat = { type = "binary" }
[outcomes]
grade = { type = "ordinal", levels = [1, 2, 3] }
""")
)
HEADER = "id,site,dose,pain,sore_throat,grade\n"
CLEAN = HEADER + "007,a,37.5,None,1,1\n010,a,,NA,0,3\n11,b,-2,Très fort,,\n"
NAN = np.nan


@pytest.fixture
def saved(tmp_path):
    def save(text, name="ward.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def problems_of(path, mapping=None):
    with pytest.raises(TableError) as caught:
        read_sites(path, STUDY, mapping)
    return caught.value.problems


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal comma": CLEAN.replace("37.5", '"37,5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": '"Ward audit,\nby site"\nid of export: 4\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "spaces": CLEAN.replace(",", "\u00a0, "),
    "capitals": CLEAN.upper().replace("SORE_THROAT", "Sore throat"),
    "words for yes and no": CLEAN.replace("None,1", "None,Y").replace("NA,0", "NA,FALSE"),
    "levels as floats": CLEAN.replace("1,1\n", "1.0,1.0\n").replace(",3\n", ",3.00\n"),
    "levels with exponents": CLEAN.replace("1,1\n", "1e0,1.0e+00\n"),
    "missing codes": CLEAN.replace("a,,", "a,9999.0,").replace("fort,,", "fort,NA,n/a"),
    "a missing word": CLEAN.replace("a,,", "a,Unknown,"),
    "decomposed accent": CLEAN.replace("è", "e\u0300"),
    "minus sign": CLEAN.replace("-2", "−2"),
    "delimiter after each record": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "delimiter after the header": CLEAN.replace("grade", "grade,"),
    "blanks omitted at the end": CLEAN.replace("grade", "grade,note").replace(",,\n", "\n"),
    "a line that names the delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "unused columns": CLEAN.replace("\n", ',"two\nlines",5" tall\n'),
    "columns reversed": "\n".join(",".join(row.split(",")[::-1]) for row in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_rows(saved, form):
    rows = read_rows(saved(FORMS[form]), STUDY)
    assert rows.ids.tolist() == ["007", "010", "11"]
    np.testing.assert_array_equal(rows.values, [[37.5, 0, 1], [NAN, 1, 0], [-2, 2, NAN]])
    np.testing.assert_array_equal(rows.outcomes, [[0], [2], [NAN]])


def test_all_problems_come_at_once_with_the_rows_of_a_spreadsheet(saved):
    path = saved(
        f"Title\n{HEADER}1,a,6000,None,1,1\n\n \n2,a,high,Mild,2,4\n3,a,1\n1,a,1,Mild,1,1\n,,1,,,\n"
    )
    found = {(it.column, it.rows, it.message.split(".")[0]) for it in problems_of(path)}
    assert found == {
        ("dose", (3,), "'6000' is outside the range -5 to 5000"),
        ("dose", (6,), "'high' is not a number"),
        ("pain", (6, 8), "'Mild' is not one of the levels 'None', 'NA', 'Très fort'"),
        ("sore_throat", (6,), "'2' is not yes or no (or y/n, true/false, 1/0)"),
        ("grade", (6,), "'4' is not one of the levels '1', '2', '3'"),
        (None, (7,), "3 cells under a header of 6"),
        ("id", (3, 8), "'1' is a duplicate id"),
        ("id", (9,), "a blank is not an id"),
        ("site", (9,), "a blank is not a site"),
    }
    assert f"{path}, column 'pain', rows 6, 8: 'Mild'" in str(TableError(problems_of(path)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (HEADER, "no records"),
        (CLEAN.removeprefix(HEADER), "none of the study's columns"),
        (CLEAN.replace("dose", "doses"), "did you mean 'doses'"),
        (CLEAN.replace("\n", ",1\n").replace("grade,1", "grade, dose"), "columns 3, 7 all have"),
        (CLEAN.replace("37.5", "37,5"), "7 cells under a header of 6"),
        (HEADER + "1,a,2,NA,1,1,\n2,a,2,NA,1,1,x\n", "7 cells under a header of 6"),
        (CLEAN.replace("37.5,", ""), "row 2: 5 cells under a header of 6"),
        (CLEAN[:-8], "row 4: 4 cells under a header of 6"),
        (CLEAN + "Printed on Monday\nPage 1\n", "rows 5, 6: 1 cell under"),
        (CLEAN + "Total,a,35.5,,1,\n", "row 5: the last row, 'Total', is a summary"),
        (CLEAN.replace("37.5", "inf"), "outside the range"),
        (CLEAN.replace("37.5", "1.2.3"), "not a number"),
        (CLEAN.replace("\n", ",x\n").replace("1,1,x", '1,1,"x'), "row 2: a cell opens with"),
        (CLEAN.replace("\n", ",x\n").replace(",,,x", ',,,"x'), "row 4: a cell opens with"),
        (CLEAN.replace("\n", ',"x\n').replace('grade,"', "grade,"), "row 2: a cell opens with"),
    ],
)
def test_a_refusal_names_its_cause(saved, text, cause):
    assert cause in "\n".join(map(str, problems_of(saved(text))))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_the_mapping_names_it(saved, encoding):
    path = saved(CLEAN, encoding=encoding)
    assert "not UTF-8" in problems_of(path)[0].message
    assert read_rows(path, STUDY, SiteMapping(encoding=encoding)).values[2, 1] == 2


@pytest.mark.parametrize(
    ("delimiter", "cells", "decimal", "expected"),
    [
        (",", ["1.234", "850"], None, [1.234, 850]),
        (",", ["1,234", "850"], None, None),
        (",", ["1,234", "850"], ".", [1234, 850]),
        (",", ["1,234", "850"], ",", [1.234, 850]),
        (",", ["1,234", "2.5"], None, [1234, 2.5]),
        (",", ["1,234.5", "1 234"], None, [1234.5, 1234]),
        (";", ["1,234", "850"], None, [1.234, 850]),
        (";", ["1.234", "850"], None, None),
        (";", ["1.234", "2,5"], None, [1234, 2.5]),
        (";", ["1.234", "2.5"], None, [1.234, 2.5]),
        (";", ["37.125", "38"], None, [37.125, 38]),
        (";", ["2.5", "2,5", "1,234"], None, None),
    ],
)
def test_a_mark_that_could_be_either_is_never_guessed(saved, delimiter, cells, decimal, expected):
    text = HEADER + "".join(f"{i},a,{{}},NA,1,1\n" for i in range(len(cells)))
    path = saved(text.replace(",", delimiter).format(*(f'"{cell}"' for cell in cells)))
    if expected is None:
        assert "thousands mark" in problems_of(path)[0].message
    else:
        rows = read_rows(path, STUDY, SiteMapping(decimal=decimal))
        assert rows.values[:, 0].tolist() == expected


@given(
    remarks=st.lists(st.text('ab ,;"\n\r\t', max_size=12), min_size=1, max_size=25),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(1, 200),
)
def test_rows_survive_any_free_text_and_any_block_size(
    tmp_path_factory, remarks, delimiter, line_end, block
):
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writerow([*HEADER.strip().split(","), "remark"])
    writer.writerows([i, "a", i / 4, "NA", 1, 2, remark] for i, remark in enumerate(remarks))
    path = tmp_path_factory.mktemp("free") / "ward.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block)
        assert read_rows(path, STUDY).values[:, 0].tolist() == [i / 4 for i in range(len(remarks))]
        path.write_bytes((text.getvalue() + f"1{delimiter}2{line_end}").encode())
        assert [problem.rows for problem in problems_of(path)] == [(len(remarks) + 2,)]


def test_ids_may_repeat_across_sites_but_a_pooled_table_is_not_one_site(saved):
    path = saved(HEADER + "1,Leeds,1,NA,1,1\n2,leeds ,1,NA,1,1\n3,Leeds.,1,NA,1,1\n1,NA,1,NA,1,1\n")
    sites, findings = inspect(path, STUDY)
    assert {site: rows.ids.tolist() for site, rows in sites.items()} == {
        "Leeds": ["1", "2", "3"],
        "NA": ["1"],
    }
    assert "'leeds' is taken to be 'Leeds'" in findings.warnings[1]
    with pytest.raises(TableError, match="it holds 2 sites"):
        read_rows(path, STUDY, one_site=True)


def test_numbered_centres_stay_apart(saved):
    path = saved(HEADER + "1,1.1,1,NA,1,1\n1,1.10,1,NA,1,1\n")
    assert list(read_sites(path, STUDY)) == ["1.1", "1.10"]


def test_records_above_the_header_are_not_left_out_in_silence(saved):
    _, findings = inspect(saved(CLEAN.removeprefix(HEADER) + CLEAN), STUDY)
    assert "3 filled rows above it are left out" in findings.warnings[0]


def test_predicting_needs_only_the_features(saved, caplog):
    path = saved("dose,pain,sore_throat,grade\n1,NA,1,junk\n\n2,None,0,\n")
    rows = read_rows(path, STUDY, outcomes="ignored")
    assert rows.ids.tolist() == ["1", "2"]
    assert np.isnan(rows.outcomes).all()
    assert "the ids are row numbers" in caplog.text


def test_a_record_with_only_unused_cells_gets_a_prediction(saved):
    path = saved("dose,pain,sore_throat,note\n1,NA,1,\n,,,\n,,,seen\n\n")
    assert len(read_rows(path, STUDY, outcomes="ignored")) == 2


def test_an_outcome_column_may_be_absent_only_when_optional(saved):
    path = saved("id,dose,pain,sore_throat\n1,1,NA,1\n")
    assert read_rows(path, STUDY, outcomes="optional").labelled == 0
    with pytest.raises(TableError, match="column 'grade': there is no such column"):
        read_rows(path, STUDY)


@pytest.mark.parametrize(
    ("module", "limit", "size"),
    [(sheet, "MAX_ROWS", 3), (sheet, "MAX_COLUMNS", 6), (keys, "MAX_SITES", 2)],
)
def test_limits_hold_exactly(saved, monkeypatch, module, limit, size):
    monkeypatch.setattr(module, limit, size)
    read_sites(saved(CLEAN), STUDY)
    monkeypatch.setattr(module, limit, size - 1)
    assert "limit" in problems_of(saved(CLEAN))[0].message


def test_a_column_of_junk_gives_a_short_list_that_still_covers_every_row(saved):
    path = saved(HEADER + "".join(f"{i},a,\x1b[31m{i},NA,1,1\n" for i in range(500)))
    problems = problems_of(path)
    assert len(problems) == 21
    assert sorted(row for problem in problems for row in problem.rows) == list(range(2, 502))
    assert "\x1b" not in str(TableError(problems))
