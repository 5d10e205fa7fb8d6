"""Choosing the settings of `transformer` by cross-validated weighted F1."""

from itertools import product
from typing import Any

import numpy as np

from fedgrove_shared.study.definition import Study
from fedgrove_simulation.comparison import metrics
from fedgrove_simulation.comparison.models import run_model
from fedgrove_simulation.comparison.splits import TrainTestSplit, draws

Candidate = dict[str, Any]

GRIDS: dict[str, dict[str, tuple[Any, ...]]] = {
    "none": {},
    "small": {"layers": (1, 2), "l2": (0.001, 0.01)},
    "paper": {
        "preset": ("paper",),
        "learning_rate": (0.0001, 0.001, 0.01),
        "batch_size": (32, 64, 128),
        "layers": (1, 2, 3),
        "heads": (2, 4, 8),
        "l2": (0.001, 0.01),
    },
}


def candidates_in(grid: str) -> list[Candidate]:
    axes = GRIDS[grid]
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def inner_splits(split: TrainTestSplit, folds: int, seed: int) -> list[TrainTestSplit]:
    """Each fold of the training rows takes a turn as the test. The real test rows have no role."""
    fold_of = {site: places * folds // 100 for site, places in draws(split.training, seed).items()}
    return [
        TrainTestSplit(
            split.sites,
            train={
                site: split.train[site] & (of_rows != fold) for site, of_rows in fold_of.items()
            },
            validation=split.validation,
            test={site: split.train[site] & (of_rows == fold) for site, of_rows in fold_of.items()},
        )
        for fold in range(folds)
    ]


def weighted_f1(
    study: Study, candidate: Candidate, splits: list[TrainTestSplit], seed: int
) -> float:
    study = study.with_method("transformer", **candidate)
    attempts = ((split, run_model("transformer", study, split.training, seed)) for split in splits)
    scores = [metrics.score(study, split, attempt.probabilities) for split, attempt in attempts]
    return float(np.nanmean([of_fold["weighted_f1"][0] for of_fold in scores]))
