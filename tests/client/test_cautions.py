"""A warning in a site's report goes wherever its model does."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedgrove
from fedgrove.cli import app

WARNING = "Do not rely on the model for bad luck"


def data_of(calculator):
    page = calculator.model.read_text("utf-8")
    return json.loads(re.search(r'application/json"[^>]*>(.*?)</script>', page)[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("cautions")
    random = np.random.default_rng(0)
    age = random.uniform(20, 90, 3000)
    table = pd.DataFrame(
        {
            "site": ["small"] * 30 + ["large"] * 2970,
            "age": age,
            "state": np.where(np.arange(3000) % 300 == 1, "shock", "stable"),
            "ill": random.logistic((age - 60) / 10) > 0,
            "luck": random.random(3000) < 0.3,
        }
    )
    table.head().to_csv(out / "new.csv")
    study = fedgrove.Study(
        name="luck",
        columns={"site": "site"},
        features={
            "age": {"type": "number", "range": [0, 100]},
            "state": {"type": "category", "levels": ["stable", "shock"]},
        },
        outcomes={"ill": {"type": "binary"}, "luck": {"type": "binary", "label": "Bad luck"}},
    )
    fedgrove.simulate(study, table, out / "run")
    return out


@pytest.mark.parametrize("model", ["sites/small", "sites/large", "coordinator"])
def test_a_calculator_warns_on_the_card_of_an_outcome_with_no_signal(folder, model, tmp_path):
    export = fedgrove.export(folder / "run" / model, tmp_path / "form.html", format="html")
    ill, luck = (card["warning"] for card in data_of(export)["results"])
    assert not ill
    assert luck.count(WARNING) == 1
    assert WARNING in export.notice


def test_predict_and_a_notebook_warn_too(folder):
    model = folder / "run/sites/small"
    arguments = ["predict", model, folder / "new.csv", "--out", folder / "risks.csv"]
    assert WARNING in CliRunner().invoke(app, list(map(str, arguments))).stderr
    assert WARNING in repr(fedgrove.load_model(model))


@pytest.mark.parametrize("model", ["sites/large", "coordinator"])
def test_the_default_model_is_unsure_of_a_level_that_few_had(folder, model, tmp_path):
    model = fedgrove.load_model(folder / "run" / model)
    patients = pd.DataFrame({"age": 50, "state": ["stable", "shock", None]})
    with pytest.warns(UserWarning, match="state: shock.* 1 of these rows, the first being 1"):
        model.predict(patients)
    export = fedgrove.export(model, tmp_path / "form.html", format="html")
    variables = data_of(export)["variables"]
    assert {each["name"]: each["unsure"] for each in variables} == {"age": [], "state": [1]}


def test_a_calculator_marks_a_field_that_the_site_records_in_another_unit(folder, tmp_path):
    (tmp_path / "months.toml").write_text("units.age = { site = [0, 12], study = [0, 1] }")
    table = pd.DataFrame({"age": [600, 840], "state": "stable"})
    model = fedgrove.adapt(folder / "run", table, mapping=tmp_path / "months.toml")
    page = fedgrove.export(model, tmp_path / "form.html", format="html").model.read_text("utf-8")
    assert re.findall(r">(\w+) <mark>Not the unit", page) == ["age"]
