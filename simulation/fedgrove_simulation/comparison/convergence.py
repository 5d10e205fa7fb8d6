"""Macro F1 on the validation rows as each multi-task network trains."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.transformer.messages import TrainLocally
from fedgrove_shared.methods.transformer.scorer import NetworkScorer
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.pooled_rows import concatenate
from fedgrove_simulation.comparison import classes
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.comparison.splits import TrainTestSplit

NETWORKS = ("transformer", "shared-layers", "nc-cmtl")


class RoundScore(NamedTuple):
    epoch: int
    seconds: float
    """This is the time of training, less that taken to score the curve."""
    f1: float


def learning_curve(name: str, study: Study, split: TrainTestSplit, seed: int) -> list[RoundScore]:
    """Follow one of `NETWORKS`. Thresholds are chosen afresh at each point, on the same rows."""
    from fedgrove_simulation.baselines import networks

    curve = _Curve(study, split)
    if name == "transformer":
        run_model(name, study, split.training, seed, curve.on_round)
    else:
        train = {"shared-layers": networks.shared_layers, "nc-cmtl": networks.nc_cmtl}[name]
        train(study, split.training, seed, curve.on_epoch)
    return curve.points


class _Curve:
    def __init__(self, study: Study, split: TrainTestSplit) -> None:
        chosen = {site: rows.take(split.validation[site]) for site, rows in split.sites.items()}
        self._study = study
        self._rows = concatenate(chosen)[0]
        self._start = time.perf_counter()
        self.points: list[RoundScore] = []

    def on_round(self, number: int, request: Request) -> None:
        """A request carries the weights that the round before it gave."""
        if isinstance(request, TrainLocally) and request.epoch > 1:
            scorer = NetworkScorer(layout=request.layout, weights=request.weights)
            self.on_epoch(lambda values: expit(scorer.scores(values)))

    def on_epoch(self, predict: Callable[[Floats], Floats]) -> None:
        paused = time.perf_counter()
        f1 = self._macro_f1(predict(self._rows.values))
        self.points.append(RoundScore(len(self.points) + 1, paused - self._start, f1))
        self._start += time.perf_counter() - paused

    def _macro_f1(self, risks: Floats) -> float:
        each = []
        for name, outcome in zip(self._study.outcomes, self._rows.outcomes.T, strict=True):
            if (known := ~np.isnan(outcome)).any():
                at_least = risks[known][:, [task.outcome == name for task in self._study.tasks]]
                truth = outcome[known].astype(int)
                predicted = classes.classes_at(at_least, classes.choose_thresholds(at_least, truth))
                table = classes.confusion(truth, predicted, at_least.shape[1] + 1)
                each.append(classes.class_scores(table)["f1"])
        return float(np.mean(each))
