"""Ten awkward but ordinary studies with known truth.

    python benchmarks/awkward_studies.py [STUDY ...] [--seeds 12] [--exact]

For each study and method, it prints how often the coefficients' intervals hold the truth, and how
often those of the reported AUC, Brier score and typical error hold the shared model's figure on
fresh rows. For the sites' own models on those rows, it prints the mean prediction over the true
mean, and a yes or no's calibration slope: each as its median, least and greatest.

Each study's function takes a seed, and returns its study file's text, a table and the `Truth`. The
sites' effects are fixed, so another seed gives fresh rows from the same population.
"""

import argparse
import sys
import tempfile
import tomllib
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from known_truth import true_auc, true_slope

FRESH_TABLES = 10
AGE_SEX = 'age = { type = "number", range = [18, 110] }\nmale = { type = "binary" }\n'


@dataclass
class Truth:
    methods: tuple[str, ...]  # the methods that suit the study
    coefficients: dict[str, dict[str, float]]  # by task and term, on the link's scale
    expected: pd.DataFrame  # each row's true risk, mean or rate, by task


def _people(seed, sizes, spread=0.25):
    """Return a generator, a table, age in decades from 60, and each row's site effect."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame(
        {
            "site": [f"s{i:02d}" for i in site],
            "age": rng.normal(60, 12, len(site)).clip(18, 100).round(),
            "male": rng.binomial(1, 0.5, len(site)),
        }
    )
    return rng, table, (table.age - 60) / 10, np.linspace(-spread, spread, len(sizes))[site]


def _study(name, features, outcomes, columns=""):
    return (
        f'name = "{name}"\n[columns]\nsite = "site"\n{columns}\n'
        f"[features]\n{AGE_SEX}{features}\n[outcomes]\n{outcomes}\n"
    )


def _binary(*names):
    return "".join(f'{name} = {{ type = "binary" }}\n' for name in names)


def overdispersed_days(seed):
    """Admissions: negative binomial (shape 0.5), over 1 to 1,800 days."""
    rng, table, age, site = _people(seed, [1500, 1000, 800, 500, 200])
    table["copd"] = rng.binomial(1, 0.12, len(table))
    table["days"] = np.ceil(rng.exponential(400, len(table))).clip(1, 1800)
    rate = np.exp(np.log(1 / 365) + 0.25 * age + 0.2 * table.male + 1.1 * table.copd + site)
    table["admissions"] = rng.poisson(rate * table.days * rng.gamma(0.5, 2, len(table))).clip(
        0, 300
    )
    study = _study(
        "days",
        _binary("copd"),
        'admissions = { type = "count", range = [0, 300], exposure = "days" }',
    )
    terms = {"age": 0.025, "male": 0.2, "copd": 1.1}
    return (
        study,
        table,
        Truth(("poisson", "joint"), {"admissions": terms}, pd.DataFrame({"admissions": rate})),
    )


def zero_inflated_small_sites(seed):
    """Falls at 30 homes of 60 people. Most never fall, and a sedative makes more people fall."""
    rng, table, age, site = _people(seed, [60] * 30, 0.4)
    table["sedative"] = rng.binomial(1, 0.25, len(table))
    table["years"] = rng.uniform(0.1, 2, len(table)).round(2)
    prone, rate = 0.2 * 2.0**table.sedative, np.exp(np.log(4) + 0.3 * age + site)
    table["falls"] = rng.binomial(1, prone) * rng.poisson(rate * table.years)
    study = _study(
        "falls",
        _binary("sedative"),
        'falls = { type = "count", range = [0, 100], exposure = "years" }',
    )
    terms = {"age": 0.03, "male": 0, "sedative": np.log(2)}
    return (
        study,
        table,
        Truth(("poisson", "joint"), {"falls": terms}, pd.DataFrame({"falls": prone * rate})),
    )


def rare_outcome(seed):
    """Death in 1.3% of 6,000, and a severe level that 1% have, with an odds ratio of 8."""
    rng, table, age, site = _people(seed, [2000, 1500, 1200, 900, 400])
    table["stage"] = rng.choice(["mild", "moderate", "severe"], len(table), p=[0.74, 0.25, 0.01])
    effect = {"mild": 0, "moderate": 0.7, "severe": np.log(8)}
    risk = expit(-4.9 + 0.4 * age + 0.2 * table.male + table.stage.map(effect) + site)
    table["died"] = rng.binomial(1, risk)
    study = _study(
        "rare",
        'stage = { type = "category", levels = ["mild", "moderate", "severe"] }',
        _binary("died"),
    )
    terms = {"age": 0.04, "male": 0.2, "moderate": 0.7, "severe": np.log(8)}
    return study, table, Truth(("logistic", "joint"), {"died": terms}, pd.DataFrame({"died": risk}))


def skewed_cost(seed):
    """A log-normal cost, and days in intensive care that are 0 for 92%. Both means are linear."""
    rng, table, age, site = _people(seed, [1500, 1000, 800, 500, 200])
    table["surgery"] = rng.binomial(1, 0.15, len(table))
    cost = 3000 + 300 * age + 400 * table.male + 6000 * table.surgery + 1500 * site
    table["cost"] = (cost * rng.lognormal(-0.5, 1, len(table))).clip(0, 300_000).round()
    admitted = 0.05 + 0.005 * age + 0.2 * table.surgery
    table["icu"] = (rng.binomial(1, admitted) * rng.geometric(1 / 6, len(table))).clip(0, 90)
    study = _study(
        "cost",
        _binary("surgery"),
        'cost = { type = "number", range = [0, 300000] }\n'
        'icu = { type = "number", range = [0, 90] }',
    )
    terms = {
        "cost": {"age": 30, "male": 400, "surgery": 6000},
        "icu": {"age": 0.003, "male": 0, "surgery": 1.2},
    }
    return (
        study,
        table,
        Truth(("linear", "joint"), terms, pd.DataFrame({"cost": cost, "icu": 6 * admitted})),
    )


def rare_exposure_short_site(seed):
    """A hazard ratio of 3 in 2% of people. The largest site follows no one beyond 200 days."""
    rng, table, age, site = _people(seed, [1500, 1000, 800, 700])
    table["exposed"] = rng.binomial(1, 0.02, len(table))
    hazard = np.exp(
        np.log(0.08 / 365) + 0.4 * age + 0.2 * table.male + np.log(3) * table.exposed + site
    )
    when = rng.exponential(1 / hazard)
    end = np.where(
        table.site == "s00", rng.uniform(30, 200, len(table)), rng.uniform(400, 2500, len(table))
    )
    table["days"], table["died"] = np.ceil(np.minimum(when, end)), (when <= end).astype(int)
    study = _study(
        "short",
        _binary("exposed"),
        'death = { type = "survival", time = "days", event = "died", horizons = [365, 1825] }',
    )
    risks = pd.DataFrame({f"death_{h}": 1 - np.exp(-hazard * h) for h in (365, 1825)})
    return (
        study,
        table,
        Truth(("cox", "joint"), {"death": {"age": 0.04, "male": 0.2, "exposed": np.log(3)}}, risks),
    )


def whole_years_competing(seed):
    """Dementia, with death competing. Times are rounded up to whole years."""
    rng, table, age, site = _people(seed, [1500, 1000, 800, 700])
    table["apoe"] = rng.binomial(1, 0.25, len(table))
    own = 0.025 * np.exp(0.5 * age + 0.8 * table.apoe + site)
    other = 0.04 * np.exp(0.7 * age + 0.4 * table.male)
    when, end = np.ceil(rng.exponential(1 / (own + other))), rng.integers(3, 15, len(table))
    first = rng.random(len(table)) < own / (own + other)
    table["years"] = np.minimum(when, end)
    table["diagnosed"], table["died"] = (
        ((when <= end) & first).astype(int),
        ((when <= end) & ~first).astype(int),
    )
    study = _study(
        "years",
        _binary("apoe"),
        'dementia = { type = "survival", time = "years", '
        'event = "diagnosed", competing = "died", horizons = [2, 5, 10] }',
    )
    risks = pd.DataFrame(
        {
            f"dementia_{h}": own / (own + other) * (1 - np.exp(-(own + other) * h))
            for h in (2, 5, 10)
        }
    )
    terms = {
        "dementia": {"age": 0.05, "male": 0, "apoe": 0.8},
        "dementia_competing": {"age": 0.07, "male": 0.4, "apoe": 0},
    }
    return study, table, Truth(("cox", "joint"), terms, risks)


def site_feature_and_dose(seed):
    """`teaching` is constant within sites, so has no estimate. The dose is 0 for 93%."""
    rng, table, age, site = _people(seed, [900, 800, 700, 600, 500, 500])
    table["teaching"] = table.site.isin(["s00", "s03", "s04"]).astype(int)
    table["dose"] = (
        (rng.binomial(1, 0.07, len(table)) * rng.lognormal(3.3, 0.8, len(table)))
        .clip(0, 500)
        .round()
    )
    risk = expit(-1.8 + 0.3 * age + 0.015 * table.dose - 0.4 * table.teaching + site)
    table["readmitted"] = rng.binomial(1, risk)
    study = _study(
        "dose",
        _binary("teaching") + 'dose = { type = "number", range = [0, 500] }',
        _binary("readmitted"),
    )
    terms = {"age": 0.03, "male": 0, "dose": 0.015}
    return (
        study,
        table,
        Truth(("logistic", "joint"), {"readmitted": terms}, pd.DataFrame({"readmitted": risk})),
    )


def small_ordinal(seed):
    """700 people, and proportional odds over four grades, of which 3% have the worst."""
    rng, table, age, site = _people(seed, [300, 250, 150])
    table["treated"] = rng.binomial(1, 0.5, len(table))
    score = 0.5 * age - 0.7 * table.treated + site
    reach = pd.DataFrame(
        {f"grade>={k}": expit(score - cut) for k, cut in ((1, -0.6), (2, 1.1), (3, 3.4))}
    )
    table["grade"] = (rng.random((len(table), 1)) < reach.to_numpy()).sum(axis=1)
    study = _study(
        "grade", _binary("treated"), 'grade = { type = "ordinal", levels = [0, 1, 2, 3] }'
    )
    return (
        study,
        table,
        Truth(
            ("logistic", "joint"),
            {task: {"age": 0.05, "male": 0, "treated": -0.7} for task in reach},
            reach,
        ),
    )


def repeated_visits(seed):
    """1,500 people with 1 to 12 periods each. Each has a frailty, and dust changes by period."""
    rng, table, age, site = _people(seed, [600, 400, 300, 200])
    table["patient"], table["base"], table["frailty"] = (
        np.arange(len(table)),
        0.2 * age + 0.3 * table.male + site,
        rng.gamma(1, 1, len(table)),
    )
    table = table.loc[table.index.repeat(rng.geometric(0.25, len(table)).clip(1, 12))].reset_index(
        drop=True
    )
    table["dust"], table["months"] = (
        rng.binomial(1, 0.3, len(table)),
        rng.integers(1, 7, len(table)),
    )
    rate = 0.2 * np.exp(table.pop("base") + 0.5 * table.dust)
    table["attacks"] = rng.poisson(rate * table.pop("frailty") * table.months).clip(0, 100)
    study = _study(
        "visits",
        _binary("dust"),
        'attacks = { type = "count", range = [0, 100], exposure = "months" }',
        'group = "patient"',
    )
    terms = {"age": 0.02, "male": 0.3, "dust": 0.5}
    return (
        study,
        table,
        Truth(("poisson", "joint"), {"attacks": terms}, pd.DataFrame({"attacks": rate})),
    )


def pure_noise(seed):
    """Nothing predicts a yes or no, a score or a count, and the sites are alike."""
    rng, table, _, _ = _people(seed, [600, 500, 400, 300, 200])
    table["marker"], table["years"] = (
        rng.lognormal(1, 0.7, len(table)).clip(0, 100),
        rng.uniform(0.2, 3, len(table)),
    )
    table["ill"], table["score"] = (
        rng.binomial(1, 0.2, len(table)),
        rng.normal(50, 10, len(table)).clip(0, 100),
    )
    table["calls"] = rng.poisson(1.5 * table.years * rng.gamma(1, 1, len(table)))
    study = _study(
        "noise",
        'marker = { type = "number", range = [0, 100] }',
        _binary("ill")
        + 'score = { type = "number", range = [0, 100] }\n'
        + 'calls = { type = "count", range = [0, 100], exposure = "years" }',
    )
    return (
        study,
        table,
        Truth(
            ("joint",),
            {},
            pd.DataFrame({"ill": 0.2, "score": 50.0, "calls": 1.5}, index=table.index),
        ),
    )


STUDIES = (
    overdispersed_days,
    zero_inflated_small_sites,
    rare_outcome,
    skewed_cost,
    rare_exposure_short_site,
    whole_years_competing,
    site_feature_and_dose,
    small_ordinal,
    repeated_visits,
    pure_noise,
)


def coverage(folder, truth):
    """Return whether each estimated coefficient's interval holds its true value."""
    file = folder / "coordinator/coefficients.csv"
    if not file.exists():
        return []
    held = []
    for row in pd.read_csv(file).dropna(subset="coefficient").itertuples():
        terms = truth.coefficients.get(row.task, {})
        name, _, level = row.term.partition(" = ")
        true = terms.get(name if level in ("", "yes") else level)
        if true is not None:
            held.append(abs(row.coefficient - true) <= 1.96 * row.standard_error)
    return held


