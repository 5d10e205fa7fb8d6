"""Hold every figure of `analyse` against the truth, over many samples and draws of noise.

    python benchmarks/analyses.py [SCENARIO ...] [--studies N] [--rows N] [--exact] [--reuse]

Each scenario is one analysis of a simulated cohort, at five sites that differ both in whom they
treat and in how people fare. The truth is the same analysis, with exact sums, of 200,000 people
without blanks. Width is that of the interval, against the exact analysis of the same sample.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import fedgrove
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.study.definition import Study

TRUTH_ROWS = 200_000
SITES = 5
FOLLOW_UP = {"type": "survival", "time": "stop", "event": "died", "horizons": [2, 5]}
OUTCOMES = {
    "ill": {"type": "binary"},
    "rare": {"type": "binary"},
    "grade": {"type": "ordinal", "levels": list(range(7))},
    "score": {"type": "number", "range": [-100, 100]},
    "cost": {"type": "number", "range": [0, 1e6]},
    "visits": {"type": "count", "range": [0, 500], "exposure": "years"},
    "death": FOLLOW_UP,
    "late": FOLLOW_UP | {"time": "until", "event": "ended", "entry": "start", "competing": "left"},
}
PLAIN = "treated + age + stage"
SCENARIOS = {
    "logistic": {"formula": f"ill ~ {PLAIN}"},
    "rare outcome": {"formula": f"rare ~ {PLAIN}"},
    "subgroups": {"formula": "ill ~ treated * stage + treated * age"},
    "spline": {"formula": "ill ~ treated + spline(age, 4) + spline(dose, 2) + stage"},
    "where": {"formula": f"ill ~ {PLAIN}", "where": "age >= 65"},
    "one intercept": {"formula": f"ill ~ {PLAIN}", "site_intercepts": False},
    "blanks": {"formula": f"ill ~ {PLAIN} + weight", "missing": "indicator"},
    "proportional odds": {"formula": f"grade ~ {PLAIN}"},
    "linear": {"formula": "score ~ treated * stage + age"},
    "skewed": {"formula": f"cost ~ {PLAIN}"},
    "poisson": {"formula": f"visits ~ {PLAIN}"},
    "cox": {"formula": "death ~ treated * stage + age"},
    "delayed entry": {"formula": f"late ~ {PLAIN}"},
    "imputed": {"formula": f"ill ~ {PLAIN} + weight", "missing": "impute"},
}
TABLES = {
    "coefficients": ["term"],
    "effects": ["task", "measure"],
    "subgroups": ["subgroup", "task", "measure"],
    "arms": ["subgroup", "task", "level"],
    "curves": ["group", "time"],
    "site_effects": ["site"],
}


def cohort(rows, seed, *, with_blanks=True):
    random = np.random.default_rng(seed)
    site = random.integers(SITES, size=rows)
    age = random.normal(58 + 2 * site, 12).round().clip(18, 100)
    stage = random.choice(3, rows, p=[0.6, 0.3, 0.1])
    treated = random.random(rows) < expit((age - 62) / 20 + 0.6 * (site - 2))
    linear = (age - 62) / 20 - 0.5 * treated + 0.4 * stage + 0.5 * (site - 2)
    years = random.uniform(0.5, 3, rows)
    death = random.exponential(8 / np.exp(linear))
    censoring = random.uniform(1, 15, rows).clip(max=6)
    start = random.uniform(-2, 2, rows).clip(0)
    ending = start + random.exponential(8 / np.exp(linear))
    leaving = start + random.exponential(15, rows)
    until = np.minimum.reduce([ending, leaving, start + censoring])
    weight = random.normal(75 + (age - 62) / 3, 12).round(1)
    ill = random.random(rows) < expit(linear - 1)
    return pd.DataFrame(
        {
            "site": np.array(list("abcde"))[site],
            "age": age,
            "stage": np.array(["I", "II", "III"])[stage],
            "dose": random.lognormal(2, 1, rows).round(1).clip(max=5000),
            "weight": np.where(with_blanks & (random.random(rows) < 0.3), np.nan, weight),
            "treated": treated,
            "ill": ill,
            "rare": random.random(rows) < expit(linear - 3.7),
            "grade": np.digitize(linear + random.logistic(size=rows), [-2, -1, 0, 0.7, 2, 4]),
            "score": 4 * linear + random.normal(0, 6 + 2 * stage),
            "cost": (1000 * (6 + linear).clip(1) * random.lognormal(0, 0.8, rows)).round(),
            "years": years,
            "visits": random.poisson(years * np.exp(linear / 2) * random.gamma(2, 0.5, rows)),
            "stop": np.minimum(death, censoring),
            "died": death < censoring,
            "start": start,
            "until": until,
            "ended": until == ending,
            "left": until == leaving,
        }
    )


def study_of(scenario, *, noise):
    keys = SCENARIOS[scenario]
    outcome = keys["formula"].split()[0]
    features = {
        "age": {"type": "number", "range": [0, 120]},
        "stage": {"type": "category", "levels": ["I", "II", "III"]},
        "dose": {"type": "number", "range": [0, 5000]},
        "weight": {"type": "number", "range": [0, 300]},
        "treated": {"type": "binary"},
    }
    fields = {
        "name": scenario,
        "columns": {"site": "site"},
        "features": features,
        "population": {"ages": {"column": "age", "cuts": [65]}},
        "outcomes": {outcome: OUTCOMES[outcome]},
        "report": {"by_site": True},
        "privacy": {"noise": noise},
        "analysis": [{"name": scenario, "effect": "treated", **keys}],
    }
    return Study.model_validate(fields)


def figures(result):
    """Return each figure's value and interval, with ratios on the scale of their logarithm."""
    frames = {}
    for name, keys in TABLES.items():
        if (frame := getattr(result, name)) is None:
            continue
        frame = frame.rename(columns={"risk": "value"})
        if name == "coefficients":
            margin = Z * frame.standard_error
            frame = frame.assign(value=frame.coefficient)
            frame = frame.assign(low=frame.value - margin, high=frame.value + margin)
            # A spline's single terms depend on its knots, which differ from sample to sample.
            frame = frame[~frame.term.str.contains("spline|missing")]
        elif name == "curves":
            frame = frame[frame.time.isin(FOLLOW_UP["horizons"])]
        ends = frame[["value", "low", "high"]].astype(float)
        if "measure" in frame:
            is_ratio = frame.measure.str.endswith("_ratio")
            ends[is_ratio] = np.log(ends[is_ratio])
        frames[name] = ends.set_axis(frame[keys].astype(str).agg(" ".join, axis=1))
    return pd.concat(frames, names=["table", "figure"])


