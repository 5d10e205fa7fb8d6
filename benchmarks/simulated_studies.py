"""`joint` on simulated studies whose true risks are known, scored on fresh rows.

    python benchmarks/simulated_studies.py [KIND ...] [--scale 2] [--trees]

Models are those that users receive: each site's own, and the coordinator's for its own figures.
"""

import argparse
import copy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from known_truth import KINDS, World, judge, true_auc

STUDIES = {
    "small": 20,
    "tiny": 20,
    "rare": 40,
    "wide": 4,
    "repeated": 20,
    "pure noise": 20,
    "unlike sites": 10,
    "strong": 8,
}
BOOSTING = {
    "objective": "binary:logistic",
    "eta": 0.1,
    "subsample": 0.7,
    "colsample_bytree": 0.7,
    "min_child_weight": 3,
    "max_bin": 64,
    "nthread": 1,
}


def trees(world):
    """Pooled XGBoost, with its depth and number of trees chosen by five-fold cross-validation."""
    import xgboost

    names = list(world.study.features)
    pooled, tried = xgboost.DMatrix(world.table[names], world.table["y0"]), []
    for depth in (2, 3, 5):
        settings = BOOSTING | {"max_depth": depth}
        losses = xgboost.cv(settings, pooled, 1000, nfold=5, early_stopping_rounds=25)
        tried.append((losses["test-logloss-mean"].min(), len(losses), depth))
    _, count, depth = min(tried)
    model = xgboost.train(BOOSTING | {"max_depth": depth}, pooled, count)
    risks = model.predict(xgboost.DMatrix(world.fresh[names]))
    at = (world.fresh["site"] == site for site in world.sites)
    return np.mean([true_auc(world.risks[own, 0], risks[own]) for own in at])


def without_nodes(world, folder, seed):
    flat = copy.copy(world)
    flat.study = world.study.with_method("joint", population=False, environments=False)
    return judge(flat, folder, seed)["AUC"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--scale", type=int, default=1, help="times as many studies")
    parser.add_argument("--trees", action="store_true", help="also XGBoost, on the large kinds")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Too few records")
    for kind in arguments.kinds:
        for noise in (True, False):
            figures = []
            # These seeds played no part in choosing the method's constants.
            for seed in range(1000, 1000 + STUDIES.get(kind, 3) * arguments.scale):
                world = World(KINDS[kind], seed, noise)
                with tempfile.TemporaryDirectory() as folder:
                    figures.append(judge(world, Path(folder) / "run", seed))
                    if kind.endswith("groups") and noise:
                        flat = without_nodes(world, Path(folder) / "flat", seed)
                        figures[-1]["without nodes"] = flat
                if arguments.trees and noise and kind.startswith("large"):
                    figures[-1]["trees"] = trees(world)
            means = pd.DataFrame(figures).mean()
            means["coverage"] = means.pop("covered") / means["intervals"]
            means["intervals"] *= len(figures)
            shown = ", ".join(f"{name} {value:.4f}" for name, value in means.items())
            print(
                f"{kind}, {len(figures)} studies, {'ε = 4' if noise else 'exact'}: {shown}",
                flush=True,
            )


if __name__ == "__main__":
    main()