def reported(run, fresh, truth):
    """Yield each reported figure's key, its estimate, and the shared model's true figure."""
    shared = SiteModel.public(run.coordinator_model.stored)
    study = shared.study
    predicted = pd.DataFrame(
        shared.probabilities(read_rows(fresh, study).values), columns=study.prediction_columns
    )
    for name, outcome in study.outcomes.items():
        true = {}
        if outcome.type == "binary":
            risks, said = truth.expected[name].to_numpy(), predicted[name].to_numpy()
            true["auc"] = true_auc(risks, said)
            true["brier"] = np.mean((risks - said) ** 2 + risks * (1 - risks))
        elif outcome.type == "number":
            true["rmse"] = np.mean((fresh[name] - predicted[name]) ** 2) ** 0.5
        for key, value in true.items():
            if estimate := getattr(run.summary.performance[name], key):
                yield key, estimate, value


def calibration(run, fresh, truth):
    """Yield the name and value of each ratio that is 1 if the sites' predictions are right."""
    predicted = pd.concat(run.models[site].predict(rows) for site, rows in fresh.groupby("site"))
    outcomes = run.coordinator_model.stored.study.outcomes
    for name, outcome in outcomes.items():
        if outcome.type == "ordinal":
            for place, level in enumerate(outcome.levels):
                reached = [f"{name}_{higher}" for higher in outcome.levels[place:]]
                predicted[f"{name}>={level}"] = predicted[reached].sum(axis=1)
    for name in truth.expected.columns.intersection(predicted.columns):
        true, said = truth.expected[name].to_numpy(), predicted[name].sort_index().to_numpy()
        yield "mean prediction", said.mean() / true.mean()
        if name in outcomes and outcomes[name].type == "binary" and np.ptp(true) > 0:
            yield "slope", true_slope(true, said, np.full(len(true), 1 / len(true)))


