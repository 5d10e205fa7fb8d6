"""Two tables that differ by one unit, and are both approved, give everyone else the same rows.

Each trial draws a small table in some format, with a few awkward records of its own. It then adds
one more awkward unit: first, in the middle, last, and around all the others. Blocks are a few rows
long, so that the addition moves other rows across their edges.
"""

import csv
import datetime
import io
import itertools
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import omop_patients
import redcap_files
from databases import Database, sqlite_database
from fedgrove_client.tables import parallel, sheet, spill
from fedgrove_client.tables.cells import text_of
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_for_approval
from fedgrove_client.tables.readers import database, delimited, workbook
from fedgrove_client.tables.repeats import evidence_of_repeats
from fedgrove_shared.study.definition import Study
from sas_file import write_sas7bdat

HEADER = ["id", "home", "dose", "seen", "ward", "y", "note"]
ROLES = [{}, {"id": "id"}, {"group": "home"}, {"id": "id", "group": "home"}]
DOSES = [["7", "2.5"], ["1.234", "7"], ["1,234", "2,5"], ["1.234", "2,5"], ["1,234", "2.5", ""]]
DATES = [["2024-02-01", ""], ["01/02/2024", "13/02/2024"], ["01/02/2024", "02/13/2024"]]
AWKWARD_TEXT = {
    "id": ["", "007", "P1", "\ufeffp1", "1.005", "é", "Total"],
    "home": ["", "NA", "H1", "0h1", "\ufeffh1", "7", "7.0", "1.005", "1.0050", "É", "-3", "DK"],
    "dose": ["1,5", "1.5", "1,234", "1.234", "99.125", "1.234,5", "NA", "inf", "-1", "high", " 3"],
    "seen": ["13/02/2024", "02/13/2024", "01/03/2024", "9999-12-31", "1 Feb 2024 10:30", "x"],
    "ward": ["ICU", "icu\0", "1.0", "", "?"],
    "y": ["", "yes", "TRUE", "2", "1.0"],
    "note": ["1,5", "two\nlines", "a\rb", 'said "no"', '"', "\n" + ";".join(HEADER) + "\n", "site"],
}
AWKWARD_OBJECTS = {
    "id": [7, 1.005, 2**62],
    "home": [7, 1.005, 7.5, None],
    "dose": [1.234, 0.00005, 3, 1e22, None],
    "seen": [20240201, None],
    "ward": [1, 1.005, 2.0],
    "y": [1, 0.0, True],
}
UNESCAPED_NOTES = ['"dizzy', '5ft 11"', '5" tall', ' "spaced"', '""""', '"a"b', '"x\n']


class Trial(NamedTuple):
    study: Study
    mapping: SiteMapping
    units: list[list]
    """Each unit's records."""
    further_unit: list
    write: object
    """Saves records in a folder, and gives the table's path."""


def ward_study(roles):
    return Study.model_validate(
        {
            "name": "ward",
            "columns": {"site": "site", "missing": ["-3", "DK"], **roles},
            "inputs": {"seen": {"type": "date"}},
            "derived": {"day": "seen - DATE '2024-01-01'"},
            "features": {
                "dose": {"type": "number", "range": [0, 5000]},
                "day": {"type": "number", "range": [0, 400]},
                "ward": {"type": "category", "levels": ["icu", "1", "1.005"]},
            },
            "outcomes": {"y": {"type": "binary"}},
            "cohort": {"where": "dose IS NULL OR dose <> 7"},
        }
    )


