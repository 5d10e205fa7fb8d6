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
from fedgrove_shared.estimation.shrinkage import ROUNDING, shrunk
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

MAX_DEVIATION = 5.0
"""The standard deviation of the log-odds is held to this, in case a score separates the classes."""
GAP_DEVIATION = 0.3
"""Tasks' gaps usually differ by this many standard deviations of the score."""
MIN_GAP = 0.02
"""A gap is at least this many standard deviations, so that calibration keeps the ranking."""
MIN_DEVIATION = 0.05
"""A column that varies less than this is not stretched any further."""


class ScoreMoments(Request):
    kind = "score-moments"
    purpose = "Measure how the scores vary, and how far they follow each outcome."

    parameters: Packed
    prevalence: Array
    scales: Array
    """This is a guess at one over the standard deviation of each task's score, whose mean is 0."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)
        yield self.scales, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        tasks = len(plan.study.tasks)
        variance = self.prevalence @ (1 - self.prevalence)
        return {
            "gaps": Statistic("scores, weighted by the outcome", (tasks,), 3 * variance**0.5, 3),
            "squares": Statistic("squared scores", (tasks,), 8 * tasks**0.5),
        }


def moment_handlers(kind: type[Schema], held_out: Callable[[Any, SiteData], Floats]) -> Handlers:
    """Return a site's answer, Σ (y − p)·s and Σ s², for a method with these held-out scores s."""

    def answer(request: ScoreMoments, data: SiteData) -> Contributions:
        rows = data.labelled
        weights = data.labelled.weights[:, None]
        scores = held_out(request.parameters.unpack(kind), data) * request.scales
        gaps = (rows.labels - request.prevalence) * scores
        yield "gaps", column_sums(rows.people, np.nan_to_num(gaps) * weights)
        yield "squares", column_sums(rows.people, np.where(np.isnan(gaps), 0, scores**2) * weights)

    return {ScoreMoments: answer}


class LineGuess(NamedTuple):
    """These are the fields of `Fit` that guess at the calibration."""

    intercept: Floats
    slope: Floats
    spread: Floats

    @classmethod
    def of(
        cls, prevalence: Floats, deviation: Floats, variance: Floats, mean: Floats | float
    ) -> Self:
        """Return the line that gives log-odds this standard `deviation`, and this mean risk.

        `variance` and `mean` are the score's.
        """
        slope = deviation / variance.clip(ROUNDING**2) ** 0.5
        return cls(intercept_for(BERNOULLI, prevalence, deviation) - slope * mean, slope, deviation)


def first_guess(
    prevalence: Floats, gap: Floats, variance: Floats, mean: Floats | float
) -> LineGuess:
    """Return the line of linear discriminant analysis, from the gap between the classes' means.

    Its slope is gap ÷ σ², where σ² = variance − p(1 − p)·gap² is the variance within a class.
    """
    gap = gap.clip(0)
    within = (variance - prevalence * (1 - prevalence) * gap**2).clip(ROUNDING)
    deviation = np.minimum(gap / within * variance**0.5, MAX_DEVIATION)
    return LineGuess.of(prevalence, deviation, variance, mean)


def measure_scores(
    federation: Federation, description: Description, model: Schema, variance: Floats, part: float
) -> tuple[Floats, Floats]:
    """Return each task's gap and variance of held-out scores, given a guess at that variance.

    For n people with prevalence p, the gap is Σ (y − p)·s ÷ (n·p(1 − p)). The variance is shrunk
    towards the guess, and the standardised gaps are shrunk towards their weighted mean.
    """
    prevalence = description.prevalence
    people = description.known
    request = ScoreMoments(
        parameters=model.pack(), prevalence=prevalence, scales=variance.clip(ROUNDING) ** -0.5
    )
    totals = federation.ask(request, part)
    squares = totals["squares"]
    excess = shrunk(squares.value / people - 1, squares.variance / people**2, 1.0)
    variance_ratio = (1 + excess).clip(0.1)

    information = people * prevalence * (1 - prevalence)
    gaps = totals["gaps"].value / information / variance_ratio**0.5
    gap_variances = 1 / information + totals["gaps"].variance / (information**2 * variance_ratio)
    mean_gap = np.average(gaps, weights=1 / gap_variances)
    gaps = (mean_gap + shrunk(gaps - mean_gap, gap_variances, GAP_DEVIATION)).clip(MIN_GAP)
    return gaps * (variance_ratio * variance) ** 0.5, variance_ratio * variance


def column_scales(encoder: Encoder, indicator: float = 1.0) -> Floats:
    """Return factors that standardise the numbers, and multiply other columns by `indicator`."""
    return np.array(
        [
            1 / max(column.spread, MIN_DEVIATION) if column.role == "linear" else indicator
            for column in encoder.columns
        ]
    )


def self_influence(people: Ints, x: Floats, left: Floats, right: Floats, gains: Floats) -> Floats:
    """Return what a person adds to their own x·W, as rows × tasks, if W = gains ⊙ Σ left·rightᵀ.

    `x` and `left` are rows × columns, `right` is rows × tasks, and `gains` is columns × tasks.
    """
    influences = []
    for residuals, task_gains in zip(right.T, gains.T, strict=True):
        person_terms = person_sums(people, left * residuals[:, None])
        influences.append(rowwise(person_terms[people] * x, task_gains[:, None]))
    return np.column_stack(influences)
