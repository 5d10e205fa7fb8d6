"""Synthetic patients in the OMOP CDM 5.4, and a study of them. The concept ids are made up."""

import tomllib
from functools import cache

import numpy as np
import pandas as pd

from fedgrove_shared.study.definition import Study

STUDY_TEXT = """
name = "after-stroke"

[columns]
id = "id"

[features]
age = { type = "number", range = [0, 110] }
sex = { type = "category", levels = ["female", "male"] }
diabetes = { type = "binary" }
statin = { type = "binary" }
stent = { type = "binary" }
sbp = { type = "number", range = [50, 300] }

[inputs]
admitted = { type = "date" }

[outcomes]
bleed = { type = "binary" }
relapse = { type = "survival", time = "t", event = "relapsed", competing = "cut", horizons = [10] }
death = { type = "survival", time = "death_day", event = "died", horizons = [10, 20] }

[omop]
index = { type = "condition", concepts = [100] }
prior_observation = 10

[omop.features]
age = { type = "age" }
sex = { type = "sex" }
admitted = { type = "index_date" }
diabetes = { type = "condition", concepts = [200] }
statin = { type = "drug", concepts = [300, 310], window = [-12, -2] }
stent = { type = "procedure", concepts = [400], descendants = false }
sbp = { type = "measurement", concepts = [500], unit = 8876, window = [-7, 0] }

[omop.outcomes]
bleed = { type = "condition", concepts = [600], within = 12 }
relapse = { type = "condition", concepts = [100], within = 15 }
death = { type = "death" }
"""
STUDY = Study.model_validate(tomllib.loads(STUDY_TEXT))
ATLAS_TEXT = """
name = "from-atlas"

[columns]
id = "id"

[features]
sbp_above = { type = "number", range = [50, 300] }
unitless = { type = "number", range = [50, 300] }
readings = { type = "number", range = [0, 50] }
doses = { type = "number", range = [0, 50] }
frail = { type = "binary" }
score = { type = "number", range = [0, 9] }
coded = { type = "binary" }
readmitted_before = { type = "binary" }

[outcomes]
fall = { type = "binary" }
readmission = { type = "survival", time = "back_day", event = "back", horizons = [10] }

[omop]
index = { type = "cohort", cohort = "stroke" }
prior_observation = 10

[omop.features]
unitless = { type = "measurement", concepts = [500], unit = 0, window = [-7, 0], operators = [
  "=", "<", ">"] }
sbp_above = { type = "measurement", concepts = [500], unit = 8876, window = [-7, 0], operators = [
  ">"] }
readings = { type = "measurement", concepts = [500], count = true, window = [-7, 0] }
doses = { type = "drug", concepts = [300], count = true, window = [-30, -1] }
frail = { type = "observation", concepts = [700], window = [-20, 0] }
score = { type = "observation", concepts = [700], unit = 0, window = [-20, 0] }
coded = { type = "condition", concepts = [250], source = true }
readmitted_before = { type = "cohort", cohort = "readmitted" }

[omop.outcomes]
fall = { type = "observation", concepts = [700], values = [4188539], within = 3 }
readmission = { type = "cohort", cohort = "readmitted", within = 20 }
"""
ATLAS_STUDY = Study.model_validate(tomllib.loads(ATLAS_TEXT))
COHORT_IDS = {"stroke": 1781, "readmitted": 12}
EQUALS, BELOW, ABOVE = 4172703, 4171756, 4172704
YES, NO = 4188539, 4188540
CHILDREN = {100: [101, 102], 200: [201], 300: [301], 310: [], 400: [401], 500: [501], 600: [601]}
CHILDREN |= {700: [701], 800: [201], 900: [301]}
CONCEPTS = pd.DataFrame(
    [
        *((concept, "Condition", "S") for concept in (100, 101, 102, 200, 201, 600, 601)),
        *((concept, "Drug", "S") for concept in (300, 301, 310)),
        *((concept, "Procedure", "S") for concept in (400, 401)),
        *((concept, "Measurement", "S") for concept in (500, 501)),
        *((concept, "Observation", "S") for concept in (700, 701, 800)),
        (250, "Condition", None),
        (900, "Drug", "C"),
    ],
    columns=["concept_id", "domain_id", "standard_concept"],
).assign(concept_name=lambda table: "Made-up " + table.concept_id.astype(str))
ANCESTRY = pd.DataFrame(
    [(parent, child) for parent, children in CHILDREN.items() for child in (parent, *children)],
    columns=["ancestor_concept_id", "descendant_concept_id"],
)
START = pd.Timestamp("2020-02-01")
DOMAINS = {
    "condition_occurrence": ("condition", "condition_start_date"),
    "drug_exposure": ("drug", "drug_exposure_start_date"),
    "procedure_occurrence": ("procedure", "procedure_date"),
    "measurement": ("measurement", "measurement_date"),
    "observation": ("observation", "observation_date"),
}