def fresh_rows(make, first_seed):
    """Return a study's text, and many more of its rows with their `Truth`."""
    texts, tables, truths = zip(*(make(first_seed + n) for n in range(FRESH_TABLES)), strict=True)
    expected = pd.concat([truth.expected for truth in truths], ignore_index=True)
    return texts[0], pd.concat(tables, ignore_index=True), replace(truths[0], expected=expected)


def main():
    studies = {study.__name__: study for study in STUDIES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--exact", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in options.studies:
        text, fresh, truth = fresh_rows(studies[name], options.seeds)
        fields = tomllib.loads(text) | {"privacy": {"noise": not options.exact}}
        study = fedgrove.Study.model_validate(fields)
        for method in truth.methods:
            held = defaultdict(list)
            ratios = defaultdict(list)
            for seed in range(options.seeds):
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(scratch) / "run"
                    table = studies[name](seed)[1]
                    run = fedgrove.simulate(study, table, folder, method=method, seed=seed)
                    held["coefficients"] += coverage(folder, truth)
                for key, estimate, true in reported(run, fresh, truth):
                    held["reported figures"].append(estimate.low <= true <= estimate.high)
                    if key == "rmse":
                        ratios["reported error"].append(estimate.value / true)
                for key, ratio in calibration(run, fresh, truth):
                    ratios[key].append(ratio)
            figures = [f"{key} {sum(each)} of {len(each)}" for key, each in held.items() if each]
            figures += [
                f"{key} {np.median(each):.2f} ({min(each):.2f} to {max(each):.2f})"
                for key, each in ratios.items()
            ]
            print(f"{name}, {method}: {'; '.join(figures) or 'no figure'}", flush=True)


if __name__ == "__main__":
    main()
