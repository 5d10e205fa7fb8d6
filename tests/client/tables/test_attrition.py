"""The attrition table, and the same flow through the gate."""

import numpy as np
import pandas as pd

from fedgrove_client.tables.attrition import attrition
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.study.definition import Study

ADULTS = {
    "name": "adults",
    "features": {"age": {"type": "number", "range": [0, 110]}},
    "outcomes": {"died": {"type": "binary"}},
    "cohort": {"where": "age >= 18", "only": {"consent": ["yes"]}},
}


def test_a_redcap_export_goes_from_its_rows_to_the_people_with_an_outcome(tmp_path):
    (tmp_path / "export.csv").write_text(
        "record_id,redcap_event_name,age,consent,died\n"
        "1,baseline_arm_1,50,1,\n1,end_arm_1,,,0\n"
        "2,baseline_arm_1,12,1,\n2,end_arm_1,,,0\n"
        "3,baseline_arm_1,60,0,\n3,end_arm_1,,,1\n"
        "4,baseline_arm_1,70,1,\n"
        "5,baseline_arm_1,80,1,\n5,end_arm_1,,,1\n"
    )
    study = Study.model_validate(ADULTS | {"columns": {"id": "record_id"}})
    assert attrition(study, read_rows(tmp_path / "export.csv", study)) == [
        ("rows in the file", 9),
        ("records, once REDCap's rows are joined", 5),
        ("people in the table", 5),
        ("age >= 18", 4),
        ("consent is yes", 3),
        ("has an outcome", 2),
    ]


def test_a_person_is_left_while_any_of_their_rows_is():
    random = np.random.default_rng(0)
    visits = pd.DataFrame(
        {
            "patient": random.integers(0, 150, 300),
            "age": random.integers(0, 40, 300),
            "consent": random.choice(["yes", "no"], 300),
            "died": random.choice([0, 1, np.nan], 300),
        }
    )
    study = Study.model_validate(ADULTS | {"columns": {"group": "patient"}})
    adults = visits[visits.age >= 18]
    consenting = adults[adults.consent == "yes"]
    expected = [
        part.patient.nunique() for part in (visits, adults, consenting, consenting.dropna())
    ]
    assert [left for _, left in attrition(study, read_rows(visits, study))] == expected
