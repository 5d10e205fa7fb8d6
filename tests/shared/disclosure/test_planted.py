"""Exact runs that differ only in 1 to 9 planted people, and what a reader could get back."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import sites_of
from fedgrove_shared.methods.joint import coordinator as joint
from fedgrove_shared.stages.describe import coordinator as describe
from fedgrove_shared.stages.validate.frozen_model import freeze
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.train import EVALUATION, MODEL
from fedgrove_shared.workflows.validate import VALIDATION
from fedgrove_simulation.simulate import convene
from runs import fit

ROWS = 900
FEW = range(1, 10)
BINARY = {"type": "binary"}
COUNT = {"type": "count", "range": [0, 20], "exposure": "years"}
NUMBER = {"type": "number", "range": [0, 20]}


def table_of(**columns):
    random = np.random.default_rng(0)
    age = random.integers(20, 90, ROWS)
    table = pd.DataFrame({"site": np.resize(list("abc"), ROWS), "age": age})
    table["years"] = random.uniform(0.5, 2, ROWS).round(2)
    table["ill"] = (random.logistic(size=ROWS) + (age - 55) / 20 > 0).astype(int)
    return table.assign(**columns)


def study_of(features=None, outcomes=None, **tables):
    return Study.model_validate(
        {
            "name": "planted",
            "columns": {"site": "site"},
            "privacy": {"noise": False},
            "features": {"age": {"type": "number", "range": [0, 110]}, **(features or {})},
            "outcomes": {"ill": BINARY, **(outcomes or {})},
            **tables,
        }
    )


def run_of(people, value=1, start=0):
    """Return a column that is 0 but for so many neighbouring rows."""
    column = np.zeros(ROWS, int)
    column[start : start + people] = value
    return column


def overlapping(both):
    return table_of(first=run_of(60), second=run_of(60, start=60 - both))


def described(study, table):
    with tempfile.TemporaryDirectory() as folder:
        return describe.run(convene(study, sites_of(table, study), Path(folder)))


def results_of(study, table, **kind):
    with tempfile.TemporaryDirectory() as folder:
        federation = convene(study, sites_of(table, study), Path(folder), **kind)
        return workflow_of(federation.plan).run(federation)


def joint_gram(model):
    response = model.response
    inverse = np.linalg.inv(response.basis)
    scales = response.step.nodes.scales
    gram = ROWS * (inverse.T * response.eigenvalues @ inverse) / np.outer(scales, scales)
    return gram, model.nodes.encoder


@pytest.mark.parametrize("kind", [BINARY, {"type": "number", "range": [0, 1]}])
def test_a_joint_model_does_not_count_those_with_both_of_two_features(kind):
    """By chance 4 would have both, so 1 to 8 are all in one step of ten. 24 are two steps on."""
    study = study_of({"first": kind, "second": kind})

    def beyond_chance(both):
        gram, encoder = joint_gram(fit(study, sites_of(overlapping(both), study)).parameters)
        names = [column.name.partition(" = ")[0] for column in encoder.columns]
        return gram[names.index("first"), names.index("second")]

    np.testing.assert_allclose([beyond_chance(both) for both in (1, 3, 8)], 0, atol=1e-6)
    assert beyond_chance(24) == pytest.approx(20, abs=0.5)


def test_a_low_rank_model_does_not_count_them_either():
    study = study_of({"first": BINARY, "second": BINARY}, model={"method": "low-rank-auc"})

    def axes(both):
        """Age is made the same in all who differ, so that only the count can move the axes."""
        table = overlapping(both)
        table.loc[:130, "age"] = 50
        return np.abs(fit(study, sites_of(table, study)).parameters.response.basis)

    np.testing.assert_allclose(axes(1), axes(8), atol=1e-6)


def test_a_joint_model_does_not_count_those_with_both_of_two_outcomes():
    study = study_of(outcomes={"first": BINARY, "second": BINARY})
    places = [[task.name for task in study.tasks].index(name) for name in ("first", "second")]

    def beyond_chance(both):
        response = fit(study, sites_of(overlapping(both), study)).parameters.response
        shrinkage = response.gains[0, -1] * response.eigenvalues[-1]
        inverse = np.linalg.inv(response.projector)
        products = inverse.T * (response.eigenvalues[-1] * (1 - shrinkage) / shrinkage) @ inverse
        return products[*places] / response.step.loss.residual_scales[places].prod()

    np.testing.assert_allclose([beyond_chance(both) for both in (1, 3, 8)], 0, atol=0.01)
    assert beyond_chance(24) == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("levels", [3, 12, 40])
def test_rounding_hardly_moves_a_fit_to_nearly_collinear_levels(levels, monkeypatch):
    random = np.random.default_rng(levels)
    ward = {"type": "category", "levels": [f"w{level}" for level in range(levels)]}
    study = study_of({"ward": ward, "wing": ward})
    wards = random.integers(levels, size=ROWS)
    wings = np.where(random.random(ROWS) < 0.97, wards, random.integers(levels, size=ROWS))
    table = table_of(ward=np.take(ward["levels"], wards), wing=np.take(ward["levels"], wings))
    table["age"] = 20 + 60 * wards // levels
    table["ill"] = (random.logistic(size=ROWS) + random.normal(0, 2, levels)[wards] > 0).astype(int)
    values = np.column_stack([table.age, wards, wings]).astype(float)

    def scores():
        model = fit(study, sites_of(table, study)).parameters
        return model.nodes.scorer(None).scores(values)[:, 0]

    rounded = scores()
    monkeypatch.setattr(joint, "with_coarse_gram", lambda totals, *_: totals)
    exact = scores()
    assert not np.allclose(rounded, exact)
    assert np.corrcoef(rounded, exact)[0, 1] > 0.995


def test_a_histogram_is_the_same_whichever_few_people_differ():
    study = study_of({"grafts": NUMBER}, {"falls": COUNT, "days": NUMBER})
    stored = set()
    for people in FEW:
        column = run_of(people, value=people)
        table = table_of(grafts=column, falls=column, days=20 - column)
        stored.add(described(study, table).model_dump_json())
    assert len(stored) == 1


def test_the_mean_exposure_is_not_that_of_a_few_people():
    study = study_of(outcomes={"falls": COUNT})
    for people, years in ((1, 1.37), (9, 0.62)):
        table = table_of(falls=np.where(run_of(people), 2, np.nan), years=years)
        assert list(described(study, table).exposures.values()) == [1]


@pytest.mark.parametrize("outcome", [COUNT, NUMBER], ids=["count", "number"])
def test_no_figure_rests_on_a_few_people_with_many_events(outcome):
    study = study_of(outcomes={"falls": outcome})

    def performance(people):
        tasks = results_of(study, table_of(falls=run_of(people, 13)))[EVALUATION].tasks
        return next(task for task in tasks if task.measure.name == "falls")

    for people in (1, 4, 9):
        task = performance(people)
        assert not any([*task.figures.values(), task.calibration, task.events])
    assert performance(10).figures["observed_expected"]


def test_the_report_does_not_count_the_events_of_a_few_people(tmp_path):
    study = study_of(outcomes={"falls": COUNT})
    shown = []
    for people in (2, 9):
        fedgrove.simulate(study, table_of(falls=run_of(people, 13)), tmp_path / str(people))
        folder = tmp_path / str(people) / "coordinator"
        tables = (folder / "report_files").glob("*.csv")
        # The model's own tables hold its intercept, which is a fitted value.
        tables = sorted(path for path in tables if not path.name.startswith("model_"))
        lines = [line for path in tables for line in path.read_text().splitlines()]
        rows = [line for line in lines if line.startswith("falls")]
        figures = json.loads((folder / "run.json").read_text())["performance"]["falls"]
        shown.append((rows, figures))
    assert shown[0][0]
    assert shown[0] == shown[1]


def test_a_validation_counts_people_and_not_events_in_its_groups_and_sites():
    study = study_of(outcomes={"falls": COUNT}, report={"by_site": True})
    table = table_of()
    rates = table.years * np.exp((table.age - 55) / 30)
    model = results_of(study, table.assign(falls=np.random.default_rng(1).poisson(rates)))[MODEL]

    table["falls"] = 0
    for site, people in zip("abc", (12, 12, 3), strict=True):
        table.loc[table.index[table.site == site][:people], "falls"] = 13
    results = results_of(study, table, workflow="validate", frozen=freeze(model, None))
    task = next(task for task in results[VALIDATION].tasks if task.measure.name == "falls")
    assert task.calibration
    assert all(point.outcomes >= 10 * 13 - 0.01 for point in task.calibration)
    assert [bool(site.score) for site in task.by_site] == [False, True, False]
