"""What a REDCap export's cells mean, by its dictionary, in each form that REDCap writes."""

import csv
import io
import itertools
import tomllib

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.dictionary import read_dictionary
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.study.definition import Study

NAN = np.nan
HEADER = (
    "Variable / Field Name,Form Name,Section Header,Field Type,Field Label,Choices,Field Note,"
    "Text Validation Type,Text Validation Min,Text Validation Max,Identifier?\n"
)
ENTRY = "record_id,entry,,text,Record ID,,\nage,entry,,text,Age at entry,,\n"
SCALE = "1, 0 | 2, 1 | 3, 2 | 4, 3 | 5, 4"
BINARY = '{ type = "binary" }'
GRADES = '{ type = "ordinal", levels = [0, 1, 2, 3, 4] }'
POINTS = '{ type = "number", range = [0, 50] }'


def study_of(outcome, name="x"):
    text = 'name = "s"\nfeatures.age = { type = "number", range = [0, 110] }\n'
    return Study.model_validate(tomllib.loads(f"{text}outcomes.{name} = {outcome}"))


@pytest.fixture
def read(tmp_path):
    """Gives the outcome that is read from some cells of the radio field `x`."""

    def outcome(choices, cells, variable, labelled=False, mapping="", identifier="", died=None):
        fields = (
            f'x,end,,radio,The score,"{choices}",,,,,{identifier}\ndied,end,,yesno,Has died,,\n'
        )
        (tmp_path / "fields.csv").write_text(HEADER + ENTRY + fields)
        table = pd.DataFrame({"record_id": range(len(cells)), "age": 50, "x": cells, "died": died})
        if labelled:
            table.columns = ["Record ID", "Age at entry", "The score", "Has died"]
        table.to_csv(tmp_path / "ward.csv", index=False)
        (tmp_path / "ward.mapping.toml").write_text(f'dictionary = "fields.csv"\n{mapping}')
        return read_rows(tmp_path / "ward.csv", study_of(variable)).outcomes[:, 0].tolist()

    return outcome


@pytest.mark.parametrize("identifier", ["", "y", "TRUE"])
@pytest.mark.parametrize("yes, no", [("0", "1"), ("1", "2"), ("2", "1"), ("n", "y"), ("01", "02")])
def test_yes_is_yes_whatever_its_code(read, yes, no, identifier):
    choices = f"{yes}, Yes | {no}, No"
    assert read(choices, [yes, no], BINARY, identifier=identifier) == [1, 0]
    assert read(choices, ["Yes", "No"], BINARY, labelled=True, identifier=identifier) == [1, 0]
    assert read(choices, ["Yes", "No"], BINARY, identifier=identifier) == [1, 0]


@pytest.mark.parametrize("variable", [GRADES, POINTS])
def test_a_numeral_means_what_it_says_whoever_else_is_in_the_file(read, variable):
    for scores in itertools.chain(*(itertools.combinations(range(5), n) for n in (1, 3, 5))):
        assert read(SCALE, scores, variable, labelled=True) == list(scores)
        assert read(SCALE, [score + 1 for score in scores], variable) == list(scores)


@pytest.mark.parametrize("variable", [GRADES, POINTS])
def test_a_label_that_starts_with_its_grade_is_that_grade(read, variable):
    choices = "1, 0 - Well | 2, 1 = Tired | 3, 2 (in bed)"
    assert read(choices, [1, 2, 3], variable) == [0, 1, 2]
    assert read(choices, ["1 = Tired"], variable, labelled=True) == [1]


@pytest.mark.parametrize("variable", [GRADES, POINTS])
@pytest.mark.parametrize(
    "labels",
    [
        ("Grade 0", "Grade 1", "Grade 2"),
        ("0 Well", "1 Tired", "2 In bed over 12 hours"),
        ("Well (0)", "Walks 100 m (1)", "In bed (2)"),
        ("N0", "N1", "N2"),
        ("None", "1 fall", "2 falls"),
    ],
)
def test_a_scale_in_the_labels_that_is_not_the_codes_is_refused_until_mapped(
    read, variable, labels
):
    shifted = " | ".join(f"{code}, {label}" for code, label in enumerate(labels, 1))
    for cells, labelled in (([1, 2, 3], False), (labels, True)):
        for mapping in ("", "blank_invalid = true"):
            with pytest.raises(TableError, match=r"'1' .* two scales differ.*\[codes\]"):
                read(shifted, cells, variable, labelled, mapping)
        mapping = "codes.x = { 1 = 0, 2 = 1, 3 = 2 }"
        assert read(shifted, cells, variable, labelled, mapping) == [0, 1, 2]
    agreeing = " | ".join(f"{code}, {label}" for code, label in enumerate(labels))
    assert read(agreeing, [0, 1, 2], variable) == [0, 1, 2]


