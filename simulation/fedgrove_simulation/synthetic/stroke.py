"""A synthetic stroke study: the five EQ-5D-3L answers at six months, across hospitals.

It has the size of the third International Stroke Trial and the kinds of variable that the low-rank
multi-task paper uses. Two hidden traits, disability and distress, drive all five answers. Each
answer also has a cause of its own, and regions and hospitals differ in case mix and in recovery.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

REGIONS = ("north", "south", "west")
STROKE_TYPES = ("lacunar", "posterior", "partial anterior", "total anterior")
NUMBERS = {
    "age": Number(type="number", range=(18, 105), label="Age", unit="years"),
    "nihss": Number(type="number", range=(0, 42), label="NIH Stroke Scale", unit="points"),
    "delay_hours": Number(type="number", range=(0, 6), label="Delay to treatment", unit="hours"),
    "systolic_bp": Number(type="number", range=(70, 260), label="Systolic pressure", unit="mmHg"),
    "glucose": Number(type="number", range=(2, 30), label="Blood glucose", unit="mmol/L"),
    "infarct_size": Number(type="number", range=(0, 4), label="Infarct size", unit="points"),
}
BINARIES = {
    "thrombolysis": "Thrombolysis",
    "atrial_fibrillation": "Atrial fibrillation",
    "previous_stroke": "Previous stroke",
    "lives_alone": "Living alone",
    "weak_leg": "Weak leg",
    "lifts_arms_day_7": "Lifting both arms on day 7",
    "walks_day_7": "Walking on day 7",
}
QUESTIONS = {
    "mobility": "Mobility",
    "self_care": "Self-care",
    "usual_activities": "Usual activities",
    "pain": "Pain",
    "anxiety": "Anxiety",
}
PROBLEMS = {1: "no problems", 2: "some problems", 3: "extreme problems"}
ANSWERS = {
    # Loadings on disability and distress, then the thresholds of "some" and "extreme" problems.
    "mobility": (1.0, 0.1, -0.3, 3.2),
    "self_care": (1.1, 0.1, 0.6, 2.8),
    "usual_activities": (0.9, 0.3, -0.6, 1.8),
    "pain": (0.3, 0.8, 0.1, 3.2),
    "anxiety": (0.2, 1.0, 0.2, 3.1),
}
FOLLOW_UP = {
    "health": {
        "type": "number",
        "range": [0, 100],
        "label": "Self-rated health",
        "unit": "points",
        "good": True,
    },
    "readmission": {
        "type": "survival",
        "time": "days",
        "event": "readmitted",
        "horizons": [90, 180, 365],
        "label": "Readmission",
        "unit": "days",
    },
}


def stroke_cohort(
    seed: int = 0, *, hospitals: int = 12, patients: int = 3035, follow_up: bool = False
) -> tuple[Study, pd.DataFrame]:
    """Return the study, and one table of all hospitals in which every row has its five outcomes.

    `follow_up` adds a number, self-rated health, and a time to an event, readmission.
    """
    random = np.random.default_rng(seed)
    names = [f"hospital-{number:0{len(str(hospitals))}}" for number in range(1, hospitals + 1)]
    shares = random.dirichlet(np.full(hospitals, 4.0))
    sizes = 1 + random.multinomial(patients - hospitals, shares)
    hospital = np.repeat(np.arange(hospitals), sizes)

    def local_effect(deviation: float) -> Floats:
        """Return what the region and the hospital add for each patient."""
        by_region = random.normal(0, deviation, len(REGIONS))[hospital % len(REGIONS)]
        return by_region + random.normal(0, deviation, hospitals)[hospital]

    table = _draw_patients(local_effect(0.2), random)
    table = table.assign(**_draw_answers(table, [local_effect(0.2) for _ in range(3)], random))
    table["glucose"] = table["glucose"].mask(random.random(patients) < 0.09)
    table.insert(0, "site", np.array(names)[hospital])
    table.insert(0, "id", [f"S{number:05}" for number in range(1, patients + 1)])
    outcomes: dict[str, object] = {
        name: {"type": "ordinal", "levels": [*PROBLEMS], "label": label, "labels": PROBLEMS}
        for name, label in QUESTIONS.items()
    }
    if follow_up:
        table = table.assign(**_draw_follow_up(table, random))
        outcomes = outcomes | FOLLOW_UP
    study = {
        "name": "synthetic-stroke",
        "columns": {"id": "id", "site": "site"},
        "environments": {region: names[i :: len(REGIONS)] for i, region in enumerate(REGIONS)},
        "features": {
            **NUMBERS,
            "sex": {"type": "category", "levels": ["female", "male"], "label": "Sex"},
            "stroke_type": {"type": "category", "levels": STROKE_TYPES, "label": "Stroke subtype"},
            **{name: {"type": "binary", "label": label} for name, label in BINARIES.items()},
        },
        "population": {"age": {"column": "age", "cuts": [65, 80]}, "sex": {"column": "sex"}},
        "outcomes": outcomes,
    }
    return Study.model_validate(study), table


def _draw_patients(case_mix: Floats, random: np.random.Generator) -> pd.DataFrame:
    count = len(case_mix)

    def chance(log_odds: Floats | float) -> Floats:
        return np.where(random.random(count) < expit(log_odds), 1, 0)

    def around(centre: Floats | float, deviation: float) -> Floats:
        return random.normal(centre, deviation, count)

    age = np.clip(100 - random.gamma(4, 6, count), *NUMBERS["age"].range).astype(int)
    older = (age - 76) / 12
    severity = around(case_mix + 0.2 * older, 1)
    treated = chance(0)
    day_7 = around(severity + 0.2 * older - 0.2 * treated, 0.6)
    table = pd.DataFrame(
        {
            "age": age,
            "sex": np.where(chance(-0.4 * older), "male", "female"),
            "nihss": np.exp(around(2.2 + 0.5 * severity, 0.25)).astype(int),
            "delay_hours": (6 * random.beta(4, 2.2, count)).round(1),
            "systolic_bp": around(155 + 3 * older, 23).astype(int),
            "glucose": np.exp(around(1.95, 0.25)).round(1),
            "infarct_size": np.digitize(around(severity, 1), [0, 0.7, 1.4, 2.2]),
            "stroke_type": np.array(STROKE_TYPES)[
                np.digitize(around(severity, 0.8), [-1.4, -1.0, 0.4])
            ],
            "thrombolysis": treated,
            "atrial_fibrillation": chance(-1 + 0.7 * older + 0.3 * severity),
            "previous_stroke": chance(-1.2 + 0.2 * older),
            "lives_alone": chance(-0.6 + 0.5 * older),
            "weak_leg": chance(1.2 + severity),
            "lifts_arms_day_7": chance(0.6 - 1.8 * day_7),
            "walks_day_7": chance(-0.4 - 2 * day_7),
        }
    )
    for name, number in NUMBERS.items():
        table[name] = table[name].clip(*number.range).astype(table[name].dtype)
    return table


def _draw_answers(
    table: pd.DataFrame, local: list[Floats], random: np.random.Generator
) -> dict[str, Floats]:
    recovery, rehabilitation, mood = local
    older = (table["age"] - 76) / 12
    female = table["sex"] == "female"
    deficit = np.log1p(table["nihss"]) - 2.3
    disability = (
        (0.8 + rehabilitation + np.where(table["age"] >= 80, 0.3, 0)) * deficit
        + 0.35 * older
        + 0.15 * table["infarct_size"]
        + 0.3 * table["previous_stroke"]
        + 0.04 * (table["glucose"] - 7)
        - 0.08 * table["thrombolysis"] * (6 - table["delay_hours"])
        - 0.7 * table["walks_day_7"]
        + random.normal(recovery, 0.8)
    )
    distress = (
        0.4 * deficit
        - 0.25 * older
        + 0.4 * female
        + (0.5 - 0.3 * female) * table["lives_alone"]
        + random.normal(mood - 0.3, 0.8)
    )
    own_cause = {
        "mobility": 0.5 * table["weak_leg"],
        "self_care": -0.5 * table["lifts_arms_day_7"],
        "usual_activities": np.where(table["stroke_type"] == "total anterior", 0.3, 0),
        "pain": 0.3 * table["weak_leg"],
        "anxiety": 0.3 * table["previous_stroke"],
    }
    answers = {}
    for name, (on_disability, on_distress, *thresholds) in ANSWERS.items():
        trouble = on_disability * disability + on_distress * distress + own_cause[name]
        answers[name] = 1 + np.digitize(random.logistic(trouble), thresholds)
    return answers


def _draw_follow_up(table: pd.DataFrame, random: np.random.Generator) -> dict[str, Floats]:
    """Both follow the five answers. Readmission is likeliest early, and follow-up varies."""
    trouble = table[list(ANSWERS)].to_numpy().sum(axis=1) - 9
    hazard = np.exp(0.25 * trouble + 0.5 * table["atrial_fibrillation"].to_numpy())
    readmitted = 1500 * (random.exponential(size=len(table)) / hazard) ** 1.3
    followed = random.uniform(180, 730, len(table))
    return {
        "health": random.normal(70 - 6 * trouble, 12).clip(0, 100).round().astype(int),
        "days": np.ceil(np.minimum(readmitted, followed)).astype(int),
        "readmitted": np.where(readmitted <= followed, 1, 0),
    }