def ward_trial(draw, write, usual, awkward, **mapping):
    """`usual` and `awkward` give, by column, the cells from which records are drawn."""
    roles = draw.choice(ROLES)

    def unit(number, awkward_cells):
        cells = {"home": usual["home"](number)}
        for column in draw.sample(sorted(awkward), awkward_cells):
            cells[column] = draw.choice(awkward[column])
        records = []
        is_person = "group" in roles and cells["home"] not in ("", "NA", None)
        is_person &= cells.get("damage") in (None, *UNESCAPED_NOTES)  # the rest lose their group
        for visit in range(draw.choice([1, 2]) if is_person else 1):
            record = {name: draw.choice(usual[name]) for name in HEADER[2:]}
            records.append({"id": usual["id"](10 * number + visit), **record, **cells})
        return records

    units = [unit(number, draw.choice([0, 0, 0, 1])) for number in range(7)]
    further = unit(9, draw.choice([1, 1, 2]))
    # A record that has another's group, as text or as a number, is part of that unit.
    home = text_of(further[0]["home"])
    units = [records for records in units if text_of(records[0]["home"]) != home]
    reading = SiteMapping(blank_invalid=draw.random() < 0.8, **mapping)
    return Trial(ward_study(roles), reading, units, further, write)


def usual_text(draw):
    return {
        "id": "p{}".format,
        "home": "h{}".format,
        "dose": draw.choice(DOSES),
        "seen": draw.choice(DATES),
        "ward": ["icu", "1", "1.005"],
        "y": ["0", "1"],
        "note": ["", "ok"],
    }


def text_trial(draw):
    delimiter = draw.choice(",;\t|")
    ending = draw.choice(["\n", "\r\n", "\r"])
    encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16"])
    title = draw.choice(["", "", f"Ward audit{ending}"])
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    omits_blanks = draw.random() < 0.3
    unfilled_column = f"{delimiter}remark{delimiter}signed"
    header_end, record_end = draw.choice(
        [("", ""), ("", ""), (delimiter, ""), ("", delimiter), (unfilled_column, "")]
    )
    multiline_cells = draw.choice([None, None, False, True])

    def line(cells):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n")

    def record_line(record):
        cells = [record[name] for name in HEADER]
        match record.get("damage"):
            case None:
                return line(cells).rstrip(delimiter) if omits_blanks else line(cells)
            case "header":
                return line([*HEADER[:-1], "site"])
            case "header with other delimiters":
                return (";" if delimiter == "," else ",").join([*HEADER, "site"])
            case "short":
                return line(cells[:3])
            case "long":
                return line([*cells, ""])
            case "note alone":
                return line([""] * 6 + ['"'])
            case note:
                return line(cells[:-1]) + delimiter + note

    def write(folder, records):
        lines = [
            line(HEADER) + header_end,
            *(record_line(record) + record_end for record in records),
            "",
        ]
        (folder / "ward.csv").write_bytes((title + ending.join(lines)).encode(encoding))
        return folder / "ward.csv"

    forms = ["header", "header with other delimiters", "short", "long", "note alone"]
    return ward_trial(
        draw,
        write,
        usual_text(draw),
        # `multiline_cells = true` is the operator's word that no quotation mark is a stray.
        AWKWARD_TEXT | {"damage": forms if multiline_cells else forms + UNESCAPED_NOTES},
        encoding="utf-16" if encoding == "utf-16" else None,
        multiline_cells=multiline_cells,
    )


def two_visits_trial(homes, first_notes, second_notes, draw):
    """The further unit has two rows, in a plain file whose records may omit blank last columns."""
    header = ",".join(HEADER + draw.choice([[], ["remark"], ["remark", "signed"]]))

    def write(folder, records):
        (folder / "ward.csv").write_text("\n".join([header, *records, ""]))
        return folder / "ward.csv"

    def record(number, home, note):
        return f"p{number},{home},{draw.randrange(9)},2024-02-01,icu,{draw.randrange(2)},{note}"

    units = [[record(number, f"h{number}", "ok")] for number in range(6)]
    home = draw.choice(homes)
    further = [
        record(8, home, draw.choice(first_notes)),
        record(9, home, draw.choice(second_notes)),
    ]
    return Trial(ward_study(draw.choice(ROLES[2:])), SiteMapping(), units, further, write)


def mixed_trial(draw, write, further_cells, **mapping):
    """For a format in which each cell has a type of its own."""
    usual = usual_text(draw)
    if draw.random() < 0.5:
        usual |= {"dose": [1.234, 7, 2.5], "ward": [1, 1.005], "y": [0, 1]}
        usual["id"] = usual["home"] = draw.choice([int, lambda number: 100.001 + number])
    awkward = {
        name: [cell for cell in cells if "\0" not in cell]
        + AWKWARD_OBJECTS.get(name, [])
        + further_cells.get(name, [])
        for name, cells in AWKWARD_TEXT.items()
    }
    return ward_trial(draw, write, usual, awkward, **mapping)


