"""A cross-validated ridge Cox model on the pooled rows, in scikit-survival.

    python cox_sksurv.py STUDY TABLE OUT.csv

Its elastic net fits all the strengths in one compiled pass, which is the library's quickest way.
That needs some lasso, so it has a millionth.
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from pooled_cox import RIDGES, folds, main
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

LASSO_SHARE = 1e-6


def held_out_concordances(x: np.ndarray, y: np.ndarray, held_out: np.ndarray) -> list[float]:
    model = CoxnetSurvivalAnalysis(alphas=RIDGES, l1_ratio=LASSO_SHARE)
    scores = x[held_out] @ model.fit(x[~held_out], y[~held_out]).coef_
    event, time = y[held_out]["event"], y[held_out]["time"]
    return [concordance_index_censored(event, time, own)[0] for own in scores.T]


def risks(x: pd.DataFrame, time: pd.Series, event: pd.Series, horizons: list[float]) -> np.ndarray:
    known = time.notna() & event.notna()
    columns, y = x[known].to_numpy(), Surv.from_arrays(event[known] == 1, time[known])
    jobs = (delayed(held_out_concordances)(columns, y, own) for own in folds(len(y)))
    best = np.mean(Parallel(n_jobs=-1, prefer="threads")(jobs), axis=0).argmax()
    model = CoxnetSurvivalAnalysis(
        alphas=[RIDGES[best]], l1_ratio=LASSO_SHARE, fit_baseline_model=True
    )
    surviving = model.fit(columns, y).predict_survival_function(x.to_numpy(), return_array=True)
    return 1 - surviving[:, np.searchsorted(model.unique_times_, horizons, "right") - 1]


if __name__ == "__main__":
    main(risks, *sys.argv[1:])
