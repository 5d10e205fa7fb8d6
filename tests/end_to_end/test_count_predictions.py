"""A count's rate is the same from `predict`, from the printed model and from its SHAP values."""

import numpy as np
import pandas as pd
import pytest

import fedgrove
from counts import COUNT, with_counts
from outcome_studies import study_of
from printed_model import Reader

SECONDS_IN_YEAR = 31_557_600


@pytest.fixture(scope="module", params=[1, SECONDS_IN_YEAR], ids=["years", "seconds"])
def fitted(request, tmp_path_factory):
    """The run's folder, and site a's model and rows."""
    table = with_counts(900, np.random.default_rng(0))
    table["years"] *= request.param
    folder = tmp_path_factory.mktemp("counts") / "run"
    run = fedgrove.simulate(study_of(COUNT), table, folder)
    return folder, run.models["a"], table[table.site == "a"]


def test_a_prediction_is_a_rate_and_needs_no_exposure(fitted):
    _, model, rows = fitted
    rates = model.predict(rows[["x", "z"]]).y
    assert (rates * rows.years).sum() == pytest.approx(rows.y.sum(), rel=0.15)


def test_a_reader_of_the_report_gets_the_rate(fitted):
    folder, model, rows = fitted
    reader = Reader(folder / "sites/a")
    people = rows[["x"]].assign(z=rows.z.map({0: "no", 1: "yes"})).to_dict("records")
    by_hand = [reader.predictions(person)["y"] for person in people]
    np.testing.assert_allclose(by_hand, model.predict(rows).y, rtol=1e-3)
    linear, rate = (float(row["Result"]) for row in reader.page.table("The example: results"))
    assert rate == pytest.approx(np.exp(linear), rel=0.005)


def test_shap_values_add_up_to_the_log_rate(fitted):
    _, model, rows = fitted
    explained = model.explain(rows)
    log_rates = np.log(model.predict(rows).y)
    np.testing.assert_allclose(explained.base_values, log_rates.mean())
    np.testing.assert_allclose(explained.base_values + explained.values.sum(axis=1), log_rates)


def test_explain_writes_the_log_rate_and_its_plots(fitted, command, tmp_path):
    folder, model, rows = fitted
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command("explain", folder / "sites/a", tmp_path / "rows.csv", "--out", tmp_path / "why")
    written = pd.read_csv(tmp_path / "why/shap.csv")
    np.testing.assert_allclose(np.exp(written.linear_predictor), model.predict(rows).y, rtol=1e-5)
    assert len(list(tmp_path.glob("why/y_*.png"))) == 4
