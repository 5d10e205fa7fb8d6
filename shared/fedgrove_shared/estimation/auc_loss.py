"""The square AUC loss in its minimax form (Ying, Wen and Lyu, 2016).

The mean over pairs of (margin − s₊ + s₋)² is the saddle value, down in a and b and up in α, of

    E₊(s − a)² + E₋(s − b)² + 2(margin + α)(E₋s − E₊s) − α² + margin²

Given a, b, α and the prevalence, that is a sum over rows and needs no pairs. At the saddle, a and
b are the two classes' mean scores, and α = b − a.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats


class Auxiliaries(NamedTuple):
    """The minimax variables of each task."""

    a: Floats
    b: Floats
    alpha: Floats

    @classmethod
    def at_saddle(cls, mean_scores: Floats) -> "Auxiliaries":
        negatives, positives = mean_scores
        return cls(positives, negatives, negatives - positives)


def minimax_residuals(
    scores: Floats,
    labels: Floats,
    prevalence: Floats,
    auxiliaries: Auxiliaries,
    margin: Floats,
    floor: Floats | float = -np.inf,
) -> Floats:
    """Minus a quarter of the derivative by each score, of the loss times n·p(1 − p).

    At a score of 0 and a margin of 2 that is y − p, as it is for a logistic model. With a `floor`
    of 0 the square becomes a squared hinge: a row that is already beyond the margin is not pulled
    back.
    """
    a, b, alpha = auxiliaries
    positives = (1 - prevalence) * labels * np.maximum(margin + alpha + a - scores, floor)
    negatives = prevalence * (1 - labels) * np.maximum(margin + alpha + scores - b, floor)
    return (positives - negatives) / 2
