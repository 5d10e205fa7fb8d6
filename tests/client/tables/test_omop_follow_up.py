"""Loss to follow-up and late deaths in OMOP, against the simulated truth."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

from databases import sqlite_database
from fedgrove_client.tables.reader import TableError, read_rows
from fedgrove_shared.study.definition import Study
from omop_patients import ANCESTRY, CONCEPTS, dates, periods, records

PEOPLE = 4000
BINARY = {"type": "binary"}
SURVIVAL = {"type": "survival", "time": "t", "event": "happened", "horizons": [365]}
BLEED = {"type": "condition", "concepts": [600], "within": 365}
DEATH = {"type": "death", "within": 365}
NEVER = np.full(PEOPLE, np.inf)


def study_of(outcome, event, **more):
    index = {"type": "condition", "concepts": [100]}
    return Study(
        name="follow-up",
        features={"age": {"type": "number", "range": [0, 110]}},
        outcomes={"y": outcome},
        omop={"index": index, "features": {"age": {"type": "age"}}, "outcomes": {"y": event}},
        **more,
    )


def tables_of(period_ends, deaths=NEVER, bleeds=NEVER):
    """Everyone has their index record on day 0, and the first half were born in 1950."""
    people = np.arange(len(period_ends))
    dead = np.flatnonzero(np.isfinite(deaths))
    bled = np.flatnonzero(np.isfinite(bleeds))
    born = {"year_of_birth": np.where(people < len(people) / 2, 1950, 1990), "month_of_birth": 1}
    conditions = [
        records("condition_occurrence", people, 100, 0 * people),
        records("condition_occurrence", bled, 600, bleeds[bled]),
    ]
    return {
        "person": pd.DataFrame(
            {"person_id": people, "gender_concept_id": 0, "day_of_birth": 1, **born}
        ),
        "observation_period": periods(people, 0 * people, period_ends),
        "death": pd.DataFrame({"person_id": dead, "death_date": dates(deaths[dead])}),
        "condition_occurrence": pd.concat(conditions),
        "concept": CONCEPTS,
        "concept_ancestor": ANCESTRY,
    }


def waiting_times(mean, seed, longest=1500):
    days = np.ceil(np.random.default_rng(seed).exponential(mean, PEOPLE))
    return np.where(days > longest, np.inf, days)


def risk_by_a_year(rows):
    curve = SurvfuncRight(rows.outcomes[:, 0], rows.outcomes[:, 1])
    return 1 - curve.surv_prob[curve.surv_times <= 365][-1]


LOSS = waiting_times(600, seed=1).clip(max=1500)
EVENTS = waiting_times(1300, seed=2)
TRUE_RISK = (EVENTS <= 365).mean()


def test_loss_to_follow_up_does_not_inflate_a_binary_outcome(tmp_path, caplog):
    tables = tables_of(LOSS, bleeds=np.where(EVENTS <= LOSS, EVENTS, np.inf))
    labels = read_rows(
        sqlite_database(tmp_path).omop_file(tables), study_of(BINARY, BLEED)
    ).outcomes
    assert np.nanmean(labels) == pytest.approx(TRUE_RISK, abs=0.015)
    assert f"{(LOSS < 365).sum():,} of 4,000 people leave observation before day 365" in caplog.text


@pytest.mark.parametrize("event", [DEATH, BLEED], ids=["death", "a fatal bleed"])
def test_a_binary_outcome_that_loss_would_bias_is_refused_and_survival_is_right(tmp_path, event):
    seen = np.where(EVENTS <= LOSS, EVENTS, np.inf)
    source = sqlite_database(tmp_path).omop_file(tables_of(np.fmin(LOSS, EVENTS), seen, seen))
    risk = risk_by_a_year(read_rows(source, study_of(SURVIVAL, event)))
    assert risk == pytest.approx(TRUE_RISK, abs=0.015)
    with pytest.raises(TableError, match=f"gives {risk:.1%}") as caught:
        read_rows(source, study_of(BINARY, event))
    assert "Make it a survival outcome" in str(caught.value)
    assert len(read_rows(source, study_of(BINARY, event), outcomes="ignored")) == PEOPLE


def test_only_those_who_take_part_can_have_an_outcome_refused(tmp_path):
    young = np.arange(PEOPLE) >= PEOPLE / 2
    ends = np.where(young, LOSS, 1500)
    tables = tables_of(np.fmin(ends, EVENTS), np.where(ends >= EVENTS, EVENTS, np.inf))
    source = sqlite_database(tmp_path).omop_file(tables)
    with pytest.raises(TableError, match="Make it a survival outcome"):
        read_rows(source, study_of(BINARY, DEATH))
    rows = read_rows(source, study_of(BINARY, DEATH, cohort={"where": "age > 50"}))
    assert np.nanmean(rows.outcomes) == (EVENTS[~young] <= 365).mean()


def test_a_binary_outcome_that_no_one_is_followed_for_is_refused(tmp_path):
    source = sqlite_database(tmp_path).omop_file(tables_of(np.full(50, 100)))
    with pytest.raises(TableError, match=r"50 of 50 people leave .* Lower within"):
        read_rows(source, study_of(BINARY, BLEED))


def test_a_death_after_the_last_visit_is_counted_and_the_operator_told(tmp_path, caplog):
    gaps = np.random.default_rng(3).choice([0, 5, 200], PEOPLE)
    ends = (EVENTS - gaps).clip(0, 1500)
    source = sqlite_database(tmp_path).omop_file(tables_of(ends, EVENTS))
    assert read_rows(source, study_of(BINARY, DEATH)).outcomes.mean() == TRUE_RISK
    assert risk_by_a_year(read_rows(source, study_of(SURVIVAL, DEATH))) == pytest.approx(TRUE_RISK)
    late = ((ends < EVENTS) & (EVENTS <= 365)).sum()
    assert f"end of the observation period: {late}. Counted as deaths: {late}." in caplog.text


def test_late_deaths_are_counted_beside_real_loss(tmp_path):
    deaths = np.where(EVENTS <= LOSS, EVENTS, np.inf)
    tables = tables_of(np.fmin(LOSS, (deaths - 14).clip(0)), deaths)
    rows = read_rows(sqlite_database(tmp_path).omop_file(tables), study_of(SURVIVAL, DEATH))
    assert risk_by_a_year(rows) == pytest.approx(TRUE_RISK, abs=0.015)


def test_the_dead_are_not_followed_for_longer_than_the_living(tmp_path):
    """A register has every death, and people leave observation for other reasons."""
    source = sqlite_database(tmp_path).omop_file(tables_of(np.fmin(LOSS, EVENTS), EVENTS))
    with pytest.raises(TableError, match="deaths_until"):
        read_rows(source, study_of(SURVIVAL, DEATH))
    source.write_text(source.read_text() + "deaths_until = 2024-12-31")
    assert risk_by_a_year(read_rows(source, study_of(SURVIVAL, DEATH))) == pytest.approx(TRUE_RISK)
    assert read_rows(source, study_of(BINARY, DEATH)).outcomes.mean() == TRUE_RISK


@pytest.mark.parametrize(
    ("setting", "death_outcome"),
    [
        ('"observation"', [[70, 1], [10, 0], [10, 0], [10, 0], [200, 0]]),
        ("2020-05-11", [[70, 1], [71, 1], [100, 0], [100, 0], [200, 0]]),
    ],
)
def test_where_follow_up_ends_for_each_kind_of_outcome(database, setting, death_outcome):
    """The date is day 100."""
    deaths = np.array([70, 71, 101, np.inf, np.inf])
    tables = tables_of(np.array([10, 10, 10, 10, 200]), deaths, np.array([np.inf, 11, 10]))
    source = database.omop_file(tables, f"deaths_until = {setting}")
    assert read_rows(source, study_of(SURVIVAL, DEATH)).outcomes.tolist() == death_outcome
    bleeds = read_rows(source, study_of(SURVIVAL | {"competing": "died"}, BLEED)).outcomes
    assert bleeds.tolist() == [[70, 0, 1], [10, 0, 0], [10, 1, 0], [10, 0, 0], [200, 0, 0]]