@pytest.mark.parametrize("variable", [GRADES, POINTS.replace("50", "4")])
@pytest.mark.parametrize(
    "choices",
    [
        "0, None | 1, Just 1 | 2, Several | 3, 2 or more a day",
        "0, Under 18 | 1, 18-24 years | 2, 25 to 34 years | 3, 35+",
        "0, Never | 1, 1-2 days | 2, 3-4 days | 3, More than 4 days",
        "0, None | 1, Type 2 diabetes | 2, Type 2 diabetes on insulin | 3, Other",
        "0, None | 1, Type 1 diabetes | 2, Type 2 diabetes | 3, Type 1 with ulcers",
        "0, None | 1, 1 year | 2, 5 years | 3, 10 years",
    ],
)
def test_numbers_in_labels_that_are_no_rival_scale_leave_the_codes(read, variable, choices):
    assert read(choices, [0, 1, 2, 3], variable) == [0, 1, 2, 3]


def test_a_label_that_a_spreadsheet_made_a_code_of_is_blamed_on_it(read):
    for mapping in ("", 'export = "labelled"'):
        with pytest.raises(TableError, match="If a spreadsheet made a number of a label") as caught:
            read("3, Few | 4, 3+", ["Few", 3], GRADES, labelled=True, mapping=mapping)
        assert 'export = "labelled"' not in str(caught.value)


def test_two_variables_from_one_field_each_read_it_in_their_own_way(read, tmp_path):
    read(SCALE, [1, 2, 3], GRADES)
    features = {"points": {"type": "number", "range": [0, 9]}, "ill": {"type": "binary"}}
    study = Study.model_validate(study_of(BINARY, "died").model_dump() | {"features": features})
    mapping = SiteMapping(
        dictionary=str(tmp_path / "fields.csv"),
        columns={"points": "x", "ill": "x"},
        codes={"ill": {"1": "no", "2": "yes", "3": "yes"}},
    )
    rows = read_rows(tmp_path / "ward.csv", study, mapping)
    by_name = dict(zip(study.feature_names, rows.values.T.tolist(), strict=True))
    assert by_name == {"points": [0, 1, 2], "ill": [0, 1, 1]}


def test_the_code_of_unknown_is_not_the_grade_of_that_number(read):
    choices = "1, 0 | 2, 1 | 3, Unknown | 4, 3"
    np.testing.assert_array_equal(read(choices, [2, 3, 4], POINTS), [1, NAN, 3])
    graded = read(choices, [2, 3, 4], GRADES, mapping='missing.x = ["Unknown"]')
    np.testing.assert_array_equal(graded, [1, NAN, 3])
    with pytest.raises(TableError, match=r"'3' \('Unknown'\) is not one of the levels"):
        read(choices, [2, 3, 4], GRADES)


def test_a_mappings_codes_are_the_files_cells_where_they_could_be_either(read):
    mapping = 'codes.x = { 1 = "no", 2 = "yes" }'
    assert read("2, 1 | 1, 2", [1, 2], BINARY, mapping=mapping) == [0, 1]
    assert read("2, 1 | 1, 2", [1, 2], BINARY, mapping=mapping, labelled=True) == [0, 1]
    choices, mapping = "1, 0 | 2, 1 | 3, Lots", "codes.x = { Lots = 9 }"
    assert read(choices, [1, 2, 3], POINTS, mapping=mapping) == [0, 1, 9]
    assert read(choices, [0, 1, "Lots"], POINTS, mapping=mapping, labelled=True) == [0, 1, 9]
    with pytest.raises(TableError, match="may not be the number that it seems"):
        read(choices, [1, 2, 3], POINTS, mapping="codes.x = { 3 = 9 }")


