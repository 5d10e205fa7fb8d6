"""Seeded studies with known coefficients, at sites whose features go with their intercepts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study
from runs import fit

OUTCOMES = {
    "logistic": {"type": "binary"},
    "linear": {"type": "number", "range": [-20, 20]},
    "cox": {"type": "survival", "time": "days", "event": "died", "horizons": [90, 365]},
}
EFFECTS = np.array([0.6, -0.4, 0.3, 0, 0.2, 0.7, -0.5, 0.3, 0.4, -0.3])
TERMS = [*(f"x{n}" for n in range(5)), *(f"z{n} = yes" for n in range(3)), "arm = b", "arm = c"]


class Scenario(NamedTuple):
    rows: int = 2000
    sites: int = 8
    level: float = -0.7
    """The sites' mean intercept."""
    strength: float = 1.0
    """Multiplies every effect."""
    visits: int = 1
    """Rows for each person. They share their features but x2 and x3, and most of their luck."""
    skewed: bool = False
    """Whether a number's errors have a long tail, and grow with x0."""
    tick: float = 1.0
    """Times are rounded down to this many days."""

    @property
    def truth(self):
        return pd.Series(self.strength * EFFECTS, TERMS)


def study_of(method, scenario=None, privacy=None, outcome=None, **settings):
    features = {f"x{n}": {"type": "number", "range": [-8, 8]} for n in range(5)}
    features |= {f"z{n}": {"type": "binary"} for n in range(3)}
    features["arm"] = {"type": "category", "levels": ["a", "b", "c"]}
    grouped = scenario and scenario.visits > 1
    fields = {
        "name": "confounded",
        "columns": {"site": "site"} | ({"group": "person"} if grouped else {}),
        "features": features,
        "outcomes": {"y": OUTCOMES[method] | (outcome or {})},
        "privacy": privacy or {},
    }
    return Study.model_validate(fields).with_method(
        method, **{"reference": {"arm": "a"}} | settings
    )


def table_of(method, scenario, seed):
    """Sites differ fourfold in size, and in the shape of their hazard."""
    random, people, sites = np.random.default_rng(seed), scenario.rows, scenario.sites
    sizes = np.resize([1, 4, 2, 3, 2], sites)
    person = np.arange(people).repeat(scenario.visits)
    site, rows = random.choice(sites, people, p=sizes / sizes.sum())[person], len(person)
    lean = np.linspace(-1, 1, sites)[site]
    x = random.normal(size=(people, 5))[person]
    x[:, 2:4] = random.normal(size=(rows, 2))
    x[:, 1] = 0.5 * x[:, 0] + 0.87 * x[:, 1]
    x += np.outer(lean, [0.8, 0, -0.5, 0.8, 0])
    z = random.random((people, 3))[person] < np.outer(lean, [0.2, 0, 0]) + np.array([0.4, 0.5, 0.2])
    arm = random.choice(3, people, p=[0.5, 0.3, 0.2])[person]
    effects = scenario.strength * EFFECTS
    design = np.column_stack([x, z, arm == 1, arm == 2])
    linear = (design - design.mean(axis=0)) @ effects + scenario.level + lean
    luck = np.where(random.random(rows) < 0.7, random.random(people)[person], random.random(rows))

    table = pd.DataFrame(np.c_[x.round(6), z], columns=[term[:2] for term in TERMS[:8]])
    table = table.assign(site=np.char.add("s", site.astype(str)), person=person)
    table["arm"] = np.array(list("abc"))[arm]
    if method == "logistic":
        return table.assign(y=1 * (linear + np.log(luck / (1 - luck)) > 0))
    if method == "linear":
        skewed = (-np.log(luck) - 1) * np.exp(x[:, 0] / 5)
        errors = skewed if scenario.skewed else np.log(luck / (1 - luck)) * 0.55
        return table.assign(y=(linear + errors).clip(-20, 20))
    days = 365 * (-np.log(luck) / np.exp(linear)) ** (1 / np.array([0.7, 1, 1.5])[site % 3])
    followed = random.uniform(200, 1000, rows)
    ticks = np.minimum(days, followed) // scenario.tick
    return table.assign(days=ticks * scenario.tick, died=1 * (days <= followed))


def coefficients(study, table, seed=0):
    """The coordinator's table for the first task, by term, and the fit."""
    fitted = fit(study, read_sites(table, study), seed)
    rows = pd.DataFrame(fitted.parameters.coefficient_table(study))
    rows = rows[rows.task == rows.task[0]].set_index("term")
    return rows.astype({"coefficient": float, "standard_error": float}), fitted


def operating_characteristics(method, scenario, studies, epsilon=4, exact_studies=20):
    """For each term, over many studies. Exact widths hardly vary, so fewer give their mean."""
    noisy = study_of(method, scenario, {"epsilon": epsilon})
    exact = study_of(method, scenario, {"noise": False})
    found, widths = [], []
    for seed in range(studies):
        table = table_of(method, scenario, seed)
        found.append(coefficients(noisy, table, seed)[0].reindex(TERMS))
        if seed < exact_studies:
            widths.append(coefficients(exact, table)[0].standard_error[TERMS])
    errors = pd.DataFrame([own.coefficient - scenario.truth for own in found])
    spreads = pd.DataFrame([own.standard_error for own in found]).set_axis(errors.index)
    return pd.DataFrame(
        {
            "bias": errors.mean() / spreads.mean(),
            "coverage": (errors.abs() < 1.96 * spreads).sum() / errors.count(),
            "width": spreads.mean() / pd.DataFrame(widths).mean(),
            "estimated": errors.count() / studies,
        }
    )
