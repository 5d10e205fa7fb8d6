"""What the two Cox baselines share. As in pooled.py, sites get intercepts, and five-fold
cross-validation chooses among six ridge strengths."""

import tomllib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

FOLDS = 5
RIDGES = np.geomspace(0.3, 0.001, 6)
"""Beside the mean partial log-likelihood, on standardised columns."""

Fit = Callable[[pd.DataFrame, pd.Series, pd.Series, list[float]], np.ndarray]
"""From columns, times and events, which may be blank, to rows × horizons of risk."""


def folds(rows: int) -> list[np.ndarray]:
    """Whether each row is held out, for each fold."""
    places = np.random.default_rng(0).permutation(rows) % FOLDS
    return [places == fold for fold in range(FOLDS)]


def main(fit: Fit, study_file: str, table_file: str, out: str) -> None:
    study, table = tomllib.loads(Path(study_file).read_text()), pd.read_csv(table_file)
    numbers = [name for name, own in study["features"].items() if own["type"] == "number"]
    others = [
        *(name for name in study["features"] if name not in numbers),
        study["columns"]["site"],
    ]
    levels = pd.get_dummies(table[others].astype("category"), dtype=float, drop_first=True)
    x = table[numbers].join(levels)
    x = ((x - x.mean()) / x.std()).fillna(0)
    risks = {}
    for name, own in study["outcomes"].items():
        found = fit(x, table[own["time"]], table[own["event"]], own["horizons"])
        risks |= zip((f"{name}_{time}" for time in own["horizons"]), found.T, strict=True)
    pd.DataFrame(risks).to_csv(out, index=False)