def test_a_header_that_any_cell_disputes_is_refused_until_the_mapping_settles_it(read):
    """The API can put labels under field names, and codes under labels."""
    with pytest.raises(TableError, match=r"'died', row 3: 'No' is a label.*export = \"labelled\""):
        read(SCALE, [1, 2], GRADES, died=["", "No"])
    with pytest.raises(TableError, match="row 2: '0' is a label, and the file is read as a raw"):
        read(SCALE, [0, 2], GRADES)
    with pytest.raises(TableError, match="'Has died', row 2: '1' is a code"):
        read(SCALE, [1, 2], GRADES, labelled=True, died=["1", ""])
    assert read(SCALE, [1, 2], GRADES, died=["", "No"], mapping='export = "labelled"') == [1, 2]
    assert read(SCALE, [1, 2], GRADES, labelled=True, mapping='export = "raw"') == [0, 1]


def test_a_header_of_neither_form_settles_no_numeral(read, tmp_path):
    read(SCALE, [1], GRADES)
    for text in ("age,x\n50,2\n", "record_id,Age at entry,x\n1,50,2\n"):
        (tmp_path / "ward.csv").write_text(text)
        with pytest.raises(TableError, match="'2' could be a code or a label"):
            read_rows(tmp_path / "ward.csv", study_of(GRADES))


def test_headings_in_capitals_are_still_the_dictionarys(read, tmp_path):
    read("0, Yes | 1, No", [0], BINARY)
    (tmp_path / "ward.csv").write_text("RECORD_ID,AGE,X\n1,50,0\n")
    assert read_rows(tmp_path / "ward.csv", study_of(BINARY)).outcomes.tolist() == [[1]]


def test_alive_is_not_a_death(tmp_path):
    (tmp_path / "f.csv").write_text(HEADER + ENTRY + 'died,end,,radio,Status,"0, Dead | 1, Alive",')
    table = pd.DataFrame({"Record ID": [1], "Age at entry": 50, "Status": "Alive"})
    with pytest.raises(TableError, match="says the opposite of its code"):
        read_rows(table, study_of(BINARY, "died"), SiteMapping(dictionary=str(tmp_path / "f.csv")))


def test_what_a_spreadsheet_makes_of_choices_is_read_rightly_or_refused(read):
    assert read("0, Yes | 1, No", ["FALSE", "TRUE"], BINARY) == [1, 0]
    assert read("0, Yes | 1, No", ["FALSE", "TRUE"], BINARY, labelled=True) == [0, 1]
    assert read("01, Yes | 02, No", ["1", "2.0"], BINARY) == [1, 0]
    shares = "1, 25% | 2, 100%"
    with pytest.raises(TableError, match=r"'0\.25' is not among the dictionary's choices"):
        read(shares, [0.25], POINTS, labelled=True)
    for cell in ("02-Jan", "Jan-02", "01/02/27", "2027-01-02", "25.00%"):
        with pytest.raises(TableError, match="If a spreadsheet made a number or a date of a label"):
            read("1, 1-2 | 2, 25%", [cell], GRADES, labelled=True)
    assert np.isnan(read(shares, [0.25], POINTS, labelled=True, mapping="blank_invalid = true"))
    with pytest.raises(TableError, match="'1' is a code, and the file is read as a labelled"):
        read(shares, [1], POINTS, labelled=True)
    with pytest.raises(TableError, match=r"'1\.1' may be the choice '1\.10'"):
        read("1.1, Yes | 1.10, No", [1.1, 1.1], BINARY)
    assert read("1.1, Yes | 1.10, No", ["1.1", "1.10"], BINARY) == [1, 0]
    for choices in ("#NAME?", "1.5", "Jan 1, 2027", ""):
        with pytest.raises(TableError, match="download the dictionary from REDCap again"):
            read(choices, [0, 1], BINARY)


def test_a_dictionary_is_the_same_however_it_was_saved(tmp_path):
    text = HEADER + ENTRY + f'x,end,,radio,"Score; <b>today</b>","{SCALE}",,,,,y\n'
    (tmp_path / "clean.csv").write_text(text)
    rows = [row + [""] * (11 - len(row)) for row in csv.reader(io.StringIO(text))]
    with (tmp_path / "saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Our fields"], [], *(row[::-1] for row in rows)]
        )
    pd.DataFrame(rows).replace("y", True).to_excel(tmp_path / "saved.xlsx", header=False)
    clean = read_dictionary(tmp_path / "clean.csv")
    assert (clean["x"].label, clean["x"].choices["5"]) == ("Score; today", "4")
    assert read_dictionary(tmp_path / "saved.csv") == clean
    assert read_dictionary(tmp_path / "saved.xlsx") == clean

    (tmp_path / "saved.csv").write_text(text.replace("\nx,", "\n01-Mar,"))
    with pytest.raises(UserError, match="row 4: '01-Mar' is not a field"):
        read_dictionary(tmp_path / "saved.csv")
    (tmp_path / "saved.csv").write_text(HEADER)
    with pytest.raises(UserError, match="lists no fields"):
        read_dictionary(tmp_path / "saved.csv")


