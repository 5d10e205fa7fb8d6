"""`forecast`, beside what noise costs on the real rows."""

import pandas as pd
import pytest

import fedgrove
from cohorts import small_study, small_table
from consortium import fedgrove as command
from consortium import write_study
from explored_people import as_site_table, every_outcome, people
from fedgrove_shared.study.definition import Study

TABLE = small_table((500, 400, 400, 300), labelled=1)


def changed(study, **tables):
    return Study.model_validate(study.model_dump() | tables)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("described") / "run"
    fedgrove.describe(small_study(), TABLE, out)
    return out


def standard_errors(study, out, seed=0):
    fedgrove.simulate(study, TABLE, out, seed=seed)
    return pd.read_csv(out / "coordinator/coefficients.csv").query("term == 'age'").standard_error


@pytest.mark.parametrize("epsilon", [1, 4])
def test_intervals_widen_by_about_what_was_forecast(epsilon, folder, tmp_path):
    outcomes = {"ill": {"type": "binary"}}
    study = changed(small_study(method="logistic"), outcomes=outcomes, privacy={"epsilon": epsilon})
    found = fedgrove.forecast(folder, study, rehearsals=9).set_index("term").cost["age"]
    exact = standard_errors(changed(study, privacy={"noise": False}), tmp_path / "exact").item()
    noisy = pd.concat(standard_errors(study, tmp_path / str(seed), seed) for seed in range(9))
    assert found == pytest.approx(noisy.median() / exact, rel=0.2)
    assert (found > 1.5) == (epsilon == 1)


def test_less_budget_costs_more_accuracy(folder, tmp_path):
    write_study(changed(small_study(), privacy={"epsilon": 0.1}), tmp_path / "tight.toml")
    printed = command("forecast", folder, tmp_path / "tight.toml", "--rehearsals", 1)
    assert "joint at ε = 0.1 was rehearsed once" in printed
    usual, tight = (
        fedgrove.forecast(folder, study, rehearsals=2).cost.mean()
        for study in (None, fedgrove.load_study(tmp_path / "tight.toml"))
    )
    assert abs(usual) < 0.02 < tight


def test_every_type_of_outcome_is_rehearsed(tmp_path):
    study = every_outcome(environments={"north": ["leeds", "york"]}, report={"by_site": True})
    fedgrove.describe(study, as_site_table(people(2500)), tmp_path / "out")
    found = fedgrove.forecast(tmp_path / "out", rehearsals=1)
    assert list(found.outcome) == list(study.outcomes)
    assert found.cost.abs().max() < 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy": {"noise": False}}, "no noise to forecast"),
        ({"outcomes": {"other": {"type": "binary"}}}, "did not measure other"),
        ({"cohort": {"where": "age > 60"}}, "would be others"),
    ],
)
def test_what_cannot_be_rehearsed_is_refused(changes, message, folder):
    with pytest.raises(fedgrove.UserError, match=message):
        fedgrove.forecast(folder, changed(small_study(), **changes))
