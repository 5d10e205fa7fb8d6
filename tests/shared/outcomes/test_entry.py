"""Delayed entry: the study key, and absolute risks against a known truth."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.stats import mannwhitneyu
from statsmodels.duration.survfunc import SurvfuncRight

import fedgrove
from cohorts import sites_of
from delayed_entry import (
    AGES,
    FEATURES,
    TRUTH,
    WHOLE_YEARS,
    Cohort,
    cut,
    risk_accuracy,
    risk_ratios,
    table_of,
)
from delayed_entry import study_of as cohort_study
from fedgrove import UserError
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Scale, Scored
from fedgrove_shared.workflows.train import EVALUATION, MODEL
from outcome_studies import people, study_of, trained

OUTCOME = {"type": "survival", "entry": "start", "time": "stop", "event": "ill", "horizons": [9]}


@pytest.mark.parametrize(
    ("start", "cause"),
    [(10, "not less than stop"), (12, "not less than stop"), (np.nan, "is blank"), (-1, "-1")],
)
def test_an_entry_that_contradicts_its_row_is_refused(start, cause):
    table = people(30, np.random.default_rng(0)).assign(start=1.0, stop=10.0, ill=0)
    table.loc[4, "start"] = start
    with pytest.raises(UserError, match=f"(?s)start.*{cause}"):
        sites_of(table, study_of(OUTCOME))


def test_an_entry_of_one_is_not_read_as_a_competing_event():
    family = study_of(OUTCOME).outcomes["y"]
    assert family.follow_up(np.array([[5.0, 0, 1]]))[1].tolist() == [0]


def test_entry_needs_a_column_of_its_own():
    with pytest.raises(ValidationError, match="column of its own"):
        study_of(OUTCOME | {"entry": "stop"})


def risks_and_truth(cohort, table, models):
    """Each row's, by its site's model, from the time at which that model starts counting."""
    family = next(iter(models.values())).study.outcomes["y"]
    risks, truths = [], []
    for site, rows in table.groupby("site"):
        start = family.start(models[site].nuisance["y"])
        risks.append(models[site].probabilities(rows[FEATURES].to_numpy(float)))
        truths.append(cohort.risks(rows, start, np.array(cohort.horizons, float)))
    return np.vstack(risks), np.vstack(truths), start


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("method", ["cox", "joint"])
@pytest.mark.parametrize(
    "cohort",
    [Cohort(9000, 3, age_scale=True), Cohort(9000, 3, shape=0.6, switching=False, competing=0.7)],
    ids=["age as time", "competing"],
)
def test_risks_are_those_of_someone_whose_features_stay_as_they_are(cohort, method, noise):
    table = table_of(cohort, 0)
    results, models = trained(cohort_study(cohort, method, noise), table)
    risks, truth, start = risks_and_truth(cohort, table, models)
    # People enter from the age of 50, and a cell of time is 3.25 years wide.
    assert start == (pytest.approx(50, abs=6.5 if noise else 3.25) if cohort.age_scale else 0)
    np.testing.assert_allclose(risks.mean(axis=0), truth.mean(axis=0), rtol=0.12)
    for rows in table.groupby("treated").indices.values():
        assert risks[rows, -1].mean() == pytest.approx(truth[rows, -1].mean(), rel=0.1)
    assert np.abs(risks - truth).mean() < 0.035
    (performance,) = results[EVALUATION].tasks
    assert performance.records == pytest.approx(cohort.people, rel=0.02)
    ratio = performance.horizons[-1].figures["observed_expected"]
    assert ratio.value == pytest.approx(1, abs=3 * ratio.variance**0.5 if noise else 0.03)
    assert performance.figures["brier"] is None and performance.figures["slope"] is None


@pytest.mark.parametrize("method", ["cox", "joint"])
def test_cutting_follow_up_changes_neither_the_risks_nor_their_measures(method):
    cohort = Cohort(1500, 3, switching=False, competing=0.5)
    table = table_of(cohort, 1)
    pieces = cut(cut(table, (table.start + table.stop) / 2), 365)
    study = cohort_study(cohort, method, group=True)
    (whole, whole_models), (split, split_models) = (trained(study, t) for t in (table, pieces))
    risks = [risks_and_truth(cohort, table, models)[0] for models in (whole_models, split_models)]
    np.testing.assert_allclose(*risks, atol=0.01)
    before, after = (results[EVALUATION].tasks[0] for results in (whole, split))
    assert (after.records, after.events) == pytest.approx((before.records, before.events))
    assert after.score.value == pytest.approx(before.score.value, abs=1e-3)
    assert after.plots.incidence.risks[-1].value == pytest.approx(
        before.plots.incidence.risks[-1].value
    )


def test_c_and_the_observed_curve_are_those_of_the_risk_sets():
    cohort = Cohort(3000, 3)
    table = table_of(cohort, 2)
    results, _ = trained(cohort_study(cohort), table)
    (performance,) = results[EVALUATION].tasks
    curve = SurvfuncRight(table.stop, table.ill, entry=table.start + 1e-6)
    for horizon in performance.horizons:
        surviving = curve.surv_prob[curve.surv_times <= horizon.measure.time][-1]
        assert horizon.figures["observed"].value == pytest.approx(1 - surviving, abs=0.002)
    score = table[["x", "z", "treated"]].to_numpy() @ TRUTH.to_numpy()
    start, stop = table.start.to_numpy(), table.stop.to_numpy()
    cases = np.flatnonzero((table.ill == 1) & (stop <= 730))
    others = (start < stop[cases, None]) & (stop[cases, None] < stop)
    concordance = (score[cases, None] > score)[others].mean()
    assert performance.score.value == pytest.approx(concordance, abs=0.005)


def test_a_persons_rows_add_up_unless_they_overlap_or_follow_an_event():
    rows = [
        (0, 0, 4, 0, 1),
        (0, 4, 9, 1, 1),
        (0, 9, 12, 1, 0),
        (1, 0, 5, 0, 0.5),
        (1, 0, 7, 1, 0.5),
        (2, 6, 8, 0, 1),
        (2, 1, 3, 0, 1),
        (2, 0, 0, 0, 0),
    ]
    people, entry, time, status, weights = np.array(rows).T
    spells, people = Spells(entry, time, status.astype(int)), people.astype(int)
    np.testing.assert_array_equal(spells.weights(people), weights)
    assert np.flatnonzero(spells.earliest(people)).tolist() == [0, 3, 6]
    assert spells.sum_before(time - entry, people).tolist() == [0, 4, 9, 0, 5, 2, 0, 0]


def test_describe_counts_each_person_once_as_they_began(tmp_path):
    cohort = Cohort(600, 3)
    table, study = table_of(cohort, 3), cohort_study(cohort)
    first, last = table.groupby("person").first(), table.groupby("person").last()
    people = first.assign(stop=last.stop, ill=last.ill).reset_index()
    assert len(table) > 1.2 * len(people)
    for name, rows in {"rows": table, "people": people}.items():
        fedgrove.describe(study, rows, tmp_path / name)
    tables = (
        pd.read_csv(tmp_path / name / "coordinator/table1.csv") for name in ("rows", "people")
    )
    pd.testing.assert_frame_equal(*tables)


def test_an_exact_curve_never_steps_by_a_few_events():
    cohort = Cohort(500, 3)
    table = table_of(cohort, 4)
    (performance,) = trained(cohort_study(cohort), table)[0][EVALUATION].tasks
    steps = np.diff(
        [table.ill[table.stop <= time].sum() for time in performance.plots.incidence.times]
    )
    assert len(steps) > 4 and ((steps == 0) | (steps >= 10)).all()


def test_horizons_that_are_counted_from_entry_are_refused():
    table = table_of(Cohort(200, 2, age_scale=True), 0)
    table[["start", "stop"]] += 800
    with pytest.raises(UserError, match="No one enters before the last horizon, 730"):
        trained(cohort_study(Cohort()), table)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("method", ["cox", "joint"])
def test_events_that_are_tied_at_a_few_visits_give_the_product_limit_risks(method, noise):
    cohort = WHOLE_YEARS._replace(people=30_000)
    table = table_of(cohort, 0)
    results, models = trained(cohort_study(cohort, method, noise), table)
    _, shared, sites = risk_ratios(cohort, table, results, models)
    if noise:  # it moves the shared risks by about 0.015, so a second draw is averaged in
        again = trained(cohort_study(cohort, method, noise), table, seed=1)
        shared = (shared + risk_ratios(cohort, table, *again)[1]) / 2
    np.testing.assert_allclose([*shared[1:], *sites], 1, atol=0.04)
    # The first visit's hazard rests on a single cell, and so has the most noise.
    assert shared[0] == pytest.approx(1, abs=0.1 if noise else 0.04)

    (performance,) = results[EVALUATION].tasks
    last = performance.horizons[-1]
    curve = SurvfuncRight(table.stop, table.ill, entry=table.start + 1e-6)
    surviving = curve.surv_prob[curve.surv_times <= last.measure.time][-1]
    assert last.figures["observed"].value == pytest.approx(
        1 - surviving, abs=0.015 if noise else 0.002
    )
    assert last.figures["observed_expected"].value == pytest.approx(1, abs=0.04)
    risks = SiteModel.public(results[MODEL]).probabilities(table[FEATURES].to_numpy())
    won = pairs = 0
    for visit in curve.surv_times[curve.surv_times <= last.measure.time]:
        cases = (table.stop == visit) & (table.ill == 1)
        others = (table.start < visit) & (visit <= table.stop) & ~cases
        won += mannwhitneyu(risks[cases, -1], risks[others, -1]).statistic
        pairs += cases.sum() * others.sum()
    assert performance.score.value == pytest.approx(won / pairs, abs=0.015 if noise else 0.004)


@pytest.mark.parametrize("method", ["cox", "joint"])
def test_noise_does_not_move_the_start_to_the_first_horizon(method):
    figures = risk_accuracy(AGES._replace(people=1500), method, noise=True, studies=4)
    assert figures.start.between(42, 54).all()
    exact = risk_accuracy(AGES._replace(people=1500), method, noise=False, studies=4)
    assert (figures["shared, first"] / exact["shared, first"]).between(0.4, 2.5).all()
    assert (figures["sites, first"] / exact["sites, first"]).between(0.67, 1.5).all()


@pytest.mark.parametrize("few", [1, 4, 9])
@pytest.mark.parametrize("others", [0, 40])
def test_exact_multipliers_are_the_same_for_any_small_count(few, others):
    """The interval's events are in one cell, which has a few, and perhaps one that has many."""
    family = study_of(OUTCOME | {"horizons": [10, 20]}).outcomes["y"]
    scale = Scale(np.full(2, -8.0), np.ones(2), np.ones(2))

    def multipliers(count, time):
        values = np.tile([20.0, 0, 0], (500, 1))
        values[:count, :2] = time, 1
        values[count : count + others, :2] = 10, 1
        # They all stay at risk, so that the events alone differ.
        steady = np.tile([20.0, 0, 0], (500, 1))
        sums = [
            family.pooled_tally(Scored(rows, np.full((500, 2), -8.0), np.ones(500)), scale)
            for rows in (values, steady)
        ]
        with_events, without = (
            tally.total(family.pooled_sums.size).reshape(3, -1) for tally in sums
        )
        without[1] = with_events[1]
        return family.pooled(without.ravel(), 0, scale, np.zeros(2))

    np.testing.assert_allclose(multipliers(few, 3), multipliers(6, 7))
    assert not np.allclose(multipliers(few, 3), multipliers(15, 3))
