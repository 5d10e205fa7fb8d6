"""Rows with an outcome of every type, as a table and as a cohort with no synopsis between."""

import numpy as np
import pandas as pd
from scipy.special import expit

from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.cohort import Cohort

STAGES = ["I", "II", "III"]
FOLLOW_UP = {"type": "survival", "time": "stop", "event": "died", "horizons": [2, 5]}


def every_outcome(**more):
    fields = {
        "name": "Every outcome",
        "columns": {"site": "hospital"},
        "features": {
            "age": {"type": "number", "range": [0, 120]},
            "treated": {"type": "binary"},
            "stage": {"type": "category", "levels": STAGES},
        },
        "population": {"ages": {"column": "age", "cuts": [60]}},
        "outcomes": {
            "ill": {"type": "binary"},
            "grade": {"type": "ordinal", "levels": [0, 1, 2, 3]},
            "score": {"type": "number", "range": [-50, 50]},
            "visits": {"type": "count", "range": [0, 200], "exposure": "years"},
            "death": FOLLOW_UP,
            "relapse": FOLLOW_UP
            | {"time": "until", "event": "relapsed", "competing": "left", "entry": "start"},
        },
    }
    return Study.model_validate(fields | more)


def people(rows=600, seed=0):
    """A level is its position, as in a cohort."""
    random = np.random.default_rng(seed)
    age = random.normal(60, 12, rows).round().clip(18, 100)
    treated = random.random(rows) < expit((age - 60) / 20)
    stage = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    linear = (age - 60) / 25 - 0.7 * treated + 0.4 * stage + 0.3 * treated * (stage == 1)
    years = random.uniform(0.5, 3, rows)
    death = random.exponential(6 / np.exp(linear))
    censoring = random.uniform(1, 15, rows).clip(max=5)
    start = random.uniform(-1, 1, rows).clip(0)
    relapse = start + random.exponential(6 / np.exp(linear))
    leaving = start + random.exponential(10 / np.exp(0.5 * treated))
    until = np.minimum.reduce([relapse, leaving, censoring])
    columns = {
        "age": age,
        "treated": treated,
        "stage": stage,
        "ill": random.random(rows) < expit(linear - 0.5),
        "grade": np.digitize(linear + random.logistic(size=rows), [-1, 0.3, 1.5]),
        "score": 3 * linear + random.normal(0, 2 + stage),
        "years": years,
        "visits": random.poisson(years * np.exp(linear / 2) * random.gamma(4, 0.25, rows)),
        "stop": np.minimum(death, censoring),
        "died": death < censoring,
        "start": start,
        "until": until,
        "relapsed": until == relapse,
        "left": until == leaving,
    }
    return pd.DataFrame(columns).astype(float)


def cohort_of(table, weights=None, errors=None):
    return Cohort(
        columns={name: column.to_numpy(float) for name, column in table.items()},
        weights=np.ones(len(table)) if weights is None else weights,
        errors=np.zeros((len(table), 2), np.float32) if errors is None else errors,
    )


def as_site_table(table):
    """Return the rows as three hospitals would hold them."""
    stages = table.stage.map(dict(enumerate(STAGES)))
    return table.assign(stage=stages, hospital=np.resize(["leeds", "york", "hull"], len(table)))