def workbook_trial(draw):
    def write(folder, records):
        book = openpyxl.Workbook()
        book.create_sheet("Last year").append(HEADER[1:])
        book.active.append(["Ward audit"])
        book.active.append(HEADER)
        for record in records:
            spelt_out = record["note"] == "site"
            book.active.append([*HEADER, "site"] if spelt_out else [*map(record.get, HEADER)])
        book.save(folder / "ward.xlsx")
        return folder / "ward.xlsx"

    return mixed_trial(draw, write, {"seen": [datetime.date(2024, 2, 1)], "dose": ["#DIV/0!"]})


def query_trial(draw):
    def write(folder, records):
        (folder / "ward.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(folder / "ward.db")) as connection, connection:
            connection.execute(f"CREATE TABLE ward ({', '.join(HEADER)})")
            placeholders = ", ".join(f":{name}" for name in HEADER)
            connection.executemany(f"INSERT INTO ward VALUES ({placeholders})", records)
        (folder / "ward.sql").write_text("SELECT * FROM ward")
        return folder / "ward.sql"

    binary = {"ward": [b"icu", b"\xff"], "home": [b"\xfe"]}
    return mixed_trial(draw, write, binary, database="sqlite:///ward.db")


def write_parquet(table, path):
    pyarrow.parquet.write_table(pa.Table.from_pandas(table), path, row_group_size=3)


def typed_trial(suffix, save, draw):
    """For a format in which each column is all text or all numbers."""
    usual = usual_text(draw)
    awkward = dict(AWKWARD_TEXT)
    numeric = {
        "id": (float, [1.005, 0.5, 2.0**60]),
        "home": (float, [1.005, 0.5, 2.0**60, None]),
        "dose": ([1.234, 7, 2.5], [0.00005, 1e22, -1, None]),
        "seen": ([20240201, 20240113], [1, None]),
        "ward": ([1, 1.005], [2, None]),
        "y": ([0, 1], [0.5, None]),
        "note": ([0], [None]),
    }
    for name, (usual_numbers, awkward_numbers) in numeric.items():
        if suffix == ".sas7bdat" or draw.random() < 0.5:
            usual[name] = usual_numbers
            awkward[name] = awkward_numbers

    def write(folder, records):
        path = folder / f"ward{suffix}"
        save(pd.DataFrame(records, columns=HEADER), path)
        return path

    return ward_trial(draw, write, usual, awkward)


def redcap_trial(draw):
    """A unit is a record, with all its events and instances."""
    export = draw.choice([redcap_files.RAW, redcap_files.LABELLED])
    header, *rows = csv.reader(io.StringIO(export))
    templates = [[row for row in rows if row[0] == record] for record in "123"]
    awkward = {
        0: ["R1", "r01"],
        1: ["", "day_30_arm_1", "Day 30 (Arm 1: Drug)", "day_90_arm_1", "BASELINE_ARM_1"],
        2: ["", "other"],
        3: ["", "2"],
        5: ["", "NA", "200", "1,5"],
        6: ["", "1", "Mild", "9", "1\0", "2\0", "TRUE"],
        7: ["", "1", "Checked", "Fever"],
        9: ["", "0", "Incomplete"],
        10: ["", "1.234", "70,5"],
        11: ["", "1", "No"],
    }

    def unit(number, awkward_cells):
        records = [[f"r{number}", *row[1:]] for row in draw.choice(templates)]
        for position in draw.sample(sorted(awkward), awkward_cells):
            cell = draw.choice(awkward[position])
            for record in records if position == 0 else [draw.choice(records)]:
                record[position] = cell
        if awkward_cells and draw.random() < 0.3:
            draw.shuffle(records)
        return records

    def write(folder, records):
        with (folder / "ward.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *records])
        return folder / "ward.csv"

    study = Study.model_validate(
        {
            "name": "registry",
            "columns": {draw.choice(["id", "group"]): "record_id"},
            "features": {
                "age": {"type": "number", "range": [18, 100]},
                "pain": {"type": "category", "levels": ["None", "Mild", "Severe"]},
                "signs___1": {"type": "binary"},
                "weight": {"type": "number", "range": [0, 2000]},
            },
            "outcomes": {"died": {"type": "binary"}},
        }
    )
    mapping = {
        "events": {"weight": draw.choice(["first", "last"])} if study.columns.id else {},
        "event_order": draw.choice([(), ("baseline", "day_30", "day_90")]),
        "blank_invalid": True,
    }
    units = [unit(number, draw.choice([0, 0, 0, 1])) for number in range(4)]
    further = unit(9, draw.choice([1, 2]))
    units = [records for records in units if records[0][0] != further[0][0]]
    return Trial(study, mapping, units, further, write)


def omop_trial(draw, new_database=None):
    """A unit is a person, with their records in every table. Many results tie but for the value."""
    tables = omop_patients.random_tables(40, draw.randrange(1000))
    results = tables["measurement"].assign(measurement_id=pd.NA).astype({"measurement_id": "Int64"})
    repeats = results.assign(value_as_number=results.value_as_number + 1)
    tables["measurement"] = pd.concat([results, repeats], ignore_index=True)

    units = [[person] for person in range(1, 41)]
    further = units.pop(draw.randrange(len(units)))
    study = omop_patients.STUDY
    # So few people would be refused for the bias that their loss gives a binary outcome.
    binary = [name for name, outcome in study.outcomes.items() if outcome.type == "binary"]
    write = partial(write_omop, tables, new_database or new_sqlite_database)
    return Trial(study, SiteMapping(not_collected=binary), units, further, write)


def renamed_omop_trial(draw):
    """One variable is read in another's place, and the further person may have an undated drug."""
    trial = omop_trial(draw)
    tables, _ = trial.write.args
    if draw.random() < 0.5:
        undated = {"person_id": trial.further_unit, "drug_concept_id": 300}
        drugs = pd.concat([tables["drug_exposure"], pd.DataFrame(undated)], ignore_index=True)
        tables["drug_exposure"] = drugs
    not_collected = [*trial.mapping.not_collected, "statin"]
    renamed = SiteMapping(not_collected=not_collected, columns={"stent": "statin"})
    return trial._replace(mapping=renamed)


def new_sqlite_database(folder):
    (folder / "ward.db").unlink(missing_ok=True)
    return sqlite_database(folder)


def write_omop(tables, new_database, folder, people):
    kept = {}
    for name, table in tables.items():
        person = table.get("person_id", table.get("subject_id"))
        if person is None:
            kept[name] = table
        else:
            place = person.map({person: place for place, person in enumerate(people)})
            kept[name] = table.loc[place.dropna().sort_values(kind="stable").index]
    return new_database(folder).omop_file(kept, 'deaths_until = "observation"')


FORMATS = {
    "text": (text_trial, 150),
    "stray marks": (partial(two_visits_trial, ["h9"], ["", '"dizzy'], ["", 'better"']), 15),
    "missing codes": (partial(two_visits_trial, ["h8", "h9", "-3", "DK"], [""], [""]), 20),
    "redcap": (redcap_trial, 25),
    "workbook": (workbook_trial, 30),
    "query": (query_trial, 30),
    "parquet": (partial(typed_trial, ".parquet", write_parquet), 6),
    "spss": (partial(typed_trial, ".sav", pyreadstat.write_sav), 6),
    "stata": (partial(typed_trial, ".dta", pyreadstat.write_dta), 6),
    "sas transport": (partial(typed_trial, ".xpt", pyreadstat.write_xport), 6),
    "sas": (partial(typed_trial, ".sas7bdat", lambda table, path: write_sas7bdat(path, table)), 6),
    "omop": (omop_trial, 2),
    "omop, renamed": (renamed_omop_trial, 3),
}
"""How each format's trials are drawn, and how many."""


def approved_units(trial, units, folder):
    """Give each unit's key and rows, and the people with no row, or None if approval stops."""
    path = trial.write(folder, [record for records in units for record in records])
    mapping = trial.mapping
    if isinstance(mapping, dict):
        (folder / "fields.csv").write_text(redcap_files.DICTIONARY)
        mapping = SiteMapping(dictionary=str(folder / "fields.csv"), **mapping)
    with suppress(TableError):
        rows = read_for_approval(path, trial.study, mapping)
        if evidence_of_repeats(trial.study, rows):
            return None
        rows = rows.each_alone(trial.study, "north")
        cells = np.column_stack([rows.values, rows.outcomes, rows.exclusions])
        persons = rows.persons(trial.study)
        people = Counter(dict(enumerate(rows.outside)))
        for person in np.unique(persons):
            (key,) = set(rows.split_keys[persons == person].tolist())
            people[key, *sorted(map(repr, cells[persons == person].tolist()))] += 1
        return people
    return None


def with_further_unit(trial):
    for place in (0, len(trial.units) // 2, len(trial.units)):
        yield [*trial.units[:place], trial.further_unit, *trial.units[place:]]
    first, *rest = trial.further_unit
    if rest:
        yield [[first], *trial.units, rest]


def compare_neighbours(trial, folder):
    """Count the trial's pairs of tables that are both approved, and hold each to the property."""
    before = approved_units(trial, trial.units, folder)
    pairs = 0
    for units in with_further_unit(trial) if before else ():
        if after := approved_units(trial, units, folder):
            assert not before - after, (units, trial)
            assert (after - before).total() <= 1, (units, trial)
            pairs += 1
    return pairs


def shorten_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "LOT_BYTES", 70)
    monkeypatch.setattr(delimited, "HEADER_WITHIN", 3)
    monkeypatch.setattr(workbook, "HEADER_WITHIN", 3)
    monkeypatch.setattr(sheet, "_BATCH_ROWS", 3)
    monkeypatch.setattr(database, "_BATCH_ROWS", 3)
    monkeypatch.setattr(spill, "BATCH_ROWS", 5)
    monkeypatch.setattr(parallel, "MAX_THREADS", 1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_further_unit_changes_no_one_elses_rows(name, tmp_path, monkeypatch):
    shorten_blocks(monkeypatch)
    draw_trial, count = FORMATS[name]
    trials = (draw_trial(random.Random(seed)) for seed in range(count))
    assert sum(compare_neighbours(trial, tmp_path) for trial in trials) >= count


def test_a_further_person_changes_no_one_elses_rows_in_postgresql(postgres, tmp_path, monkeypatch):
    """Its sort is not stable, so other people's records decide the order of any that tie."""
    monkeypatch.setenv("FEDGROVE_DATABASE_PASSWORD", postgres.password)

    def new_database(folder):
        name = postgres.new_database()
        return Database(postgres.url(name), postgres.engine(name), folder)

    trials = (omop_trial(random.Random(seed), new_database) for seed in range(3))
    assert sum(compare_neighbours(trial, tmp_path) for trial in trials) >= 3


@pytest.mark.parametrize("multiline_cells", [None, False])
def test_no_two_notes_join_the_short_rows_between_them(multiline_cells, tmp_path):
    study = Study(name="s", features={"x": {"type": "binary"}}, outcomes={"y": {"type": "binary"}})
    mapping = SiteMapping(multiline_cells=multiline_cells)

    def count(*lines):
        (tmp_path / "ward.csv").write_text("\n".join(["x,y,note,b,c,d,e", *lines, ""]))
        with suppress(TableError):
            return len(read_for_approval(tmp_path / "ward.csv", study, mapping))

    notes = ["".join(letters) for n in (1, 2) for letters in itertools.product('a",', repeat=n)]
    pairs = 0
    for note in notes:
        lines = ["0,1", "1,1", f"0,0,{note}", "1,0"]
        for further in notes if count(*lines) else ():
            if after := count(f"1,1,{further}", *lines):
                assert after == 5, (note, further)
                pairs += 1
    assert pairs > 30
