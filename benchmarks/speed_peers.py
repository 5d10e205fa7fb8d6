"""The speed tables on real studies, against what an analyst would otherwise run."""

import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from peers.environment import DRIVERS, ON_LOOPBACK_ONLY, python_of
from speed_process import FEDGROVE, Cost, measure, middle

from fedgrove_shared.study_file import load_study

STUDIES = ("flu", "stroke", "eq5d", "stroke-survival")


def shared(name: str) -> Path:
    return Path(os.environ["FEDGROVE_SHARED"]).absolute() / name


def simulate(scratch: Path, study: Path, table: Path, *flags: str) -> Cost:
    with tempfile.TemporaryDirectory(dir=scratch) as out:
        return measure(*FEDGROVE, "simulate", study, table, *flags, "--out", out)


def studies(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """`simulate` on each real study's whole table, against pooled models"""
    yield "Study", "Rows", "Sites", "fedgrove", "Pooled, with no privacy", "Times faster"
    for name in options.only or STUDIES:
        study, table = shared(f"studies/{name}.toml"), shared(f"data/{name}.csv")
        peers = _peers(study, table, scratch / "risks.csv", options.peers)
        peers = {peer: command for peer, command in peers.items() if Path(command[0]).exists()}
        # In turns, so that a slow minute harms all alike.
        turns = [
            [simulate(scratch, study, table), *(measure(*peer) for peer in peers.values())]
            for _ in range(options.repeats)
        ]
        ours, *theirs = map(middle, zip(*turns, strict=True))
        sites = pd.read_csv(table, usecols=["site"])["site"]
        yield (
            name,
            f"{len(sites):,}",
            str(sites.nunique()),
            str(ours),
            "; ".join(f"{peer} {cost}" for peer, cost in zip(peers, theirs, strict=True)),
            "; ".join(cost.over(ours) for cost in theirs),
        )


def _peers(study: Path, table: Path, out: Path, folder: Path) -> dict[str, tuple[object, ...]]:
    files, loaded = (study, table, out), load_study(study)
    if any(outcome.type == "survival" for outcome in loaded.outcomes.values()):
        drivers = {"lifelines": "cox_lifelines.py", "scikit-survival": "cox_sksurv.py"}
        return {
            peer: (python_of(folder, peer), DRIVERS / driver, *files)
            for peer, driver in drivers.items()
        }
    tasks = [
        f"{name}:{level}"
        for name, outcome in loaded.outcomes.items()
        for level in (outcome.levels[1:] if outcome.type == "ordinal" else [1])
    ]
    libauc = python_of(folder, "libauc"), DRIVERS / "libauc_grid.py", shared("score.py")
    return {
        "scikit-learn": (sys.executable, shared("pooled.py"), *files),
        "LibAUC": (*libauc, *files, *tasks),
    }


def flare(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """Logistic regression on heart, against NVIDIA FLARE, which needs `unshare` and `ip`"""
    study, table = shared("studies/heart.toml"), shared("data/heart.csv")
    loaded, rows = load_study(study), pd.read_csv(table)
    categories = [name for name, one in loaded.features.items() if one.type == "category"]
    x = pd.get_dummies(rows[list(loaded.features)], columns=categories, drop_first=True)
    x = x.astype(float)
    x = np.c_[np.ones(len(x)), (x - x.mean()) / x.std()]
    (outcome,), folder = loaded.outcomes, scratch / "flare"
    folder.mkdir()
    for site, own in rows.groupby("site"):
        np.savez(folder / site, x=x[own.index], y=own[outcome].to_numpy(float))
    python = python_of(options.peers, "nvflare")
    theirs = measure(*ON_LOOPBACK_ONLY, python, DRIVERS / "flare_job.py", folder)
    yield "Method", "fedgrove", "NVIDIA FLARE's logistic regression", "Times faster"
    for method in ("logistic", "joint"):
        runs = [simulate(scratch, study, table, "--method", method) for _ in range(options.repeats)]
        yield f"`{method}`", str(middle(runs)), str(theirs), theirs.over(middle(runs))