def dates(days):
    return START + pd.to_timedelta(days, unit="D")


def records(table, people, concepts, days, **others):
    domain, date = DOMAINS[table]
    return pd.DataFrame(
        {
            f"{table}_id": np.arange(len(people)),
            "person_id": people,
            f"{domain}_concept_id": concepts,
            date: dates(days),
            **others,
        }
    )


def periods(people, starts, ends):
    return pd.DataFrame(
        {
            "person_id": people,
            "observation_period_start_date": dates(starts),
            "observation_period_end_date": dates(ends),
        }
    )


def random_tables(count=250, seed=0):
    """All within a few weeks, birthdays too, so that many records fall on the edge of a window."""
    random, people = np.random.default_rng(seed), np.arange(1, count + 1)

    def some(table, each, concepts, **others):
        size = each * count
        drawn = {name: random.choice(values, size) for name, values in others.items()}
        drawn |= {name: pd.array(drawn[name], "Int64") for name in drawn if name.endswith("_id")}
        who, what = random.choice(people, size), random.choice(concepts, size)
        return records(table, who, what, random.integers(0, 60, size), **drawn)

    def timed(table, each, concepts, **others):
        results = some(table, each, concepts, hours=[np.nan, 8, 20], **others)
        hours = pd.to_timedelta(results.pop("hours"), unit="h")
        return results.assign(**{f"{table}_datetime": results[f"{table}_date"] + hours})

    entries = dates(random.integers(0, 60, 5 * count))
    ends, dead = random.integers(15, 50, count), random.choice(people, count // 3, replace=False)
    return {
        "person": pd.DataFrame(
            {
                "person_id": people,
                "gender_concept_id": random.choice([8507, 8532, 8532, 0], count),
                "year_of_birth": random.integers(1930, 2000, count),
                "month_of_birth": pd.array(random.choice([2, 3, None], count), "Int64"),
                "day_of_birth": pd.array(random.choice([1, 10, 20, None], count), "Int64"),
            }
        ),
        "observation_period": pd.concat(
            [
                periods(people, random.integers(-15, 5, count), ends),
                periods(people, ends + 4, ends + 30),
            ]
        ),
        "death": pd.DataFrame(
            {"person_id": dead, "death_date": dates(random.integers(10, 50, len(dead)))}
        ),
        "condition_occurrence": some(
            "condition_occurrence",
            9,
            [100, 101, 102, 201, 600, 601, 9],
            condition_source_concept_id=[None, 0, 0, 250],
        ),
        "drug_exposure": some("drug_exposure", 4, [300, 301, 310, 9]),
        "procedure_occurrence": some("procedure_occurrence", 3, [400, 401]),
        "measurement": timed(
            "measurement",
            30,
            [500, 501, 999],
            unit_concept_id=[8876, 8876, 8876, 44777602, 0, None],
            operator_concept_id=[None, None, 0, EQUALS, BELOW, ABOVE],
            value_as_number=[np.nan, *np.arange(100, 180, 12.125)],
        ),
        "observation": timed(
            "observation",
            8,
            [700, 701, 9],
            unit_concept_id=[None, 0],
            value_as_concept_id=[None, YES, YES, NO],
            value_as_number=[np.nan, 1, 2, 3],
        ).assign(
            value_as_number=lambda table: table.value_as_number[table.value_as_concept_id.notna()],
            value_as_string=None,
            value_source_value=None,
        ),
        "cohort": pd.DataFrame(
            {
                "cohort_definition_id": random.choice([*COHORT_IDS.values(), 5], len(entries)),
                "subject_id": random.choice(people, len(entries)),
                "cohort_start_date": entries,
                "cohort_end_date": entries,
            }
        ),
        "concept": CONCEPTS,
        "concept_ancestor": ANCESTRY,
    }


def _entry_by_hand(own, starts):
    """The entry rules that a person meets, and if that is all four, their index date and period."""
    spans = [
        (date, start, end)
        for date in sorted(starts)
        for _, start, end in own["observation_period"].itertuples(index=False)
        if start <= date <= end
    ]
    long_enough = [(date, end) for date, start, end in spans if (date - start).days >= 10]
    alive = bool(long_enough) and not (own["death"].death_date < long_enough[0][0]).any()
    met = [len(starts) > 0, bool(spans), bool(long_enough), alive]
    return met, long_enough[0] if alive else None


def _strokes(own):
    conditions = own["condition_occurrence"]
    return conditions.condition_start_date[conditions.condition_concept_id // 100 == 1]


def atlas_entries(own, cohort=COHORT_IDS["stroke"]):
    return own["cohort"].cohort_start_date[own["cohort"].cohort_definition_id == cohort]


def _one_by_hand(person, own, index_dates):
    _, entry = _entry_by_hand(own, index_dates(own))
    if entry is None:
        return None
    index, period_end = entry

    @cache
    def with_days(table):
        _, date = DOMAINS[table]
        return own[table].assign(day=(own[table][date] - index).dt.days)

    def between(table, concepts, first, last):
        domain, _ = DOMAINS[table]
        dated = with_days(table)
        days = dated.day.to_numpy()
        is_wanted = np.isin(dated[f"{domain}_concept_id"].to_numpy(), concepts)
        return dated[is_wanted & (first <= days) & (days <= last)]

    def latest(table, results):
        order = ["day", f"{table}_datetime", f"{table}_id"]
        numbered = results.dropna(subset="value_as_number")
        return numbered.sort_values(order, na_position="first").tail(1)

    def only(cells):
        return cells.iloc[0] if len(cells) else None

    deaths = [(date - index).days for date in own["death"].death_date]
    died = bool(deaths)
    last = deaths[0] if died else (period_end - index).days
    assert last - (period_end - index).days <= 60

    def first_later(days, within):
        return min([day for day in days if 0 < day <= min(last, within)], default=None)

    def conditions(concepts):
        return between("condition_occurrence", concepts, -np.inf, np.inf).day

    def binary(day, within):
        return int(bool(day)) if died or last >= within else None

    measured = between("measurement", [500, 501], -7, 0)
    pressure = latest("measurement", measured[measured.unit_concept_id == 8876])
    unitless = latest("measurement", measured[measured.unit_concept_id.fillna(0) == 0])
    operator = pressure.operator_concept_id.fillna(0)
    observed = between("observation", [700, 701], -20, 0)
    affirmed = observed[~observed.value_as_concept_id.isin([NO])]
    diagnoses = own["condition_occurrence"]
    coded = diagnoses[diagnoses.condition_source_concept_id == 250]
    asked = between("observation", [700, 701], 1, 15)
    falls = asked.day[asked.value_as_concept_id == YES]
    readmissions = (atlas_entries(own, COHORT_IDS["readmitted"]) - index).dt.days
    month = 7 if pd.isna(person.month_of_birth) else person.month_of_birth
    day = 1 if pd.isna(person.day_of_birth) else person.day_of_birth
    relapse = first_later(conditions([100, 101, 102]), 15)
    readmission = first_later(readmissions, 20)
    return {
        "id": person.person_id,
        "age": index.year - person.year_of_birth - ((index.month, index.day) < (month, day)),
        "sex": {8507: "male", 8532: "female"}.get(person.gender_concept_id),
        "admitted": index,
        "diabetes": (conditions([200, 201]) <= 0).any(),
        "statin": len(between("drug_exposure", [300, 301, 310], -12, -2)) > 0,
        "stent": len(between("procedure_occurrence", [400], -np.inf, 0)) > 0,
        "sbp": only(pressure.value_as_number[operator.isin([0, EQUALS])]),
        "bleed": binary(first_later(conditions([600, 601]), 12), 12),
        "t": relapse or min(last, 15),
        "relapsed": bool(relapse),
        "cut": died and last <= 15 and not relapse,
        "death_day": last,
        "died": died,
        "sbp_above": only(pressure.value_as_number[operator == ABOVE]),
        "unitless": only(unitless.value_as_number),
        "readings": len(measured),
        "doses": len(between("drug_exposure", [300, 301], -30, -1)),
        "frail": len(affirmed) > 0,
        "score": only(latest("observation", observed).value_as_number),
        "coded": (coded.condition_start_date <= index).any(),
        "readmitted_before": (readmissions <= 0).any(),
        "fall": binary(first_later(falls, 3), 3),
        "back_day": readmission or min(last, 20),
        "back": bool(readmission),
    }


def _each_person(tables):
    named = {name: table for name, table in tables.items() if "person_id" in table}
    named["cohort"] = tables["cohort"].rename(columns={"subject_id": "person_id"})
    for person in tables["person"].itertuples():
        yield person, {name: it[it.person_id == person.person_id] for name, it in named.items()}


def by_hand(tables, index_dates=_strokes):
    """Both studies' columns, from pandas working through the patients one by one."""
    rows = (_one_by_hand(person, own, index_dates) for person, own in _each_person(tables))
    return pd.DataFrame([row for row in rows if row])


def attrition_by_hand(tables):
    """All the people, and then those who are left after each entry rule."""
    met = [_entry_by_hand(own, _strokes(own))[0] for _, own in _each_person(tables)]
    return [len(met), *np.sum(met, axis=0).tolist()]
