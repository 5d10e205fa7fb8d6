"""A round that measures held-out scores, for methods whose score is not in log-odds.

It gives the gap between the two classes' mean scores, and the scores' variance. From them comes a
first guess at the calibration intercept and slope. The same methods share the last two functions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fedgrove_shared.arrays import Floats, Ints, Shapes
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.contribution import column_sums, person_sums
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Federation, Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Array, Packed, Schema
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.study.dimensions import Dimensions


class ScoreMoments(Request):
    kind = "score-moments"
    purpose = "Measure how the scores vary, and how far they follow each outcome."

    parameters: Packed
    prevalence: Array
    scales: Array
    """For each task, a guess at one over the standard deviation of its score, whose mean is 0."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)
        yield self.scales, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        tasks, variance = len(plan.study.tasks), self.prevalence @ (1 - self.prevalence)
        return {
            "gaps": Statistic("scores, weighted by the outcome", (tasks,), 3 * variance**0.5, 3),
            "squares": Statistic("squared scores", (tasks,), 8 * tasks**0.5),
        }


def moment_handlers(kind: type[Schema], held_out: Callable[[Any, SiteData], Floats]) -> Handlers:
    def answer(request: ScoreMoments, data: SiteData) -> Contributions:
        rows, weights = data.labelled, data.labelled.weights[:, None]
        scores = held_out(request.parameters.unpack(kind), data) * request.scales
        gaps = (rows.labels - request.prevalence) * scores
        yield "gaps", column_sums(rows.people, np.nan_to_num(gaps) * weights)
        yield "squares", column_sums(rows.people, np.where(np.isnan(gaps), 0, scores**2) * weights)

    return {ScoreMoments: answer}


MAX_SPREAD = 5.0
"""Of the log-odds, so that classes which a score separates get a finite slope."""
GAP_SPREAD, MIN_GAP = 0.3, 0.02
"""In deviations of the score: how far tasks' gaps usually differ, and one that keeps a ranking."""


class LineGuess(NamedTuple):
    """As in `Fit`."""

    intercept: Floats
    slope: Floats
    spread: Floats

    @classmethod
    def of(cls, prevalence: Floats, spread: Floats, variance: Floats, mean: Floats | float) -> Self:
        """For a score with this variance and mean."""
        slope = spread / variance.clip(1e-24) ** 0.5
        return cls(intercept_for(BERNOULLI, prevalence, spread) - slope * mean, slope, spread)


def first_guess(
    prevalence: Floats, gap: Floats, variance: Floats, mean: Floats | float
) -> LineGuess:
    """Linear discriminant analysis, from the gap between the classes' means of a score."""
    gap = gap.clip(0)
    within = (variance - prevalence * (1 - prevalence) * gap**2).clip(1e-12)
    spread = np.minimum(gap / within * variance**0.5, MAX_SPREAD)
    return LineGuess.of(prevalence, spread, variance, mean)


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


MIN_SPREAD = 0.05


def column_scales(encoder: Encoder, indicator: float = 1.0) -> Floats:
    """Factors that standardise the numbers, as in the paper, and scale every other column alike."""
    return np.array(
        [
            1 / max(column.spread, MIN_SPREAD) if column.role == "linear" else indicator
            for column in encoder.columns
        ]
    )


def self_influence(people: Ints, x: Floats, left: Floats, right: Floats, gains: Floats) -> Floats:
    """Rows × tasks: what a person adds to their own x·W, if W holds gains ⊙ Σ left·rightᵀ."""
    each = (
        rowwise(person_sums(people, left * own[:, None])[people] * x, gain[:, None])
        for own, gain in zip(right.T, gains.T, strict=True)
    )
    return np.column_stack(list(each))