def test_fields_that_share_a_label_are_told_apart_only_in_the_dictionarys_order(tmp_path):
    fields = "x,early,,yesno,Stroke?,,\nsex,late,,text,Sex,,\nlate,late,,yesno,Stroke?,,\n"
    (tmp_path / "fields.csv").write_text(HEADER + ENTRY + fields)
    mapping = SiteMapping(dictionary=str(tmp_path / "fields.csv"))
    header = ["Record ID", "Age at entry", "Stroke?", "Sex", "Stroke?"]
    table = pd.DataFrame([[1, 50, "Yes", "F", "No"]], columns=header)
    assert read_rows(table, study_of(BINARY), mapping).outcomes.tolist() == [[1]]
    with pytest.raises(TableError, match="this label cannot be told from others like it"):
        read_rows(table.iloc[:, ::-1], study_of(BINARY), mapping)


def test_a_mapping_stored_by_an_earlier_release_keeps_its_bytes_and_its_meaning():
    stored = (
        '{"encoding":null,"decimal":null,"sheet":null,"dictionary":{"x":{"label":"Died",'
        '"kind":"identifier","choices":{"0":"Yes","1":"No"},"limits":[null,null]}},'
        '"not_collected":[],"columns":{},"codes":{},"missing":{},"units":{}}'
    )
    mapping = SiteMapping.model_validate_json(stored)
    assert mapping.model_dump_json() == stored
    table = pd.DataFrame({"record_id": [1, 2], "age": 50, "x": [0, 1]})
    assert read_rows(table, study_of(BINARY), mapping).outcomes[:, 0].tolist() == [1, 0]


FOLLOW_UP = (
    "seen,end,,text,Seen on,,\nyears,end,,calc,Years,[age]+1,\n"
    'events,end,,checkbox,Events,"1, Stroke | 2, Bleed",\n'
)
BOXES = {
    "complete, with nothing checked": (["", 51, 0, 0, 0, 2], 0),
    "checked": (["", 51, 1, 0, 0, 0], 1),
    "another choice is checked": (["", 51, 0, 1, 0, 0], 0),
    "incomplete, but dated": (["2024-01-31", 51, 0, 0, 0, 0], 0),
    "never opened": (["", 51, 0, 0, 0, ""], NAN),
    "never opened, as exported by default": (["", 51, 0, 0, 0, 0], NAN),
    "a missing data code": (["2024-01-31", 51, 0, 0, 1, 2], NAN),
}
BOX_HEADINGS = {
    "record_id": "Record ID",
    "age": "Age at entry",
    "entry_complete": "Complete?",
    "seen": "Seen on",
    "years": "Years",
    "events___1": "Events (choice=Stroke)",
    "events___2": "Events (choice=Bleed)",
    "events___unk": "Events (choice=Unknown)",
    "end_complete": "Complete?",
}


@pytest.fixture
def boxes(tmp_path):
    (tmp_path / "fields.csv").write_text(HEADER + ENTRY + FOLLOW_UP)
    rows = [[number, 50, 2, *cells] for number, (cells, _) in enumerate(BOXES.values())]
    table = pd.DataFrame(rows, columns=[*BOX_HEADINGS], dtype=str)
    return table, SiteMapping(dictionary=str(tmp_path / "fields.csv"))


def strokes(table, mapping):
    return read_rows(table, study_of(BINARY, "events___1"), mapping).outcomes[:, 0]


