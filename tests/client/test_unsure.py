"""Predictions say so where they rest on a level whose weight is little more than a guess."""

import numpy as np
import pandas as pd
import pytest

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.study.definition import Study

PATIENTS = pd.DataFrame({"state": ["alert", "coma", None, "drowsy"]}, index=list("abcd"))


def model_with(unsure_columns, outcome="dead"):
    """Its columns are centred indicators: of drowsy, of coma, and of a blank."""
    features = {"state": {"type": "category", "levels": ["alert", "drowsy", "coma"]}}
    outcomes = {outcome: {"type": "binary"}}
    study = Study.model_validate({"name": "rare", "features": features, "outcomes": outcomes})
    common = {"variable": 0, "role": "level", "knots": (0, 1, 2), "spread": 0.3}
    columns = (
        Column(name="state = drowsy", heights=(-0.2, 0.8, -0.2), blank=0, **common),
        Column(name="state = coma", heights=(-0.01, -0.01, 0.99), blank=0, **common),
        Column(name="state missing", heights=(-0.1, -0.1, -0.1), blank=0.9, **common),
    )
    scorer = PairwiseScorer.linear(Encoder(columns=columns), np.zeros(1), np.ones((3, 1)))
    packed = scorer.model_copy(update={"unsure_columns": unsure_columns}).pack()
    return SiteModel(site="a", study=study, packed_scorer=packed, line=np.array([[0.0, 1.0]]))


@pytest.mark.parametrize(
    ("columns", "outcome", "added"),
    [
        ((), "dead", {}),
        ((1,), "dead", {"unsure": [0, 1, 0, 0]}),
        ((1, 2), "unsure", {"unsure_": [0, 1, 1, 0]}),
    ],
)
def test_the_file_marks_just_those_rows(columns, outcome, added, command, tmp_path):
    fedgrove.Model(model_with(columns, outcome)).save(tmp_path / "model")
    PATIENTS.to_csv(tmp_path / "rows.csv", index_label="patient")
    command("predict", tmp_path / "model", tmp_path / "rows.csv", "--out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.drop(columns=["id", outcome]).to_dict("list") == added


@pytest.mark.filterwarnings("error")
def test_python_warns_only_of_such_a_row():
    model = fedgrove.Model(model_with((1,)))
    assert list(model.predict(PATIENTS.drop(["b", "c"]))) == ["dead"]
    with pytest.warns(UserWarning, match="state: coma.* 1 of these rows, the first being b"):
        model.predict(PATIENTS.drop("c"))


def test_an_export_names_the_level(tmp_path):
    written = fedgrove.export(fedgrove.Model(model_with((1,))), tmp_path / "a.sql", format="sql")
    assert "state: coma" in written.notice