def measured(scenario, options):
    exact = study_of(scenario, noise=False)
    truth = figures(fedgrove.analyse(exact, cohort(TRUTH_ROWS, 10**6, with_blanks=False))).value
    runs = []
    for seed in range(options.studies):
        table = cohort(options.rows, seed)
        pooled = figures(fedgrove.analyse(exact, table, seed=seed))
        found = pooled if options.exact else figures(with_noise(scenario, table, seed, options))
        found = found.reindex(truth.index)
        arm = (found.high - found.value).where(truth > found.value, found.value - found.low)
        width = (found.high - found.low) / (pooled.high - pooled.low).reindex(truth.index)
        runs.append(pd.DataFrame({"z": Z * (found.value - truth) / arm, "width": width}))
    return pd.concat(runs)


def with_noise(scenario, table, seed, options):
    study = study_of(scenario, noise=True)
    if not options.reuse:
        return fedgrove.analyse(study, table, seed=seed)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        fedgrove.describe(study, table, Path(scratch), seed=seed + options.studies)
        return fedgrove.analyse(study, table, synopsis=scratch, seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--exact", action="store_true")
    parser.add_argument("--reuse", action="store_true", help="start from a synopsis, at ε = 1")
    options = parser.parse_args()
    print("| Scenario | Figures | Given | Coverage | Worst error | Largest bias | Width |")
    print("| --- " * 7 + "|")
    possible = [name for name in SCENARIOS if options.exact or name != "imputed"]
    for scenario in options.scenarios or possible:
        for name, runs in measured(scenario, options).groupby("table", sort=False):
            given = runs.z.dropna()
            cells = [
                f"{len(given) / len(runs):.0%}",
                f"{(given.abs() <= Z).mean():.0%}",
                f"{given.abs().max():.1f}",
                f"{given.groupby('figure').mean().abs().max():.1f}",
                f"{runs.width.median():.2f}",
            ]
            print(f"| {scenario} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
