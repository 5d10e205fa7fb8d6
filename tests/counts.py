"""Seeded tables with a count outcome whose rate is known."""

import numpy as np

from outcome_studies import people

COUNT = {"type": "count", "range": [0, 200], "exposure": "years"}
SLOPES = {"x": 0.4, "z = yes": -0.5}


def true_rates(table, level=1.5):
    return level * np.exp(SLOPES["x"] * table.x + SLOPES["z = yes"] * table.z)


def with_counts(rows, random, level=1.5, frailty=0.5, sites="abc"):
    """`frailty` is the variance of a gamma multiplier, so counts are negative binomial."""
    table = people(rows, random, sites)
    table["years"] = random.uniform(0.1, 3, rows).round(2)
    multipliers = random.gamma(1 / frailty, frailty, rows) if frailty else 1
    table["y"] = random.poisson(true_rates(table, level) * table.years * multipliers).clip(0, 200)
    return table