def test_a_checkbox_that_no_one_answered_is_blank(boxes):
    table, mapping = boxes
    expected = [outcome for _, outcome in BOXES.values()]
    np.testing.assert_array_equal(strokes(table, mapping), expected)
    np.testing.assert_array_equal(
        strokes(table.iloc[:, [0, 8, 7, 6, 5, 4, 3, 1]], mapping), expected
    )

    words = {name: {"0": "Unchecked", "1": "Checked"} for name in table if "___" in name}
    words |= {name: {"0": "Incomplete", "2": "Complete"} for name in table if "complete" in name}
    labelled = table.replace(words).rename(columns=BOX_HEADINGS)
    np.testing.assert_array_equal(strokes(labelled, mapping), expected)
    np.testing.assert_array_equal(strokes(labelled.rename(columns=str.upper), mapping), expected)


def test_without_a_dictionary_a_form_runs_from_one_status_to_the_next(boxes):
    table = boxes[0].drop(columns="years").drop(index=3)
    for headings in ({}, {"events___unk": "events___nask"}):
        read = strokes(table.rename(columns=headings), SiteMapping())
        np.testing.assert_array_equal(read, [0, 1, 0, NAN, NAN, NAN])
    labelled = SiteMapping(columns={"age": "Age at entry", "events___1": "Events (choice=Stroke)"})
    read = strokes(table.rename(columns=BOX_HEADINGS), labelled)
    np.testing.assert_array_equal(read, [0, 1, 0, NAN, NAN, NAN])


def test_without_a_dictionary_what_may_be_calculated_does_not_show_a_form_was_opened(boxes):
    with pytest.raises(TableError, match=r"rows 4, 6: it is unchecked on an Inc.*data dictionary"):
        strokes(boxes[0], SiteMapping())


def test_without_a_dictionary_a_box_that_may_be_a_missing_code_is_refused_until_listed(boxes):
    table = boxes[0].iloc[[0, 1, 6]].rename(columns={"events___unk": "events____99"})
    with pytest.raises(TableError, match=r"row 3: .*may be a missing data code.*data dictionary"):
        strokes(table, SiteMapping())
    listed = SiteMapping(missing={"events___1": ["-99"]})
    np.testing.assert_array_equal(strokes(table, listed), [0, 1, NAN])
    headings = {
        "events___1": "Events (choice=Stroke)",
        "events____99": "Events (choice=Missing leg)",
    }
    labelled = SiteMapping(columns={"events___1": headings["events___1"]})
    with pytest.raises(TableError, match="may be a missing data code"):
        strokes(table.rename(columns=headings), labelled)


def test_a_checkbox_with_branching_logic_is_named(boxes, tmp_path, caplog):
    table, mapping = boxes
    strokes(table, mapping)
    assert "branching" not in caplog.text
    header = HEADER.replace("\n", ",Branching Logic (Show field only if...)\n")
    fields = FOLLOW_UP.replace('Bleed",', 'Bleed",,,,,,[age] > 60')
    (tmp_path / "hidden.csv").write_text(header + ENTRY + fields)
    strokes(table, SiteMapping(dictionary=str(tmp_path / "hidden.csv")))
    assert "'events___1' has branching logic" in caplog.text


def test_a_checkbox_outcome_needs_its_forms_status(boxes):
    table, mapping = boxes
    with pytest.raises(TableError, match=r"rows 1, 5, 6: it is unchecked.*the form's status"):
        strokes(table.drop(columns="end_complete"), mapping)


def test_checkboxes_exported_as_their_labels_are_refused(boxes):
    table, mapping = boxes
    table["events___1"] = table["events___1"].map({"0": "", "1": "Stroke"})
    with pytest.raises(TableError, match="Export it without checkbox labels"):
        strokes(table, mapping)


def test_an_unlisted_choice_does_not_trim_the_padding_from_other_cells(read):
    def outcomes(cells):
        return read("1, Yes | 0, No", cells, BINARY, mapping="blank_invalid = true")

    alone = outcomes(["1\0", "0"])
    np.testing.assert_array_equal(alone, [NAN, 0])
    np.testing.assert_array_equal(outcomes(["1\0", "0", "7"])[:2], alone)


def test_a_header_that_is_complete_only_without_its_markup_is_refused(tmp_path):
    (tmp_path / "fields.csv").write_text(HEADER + ENTRY + "x,end,,yesno,Has died,,\n")
    (tmp_path / "ward.csv").write_text("<b>Age at entry</b>,Has died\n50,Yes\n")
    mapping = SiteMapping(dictionary=str(tmp_path / "fields.csv"))
    with pytest.raises(TableError, match="Remove any markup from the header"):
        read_rows(tmp_path / "ward.csv", study_of(BINARY), mapping)
