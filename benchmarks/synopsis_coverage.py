"""How often the intervals of `explore` hold the truth, term by term, at the default ε.

    python benchmarks/synopsis_coverage.py [SAMPLES] [PEOPLE...]
    python benchmarks/synopsis_coverage.py attenuation

The population has a skewed number, a level that 2% have, two variables with blanks, a confounded
treatment, and an interaction and a curve that the study does not declare. The truth is the fit of
statsmodels to all its complete cases. Each sample has its own people and its own noise.

`attenuation` shows how far a Cox model's coefficients fall short as its effects grow.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import fedgrove
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.describe import DESCRIBED
from fedgrove_simulation.simulate import convene

POPULATION = 600_000
STAGES = ["I", "II", "III", "IV"]
FEATURES = {
    "age": {"type": "number", "range": [18, 110]},
    "crp": {"type": "number", "range": [0, 500]},
    "bmi": {"type": "number", "range": [10, 70]},
    "treated": {"type": "binary"},
    "smoker": {"type": "binary"},
    "stage": {"type": "category", "levels": STAGES},
}
OUTCOMES = {
    "ill": {"type": "binary"},
    "score": {"type": "number", "range": [0, 100]},
    "death": {"type": "survival", "time": "years", "event": "died", "horizons": [5]},
}
MODELS = {"ill": "logistic", "score": "linear", "death": "Cox"}
STUDY = fedgrove.Study.model_validate(
    {"name": "coverage", "columns": {"site": "site"}, "features": FEATURES, "outcomes": OUTCOMES}
)


def population(random):
    rows = POPULATION
    age = random.normal(62, 13, rows).round().clip(18, 100)
    old = (age - 62) / 13
    stage = random.choice(4, rows, p=[0.48, 0.3, 0.2, 0.02])
    crp = random.lognormal(1.5 + 0.3 * stage, 1.1).clip(max=500).round(1)
    smoker = random.random(rows) < expit(-1 - 0.4 * old)
    bmi = (27 * random.lognormal(-0.04 * smoker, 0.17)).clip(10, 70).round(1)
    treated = random.random(rows) < expit(0.5 * old + 0.4 * stage - 0.5)
    risk = 0.5 * old + 0.1 * old**2 + 0.35 * stage + 0.25 * np.log1p(crp) + 0.03 * (bmi - 27)
    risk += 0.4 * smoker - 0.5 * treated + 0.2 * treated * smoker
    death = random.weibull(1.3, rows) * 20 * np.exp(-risk / 1.3)
    censoring = random.uniform(1, 12, rows).clip(max=5)
    columns = {
        "site": random.choice(list("abcde"), rows),
        "age": age,
        "crp": crp,
        "bmi": np.where(random.random(rows) < expit(-1.9 + 0.5 * old), np.nan, bmi),
        "treated": treated.astype(int),
        "smoker": np.where(random.random(rows) < 0.1, np.nan, smoker),
        "stage": np.array(STAGES)[stage],
        "ill": (random.random(rows) < expit(risk - 1.8)).astype(int),
        "score": (60 - 6 * risk + random.normal(0, 10 + 2 * stage)).clip(0, 100).round(),
        "years": np.minimum(death, censoring).round(3).clip(0.001),
        "died": (death < censoring).astype(int),
    }
    return pd.DataFrame(columns)


def exact_fit(table, outcome):
    """Return the coefficients and their standard errors, named as `explore` names them."""
    table = table.dropna()
    x = table[["age", "crp", "bmi"]].assign(
        **{f"{name} = yes": table[name] for name in ("treated", "smoker")},
        **{f"stage = {stage}": table.stage == stage for stage in STAGES[1:]},
    )
    x = x.astype(float)
    if outcome == "death":
        fit = sm.PHReg(table.years, x, table.died, ties="efron").fit()
        return pd.DataFrame({"coefficient": fit.params, "standard_error": fit.bse}, x.columns)
    family = sm.families.Binomial() if outcome == "ill" else sm.families.Gaussian()
    fit = sm.GLM(table[outcome], sm.add_constant(x), family).fit(cov_type="HC0")
    return pd.DataFrame({"coefficient": fit.params, "standard_error": fit.bse}).drop("const")


def synopsis_of(study, table, seed):
    with tempfile.TemporaryDirectory() as folder:
        sites = read_sites(table, study)
        federation = convene(study, sites, Path(folder), seed=seed, workflow="describe")
        return workflow_of(federation.plan).run(federation)[DESCRIBED].synopsis


def one_sample(everyone, truths, people, seed):
    synopsis = synopsis_of(STUDY, everyone.sample(people, random_state=seed), seed)
    for outcome, truth in truths.items():
        answer = fedgrove.explore(synopsis, f"{outcome} ~ {' + '.join(FEATURES)}")
        found = answer.coefficients.set_index("term").reindex(truth.index)
        exact_error = truth.standard_error * (len(everyone) / people) ** 0.5
        yield pd.DataFrame(
            {
                "people": people,
                "model": MODELS[outcome],
                "z": (found.coefficient - truth.coefficient) / found.standard_error,
                "width": found.standard_error / exact_error,
                "unsure": found.note.fillna("") != "",
            }
        )


def main(samples="100", *sizes):
    everyone = population(np.random.default_rng(0))
    truths = {outcome: exact_fit(everyone, outcome) for outcome in MODELS}
    for people in map(int, sizes or (1000, 3000, 30000)):
        found = pd.concat(
            frame
            for seed in range(int(samples))
            for frame in one_sample(everyone, truths, people, seed)
        )
        found = found.rename_axis("term").assign(
            shown=found.z.notna(), covered=(found.z.abs() <= 1.96).where(found.z.notna())
        )
        by_term = found.groupby(["model", "term"], sort=False).agg(
            shown=("shown", "mean"),
            unsure=("unsure", "mean"),
            covered=("covered", "mean"),
            bias=("z", "mean"),
            worst=("z", lambda z: z.abs().max()),
            width=("width", "median"),
        )
        print(f"{people:,} people: {found.covered.mean():.1%} covered")
        print(by_term.astype(float).round(2).to_string(), end="\n\n", flush=True)


def attenuation(people=30_000):
    features = {name: FEATURES[name] for name in ("age", "treated", "stage")}
    fields = {"features": features, "outcomes": {"death": OUTCOMES["death"]}}
    study = fedgrove.Study.model_validate({"name": "cox", "columns": {"site": "site"}} | fields)
    print("strength  events  Var(η)·events  shortfall  worst z")
    for seed, (strength, rate) in enumerate(product((0.4, 1, 1.5), (0.01, 0.1, 0.5))):
        random = np.random.default_rng(seed)
        age = random.normal(62, 12, people).round().clip(18, 100)
        treated = random.integers(0, 2, people)
        stage = random.choice(4, people, p=[0.4, 0.3, 0.2, 0.1])
        x = np.column_stack([age, treated, stage == 1, stage == 2, stage == 3])
        x = x - x.mean(axis=0)
        truth = strength * np.array([0.04, -0.5, 0.7, 1.4, 2.1])
        death = random.exponential(np.exp(-x @ truth) / rate)
        censoring = random.uniform(1, 10, people)
        columns = {
            "site": random.choice(list("abcde"), people),
            "age": age,
            "treated": treated,
            "stage": np.array(STAGES)[stage],
            "years": np.minimum(death, censoring).round(3).clip(0.001),
            "died": (death < censoring).astype(int),
        }
        synopsis = synopsis_of(study, pd.DataFrame(columns), seed)
        found = fedgrove.explore(synopsis, "death ~ age + treated + stage").coefficients
        events = np.mean(death < censoring)
        variance = np.var(x @ truth)
        shortfall = 1 - np.mean((x @ found.coefficient) * (x @ truth)) / variance
        worst = ((found.coefficient - truth) / found.standard_error).abs().max()
        size = variance * events
        print(f"{strength:8} {events:7.2f} {size:14.2f} {shortfall:10.2f} {worst:8.1f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["attenuation"]:
        attenuation()
    else:
        main(*sys.argv[1:])
