"""Derived variables and `[cohort] where`, through a whole run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fedgrove
from cohorts import small_study, small_table
from fedgrove_shared.study.definition import Study

TABLE = small_table(sizes=(150, 150, 150, 20)).rename(columns={"pulse": "beats"})
TABLE.loc[TABLE.site == "d", "age"] = "20"
ADULTS = TABLE[TABLE.age.astype(int) >= 30]


@pytest.fixture(scope="module")
def run():
    sql = {
        "inputs": {"beats": {"type": "number", "range": [20, 220]}},
        "derived": {"pulse": "GREATEST(beats, 70)"},
        "cohort": {"where": "age >= 30"},
    }
    study = Study.model_validate(small_study().model_dump() | sql)
    return lambda table: fedgrove.simulate(study, table)


def test_rows_that_are_left_out_change_no_model_and_still_get_a_risk(run):
    changed = TABLE.copy()
    changed.loc[TABLE.index.difference(ADULTS.index), ["beats", "ill", "sex"]] = "199", "1", "male"
    first, second = run(TABLE), run(changed)
    assert first.coordinator_model.stored.digest() == second.coordinator_model.stored.digest()
    for site in "ad":
        risks = first.models[site].predict(TABLE[["age", "sex", "cough", "ward", "beats"]])
        assert np.isfinite(risks).all(axis=None) and risks.ill.nunique() > 100
        assert_array_equal(risks, second.models[site].predict(TABLE))
