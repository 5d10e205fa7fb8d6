"""One site under a model that is right, or wrong in a known way, as its report judges it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fedgrove_client.report.accuracy import Accuracy, comparisons
from fedgrove_client.report.conclusions import standing_of
from fedgrove_client.report.quantities import Quantity
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.outcomes.timing import CELLS
from fedgrove_shared.study.definition import Study

MOST_COST = 1000
OUTCOMES = {
    "common": {"type": "binary"},
    "rare": {"type": "binary"},
    "censored": {"type": "survival", "time": "t", "event": "y", "horizons": [1]},
    "skewed number": {"type": "number", "range": [0, MOST_COST]},
    "overdispersed count": {"type": "count", "range": [0, 1000]},
}
NUISANCE = {
    "censored": np.tile(np.arange(1, CELLS + 1) / CELLS, (1, 2, 1)),
    "skewed number": np.array([[0, 1], [-0.1, -0.1], [0.1, 0.1]]),
}
OLDEST = "Age: 85 years and over"


@cache
def site_of(kind, size):
    """A fifth of its patients are in the oldest of four bands of age."""
    study = Study.model_validate(
        {
            "name": "planted",
            "features": {
                "age": {"type": "number", "range": [0, 110], "label": "Age", "unit": "years"},
                "sex": {"type": "category", "levels": ["female", "male"]},
            },
            "population": {
                "age": {"column": "age", "cuts": [65, 75, 85]},
                "sex": {"column": "sex"},
            },
            "outcomes": {"y": OUTCOMES[kind]},
        }
    )
    ages = np.resize([60, 70, 70, 80, 90], size)
    table = pd.DataFrame({"age": ages, "sex": np.resize(["female", "male"], size), "y": 0, "t": 1})
    return study, read_rows(table, study).for_methods(study, None).labelled


def asked_of(kind, size):
    study, _ = site_of(kind, size)
    (measure,) = study.measures
    return study, [Quantity("y", measure, measure.questions[-1], (0,), True, 2, "risk")]


def drawn(kind, true_score, model_score, random):
    """Return the outcome's columns under the true score, and the model's linear predictors."""
    size = len(true_score)
    if kind in ("common", "rare"):
        level = -2.2 if kind == "common" else -3.5
        return [random.random(size) < expit(level + true_score)], [level + model_score]
    if kind == "censored":
        time = random.exponential(size=size) / (0.2 * np.exp(true_score))
        lost = random.uniform(0.2, 2, size)
        in_half = logit(-np.expm1(-0.1 * np.exp(model_score)))
        return [np.minimum(time, lost), time <= lost], [in_half, in_half]
    true_mean = 3 * np.exp(true_score / 2)
    model_mean = 3 * np.exp(model_score / 2)
    if kind == "skewed number":
        return [true_mean * random.lognormal(-0.5, 1, size)], [model_mean / MOST_COST]
    return [random.poisson(true_mean * random.gamma(0.5, 2, size))], [np.log(model_mean)]


def judged(kind, size, seed, *, oldest_shift=0.0, slope=1.0):
    """The true score is the model's times `slope`, plus a shift among the oldest."""
    study, rows = site_of(kind, size)
    random = np.random.default_rng(seed)
    score = random.normal(size=size)
    truth = slope * score + oldest_shift * (rows.values[:, 0] >= 85)
    columns, linear = drawn(kind, truth, score, random)
    outcomes = np.column_stack(columns).astype(float)
    rows = replace(rows, outcomes=outcomes, labels=study.labels(outcomes))
    accuracy = Accuracy(
        rows, study, np.column_stack(linear), {"y": NUISANCE.get(kind, np.zeros(0))}
    )
    _, asked = asked_of(kind, size)
    among = comparisons(study, asked)
    checks = accuracy.overall(asked, among)
    groups = accuracy.by_group(asked, among)
    return standing_of(study, asked, checks, groups, {}), checks, groups
