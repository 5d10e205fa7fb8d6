"""A row with half of a survival outcome has no outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.study.definition import Study
from runs import fit
from survival_tables import one_row_each

DEATH = {"type": "survival", "time": "time", "event": "died", "horizons": [500]}
BLANK = np.nan


def study_of(**outcomes):
    fields = {
        "name": "follow-up",
        "columns": {"site": "site", "id": "id"},
        "features": {"age": {"type": "number", "range": [0, 100]}, "treated": {"type": "binary"}},
        "outcomes": outcomes,
        "privacy": {"noise": False},
    }
    return Study.model_validate(fields)


@pytest.mark.parametrize(
    ("outcomes", "has_outcome"),
    [
        ({"death": DEATH}, [1, 0, 0, 0, 0]),
        ({"death": DEATH | {"entry": "start"}}, [1, 0, 0, 0, 0]),
        ({"death": DEATH | {"competing": "moved"}}, [1, 0, 1, 0, 0]),
        ({"death": DEATH, "move": DEATH | {"event": "moved"}}, [1, 0, 1, 1, 0]),
        ({"time": {"type": "number", "range": [0, 99]}, "death": DEATH}, [1, 1, 1, 1, 0]),
        ({"death": DEATH, "died": {"type": "binary"}}, [1, 0, 0, 0, 1]),
    ],
    ids=["alone", "entry", "competing", "shared time", "time as an outcome", "status as one"],
)
def test_a_cell_stays_only_if_some_outcome_can_use_it(outcomes, has_outcome):
    table = one_row_each(5).assign(
        start=1,
        time=[10, 20, 30, 40, BLANK],
        died=[1, BLANK, BLANK, BLANK, 0],
        moved=[0, BLANK, 1, 0, BLANK],
    )
    study = study_of(**outcomes)
    rows = read_rows(table, study)
    np.testing.assert_array_equal(rows.has_outcome, has_outcome)
    times = rows.outcomes[:, list(study.outcome_columns).index("time")]
    np.testing.assert_array_equal(times, table.time.where(rows.has_outcome))


def test_no_coefficient_depends_on_a_time_without_a_status():
    table = one_row_each(400)
    table = table.assign(site=table.id % 2, died=(table.cause > 0).mask(table.id % 9 == 0) * 1.0)
    table["died"] = table.died.astype(float)
    study = study_of(death=DEATH | {"horizons": [1000]}).with_method("cox")
    sites = read_sites(table, study)
    assert sum(rows.labelled for rows in sites.values()) == table.died.count()
    as_written = {
        site: replace(rows, outcomes=table[table.site == int(site)][["time", "died"]].to_numpy())
        for site, rows in sites.items()
    }
    blanked, kept = (
        pd.DataFrame(fit(study, rows).parameters.coefficient_table(study)).coefficient.astype(float)
        for rows in (sites, as_written)
    )
    np.testing.assert_allclose(blanked, kept, atol=1e-8)

    known = table.dropna()
    terms = known[["age", "treated"]].to_numpy(float)
    oracle = sm.PHReg(known.time, terms, known.died, strata=known.site.to_numpy(), ties="efron")
    np.testing.assert_allclose(blanked, oracle.fit().params, atol=1e-6)


@pytest.mark.parametrize("entry", ["start", None])
def test_a_row_without_a_status_takes_none_of_its_groups_weight(entry):
    table = one_row_each(2).assign(id=1, start=[0, 10], time=[10, 20], died=[0, BLANK])
    fields = study_of(death=DEATH | {"entry": entry}).model_dump() | {"columns": {"group": "id"}}
    assert read_rows(table, Study.model_validate(fields)).labelled == 1
