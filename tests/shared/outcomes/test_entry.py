"""Delayed entry: the study key, and absolute risks against a known truth."""

import numpy as np
import pytest
from pydantic import ValidationError

from cohorts import sites_of
from fedgrove import UserError
from outcome_studies import people, study_of

OUTCOME = {"type": "survival", "entry": "start", "time": "stop", "event": "ill", "horizons": [9]}


@pytest.mark.parametrize(
    ("start", "cause"),
    [(10, "not less than stop"), (12, "not less than stop"), (np.nan, "is blank"), (-1, "-1")],
)
def test_an_entry_that_contradicts_its_row_is_refused(start, cause):
    table = people(30, np.random.default_rng(0)).assign(start=1.0, stop=10.0, ill=0)
    table.loc[4, "start"] = start
    with pytest.raises(UserError, match=f"(?s)start.*{cause}"):
        sites_of(table, study_of(OUTCOME))


def test_an_entry_of_one_is_not_read_as_a_competing_event():
    family = study_of(OUTCOME).outcomes["y"]
    assert family.follow_up(np.array([[5.0, 0, 1]]))[1].tolist() == [0]


def test_entry_needs_a_column_of_its_own():
    with pytest.raises(ValidationError, match="column of its own"):
        study_of(OUTCOME | {"entry": "stop"})
