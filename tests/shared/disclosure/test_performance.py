"""An exact validation over several sites, with its figures turned back into counts."""

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table, sites_of
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.stages.validate.subject import freeze
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene


def is_few(counts):
    return (np.asarray(counts) > 0.5) & (np.asarray(counts) < 9.5)


@pytest.fixture(scope="module")
def run():
    return fedgrove.simulate(mixed_study(noise=False), mixed_table((150,) * 4))


@pytest.fixture(scope="module")
def table():
    """Four people have the middle grade, and three relapse between days 30 and 180."""
    table = mixed_table((100,) * 4, labelled=1, seed=1)
    table.loc[table.index[table.grade == "2"][4:], "grade"] = "3"
    between = table.days.astype(int).between(31, 180) & (table.relapsed == "1")
    table.loc[table.index[between][3:], "days"] = "200"
    return table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("validated") / "out"


@pytest.fixture(scope="module")
def summary(run, table, folder):
    return fedgrove.validate(run, table, folder)


def test_a_decision_table_gives_no_small_count(summary, table):
    """Net benefit times n is TP − FP·odds. Its interval gives a second equation."""
    points = summary.net_benefit["ill"]
    assert len(points) >= 3
    assert points[0].treat_all == pytest.approx(
        1 - (table.ill == "0").mean() / (1 - points[0].threshold)
    )
    people, events = len(table), (table.ill == "1").sum()
    treated = [(events, people - events), (0, 0)]
    for point in points:
        odds = point.threshold / (1 - point.threshold)
        # The value is the mean of each person's worth, and its interval gives their mean square.
        variance = ((point.model.high - point.model.value) / Z) ** 2
        moments = people * np.array([point.model.value, people * variance + point.model.value**2])
        treated.append(np.linalg.solve([[1, -odds], [1, odds**2]], moments))
    treated = np.array(treated)
    np.testing.assert_allclose(treated, treated.round(), atol=1e-3)
    assert not is_few(np.abs(treated[:, None] - treated)).any()


def test_two_tasks_do_not_give_the_few_people_between_them(summary, table, folder):
    assert summary.net_benefit["grade>=2"]
    assert not summary.net_benefit["grade>=3"]
    assert not summary.calibration["grade>=3"]
    assert summary.performance["grade>=3"]["auc"]
    share = (table.grade == "3").mean()
    shown = pd.read_csv(folder / "report_files/accuracy_of_risks.csv")
    assert not np.isclose(shown["Brier score of one risk for all"], share * (1 - share)).any()


def test_two_horizons_do_not_give_the_few_events_between_them(summary):
    observed = [summary.performance[f"relapse_{day}"]["observed"] for day in (30, 180, 365)]
    assert [bool(risk) for risk in observed] == [False, True, True]


def test_each_point_of_calibration_has_ten_people_in_each_class(summary):
    """A point's interval gives its size, nearly."""
    points = summary.calibration["ill"]
    assert len(points) >= 3
    for point in points:
        risk = point.observed.value
        size = risk * (1 - risk) / point.observed.variance
        assert size * min(risk, 1 - risk) > 8


def test_coverage_does_not_count_the_few_who_lie_outside(run):
    table = mixed_table((15,) * 4, labelled=1, seed=2)
    exact = fedgrove.validate(run.models["a"], table).performance["score"]["coverage"]
    assert is_few(60 * (1 - exact.value))
    assert fedgrove.validate(run, table).performance["score"]["coverage"] is None


def test_the_sites_are_not_sent_the_day_on_which_one_person_left(run, table, tmp_path):
    model, requests = run.coordinator_model, []
    federation = convene(
        model.study,
        sites_of(table, model.study),
        tmp_path,
        on_round=lambda number, request: requests.append(request),
        workflow="validate",
        frozen=freeze(model, None),
    )
    workflow_of(federation.plan).run(federation)
    censored = (
        (table.relapsed == "0") & (table.died == "0") & (table.days.astype(int) < 365)
    ).sum()
    falls = -np.diff(requests[1].followed["relapse"])
    assert falls.sum() > 0.1
    assert 0 < np.count_nonzero(falls) <= censored / 10
