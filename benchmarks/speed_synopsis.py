"""The synopsis on the stroke trial's patients: beside AIM, and as the study grows."""

import tempfile
import tomllib
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import tomlkit
from peers.environment import DRIVERS, python_of
from speed_peers import shared
from speed_process import FEDGROVE, Cost, measure, middle

NUMBERS = ["age", "RDELAY", "RSBP"]
FLAGS = ["RSLEEP", "RATRIAL", "RCT", "RVISINF", "RXASP"]
CATEGORIES = ["sex", "RCONSC", "RXHEP"]
FEATURES = [*NUMBERS, *FLAGS, *CATEGORIES]
OUTCOMES = ["dead_6m", "recovered_6m"]
FORMULA = f"dead_6m ~ {' + '.join(FEATURES)}"


def aim(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """Odds ratios from a synopsis of 13 variables, against those from dpmm's AIM"""
    study, everyone = _thirteen_variables()
    study_file = _written(scratch, study)
    table_file = scratch / "table.csv"
    made_up = scratch / "made-up.csv"
    driver = python_of(options.peers, "dpmm"), DRIVERS / "aim.py"
    yield "People", "Distance: fedgrove", "AIM", "Time: fedgrove", "AIM", "Times faster"
    for rows in options.rows or (1400, 3000):
        distances = []
        costs = []
        for seed in range(options.repeats):
            table = _sample(everyone, rows, seed, table_file)
            exact = _logistic(table, study)
            described, _, ours = _describe_and_explore(scratch, study_file, table_file, seed)
            synthesised = measure(*driver, study_file, table_file, made_up, seed)
            if synthesised.status:
                raise SystemExit(f"AIM gave no table for {rows:,} people: {synthesised.problem}")
            theirs = _logistic(pd.read_csv(made_up), study).params
            gaps = [(found - exact.params) / exact.bse for found in (ours, theirs)]
            distances.append([np.mean(gap.drop("(intercept)") ** 2) for gap in gaps])
            costs.append((described, synthesised))
        described, synthesised = map(middle, zip(*costs, strict=True))
        ours, theirs = (f"{distance:.2f}" for distance in np.sqrt(np.mean(distances, axis=0)))
        times = str(described), str(synthesised), synthesised.over(described)
        yield f"{rows:,}", ours, theirs, *times


def synopsis(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """`describe` and `explore`, with 13 variables and with 30"""
    table_file = scratch / "table.csv"
    yield "Variables", "People", "`describe`", "`explore`"
    for study, everyone in (_thirteen_variables(), _thirty_variables()):
        study_file = _written(scratch, study)
        variables = len(study["features"]) + len(study["outcomes"])
        for rows in options.rows or (1400, 8000, 1_000_000):
            _sample(everyone, rows, 0, table_file)
            runs = [
                _describe_and_explore(scratch, study_file, table_file, seed)[:2]
                for seed in range(options.repeats)
            ]
            described, explored = map(middle, zip(*runs, strict=True))
            yield str(variables), f"{rows:,}", described.with_memory, str(explored)


def _stroke() -> tuple[dict, pd.DataFrame]:
    study = tomllib.loads(shared("studies/stroke.toml").read_text())
    table = pd.read_csv(shared("data/stroke.csv"))
    kept = {key: study[key] for key in ("name", "features", "outcomes")}
    return kept | {"columns": {"site": "site"}}, table


def _thirteen_variables() -> tuple[dict, pd.DataFrame]:
    study, table = _stroke()
    study["features"] = {name: study["features"][name] for name in FEATURES}
    study["outcomes"] = {name: study["outcomes"][name] for name in OUTCOMES}
    table = table[FEATURES + OUTCOMES].dropna()
    return study, table.astype(dict.fromkeys(OUTCOMES, int))


def _thirty_variables() -> tuple[dict, pd.DataFrame]:
    """The trial has 28, so two numbers are made up."""
    study, table = _stroke()
    random = np.random.default_rng(0)
    for name in ("glucose", "creatinine"):
        study["features"][name] = {"type": "number", "range": [0, 1000]}
        table[name] = random.lognormal(4.5, 0.3, len(table)).round(1)
    return study, table[[*study["features"], *study["outcomes"]]]


def _written(scratch: Path, study: dict) -> Path:
    path = scratch / "study.toml"
    path.write_text(tomlkit.dumps(study))
    return path


def _sample(everyone: pd.DataFrame, rows: int, seed: int, path: Path) -> pd.DataFrame:
    table = everyone.sample(rows, replace=rows > len(everyone), random_state=seed)
    table.assign(site=np.resize(list("abcde"), rows)).to_csv(path, index=False)
    return table


def _describe_and_explore(
    scratch: Path, study: Path, table: Path, seed: int
) -> tuple[Cost, Cost, pd.Series]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        run = Path(folder, "run")
        answer = Path(folder, "answer")
        described = measure(*FEDGROVE, "describe", study, table, "--seed", seed, "--out", run)
        explored = measure(*FEDGROVE, "explore", run, FORMULA, "--out", answer)
        found = pd.read_csv(answer / "coefficients.csv", index_col="term")
    return described, explored, found.coefficient


def _logistic(table: pd.DataFrame, study: dict):
    """Return the fit of statsmodels, with terms named as `explore` names them."""
    columns = {"(intercept)": 1} | {name: table[name] for name in NUMBERS}
    columns |= {f"{name} = yes": table[name].isin([1, "Y"]) for name in FLAGS}
    for name in CATEGORIES:
        levels = study["features"][name]["levels"][1:]
        columns |= {f"{name} = {level}": table[name] == level for level in levels}
    design = pd.DataFrame(columns).astype(float)
    return sm.GLM(table.dead_6m, design, sm.families.Binomial()).fit()
