"""A small, seeded, synthetic study for tests."""

import tomllib

import numpy as np
import pandas as pd

from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.study.definition import Study

STUDY_TEXT = """
name = "small"

[columns]
id = "id"
site = "site"

[environments]
north = ["a", "b"]
south = ["c", "d"]

[features]
age = { type = "number", range = [0, 110] }
sex = { type = "category", levels = ["female", "male"] }
cough = { type = "binary" }
ward = { type = "category", levels = ["east", "west", "annex"] }
pulse = { type = "number", range = [20, 220] }

[population]
age = { column = "age", cuts = [50] }
sex = { column = "sex" }

[outcomes]
ill = { type = "binary" }
grade = { type = "ordinal", levels = [1, 2, 3] }
"""


def small_study(noise=True, method="joint", **settings):
    study = Study.model_validate(tomllib.loads(STUDY_TEXT) | {"privacy": {"noise": noise}})
    return study.with_method(method, **settings)


def small_table(sizes=(220, 160, 200, 120), labelled=0.7, seed=0):
    """All cells are text, as in a CSV file. Sites are named a, b, c and so on."""
    random, rows = np.random.default_rng(seed), sum(sizes)
    site = np.repeat(np.arange(len(sizes)), sizes)
    age, pulse = random.integers(18, 90, rows), random.normal(80, 12, rows).round(1)
    male, cough, ward = (random.integers(0, levels, rows) for levels in (2, 2, 3))
    risk = (age - 54) / 25 + cough * (0.6 + 0.5 * (site % 2)) + 0.7 * (ward == 2) - 0.3 * site
    grade = 0.6 * risk + (pulse - 80) / 15 + 0.5 * male + random.logistic(size=rows)
    table = pd.DataFrame(
        {
            "id": [f"p{number:04}" for number in range(rows)],
            "site": np.array(list("abcdefghijklmnopqrstuvwxyz"))[site],
            "age": age,
            "sex": np.array(["female", "male"])[male],
            "cough": cough,
            "ward": np.array(["east", "west", "annex"])[ward],
            "pulse": pulse,
            "ill": (risk + random.logistic(size=rows) > 0.5).astype(int),
            "grade": np.digitize(grade, [0, 1.8]) + 1,
        }
    ).astype(str)
    table.loc[random.random(rows) < 0.06, "pulse"] = None
    table.loc[random.random(rows) >= labelled, ["ill", "grade"]] = None
    return table


MIXED_OUTCOMES = """
score = { type = "number", range = [0, 48] }
[outcomes.relapse]
type = "survival"
time = "days"
event = "relapsed"
competing = "died"
horizons = [30, 180, 365]
"""


def mixed_study(noise=True):
    """`small_study`, with an outcome of every type."""
    fields = tomllib.loads(STUDY_TEXT + MIXED_OUTCOMES)
    return Study.model_validate(fields | {"privacy": {"noise": noise}})


def mixed_table(sizes=(900, 600, 800, 300), labelled=0.8, seed=0):
    """The score piles up at its ceiling. Follow-up ends at any time from day 60 to day 700."""
    table, random = small_table(sizes, labelled, seed), np.random.default_rng([seed, 1])
    rows, frailty = len(table), (table.age.astype(int) - 54) / 30 + 0.6 * table.cough.astype(int)
    relapse = 600 * (random.exponential(size=rows) / np.exp(frailty)) ** 1.3
    death = 1500 * random.exponential(size=rows) / np.exp(0.7 * (table.sex == "male"))
    days = np.minimum(np.minimum(relapse, death), random.uniform(60, 700, rows))
    added = pd.DataFrame(
        {
            "score": (42 - 7 * frailty + 8 * random.normal(size=rows)).clip(0, 48).round(),
            "days": np.floor(days),
            "relapsed": days == relapse,
            "died": days == death,
        }
    )
    return table.join(added.astype(int).astype(str).where(table.ill.notna(), None))


def sites_of(table, study):
    return {
        name: read_rows(part.reset_index(drop=True), study) for name, part in table.groupby("site")
    }


def interpolated(column, values):
    """One encoded column, by NumPy's interpolation in place of the encoder's own."""
    return np.where(np.isnan(values), column.blank, np.interp(values, column.knots, column.heights))
