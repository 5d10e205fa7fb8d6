"""An exact validation over several sites, with its figures turned back into counts."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows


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


def test_a_decision_table_gives_no_small_count(run, summary, table):
    """A net benefit and its interval give the true and false positives, to within a person."""
    points = summary.net_benefit["ill"]
    assert len(points) >= 3
    values = read_rows(table, run.coordinator_model.stored.study).values
    north, south = (
        SiteModel.public(run.coordinator_model.stored, n).probabilities(values) for n in (0, 1)
    )
    risks = np.where(table.site < "c", north[:, 0], south[:, 0])
    classes = np.array([table.ill == "0", table.ill == "1"], int)
    thresholds = [0, *(point.threshold for point in points), 1]
    treated = np.array([classes @ (risks >= threshold) for threshold in thresholds])
    assert not is_few(np.abs(treated[:, None] - treated)).any()
    share = classes[1].mean()
    assert points[0].treat_all == pytest.approx(1 - (1 - share) / (1 - thresholds[1]), abs=0.004)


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


def numbers_in(folder):
    """Each decimal in the text of any file, and each number in a model's arrays."""
    for path in folder.rglob("*.*"):
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                for array in arrays.values():
                    yield from ((path.name, float(number)) for number in np.unique(array))
        else:
            for number in re.findall(r"\d+\.\d{6,}(?:e-?\d+)?", path.read_text("utf-8")):
                yield path.name, float(number)


@pytest.mark.parametrize("kind", ["simulate", "validate", "describe"])
def test_no_figure_gives_away_the_number_of_people_that_it_is_over(run, kind, tmp_path):
    """Four people lack all but the first outcome. Both counts are primes, so a share of either, or
    a ratio or a mean that is built on one, has that prime in its denominator."""
    table = mixed_table((113, 110, 110, 110), labelled=1, seed=3)
    table.loc[:3, ["grade", "score", "days", "relapsed", "died"]] = None
    table.loc[table.days.astype(float) < 365, "relapsed"] = "1"
    table.loc[table.relapsed == "1", "died"] = "0"
    first = run if kind == "validate" else run.coordinator_model.stored.study
    getattr(fedgrove, kind)(first, table, tmp_path / "out")
    numbers = list(numbers_in(tmp_path / "out/coordinator"))
    assert len(numbers) > 10
    hidden = (439,) if kind == "describe" else (443, 439)  # Table 1 shows everyone's number
    telling = set()
    for name, number in set(numbers):
        for people in hidden:
            fraction = Fraction(number * people).limit_denominator(500)
            is_whole = abs(fraction - Fraction(number * people)) < 1e-12 * abs(number)
            if is_whole and fraction.numerator % people:
                telling.add((name, number))
    assert telling == set()
