"""The scale of the columns that go into an AUC model, and of the scores that come out."""

import numpy as np
from scipy.special import logit

from fedgrove_shared.encoder import Encoder
from fedgrove_shared.records import Floats

LEAST_SPREAD = 0.05
LEAST_UNEXPLAINED = 0.05
"""Of the score's variance, so that classes which a score separates get a finite slope."""


def column_scales(encoder: Encoder) -> Floats:
    """Factors that standardise the numbers and leave the indicators, as in the paper."""
    return np.array(
        [
            1 / max(column.spread, LEAST_SPREAD) if column.role == "linear" else 1.0
            for column in encoder.columns
        ]
    )


def first_guess(prevalence: Floats, mean_scores: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """The intercept and slope of the log-odds, were scores normal within each class."""
    gap = (mean_scores[1] - mean_scores[0]).clip(0)
    slope = gap / np.maximum(spread / 2, LEAST_UNEXPLAINED * gap**2).clip(1e-12)
    return logit(prevalence) - slope * mean_scores.mean(axis=0), slope
