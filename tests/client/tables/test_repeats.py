"""Several rows for one person, in a study without a group."""

import numpy as np
import pandas as pd
import pytest

from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.reader import read_for_approval, read_rows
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
    assert evidence_of_repeats(table, study, read_for_approval(table, study, mapping)) == []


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
    (evidence,) = evidence_of_repeats(table, study, rows)
    assert f"'study_id' has {people} values" in evidence
