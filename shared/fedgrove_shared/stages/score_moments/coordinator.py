"""From the gap between the classes' scores to a first guess at the calibration line."""

from typing import NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.description import Description
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.score_moments.messages import ScoreMoments

MAX_SPREAD = 5.0
"""Of the log-odds, so that classes which a score separates get a finite slope."""
GAP_SPREAD, MIN_GAP = 0.3, 0.02
"""In deviations of the score: how far tasks' gaps usually differ, and one that keeps a ranking."""


class Guess(NamedTuple):
    """As in `Fit`."""

    intercept: Floats
    slope: Floats
    spread: Floats

    @classmethod
    def of(cls, prevalence: Floats, spread: Floats, variance: Floats, mean: Floats | float) -> Self:
        """For a score with this variance and mean."""
        slope = spread / variance.clip(1e-24) ** 0.5
        return cls(intercept_for(BERNOULLI, prevalence, spread) - slope * mean, slope, spread)


def first_guess(prevalence: Floats, gap: Floats, variance: Floats, mean: Floats | float) -> Guess:
    """Linear discriminant analysis, from the gap between the classes' means of a score."""
    gap = gap.clip(0)
    within = (variance - prevalence * (1 - prevalence) * gap**2).clip(1e-12)
    spread = np.minimum(gap / within * variance**0.5, MAX_SPREAD)
    return Guess.of(prevalence, spread, variance, mean)


def measure_scores(
    federation: Federation, description: Description, model: Schema, variance: Floats, part: float
) -> tuple[Floats, Floats]:
    """The gap and variance of held-out scores, from a guess at that variance.

    Where a task's gap is poorly known, it is taken to be as many deviations as the others' are.
    """
    prevalence, known = description.prevalence, description.known
    request = ScoreMoments(
        parameters=model.pack(), prevalence=prevalence, scales=variance.clip(1e-12) ** -0.5
    )
    totals, information = federation.ask(request, part), known * prevalence * (1 - prevalence)
    noise = totals["squares"].variance / known**2
    squares = (1 + shrunk(totals["squares"].value / known - 1, noise, 1.0)).clip(0.1)
    gaps = totals["gaps"].value / information / squares**0.5
    errors = 1 / information + totals["gaps"].variance / (information**2 * squares)
    typical = np.average(gaps, weights=1 / errors)
    gaps = (typical + shrunk(gaps - typical, errors, GAP_SPREAD)).clip(MIN_GAP)
    return gaps * (squares * variance) ** 0.5, squares * variance
