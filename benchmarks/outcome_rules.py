"""What each rule of calibration, survival curves and prediction intervals buys.

    python benchmarks/outcome_rules.py [WORD ...] [--studies 12] [--first-seed 3000]

WORDs pick rules by name. A simulated study is fitted with and without a rule under the same seed.
A risk's loss is its Kullback-Leibler divergence from the true one, over all horizons. An interval's
is Winkler's score on fresh rows. Figures are the percentage by which the loss rises without the
rule, with its standard error, for the shared model and for the sites' own.
"""

import argparse
import logging
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import expit, ndtr, rel_entr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import delayed_entry
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.outcomes import prediction_interval
from fedgrove_shared.outcomes.timing import Timing
from fedgrove_shared.stages.calibrate import coordinator as calibration
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows.train import MODEL
from outcome_studies import people, study_of, trained


def divergence(predicted, true):
    predicted = predicted.clip(1e-6, 1 - 1e-6)
    return np.nanmean(rel_entr(true, predicted) + rel_entr(1 - true, 1 - predicted))


def winkler(predicted, observed):
    _, low, high = predicted.T
    return np.mean(high - low + 20 * ((low - observed).clip(0) + (observed - high).clip(0)))


def losses(study, table, seed, loss):
    """`loss` takes a model and the rows of one site."""
    results, models = trained(study, table, seed)
    shared = results[MODEL]
    by_site = []
    for site, rows in table.groupby("site"):
        places = [site in study.environments[name] for name in shared.environments]
        public = SiteModel.public(shared, places.index(True) if any(places) else None)
        by_site.append([loss(public, rows), loss(models[site], rows)])
    return np.mean(by_site, axis=0)


def with_entry(cohort, noise, seed):
    def loss(model, rows):
        start = model.study.outcomes["y"].start(model.nuisance["y"])
        true = cohort.risks(rows, start, np.array(cohort.horizons, float))
        return divergence(model.probabilities(rows[delayed_entry.FEATURES].to_numpy(float)), true)

    study = delayed_entry.study_of(cohort, "joint", noise)
    return losses(study, delayed_entry.table_of(cohort, seed), seed, loss)


