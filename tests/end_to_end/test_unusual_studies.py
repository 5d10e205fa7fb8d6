"""Studies that are odd but realistic, scored against the risks that made their outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedgrove
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.study.definition import Study

ROWS = 1200
BINARY = {"type": "binary"}


def study_of(features, outcomes=("ill",), **more):
    parts = {"features": features, "outcomes": dict.fromkeys(outcomes, BINARY)}
    return Study.model_validate({"name": "odd", "columns": {"site": "site"}} | parts | more)


def table_of(random, log_odds, **columns):
    ill = (random.random(ROWS) < expit(log_odds)).astype(float)
    return pd.DataFrame({"site": np.resize(list("abcd"), ROWS), "ill": ill, **columns})


def error_of(run, table, log_odds):
    risks = run.models["a"].predict(table)["ill"]
    return np.sqrt(np.mean((risks - expit(log_odds)) ** 2))


@pytest.fixture
def symptoms():
    random = np.random.default_rng(0)
    cough, fever = random.integers(0, 2, (2, ROWS))
    table = table_of(random, 1.5 * cough + fever - 1.5, cough=cough, fever=fever)
    return study_of({"cough": BINARY, "fever": BINARY}), table


@pytest.mark.parametrize(
    "lab_value",
    [
        lambda normal: np.exp(2 + 1.3 * normal).round(1),
        lambda normal: np.exp(-4 + 1.5 * normal).round(4),
        lambda normal: (140 + 3 * normal).round(),
        lambda normal: (37 + 0.6 * normal).round(1),
        lambda normal: (60_000 + 20 * normal).round(),
    ],
    ids=["skewed", "tiny", "whole", "narrow", "far from zero"],
)
def test_a_generous_range_costs_no_accuracy(lab_value):
    random = np.random.default_rng(0)
    normal = random.normal(size=ROWS)
    table = table_of(random, 1.5 * normal - 1, lab=lab_value(normal))
    run = fedgrove.simulate(study_of({"lab": {"type": "number", "range": [0, 100_000]}}), table)
    assert run.summary.converged and run.summary.rounds == 8
    assert error_of(run, table, 1.5 * normal - 1) < 0.06


def test_a_unit_scale_number_is_found_in_a_vast_range_about_zero():
    random = np.random.default_rng(0)
    normal = random.normal(size=ROWS)
    table = table_of(random, 1.5 * normal - 1, lab=normal)
    run = fedgrove.simulate(study_of({"lab": {"type": "number", "range": [-1e6, 1e6]}}), table)
    assert run.summary.rounds == 8
    assert error_of(run, table, 1.5 * normal - 1) < 0.06


def test_a_site_whose_outcome_is_coded_backwards_is_warned_and_no_other(symptoms, tmp_path):
    study, table = symptoms
    fedgrove.simulate(
        study, table.assign(ill=abs(table.ill - (table.site == "d"))), tmp_path / "run"
    )
    reports = {
        site: (tmp_path / f"run/sites/{site}/report.html").read_text("utf-8") for site in "abcd"
    }
    assert [site for site in reports if "wrong way round" in reports[site]] == ["d"]


def test_without_ids_people_with_the_same_features_do_not_share_a_fold(symptoms):
    study, table = symptoms
    run = fedgrove.simulate(study, table)
    assert run.summary.auc == pytest.approx(0.73, abs=0.04)


def test_without_ids_one_more_row_moves_no_other_to_another_fold(symptoms):
    study, table = symptoms
    fewer, every = (
        np.sort(read_rows(part, study).each_alone(study, "a").split_keys)
        for part in (table[1:].sample(frac=1, random_state=0), table)
    )
    assert len(np.setdiff1d(every, fewer)) == 1
    assert len(np.intersect1d(every, fewer)) == ROWS - 1


def test_without_ids_a_group_still_shares_a_fold(symptoms):
    study, table = symptoms
    study = study_of(study.features, columns={"site": "site", "group": "home"})
    directories = [f"h{row % 7}" if row < 700 else None for row in range(ROWS)]
    keys = read_rows(table.assign(home=directories), study).each_alone(study, "a").split_keys
    assert (len(set(keys[:700])), len(set(keys[700:]))) == (7, ROWS - 700)


@pytest.mark.parametrize("noise", [True, False])
def test_a_study_without_outcomes_is_refused(symptoms, tmp_path, noise):
    study, table = symptoms
    study = study_of(study.features, privacy={"noise": noise})
    with pytest.raises(fedgrove.UserError, match="nothing to learn from"):
        fedgrove.simulate(study, table.assign(ill=np.nan), tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("noise", [True, False])
def test_an_outcome_that_no_site_records_is_flagged(symptoms, tmp_path, noise):
    study, table = symptoms
    study = study_of(study.features, ("ill", "died"), privacy={"noise": noise})
    run = fedgrove.simulate(study, table.assign(died=np.nan), tmp_path / "run")
    assert run.summary.unfitted == ("died",)
    report = (tmp_path / "run/sites/a/report.html").read_text(encoding="utf-8")
    assert "too few records to fit died." in report


def test_a_number_that_never_varied_does_not_decide_a_new_patients_risk(symptoms):
    study, table = symptoms
    study = study_of(study.features | {"dose": {"type": "number", "range": [0, 100]}})
    model = fedgrove.simulate(study, table.assign(dose=0)).models["a"]
    usual, other = (model.predict(table.assign(dose=dose))["ill"] for dose in (0, 2))
    assert np.abs(other - usual).max() < 0.1


def test_a_study_in_which_nothing_varies_is_refused_in_plain_words(symptoms):
    study = study_of({"dose": {"type": "number", "range": [0, 100]}}, privacy={"noise": False})
    with pytest.raises(fedgrove.UserError, match="No variable of odd varies"):
        fedgrove.simulate(study, symptoms[1].assign(dose=0))
