"""A regression's table of ratios agrees with its estimates, and with what its model predicts."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.files import storage
from fedgrove_shared.methods.regression.coefficients import Regression
from fedgrove_shared.methods.regression.ratios import ratios_of
from fedgrove_shared.reporting.ratios import Ratios, TermEffect
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.study.definition import Study

OUTCOMES = {
    "logistic": {"type": "binary", "label": "Death"},
    "linear": {"type": "number", "range": [-50, 150], "label": "Walk", "unit": "m"},
    "cox": {"type": "survival", "time": "t", "event": "e", "horizons": [1, 2], "label": "Death"},
}
FEATURES = {
    "age": {"type": "number", "range": [16, 110], "label": "Age", "unit": "years"},
    "state": {
        "type": "category",
        "levels": ["F", "D"],
        "label": "Conscious state",
        "labels": {"F": "alert", "D": "drowsy"},
    },
}


def simulated(method, folder):
    random = np.random.default_rng(0)
    size = 1500
    age = random.uniform(40, 90, size)
    drowsy = random.random(size) < 0.3
    linear = 0.04 * (age - 65) + drowsy
    times = random.exponential(3 * np.exp(-linear))
    table = pd.DataFrame(
        {
            "id": range(size),
            "site": random.choice(["a", "b", "c"], size),
            "age": age,
            "state": np.where(drowsy, "D", "F"),
        }
    )
    if method == "cox":
        table = table.assign(t=times.clip(max=3), e=(times < 3).astype(int))
    elif method == "linear":
        table["y"] = 50 + 10 * linear + random.normal(0, 10, size)
    else:
        table["y"] = (random.random(size) < expit(linear)).astype(int)
    study = {
        "name": "ratios",
        "columns": {"id": "id", "site": "site"},
        "features": FEATURES,
        "outcomes": {"y": OUTCOMES[method]},
        "model": {"method": method},
    }
    fedgrove.simulate(Study.model_validate(study), table, folder, seed=1)
    return storage.load(folder / "coordinator/model/model.json", CoordinatorModel)


@pytest.mark.parametrize("method", OUTCOMES)
def test_one_figure_is_the_estimate_and_the_other_is_what_predicts(method, tmp_path):
    shared = simulated(method, tmp_path)
    study = shared.study
    regression = shared.parameters.unpack(Regression)
    written = pd.read_csv(tmp_path / "coordinator/coefficients.csv", index_col="term")
    scale = (lambda value: value) if method == "linear" else np.exp
    for model in (SiteModel.public(shared), SiteModel.load(tmp_path / "sites/a/model")):
        ratios = ratios_of(study, regression, regression.coefficient_table(study), model.line)
        age, state = ratios.effects
        assert age.contrast == "Age, per 10 years"
        assert state.contrast == "Conscious state: drowsy vs alert"
        assert age.outcome == ("Walk (m)" if method == "linear" else "Death")
        assert age.estimate[0] == pytest.approx(scale(10 * written.coefficient["age"]))
        assert state.estimate[1] == pytest.approx(written.low["state = D"])

        patients = np.array([[60.0, 0], [70, 0], [60, 1]])
        start, older, drowsy = model.linear(patients) * study.tasks[0].line[1]
        assert age.in_model == pytest.approx(scale(older - start))
        assert state.in_model == pytest.approx(scale(drowsy - start))


@pytest.mark.parametrize(
    ("no_effect", "estimate", "in_model", "expected"),
    [
        (1, (1.2823, 0.6571, 2.528), (0.9712,), ["1.28 (0.66 to 2.53)", "0.97"]),
        (1, (0.2, 0.004, 10), (0.5, 0.61), ["0.200 (0.004 to 10.000)", "0.500 then 0.610"]),
        (0, (120.4, -3.25, 244.1), (80.7,), ["120 (−3 to 244)", "81"]),
        (1, None, (1.2,), ["none", "1.20"]),
    ],
)
def test_a_row_has_one_number_of_decimals(no_effect, estimate, in_model, expected):
    effect = TermEffect("Death", "Age, per year", estimate, in_model, "")
    (row,) = Ratios("Ratio", no_effect, [effect]).rows()
    assert [cell.text for cell in row.entries[1:]] == expected
