"""For every method, the reports that a run writes are enough to rebuild its predictions."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import MIXED_OUTCOMES, STUDY_TEXT, mixed_table
from fedgrove_client.model.files import load_coordinator_model
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.methods import METHODS
from fedgrove_shared.study.definition import Study
from printed_model import Reader

WITHIN = 0.002
"""Of a risk, or of a number's range. Weights are rounded, and the slightest groups left out."""
ROWS = 40
SETTINGS = {"transformer": {"max_rounds": 12, "layers": 2}}


@pytest.fixture(scope="module")
def rows():
    """Site a's first rows have every level, blanks in each feature, and the ends of each range."""
    table, features = mixed_table((500, 300, 400, 200)), ["age", "sex", "cough", "ward", "pulse"]
    for place, name in enumerate(features):
        table.loc[place : ROWS - 1 : 7, name] = None
    table.loc[5, features] = None
    table.loc[[6, 13, 20], ["age", "pulse"]] = [["0", "220"], ["110", "20"], ["50", "80"]]
    return table


def study_for(method, noise):
    fields = tomllib.loads(STUDY_TEXT + MIXED_OUTCOMES.replace("[0, 48]", "[-20, 70]"))
    fitted = METHODS[method].outcome_types
    outcomes = {name: own for name, own in fields["outcomes"].items() if own["type"] in fitted}
    if method == "poisson":
        outcomes = {"score": {"type": "count", "range": [0, 48]}}
    if method == "cox":
        del outcomes["relapse"]["competing"]
    study = Study.model_validate(fields | {"outcomes": outcomes, "privacy": {"noise": noise}})
    return study.with_method(method, **SETTINGS.get(method, {}))


def assert_rebuilt(folder, study, table, expected, environment=None):
    with np.load(folder / "model/model.npz") as arrays:
        reader = Reader(folder, [*arrays.values()])
    people = table[[*study.features]].astype({"age": float, "pulse": float})
    people["cough"] = people["cough"].map({"0": "no", "1": "yes"})
    people = people.astype(object).where(people.notna(), None).to_dict("records")
    found = pd.DataFrame(reader.predictions(person, environment) for person in people)
    assert {*found} == {*expected} and expected.std().min() > 0
    spans = [90 if name.startswith("score") else 1 for name in expected]
    assert ((found - expected)[[*expected]] / spans).abs().max(axis=None, skipna=False) < WITHIN


@pytest.mark.filterwarnings("ignore:small did not converge")
@pytest.mark.parametrize(
    ("method", "noise"), [*((name, own.private) for name, own in METHODS.items()), ("joint", False)]
)
def test_a_reader_rebuilds_the_sites_model_and_the_shared_one(method, noise, rows, tmp_path):
    if method == "transformer":
        pytest.importorskip("torch")
    study, run, first = study_for(method, noise), tmp_path / "run", rows[:ROWS]
    fedgrove.simulate(study, rows, run)
    received = pd.read_csv(run / "sites/a/predictions.csv", index_col="id").loc[first["id"]]
    assert_rebuilt(run / "sites/a", study, first, received.reset_index(drop=True))

    shared, values = load_coordinator_model(run), read_rows(first, study).values
    for node, name in [(None, None), *enumerate(shared.environments)]:
        expected = SiteModel.public(shared, node).probabilities(values)
        expected = pd.DataFrame(expected, columns=study.prediction_columns)
        assert_rebuilt(run / "coordinator", study, first, expected, name)
