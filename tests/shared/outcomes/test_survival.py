"""Survival risks against a known truth, and the life table against statsmodels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from statsmodels.duration.survfunc import CumIncidenceRight

import fedgrove
from cohorts import sites_of
from fedgrove import UserError
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.tally import Scale, Scored
from outcome_studies import people, predicted, study_of, trained

CENSORING = {
    "none": lambda table, random: np.full(len(table), 200),
    "everyone, evenly": lambda table, random: random.uniform(0, 115, len(table)),
    "most, on one day": lambda table, random: np.where(random.random(len(table)) < 0.7, 80, 200),
    "one site": lambda table, random: np.where(table.site == "a", 30, 200),
}


def outcome(horizons, competing=None):
    keys = {"time": "days", "event": "ill", "competing": competing, "horizons": horizons}
    return {"type": "survival", **keys}


def cohort(censoring, death_rate=0.0, rows=9000):
    """A falling hazard, and each row's true risk by days 0 to 100. Death strikes the low-risk."""
    random = np.random.default_rng(1)
    table = people(rows, random)
    rate, deaths = 0.25 * np.exp(0.8 * table.x + 0.5 * table.z), death_rate * np.exp(-table.x / 2)
    ill = 100 * (random.exponential(size=rows) / rate) ** (1 / 0.7)
    died = random.exponential(size=rows) / (deaths + 1e-12)
    table["days"] = np.min([ill, died, CENSORING[censoring](table, random)], axis=0)
    table["ill"], table["died"] = table.days == ill, table.days == died
    days = np.arange(101)
    falls = -np.diff(np.exp(-np.outer(rate, (days / 100) ** 0.7)))
    truth = (falls * np.exp(-np.outer(deaths, days[1:] - 0.5))).cumsum(axis=1)
    return table, np.insert(truth, 0, 0, axis=1)


@pytest.mark.parametrize("censoring", CENSORING)
def test_censoring_before_the_only_horizon_biases_neither_the_risk_nor_its_curve(censoring):
    table, truth = cohort(censoring)
    _, models = trained(study_of(outcome([100])), table)
    risks = predicted(models, table)[:, 0]
    for own in table.groupby("site").indices.values():
        assert risks[own].mean() == pytest.approx(truth[own, 100].mean(), rel=0.07)
    assert np.abs(risks - truth[:, 100]).mean() < 0.025
    curve = models["b"].curve(
        table.loc[table.site == "b", ["x", "z"]].to_numpy(float), "y", [0, 10, 35, 75]
    )
    uncensored = cohort("none")[0].query("site == 'b'")
    expected = [(uncensored.days <= day).mean() for day in curve]
    assert np.mean([*curve.values()], axis=1) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("noise", [False, True])
def test_a_competing_event_is_not_counted_as_censoring(noise):
    table, truth = cohort("everyone, evenly", death_rate=0.012)
    _, models = trained(study_of(outcome([10, 50, 100], "died"), noise), table)
    expected = truth[:, [10, 50, 100]].mean(axis=0)
    assert predicted(models, table).mean(axis=0) == pytest.approx(expected, rel=0.07)
    assert cohort("none")[1][:, 100].mean() > 1.25 * expected[-1]


def stopping_early(stop, seed):
    """Site a stops on this day, the hazard is steady, and each row's true risk is by day 400."""
    random = np.random.default_rng(seed)
    table = people(7500, random)
    rate = 0.25 / 400 * np.exp(0.6 * table.x - 0.4 * table.z)
    ill = random.exponential(1 / rate)
    table["days"] = np.minimum(ill, np.where(table.site == "a", stop, 900))
    table["ill"] = table.days == ill
    return table, 1 - np.exp(-400 * rate)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("method", ["joint", "cox"])
@pytest.mark.parametrize("stop", [25, 95, 260])
def test_a_site_that_stops_early_gets_the_others_level(stop, method, noise):
    table, truth = stopping_early(stop, stop)
    _, models = trained(study_of(outcome([20, 400]), noise).with_method(method), table)
    here = table.site == "a"
    assert predicted(models, table)[here, 1].mean() == pytest.approx(truth[here].mean(), rel=0.15)


def test_a_newcomer_that_stops_early_gets_the_others_level_and_a_caution():
    table, truth = stopping_early(95, 0)
    here = table.site == "a"
    study = study_of(outcome([20, 400]))
    model = fedgrove.adapt(fedgrove.simulate(study, table[~here]), table[here].drop(columns="site"))
    assert model.predict(table[here]).y_400.mean() == pytest.approx(truth[here].mean(), rel=0.15)
    (caution,) = study.outcomes["y"].cautions(table.loc[here, ["days", "ill"]].to_numpy(float))
    assert "beyond days = 95" in caution and "by days = 400 rests on the other sites" in caution


