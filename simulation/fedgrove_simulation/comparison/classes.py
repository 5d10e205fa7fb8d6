"""From task probabilities to predicted classes, and the scores of those classes.

Within one outcome, `at_least` is rows × tasks, and a class is a position among its levels.
"""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints

CLASS_METRICS = ("f1", "precision", "recall", "accuracy", "weighted_f1")
CANDIDATES = 40
SWEEPS = 3


def likeliest_classes(at_least: Floats) -> Ints:
    edges = np.column_stack([np.ones(len(at_least)), at_least, np.zeros(len(at_least))])
    classes: Ints = (edges[:, :-1] - edges[:, 1:]).argmax(axis=1)
    return classes


def classes_at(at_least: Floats, thresholds: Floats) -> Ints:
    """The highest level whose probability of being reached is above its threshold."""
    classes = np.zeros(len(at_least), np.int64)
    for level, (risk, threshold) in enumerate(zip(at_least.T, thresholds, strict=True), start=1):
        np.maximum(classes, level * (risk > threshold), out=classes)
    return classes


def choose_thresholds(at_least: Floats, truth: Ints) -> Floats:
    """One threshold for each task, moved in turn to where macro F1 is greatest."""
    thresholds = np.full(at_least.shape[1], 0.5)
    levels = at_least.shape[1] + 1
    for _ in range(SWEEPS):
        before = thresholds
        for task, risk in enumerate(at_least.T):
            if not (positives := risk[truth > task]).size:
                continue
            # A threshold gains only by passing under a positive.
            under = np.nextafter(np.quantile(positives, np.linspace(0, 1, CANDIDATES)), -1)
            trials = np.tile(thresholds, (1 + CANDIDATES, 1))
            trials[1:, task] = under
            tables = [confusion(truth, classes_at(at_least, trial), levels) for trial in trials]
            thresholds = trials[class_scores(np.array(tables))["f1"].argmax()]
        if np.array_equal(thresholds, before):
            break
    return thresholds


def confusion(truth: Ints, predicted: Ints, levels: int, weights: Floats | None = None) -> Floats:
    """Return the counts as true × predicted classes."""
    counts = np.bincount(truth * levels + predicted, weights, levels**2)
    return counts.reshape(levels, levels).astype(float)


def class_scores(tables: Floats) -> dict[str, Floats]:
    """`CLASS_METRICS` of … × true × predicted counts.

    Macro means are over the classes that occur or are predicted, as in scikit-learn.
    """
    right = np.einsum("...ii->...i", tables)
    true = tables.sum(axis=-1)
    predicted = tables.sum(axis=-2)
    present = (true + predicted > 0).sum(axis=-1)
    total = true.sum(axis=-1)
    with np.errstate(invalid="ignore"):
        f1 = np.nan_to_num(2 * right / (true + predicted))
        return {
            "f1": f1.sum(axis=-1) / present,
            "precision": np.nansum(right / predicted, axis=-1) / present,
            "recall": np.nansum(right / true, axis=-1) / present,
            "accuracy": right.sum(axis=-1) / total,
            "weighted_f1": (f1 * true).sum(axis=-1) / total,
        }
