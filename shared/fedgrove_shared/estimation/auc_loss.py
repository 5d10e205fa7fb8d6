"""The square AUC loss in its minimax form (Ying, Wen and Lyu, 2016).

Write E₊ and E₋ for means over the positives and the negatives, and s for a score. The mean over
pairs of (margin − s₊ + s₋)² is the saddle value, least in a and b and greatest in α, of

    E₊(s − a)² + E₋(s − b)² + 2(margin + α)(E₋s − E₊s) − α² + margin².

Given a, b, α and the prevalence, that is a sum over rows and needs no pairs. At the saddle,
a = E₊s, b = E₋s and α = b − a. Up to terms that do not depend on the scores, it is also

    E₊(margin + α + a − s)² + E₋(margin + α + s − b)²,

so each row has a square loss of its own. What is squared there is the row's *shortfall*.
"""

from typing import NamedTuple

from fedgrove_shared.arrays import Floats


class Auxiliaries(NamedTuple):
    """These are the minimax variables. Each has a value for each task."""

    a: Floats
    b: Floats
    alpha: Floats

    @classmethod
    def at_saddle(cls, mean_scores: Floats) -> "Auxiliaries":
        """Return the saddle for 2 × tasks of mean scores: the negatives', then the positives'."""
        negatives, positives = mean_scores
        return cls(positives, negatives, negatives - positives)


def shortfalls(scores: Floats, auxiliaries: Auxiliaries, margin: Floats) -> tuple[Floats, Floats]:
    """Return the shortfall of each of rows × tasks of scores, as a positive and as a negative."""
    a, b, alpha = auxiliaries
    return margin + alpha + a - scores, margin + alpha + scores - b


def minimax_residuals(
    scores: Floats, labels: Floats, prevalence: Floats, auxiliaries: Auxiliaries, margin: Floats
) -> Floats:
    """Return minus the derivative, by each score, of the loss times n·p(1 − p) ÷ 4.

    n is the number of rows and p the prevalence. With a margin of 2, and all else at 0, that is
    y − p, as it is for a logistic model.
    """
    as_positive, as_negative = shortfalls(scores, auxiliaries, margin)
    upwards = (1 - prevalence) * labels * as_positive
    downwards = prevalence * (1 - labels) * as_negative
    residuals: Floats = (upwards - downwards) / 2
    return residuals
