"""Times that are counted from long before anyone enters, as calendar years are."""

import numpy as np
import pandas as pd
import pytest

import fedgrove
from consortium import fedgrove as command
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import load_study

HAZARD = 0.08


def calendar_table(people=4000):
    random = np.random.default_rng(0)
    start = random.uniform(2000, 2015, people).round(2)
    death = start + 0.01 + random.exponential(1 / HAZARD, people).round(2)
    columns = {"start": start, "stop": death.clip(max=2020), "died": (death <= 2020) * 1}
    return pd.DataFrame(columns | {"x": random.random(people), "site": np.arange(people) % 3})


def study_with(horizons, method="cox", noise=False):
    died = {"type": "survival", "entry": "start", "time": "stop", "event": "died"}
    fields = {
        "name": "calendar",
        "columns": {"site": "site"},
        "features": {"x": {"type": "number", "range": [0, 1]}},
        "outcomes": {"died": died | {"horizons": horizons}},
        "model": {"method": method},
        "privacy": {"noise": noise},
    }
    return Study.model_validate(fields)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("method", ["cox", "joint"])
def test_no_risk_comes_from_the_years_before_anyone_entered(method, noise, caplog):
    table = calendar_table()
    run = fedgrove.simulate(study_with([2005, 2010, 2015], method, noise), table)
    risks = run.models["0"].predict(table[["x"]]).mean(skipna=False)
    assert np.isnan(risks["died_2005"])
    expected = -np.expm1(-HAZARD * np.array([5, 10]))
    np.testing.assert_allclose(risks[["died_2010", "died_2015"]], expected, atol=0.05)
    assert "Subtract the earliest entry" in caplog.text


def test_a_study_that_is_left_with_no_horizon_is_refused():
    with pytest.raises(fedgrove.UserError, match="too near to the last horizon"):
        fedgrove.simulate(study_with([2010]), calendar_table())


def test_a_drafts_horizons_follow_the_earliest_entry(tmp_path):
    table, study = tmp_path / "table.csv", tmp_path / "study.toml"
    calendar_table().to_csv(table, index=False)
    command("init", table, "--outcome", "start:stop:died", "--out", study)
    assert min(load_study(study).outcomes["died"].horizons) > 2000