def from_origin(size, level, shape, visits, noise, seed):
    """Weibull times, in which one site stops early."""
    random = np.random.default_rng(seed)
    table = people(size, random, "abcd")
    table["rate"] = level * np.exp(0.9 * table.x + 0.5 * table.z)
    days = 360 * (random.exponential(size=size) / table.rate) ** (1 / shape)
    leaves = np.where(table.site == "a", 90, random.uniform(0, 1200, size))
    days, leaves = (np.ceil(times / visits) * visits for times in (days, leaves))
    table = table.assign(days=np.minimum(days, leaves), ill=days <= leaves)
    times = np.array([36, 90, 180, 360])

    def loss(model, rows):
        curve = model.curve(rows[["x", "z"]].to_numpy(float), "y", times)
        true = -np.expm1(-np.outer(rows.rate, (times // visits * visits / 360) ** shape))
        return divergence(np.column_stack([*curve.values()]), true)

    outcome = {"type": "survival", "time": "days", "event": "ill", "horizons": [360]}
    return losses(study_of(outcome, noise), table, seed, loss)


def unlike_sites(size, intercept, method, seed):
    """Sites differ in case mix and in level, and two pairs of them are environments."""
    random = np.random.default_rng(seed)
    table = people(size, random, "abcde")
    mix, level = random.normal(0, [[0.8], [0.4]], (2, 3))[:, [0, 0, 1, 1, 2]]
    site = table.site.map("abcde".index)
    table["x"] = (random.exponential(size=size) - 1 + mix[site]).clip(-4, 4)
    table["risk"] = expit(table.x + 0.5 * table.z + intercept + (level - mix / 2)[site])
    table["y"] = random.random(size) < table.risk
    fields = study_of({"type": "binary"}, noise=True).model_dump()
    fields["environments"] = {"first": ["a", "b"], "second": ["c", "d"]}

    def loss(model, rows):
        return divergence(model.probabilities(rows[["x", "z"]].to_numpy(float))[:, 0], rows.risk)

    return losses(Study.model_validate(fields).with_method(method), table, seed, loss)


def number(size, kind, noisy, seed):
    random = np.random.default_rng(seed)
    table = people(size, random)

    def draw(rows):
        mean = 0.5 * rows.x + 0.3 * rows.z
        noise = random.normal(size=len(rows)) * np.where(rows.site == "a", 1.3, 1)
        if kind == "normal":
            return (100 + 10 * (mean + noise)).clip(0, 500)
        if kind == "at a ceiling":
            return (470 + 60 * (mean + noise)).clip(0, 500)
        if kind == "skewed":
            return np.exp(2 + mean + 0.6 * noise).clip(0, 500)
        return np.where(mean + noise > 2, random.gamma(2, 5, len(rows)), 0)

    def loss(model, rows):
        return winkler(model.probabilities(rows[["x", "z"]].to_numpy(float)), rows.fresh)

    table = table.assign(y=draw(table), fresh=draw(table))
    return losses(study_of({"type": "number", "range": [0, 500]}, noisy), table, seed, loss)


ages = delayed_entry.AGES._replace(people=2000)
falling = delayed_entry.Cohort(4000, 3, shape=0.6, switching=False, competing=0.7)
ENTRY = {
    "age as time": partial(with_entry, ages, True),
    "age as time, exact": partial(with_entry, ages, False),
    "whole years": partial(with_entry, delayed_entry.WHOLE_YEARS, True),
    "falling hazard": partial(with_entry, falling, True),
}
ORIGIN = {
    "early events": partial(from_origin, 3000, 0.3, 0.5, 1, True),
    "high hazard, exact": partial(from_origin, 3000, 1.5, 1, 1, False),
    "visits": partial(from_origin, 3000, 0.5, 1, 90, True),
}
SITES = {
    "small": partial(unlike_sites, 800, -1.5, "joint"),
    "rare": partial(unlike_sites, 1500, -5, "joint"),
    "large": partial(unlike_sites, 5000, -1.5, "joint"),
    "logistic": partial(unlike_sites, 2000, -1.5, "logistic"),
}
RANKING = {method: partial(unlike_sites, 2000, -1.5, method) for method in ("low-rank-auc", "hier")}
NUMBERS = {kind: partial(number, 2000, kind, True) for kind in ("normal", "skewed", "mostly zero")}
EXACT_NUMBERS = {
    f"{kind}, exact": partial(number, 2000, kind, False) for kind in ("skewed", "at a ceiling")
}
SETTINGS = ENTRY | ORIGIN | SITES | RANKING | NUMBERS | EXACT_NUMBERS


def normal_curve(total, *others, histogram=calibration._histogram):
    """Endless noise leaves nothing of a histogram but its prior."""
    return histogram(total._replace(variance=1e30), *others)


def normal_errors(counts, noise, edges, error_shares=prediction_interval._error_shares):
    _, people = error_shares(counts, noise, edges)
    return np.diff(ndtr(edges)), people


CALIBRATE = "stages.calibrate"
DELAYED = "outcomes.delayed_entry"
INTERVAL = "outcomes.prediction_interval"
RULES = {
    "The score's histogram": (SITES, {f"{CALIBRATE}.coordinator._histogram": normal_curve}),
    "Shrinking the level": (SITES | ENTRY, {f"{CALIBRATE}.coordinator.LEVEL_SD": 100}),
    "Fitting the slope": (
        SITES | RANKING,
        {f"{CALIBRATE}.line.{name}_SLOPE_SD": 1e-6 for name in ("SHARED", "TASK")},
    ),
    "Shrinking the slope": (SITES, {f"{CALIBRATE}.line.TASK_SLOPE_SD": 10}),
    "Each task's own slope": (ORIGIN, {f"{CALIBRATE}.line.TASK_SLOPE_SD": 1e-6}),
    "The case mix": (SITES, {f"{CALIBRATE}.coordinator.CASE_MIX_SHARE": 0}),
    "Gompertz's law over intervals": (
        ENTRY,
        {f"{DELAYED}.DelayedEntry.smoothed_means": Timing.smoothed_means},
    ),
    "Denoising time at risk": (
        ENTRY,
        {f"{DELAYED}.towards_outline": lambda sums, outline, _: np.maximum(sums, outline / 10)},
    ),
    "The frailty": (ORIGIN, {"outcomes.from_origin.np.resize": lambda _, shape: np.zeros(shape)}),
    "A trend from the neighbours": (
        ENTRY,
        {f"{DELAYED}.DelayedEntry._slopes": lambda self, logs, _: np.zeros(logs.shape)},
    ),
    "Each cell's own hazard": (ORIGIN, {"outcomes.cell_smoothing.HAZARD_SD": 1e-6}),
    "A site's own level": (ENTRY | ORIGIN, {"outcomes.timing.HAZARD_SD": 0}),
    "The errors' own shape": (
        NUMBERS | EXACT_NUMBERS,
        {f"{INTERVAL}._error_shares": normal_errors},
    ),
    "A width that grows": (NUMBERS, {f"{INTERVAL}.MAX_KAPPA": 0}),
    "`MAX_KAPPA`": (NUMBERS, {f"{INTERVAL}.MAX_KAPPA": 100}),
    "A site's own width": (NUMBERS, {f"{INTERVAL}.SITE_SD": 1e-6}),
}
"""Each rule has the settings that it bears on, and the patches that turn it off."""


def measured(setting, seeds, patches):
    with ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(patch(f"fedgrove_shared.{target}", replacement))
        return np.array([SETTINGS[setting](seed) for seed in seeds])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--studies", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=3000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    logging.disable(logging.WARNING)
    with_rule = cache(lambda setting: measured(setting, seeds, {}))
    for rule, (settings, patches) in RULES.items():
        if options.words and not any(word in rule for word in options.words):
            continue
        print(rule)
        for setting in settings:
            kept = with_rule(setting)
            rises = 100 * (measured(setting, seeds, patches) - kept) / kept.mean(axis=0)
            errors = rises.std(axis=0, ddof=1) / np.sqrt(len(rises))
            figures = (
                f"{a:+7.1f} ± {b:<5.1f}" for a, b in zip(rises.mean(axis=0), errors, strict=True)
            )
            print(f"  {setting:20}", *figures, flush=True)


if __name__ == "__main__":
    main()
