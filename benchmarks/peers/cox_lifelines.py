"""A cross-validated ridge Cox model on the pooled rows, in lifelines.

python cox_lifelines.py STUDY TABLE OUT.csv
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from pooled_cox import RIDGES, folds, main
from threadpoolctl import threadpool_limits


def fitted(rows: pd.DataFrame, ridge: float, start: np.ndarray | None = None) -> CoxPHFitter:
    return CoxPHFitter(penalizer=ridge).fit(rows, "(time)", "(event)", initial_point=start)


def held_out_likelihoods(rows: pd.DataFrame, held_out: np.ndarray) -> list[float]:
    """Each fit starts from the one before, whose weights lifelines wants standardised."""
    training, start, found = rows[~held_out], None, []
    with threadpool_limits(1):  # the folds have the cores
        for ridge in RIDGES:
            model = fitted(training, ridge, start)
            start = (model.params_ * training.std()[model.params_.index]).to_numpy(copy=True)
            found.append(model.score(rows[held_out]))
    return found


def risks(x: pd.DataFrame, time: pd.Series, event: pd.Series, horizons: list[float]) -> np.ndarray:
    rows = x.assign(**{"(time)": time, "(event)": event}).dropna()
    with ProcessPoolExecutor() as pool:
        scores = [*pool.map(partial(held_out_likelihoods, rows), folds(len(rows)))]
    model = fitted(rows, RIDGES[np.mean(scores, axis=0).argmax()])
    return 1 - model.predict_survival_function(x, horizons).to_numpy().T


if __name__ == "__main__":
    main(risks, *sys.argv[1:])
