"""What users get from `linear` and `cox`, from the run to a new site's predictions."""

import json

import numpy as np
import pandas as pd
import pytest

from confounded import Scenario, study_of, table_of
from consortium import fedgrove
from fedgrove import simulate
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.metrics.discrimination import auc


@pytest.mark.parametrize(("method", "ratio"), [("linear", None), ("cox", "hazard_ratio")])
def test_a_run_reports_predicts_explains_and_adapts(method, ratio, tmp_path):
    table = table_of(method, Scenario(rows=4500, sites=3), 0).drop(columns="person")
    fresh, run, new = (
        table[table.site == "s2"].drop(columns="site"),
        tmp_path / "run",
        tmp_path / "new",
    )
    simulate(study_of(method), table[table.site != "s2"], run)
    assert json.loads((run / "coordinator/run.json").read_text())["rounds"] == 8
    for folder in (run / "coordinator", run / "sites/s1"):
        terms = pd.read_csv(folder / "coefficients.csv", index_col="term")
        assert [name for name in terms if name.endswith("ratio")] == [ratio] * bool(ratio)
        assert terms.coefficient["x0"] == pytest.approx(0.6, abs=3 * terms.standard_error["x0"])
        assert "coefficients.csv" in (folder / "report.html").read_text()

    own, patients = tmp_path / "own.csv", tmp_path / "patients.csv"
    fresh[:200].to_csv(own, index=False)
    (fresh := fresh[200:]).to_csv(patients, index=False)
    fedgrove("adapt", run / "coordinator/model", own, "--out", new)
    fedgrove("predict", new, patients, "--out", tmp_path / "predicted.csv")
    fedgrove("explain", new, patients, "--out", tmp_path / "explained", "--no-plots")
    assert len(pd.read_csv(tmp_path / "explained/shap.csv")) >= len(fresh)
    found = pd.read_csv(tmp_path / "predicted.csv").set_axis(fresh.index)
    if method == "linear":
        assert np.mean((fresh.y - found.y) ** 2) < 1.1  # the errors' own variance is 1
        assert 0.85 < fresh.y.between(found.y_low, found.y_high).mean() < 0.95
    else:
        early = fresh.died * (fresh.days <= 90)
        assert auc(early.to_numpy(float), found.y_90.to_numpy()) > 0.68
        assert found.y_90.mean() == pytest.approx(early.mean(), abs=0.06)
        assert (found.y_90 <= found.y_365).all()


@pytest.mark.parametrize("noise", [False, True])
def test_an_outcome_may_fill_a_minute_part_of_its_range(noise):
    scenario = Scenario(rows=400, sites=2, visits=2)
    study = study_of("linear", scenario, {"noise": noise, "epsilon": 50}, {"range": [-20, 1e6]})
    table = table_of("linear", scenario, 0)
    shared = SiteModel.public(simulate(study, table).coordinator_model.stored)
    predicted = shared.probabilities(read_rows(table, study).values)[:, 0]
    assert predicted.mean() == pytest.approx(
        table.y.mean(), abs=2 * table.y.std() if noise else 0.1
    )
