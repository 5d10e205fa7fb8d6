"""The reported figures for outcomes that are skewed, tied, counted or unpredictable."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_tweedie_score, r2_score

import fedgrove
from cohorts import sites_of
from concordances import wolbers_c
from counts import COUNT, true_rates, with_counts
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.stages.validate.frozen_model import freeze
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.train import EVALUATION, MODEL
from fedgrove_shared.workflows.validate import VALIDATION
from fedgrove_simulation.comparison.compare import run_trial
from fedgrove_simulation.comparison.splits import random_split
from fedgrove_simulation.simulate import convene
from fedgrove_simulation.validation import validate
from outcome_studies import people, study_of, trained

SURVIVAL = {"type": "survival", "time": "t", "event": "e", "horizons": [5]}


def shared_predictions(model, table):
    return SiteModel.public(model).probabilities(table[["x", "z"]].to_numpy(float))[:, 0]


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def mostly_zero(rows, random):
    table = people(rows, random)
    is_admitted = random.random(rows) < 0.03 * (1 + table.z + np.abs(table.x)) / 2
    return table.assign(y=np.where(is_admitted, random.gamma(3, 4, rows).round(), 0))


@pytest.mark.parametrize("noise", [False, True])
def test_the_errors_of_a_number_that_is_mostly_zero(noise):
    random = np.random.default_rng(0)
    study = study_of({"type": "number", "range": [0, 200]}, noise)
    run = fedgrove.simulate(study, mostly_zero(25_000, random))
    fresh = mostly_zero(200_000, random)
    means = shared_predictions(run.coordinator_model.stored, fresh)
    truth = {
        "rmse": np.sqrt(np.mean((fresh.y - means) ** 2)),
        "r2": r2_score(fresh.y, means),
        "observed_expected": fresh.y.mean() / means.mean(),
    }
    validated = fedgrove.validate(run, mostly_zero(25_000, random)).performance["y"]
    for figures in (dict(run.summary.performance["y"]), validated):
        assert [key for key, value in truth.items() if not holds(figures[key], value)] == []
        assert figures["rmse"].value == pytest.approx(truth["rmse"], rel=0.2)


@pytest.mark.parametrize(("method", "key"), [("joint", "auc"), ("logistic", "auc"), ("cox", "c")])
def test_with_no_signal_the_interval_holds_chance(method, key):
    """Leaving each person out pushes their score against their own outcome."""
    study = study_of(SURVIVAL if key == "c" else {"type": "binary"}).with_method(method)
    scores = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        table = people(900, random).assign(y=random.random(900) < 0.3, e=1)
        table["t"] = random.exponential(6, 900)
        scores.append(trained(study, table)[0][EVALUATION].headlines["y"][key])
    assert sum(not holds(score, 0.5) for score in scores) <= 2
    assert np.mean([score.value for score in scores]) == pytest.approx(0.5, abs=0.011)


def test_with_no_signal_no_site_is_told_that_its_codes_are_reversed(tmp_path):
    study = study_of(SURVIVAL).with_method("cox")
    for seed in range(8):
        random = np.random.default_rng(seed)
        table = people(1500, random).assign(t=random.exponential(6, 1500), e=1)
        fedgrove.simulate(study, table, tmp_path / str(seed))
        for path in (tmp_path / str(seed)).glob("sites/*/summary.json"):
            summary = json.loads(path.read_text())
            assert not summary["notes"]
            assert summary["own_model"]["y_5"]["concordance"]["high"] > 0.5


def whole_years(rows, random):
    """Events and deaths are found at yearly visits, and some follow-up goes past the horizon."""
    table = people(rows, random)
    hazards = [np.full(rows, 0.1), 0.3 * np.exp(table.x), 0.15 * np.exp(table.x)]
    ends = random.exponential(1 / np.array(hazards))
    status = ends.argmin(axis=0)
    return table.assign(t=np.ceil(ends.min(axis=0)), e=status == 1, k=status == 2)


@pytest.mark.parametrize("noise", [False, True])
def test_there_is_one_c_with_tied_times_and_a_competing_event(noise):
    random = np.random.default_rng(0)
    run = fedgrove.simulate(
        study_of(SURVIVAL | {"competing": "k"}, noise), whole_years(3000, random)
    )
    fresh = whole_years(6000, random)
    model = run.models["a"]
    status = fresh.e + 2 * fresh.k
    expected = wolbers_c(fresh.t, status, model.predict(fresh).y_5, 5)
    assert model.survival().score(fresh, fresh) == pytest.approx(expected)
    assert fedgrove.validate(model, fresh).performance["y"]["c"].value == pytest.approx(expected)
    shared = wolbers_c(fresh.t, status, shared_predictions(run.coordinator_model.stored, fresh), 5)
    summed = fedgrove.validate(run, fresh).performance["y"]["c"]
    assert summed.value == pytest.approx(shared, abs=0.012 if noise else 0.001)
    with pytest.raises(fedgrove.UserError, match="needs the column 'k'"):
        model.survival().score(fresh[["x", "z"]], fresh[["t", "e"]])


@pytest.mark.parametrize("noise", [False, True])
def test_people_who_are_censored_early_are_not_missing(noise, tmp_path):
    random = np.random.default_rng(0)
    table = people(3000, random).assign(t=random.exponential(4, 3000), e=1)
    table.loc[::2, ["t", "e"]] = 0.1, 0
    table.loc[:299, ["t", "e"]] = np.nan
    fedgrove.simulate(study_of(SURVIVAL, noise), table, tmp_path)
    lines = pd.read_csv(tmp_path / "coordinator/table1.csv")
    outcome = lines[lines.variable == "y"].fillna("").set_index(["statistic", "level"])["all"]
    assert outcome["missing", ""] == pytest.approx(300, abs=60 if noise else 0)
    events = (table.e * (table.t <= 5)).sum()
    assert outcome["count", "yes"] == pytest.approx(events, abs=60 if noise else 10)


@pytest.mark.parametrize("noise", [False, True])
def test_horizons_beyond_all_follow_up_have_no_figures(noise, tmp_path):
    random = np.random.default_rng(0)
    table = people(4000, random)
    times = random.exponential(1200 * np.exp(-table.x))
    table = table.assign(t=times.clip(max=900), e=times < 900)
    table.loc[0, ["t", "e"]] = 2500, False  # or the table would be refused
    study = study_of(SURVIVAL | {"horizons": [400, 1000, 2000]}, noise)
    run = fedgrove.simulate(study, table, tmp_path)
    later = table.assign(t=times, e=1)
    for figures in (
        {name: dict(figures) for name, figures in run.summary.performance.items()},
        fedgrove.validate(run, later).performance,
        fedgrove.validate(run.models["a"], later).performance,
    ):
        assert figures["y"]["c"].value > 0.65
        assert figures["y_400"]["observed_expected"].value == pytest.approx(1, abs=0.2)
        assert not figures["y_2000"]["observed_expected"] and not figures["y_2000"]["brier"]
    assert "No one here was followed beyond" in (tmp_path / "sites/b/summary.json").read_text()


@pytest.mark.parametrize("noise", [False, True])
def test_a_count_is_judged_as_a_rate_with_its_exposure(noise, tmp_path):
    random = np.random.default_rng(0)
    table = with_counts(5000, random)
    run = fedgrove.simulate(study_of(COUNT, noise), table, tmp_path)
    assert holds(run.summary.performance["y"].observed, 1.5 * np.exp(0.08) * (1 + np.exp(-0.5)) / 2)
    lines = pd.read_csv(tmp_path / "coordinator/table1.csv").set_index(["variable", "statistic"])
    assert lines.sort_index()["all"]["y", "median"].item() == pytest.approx(table.y.median(), abs=1)
    for page in ("coordinator", "sites/a"):
        assert "per year" in (tmp_path / page / "report.html").read_text("utf-8")
    here = table[table.site == "a"]
    check = json.loads((tmp_path / "sites/a/summary.json").read_text())["own_model"]["y"]
    assert check["events"] == here.y.sum()
    assert check["observed"]["value"] == pytest.approx(here.y.sum() / here.years.sum())

    busier = with_counts(5000, random, level=2.25).assign(x_again=lambda rows: rows.x)
    rates = shared_predictions(run.coordinator_model.stored, busier)
    validation = fedgrove.validate(run, busier, against="x_again")
    ratio = validation.performance["y"]["observed_expected"]
    assert holds(ratio, busier.y.sum() / (rates @ busier.years)) and ratio.low > 1.3
    assert validation.comparison["y"].difference.value > 0

    regressor = run.models["a"].regressor()
    rates = run.models["a"].predict(busier).y
    np.testing.assert_allclose(regressor.predict(busier), rates * busier.years)
    explained = d2_tweedie_score(
        busier.y / busier.years, rates, sample_weight=busier.years, power=1
    )
    assert regressor.score(busier, busier.y) == pytest.approx(explained)
    with pytest.raises(fedgrove.UserError, match="needs the column 'years'"):
        regressor.predict(busier[["x", "z"]])


def test_noisy_intervals_for_an_overdispersed_count_cover(tmp_path):
    random = np.random.default_rng(0)
    study = study_of(COUNT, noise=True)
    model = trained(study, with_counts(3000, random))[0][MODEL]
    public = SiteModel.public(model)
    truth = validate(public, with_counts(200_000, random), tmp_path / "all").performance["y"]
    held = dict.fromkeys(truth, 0)
    for seed in range(40):
        sites = sites_of(with_counts(3000, random), study)
        frozen = freeze(model, None)
        federation = convene(
            study, sites, tmp_path / str(seed), seed=seed, workflow="validate", frozen=frozen
        )
        figures = workflow_of(federation.plan).run(federation)[VALIDATION].headlines["y"]
        for key, estimate in figures.items():
            held[key] += holds(estimate, truth[key].value)
    assert min(held.values()) >= 34


@pytest.mark.parametrize("unit", [1, 3e7])
@pytest.mark.parametrize("name", ["joint", "target-only", "pooled-logistic", "feda"])
def test_compare_scores_a_count_by_its_deviance(name, unit):
    study = study_of(COUNT)
    table = with_counts(3000, np.random.default_rng(0))
    best = d2_tweedie_score(
        table.y / table.years, true_rates(table), sample_weight=table.years, power=1
    )
    split = random_split(sites_of(table.assign(years=table.years * unit), study), 40, 0)
    scores = run_trial(name, study, split, 0).scores
    assert scores["deviance_explained"][0] == pytest.approx(best, abs=0.035)
