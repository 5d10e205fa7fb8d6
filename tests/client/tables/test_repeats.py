"""Several rows for one person, in a study without a group."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import TableError, read_for_approval, read_rows
from fedgrove_client.tables.repeats import evidence_of_repeats, repeat_notes
from fedgrove_shared.study.definition import Study
from redcap_files import DICTIONARY, LABELLED, RAW


def noticed(values, visits=1, jitter=0.0, seed=0, **columns):
    random = np.random.default_rng(seed)
    ill = values @ random.normal(size=values.shape[1]) / 3 + random.logistic(size=len(values)) > 0
    values = values.repeat(visits, axis=0)
    table = pd.DataFrame(values + jitter * random.normal(size=values.shape)).add_prefix("x")
    features = {name: {"type": "number", "range": [-50, 50]} for name in table}
    study = Study(
        name="a", columns=columns, features=features, outcomes={"ill": {"type": "binary"}}
    )
    table = table.assign(ill=ill.repeat(visits), person=table.index // visits)
    return bool(repeat_notes(study, read_rows(table.sample(frac=1, random_state=0), study)))


@pytest.mark.parametrize(
    ("people", "visits", "width", "jitter"), [(300, 5, 10, 0.1), (300, 2, 3, 0), (40, 5, 20, 0.3)]
)
def test_visits_are_noticed_unless_the_study_groups_them(people, visits, width, jitter):
    values = np.random.default_rng(0).normal(size=(people, width))
    assert noticed(values, visits, jitter)
    assert not noticed(values, visits, jitter, group="person")


@pytest.mark.parametrize("width", [1, 3, 6, 9, 14])
@pytest.mark.parametrize("rows", [200, 1500])
def test_different_people_raise_no_alarm(rows, width):
    for seed in range(3):
        random = np.random.default_rng(seed)
        related = random.normal(size=(rows, width)) + seed * random.normal(size=(rows, 1))
        assert not noticed(related, seed=seed)
        assert not noticed((related > 0.5) * 1.0, seed=seed)


@pytest.mark.parametrize("export", [RAW, LABELLED.replace("Record ID", "Participant ID")])
@pytest.mark.parametrize("role", ["id", "group"])
def test_a_redcap_persons_rows_are_no_sign_of_repeats(export, role, tmp_path):
    study = Study.model_validate(
        {
            "name": "s",
            "columns": {role: "record_id"},
            "features": {"age": {"type": "number", "range": [18, 100]}},
            "outcomes": {"died": {"type": "binary"}},
        }
    )
    (tmp_path / "fields.csv").write_text(DICTIONARY.replace("Record ID", "Participant ID"))
    (table := tmp_path / "export.csv").write_text(export)
    mapping = SiteMapping(dictionary=str(tmp_path / "fields.csv"))
    assert evidence_of_repeats(study, read_for_approval(table, study, mapping)) == []


@pytest.mark.parametrize("people", [2, 5])
def test_visits_that_the_reader_joins_are_repeats_whatever_the_ids_heading(people, tmp_path):
    fields = {
        "name": "s",
        "features": {"age": {"type": "number", "range": [18, 100]}},
        "outcomes": {"died": {"type": "binary"}},
    }
    study = Study.model_validate(fields)
    lines = [f"{person},v{visit},50,0" for person in range(people) for visit in (1, 2)]
    table = tmp_path / "export.csv"
    table.write_text("\n".join(["study_id,redcap_event_name,age,died", *lines]))
    rows = read_for_approval(table, study, SiteMapping())
    joined, evidence = evidence_of_repeats(study, rows)
    assert f"{people} REDCap records share values" in joined
    assert f"'study_id' has {people} values" in evidence


def evidence_in(table, mapping=None, **columns):
    study = Study(
        name="s",
        columns=columns,
        features={"age": {"type": "number", "range": [18, 100]}},
        outcomes={"died": {"type": "binary"}},
    )
    rows = read_for_approval(table, study, mapping or SiteMapping())
    return evidence_of_repeats(study, rows), len(set(rows.persons(study)))


@pytest.mark.parametrize("heading", ["patient_id", "home"])
@pytest.mark.parametrize("code", ["-3", "DK", "?", "NA", "Null"])
def test_only_the_site_can_say_that_a_repeated_code_means_no_group(heading, code, tmp_path):
    table = tmp_path / "ward.csv"
    table.write_text(f"{heading},age,died\na,50,0\na,51,0\n{code},60,1\n")
    assert evidence_in(table, group=heading, missing=[code]) == ([], 2)
    table.write_text(f"{table.read_text()}{code},61,1\n")
    with pytest.raises(TableError) as refusal:
        evidence_in(table, group=heading, missing=[code])
    assert f"{heading} = ['{code}']" in str(refusal.value)
    mapping = SiteMapping(missing={heading: [code]})
    assert evidence_in(table, mapping, group=heading, missing=[code]) == ([], 3)
    assert evidence_in(table, mapping, group=heading) == ([], 3)


def test_a_study_cannot_split_a_group_by_its_value_label(tmp_path):
    table = tmp_path / "ward.sav"
    frame = pd.DataFrame({"home": [1, 7, 7], "age": 50, "died": 0})
    pyreadstat.write_sav(frame, table, variable_value_labels={"home": {7: "DK"}})
    with pytest.raises(TableError, match=r"home = \['7'\]"):
        evidence_in(table, group="home", missing=["DK"])
    assert evidence_in(table, SiteMapping(missing={"home": ["7"]}), group="home") == ([], 3)


def test_a_person_is_noticed_among_rows_that_the_site_gives_no_group(tmp_path):
    table = tmp_path / "ward.csv"
    table.write_text("home,patient_id,age,died\n?,a,50,0\n?,a,51,0\n?,b,52,0\nh,c,53,1\n")
    (evidence,), _ = evidence_in(table, SiteMapping(missing={"home": ["?"]}), group="home")
    assert "'patient_id' has 1 values" in evidence


def test_redcap_rows_are_not_joined_by_a_code_that_means_no_group(tmp_path):
    table = tmp_path / "export.csv"
    table.write_text("home,redcap_event_name,age,died\n?,v1,50,0\n?,v1,60,1\nh,v1,70,1\n")
    assert evidence_in(table, SiteMapping(missing={"home": ["?"]}), group="home") == ([], 3)


@pytest.mark.parametrize(
    ("columns", "units"),
    [({"id": "record_id", "group": "home"}, 3), ({"group": "home"}, 3), ({}, 6)],
)
def test_redcap_rows_that_are_joined_into_one_unit_are_no_repeats(columns, units, tmp_path):
    lines = [f"{number},v1,h{number // 2},50,\n{number},v2,,,1" for number in range(6)]
    table = tmp_path / "export.csv"
    table.write_text("\n".join(["record_id,redcap_event_name,home,age,died", *lines]))
    assert evidence_in(table, **columns) == ([], units)