@pytest.mark.parametrize("noise", [False, True])
def test_a_horizon_after_all_follow_up_is_blank(noise):
    table, truth = stopping_early(900, 0)
    _, models = trained(study_of(outcome([400, 1000, 2000]), noise), table)
    risks = predicted(models, table)
    assert risks[:, 0].mean() == pytest.approx(truth.mean(), rel=0.07)
    assert np.isfinite(risks[:, 1]).all() and np.isnan(risks[:, 2]).all()
    assert "2000 is left blank" in models["a"].notes[0] and "after 1000" in models["a"].notes[0]


def test_a_site_keeps_a_horizon_that_it_reached_though_noise_hid_it():
    family = study_of(outcome([10, 20])).outcomes["y"]
    shared = family.restricted(np.tile(np.arange(1, 11) / 10, (1, 2, 1)), np.array([True, False]))
    assert family.blank_horizons(shared) == (20,)
    for days, blank in ((9, (20,)), (25, ())):
        rows = Scored(np.tile([days, 0.0], (30, 1)), np.full((30, 2), -3.0), np.ones(30))
        assert family.blank_horizons(family.nuisance(np.zeros(2), shared, rows)) == blank


def test_someone_censored_inside_an_interval_counts_for_the_share_that_they_were_followed():
    family = study_of(outcome([10, 20], "died")).outcomes["y"]
    rows = np.array([[3, 0, 0], [12.5, 0, 0], [3, 1, 0], [3, 0, 1], [25, 0, 0.0]])
    sizes = [[0.3, 0, 0.3], [1, 0.25, 1], [1, 0, 0], [1, 0, 1], [1, 1, 1]]
    np.testing.assert_allclose(family.label_sizes(rows), sizes)


def test_with_tied_times_the_life_table_is_aalen_and_johansens():
    random = np.random.default_rng(0)
    time, status = random.integers(1, 15, 400).astype(float), random.integers(0, 3, 400)
    cells, amounts = life_table.tally(time, status, np.arange(11.0))
    table = np.bincount(cells.ravel(), amounts.ravel(), 33).reshape(3, 11)
    expected = np.array(CumIncidenceRight(time, status).cinc)[:, :10]
    np.testing.assert_allclose(life_table.incidence(life_table.hazards(table)), expected)


def test_labels_at_zero_times_ties_and_blanks():
    family, nan = study_of(outcome([10, 20], "died")).outcomes["y"], np.nan
    cases = [
        ([0, 1, 0], [1, nan, nan]),
        ([0, 0, 0], [nan, nan, nan]),
        ([10, 1, 0], [1, nan, nan]),
        ([10, 0, 0], [0, nan, 0]),
        ([3, nan, 1], [0, nan, 1]),
        ([15, 0, nan], [0, 0, 0]),
        ([25, 1, 0], [0, 0, 0]),
        ([25, nan, 0], [nan, nan, nan]),
    ]
    values, expected = np.array(cases).swapaxes(0, 1)
    np.testing.assert_array_equal(family.task_labels(values), expected)


@given(st.integers(0, 10**6), st.integers(1, 9), st.booleans(), st.sampled_from([0, 1, 400]))
def test_risks_never_fall_whatever_the_sums_and_the_rows(seed, horizons, competing, noise):
    random = np.random.default_rng(seed)
    ends = np.unique(random.integers(1, 40, horizons)).tolist()
    family = study_of(outcome(ends, "died" if competing else None)).outcomes["y"]
    tasks, rows = len(family.tasks("y")), random.integers(0, 60)
    status = random.integers(0, 2 + competing, rows)
    values = np.column_stack([random.integers(0, 30, rows), status == 1, status == 2])
    scored = Scored(1.0 * values[:, : 2 + competing], np.zeros((rows, tasks)), np.ones(rows))
    scale = Scale(*random.random((3, tasks)))
    cells, amounts = family.pooled_tally(scored, scale)
    sums = random.normal(0, noise**0.5, family.pooled_sums.size)
    sums += np.bincount(cells.ravel(), amounts.ravel(), len(sums))
    pooled, linear = (
        family.pooled(sums, noise, scale, np.zeros(tasks)),
        random.normal(0, 9, (9, tasks)),
    )
    for own in (None, scored):
        nuisance = family.nuisance(np.zeros(tasks), pooled, own)
        curve = family.curve(linear, nuisance, ())
        assert (np.diff([*curve.values(), np.ones(9)], axis=0) >= -1e-12).all()
        assert not curve[0].any()
        at_horizons = np.transpose([curve[end] for end in ends])
        np.testing.assert_array_equal(family.predictions(linear, nuisance), at_horizons)


def test_two_endings_for_one_person_are_refused_by_column_and_row():
    table, _ = cohort("none", rows=30)
    table.loc[4, ["ill", "died"]] = True
    with pytest.raises(UserError, match=r"(?s)died.*records an event, as ill does"):
        sites_of(table, study_of(outcome([50], "died")))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [(outcome([5, 5]), "rise"), (outcome([0]), "above zero"), (outcome([5], "ill"), "column each")],
)
def test_keys_that_disagree_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        study_of(keys)
