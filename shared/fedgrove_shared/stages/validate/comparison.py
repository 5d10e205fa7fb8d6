"""A frozen model's AUC against that of a published score, on the same people."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.discrimination import AUC, correlation_of, paired_difference
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.measure import Measure, Predicted
from fedgrove_shared.metrics.samples import Risks, Sample
from fedgrove_shared.schema import Schema

HEADCOUNT_GAIN = 0.5
GAPS_BOUND = math.sqrt(HEADCOUNT_GAIN**2 + 2)


class ScoreComparison(Schema):
    """These are AUCs, among the people who have both scores."""

    model: Estimate
    other: Estimate
    difference: Estimate
    reversed: bool = False
    """The other score is lower in those with the outcome, so its order was turned round."""


class Paired(NamedTuple):
    """The rows of one yes-or-no question, under each of the two scores."""

    model: Predicted
    other: Predicted

    @classmethod
    def of(cls, measure: Measure, rows: Predicted, middle: float, other: Floats) -> "Paired":
        """`middle` is the mean of the model's scores. `other` is NaN for a row that lacks it."""
        rows = measure.answered(rows, middle)._replace(weights=rows.weights * ~np.isnan(other))
        return cls(rows, rows._replace(scores=np.nan_to_num(other)))

    def gaps(self, question: Measure) -> Floats:
        """Return rows × classes × 3: a headcount, the gap between a row's places, and its square.

        Both scores must be about standard normal. A place is Φ(score).
        """
        gaps = ndtr(self.model.scores) - ndtr(self.other.scores)
        terms = np.column_stack([np.full(len(gaps), HEADCOUNT_GAIN), gaps, gaps**2])
        in_class = question.answers(self.model.values) * self.model.weights[:, None]
        by_class: Floats = in_class[:, :, None] * terms[:, None]
        return by_class


def from_rows(question: Measure, paired: Paired) -> ScoreComparison | None:
    """This is DeLong's test."""
    if not (areas := _areas(*map(question.from_rows, paired))):
        return None
    model, other = areas
    return _compared(model, other, correlation_of(model, other), 0)


def from_sums(model: Sample, other: Sample, gaps: Floats, noise: float) -> ScoreComparison | None:
    """The correlation of the AUCs is that of the places within each class, as in Hanley and
    McNeil's (1983) test. `gaps` is the total of `Paired.gaps`, with this variance in each sum."""
    areas = _areas(model, other)
    sizes = gaps[:, 0] / HEADCOUNT_GAIN
    if not (areas and model.yes_or_no and other.yes_or_no and sizes.min() > 0):
        return None
    of_gaps = gaps[:, 2] / sizes - (gaps[:, 1] / sizes) ** 2
    of_model = _place_variances(model.yes_or_no)
    of_other = _place_variances(other.yes_or_no)
    twice_deviations = 2 * np.sqrt(of_model * of_other)
    correlations = ((of_model + of_other - of_gaps) / twice_deviations).clip(-1, 1)
    errors = math.sqrt(noise) / sizes / twice_deviations
    correlation, error = np.average([correlations, errors], axis=1, weights=1 / sizes)
    return _compared(*areas, correlation, error)


def _areas(model: Sample, other: Sample) -> tuple[Linearised, Linearised] | None:
    if not (model.is_enough and other.is_enough):
        return None
    first = AUC.definition(model)
    second = AUC.definition(other)
    return (first, second) if first and second else None


def _compared(
    model: Linearised, other: Linearised, correlation: float, error: float
) -> ScoreComparison | None:
    """The correlation is taken to be lower by its `error` from noise, which widens the interval."""
    is_reversed = other.value < 0.5
    if is_reversed:
        other = replace(other.mapped(1 - other.value, -1), trials=other.trials)
        correlation = -correlation
    of_model = AUC.estimate(model)
    of_other = AUC.estimate(other)
    if not (of_model and of_other):
        return None
    difference = paired_difference(model, other, max(correlation - error, -1))
    return ScoreComparison(
        model=of_model, other=of_other, difference=difference, reversed=is_reversed
    )


def _place_variances(risks: Risks) -> Floats:
    """Return the variance of the place in each class."""
    weights = np.array([1 - risks.outcomes, risks.outcomes]) * risks.design.weights
    shares = weights / weights.sum(axis=1, keepdims=True)
    places = ndtr(risks.scores)
    variances: Floats = (shares @ places**2 - (shares @ places) ** 2).clip(np.finfo(float).eps)
    return variances
