"""One prediction against what happened, among some of a site's people."""

from typing import Literal

import numpy as np
from scipy.special import betainc, ndtr

from fedgrove_client.report.concordance import CHANCE, MIN_IN_CLASS
from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.accuracy import RMSE, brier_score
from fedgrove_shared.metrics.calibration import OBSERVED_EXPECTED, mean_observed
from fedgrove_shared.metrics.figure import ROUNDING
from fedgrove_shared.metrics.intervals import TAIL, Estimate
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.measure import Measure, Predicted
from fedgrove_shared.metrics.samples import Points, Sample
from fedgrove_shared.reporting.findings import FAIR, USEFUL
from fedgrove_shared.schema import Schema
from fedgrove_shared.small_counts import SLACK

SMALL_MISS = 0.1
"""A miss is never reported if it is under this share of `Measure.error_scale`."""
LEVEL = 2 * TAIL
"""A model that is right has some miss reported in at most this share of reports."""

Miss = Literal["too high", "too low"]


class Check(Schema):
    """One risk, number or rate, among some people. A figure is null where they are too few."""

    records: int
    """Those in which the outcome is known."""
    events: int | None
    """For a risk: those with the outcome. For a count: its total."""
    concordance: Estimate | None = None
    """The share of pairs that are put in the right order."""
    predicted: float | None = None
    """The mean prediction."""
    observed: Estimate | None = None
    """The share with the outcome, a number's mean, or a count's rate."""
    observed_expected: Estimate | None = None
    """For a risk or a count: the ratio of those two."""
    squared_error: float | None = None
    """Its mean, for a number. For a risk it is the Brier score."""
    relative_error: float = 0
    """Observed less predicted, over a number's standard deviation, the predicted rate, or the
    predicted risk's distance from the nearer of 0 and 1."""
    p_value: float | None = None
    """That of the difference, before any correction for the number of checks."""
    miss: Miss | None = None
    """What the predictions are on average, if that is beyond chance and large enough to matter."""

    @property
    def may_miss(self) -> bool:
        """Say whether the difference would be a miss, had nothing else been checked."""
        is_large = abs(self.relative_error) > SMALL_MISS
        return is_large and self.p_value is not None and self.p_value < LEVEL

    @property
    def is_better_than_chance(self) -> bool:
        return self.concordance is not None and self.concordance.low > CHANCE

    @property
    def is_useless(self) -> bool:
        """Say whether the concordance is near chance, on records enough to rule out a fair one."""
        concordance = self.concordance
        if concordance is None:
            return False
        return round(concordance.value, 2) < USEFUL and concordance.high < FAIR  # as it is printed


def check_of(
    question: Measure,
    rows: Predicted,
    sample: Sample,
    everyone: Sample,
    *,
    records: int,
    concordance: Estimate | None,
    among: int,
) -> Check:
    """Return the check of the rows, whose `sample` is a part of `everyone`.

    A miss must stand after Bonferroni's correction, for being one check `among` so many.
    """
    points = sample.points
    events = round(points.outcomes.sum()) if sample.events else None
    if sample.people.value + SLACK < MIN_IN_CLASS:
        return Check(records=records, events=events)
    expected = points.expected
    mean = mean_observed(points)
    observed = question.observed.estimate(mean)
    if not (expected and mean and observed):
        return Check(records=records, events=events, concordance=concordance)

    predicted = expected.value / points.size.value
    if question.is_risk:
        p_value = _p_value_of_risk(mean, predicted, _followed(question, rows, points))
    else:
        p_value = _p_value_of_amount(points, everyone.points)
    scale = question.error_scale(everyone, predicted)
    relative_error = (observed.value - predicted) / scale if scale > 0 else 0.0
    miss: Miss | None = None
    if abs(relative_error) > SMALL_MISS and p_value * among < LEVEL:
        miss = "too low" if relative_error > 0 else "too high"
    return Check(
        records=records,
        events=events,
        concordance=concordance,
        predicted=predicted,
        observed=observed,
        relative_error=relative_error,
        p_value=p_value,
        miss=miss,
    )


def with_errors(check: Check, question: Measure, sample: Sample) -> Check:
    """Return the check with the two figures that are given for everyone, and not for each group."""
    if not check.observed:
        return check
    squared_error = RMSE.definition(sample) if RMSE in question.figures else brier_score(sample)
    is_ratio = question.in_the_large is OBSERVED_EXPECTED
    figures = {
        "observed_expected": OBSERVED_EXPECTED.of(sample) if is_ratio else None,
        "squared_error": float(squared_error.value) if squared_error else None,
    }
    return check.model_copy(update=figures)


def _followed(question: Measure, rows: Predicted, points: Points) -> float:
    """Return how many people's answer is known, which leaves out those lost before a horizon."""
    if not question.is_yes_or_no:
        return points.size.value
    return float(rows.weights @ question.answers(rows.values).any(axis=1))


def _p_value_of_risk(observed: Linearised, predicted: float, followed: float) -> float:
    """Return the two-sided p-value that goes with Jeffreys's interval for a share.

    With x events in n trials, one tail is that of Beta(x + ½, n − x + ½) at the predicted risk. It
    holds far out in the tails, where a normal curve does not. n is the number of trials in which a
    share would have the observed one's variance, and at most the people who were `followed`.
    """
    share = min(max(observed.value, 0), 1)
    trials = followed
    if (variance := observed.variance.total) > ROUNDING:
        trials = min(share * (1 - share) / variance, followed)
    tail = betainc(trials * share + 0.5, trials * (1 - share) + 0.5, min(max(predicted, 0), 1))
    return float(2 * min(tail, 1 - tail))


def _p_value_of_amount(group: Points, everyone: Points) -> float:
    """Return the two-sided p-value of the score test that a group's residuals have a mean of 0.

    A skewed outcome's own squared residuals are too small in a group that happens to lack its rare
    high values. So the variance is at least the group's share of everyone's. That share is the
    larger of two: under the model's own variance function, and if the error grows with the mean.
    """

    def residuals(points: Points) -> Linearised:
        return points.design.total(points.outcomes - points.sizes * points.means)

    def variances(points: Points) -> Floats:
        """Return the totals of size × V(mean) and of (size × mean)²."""
        modelled = points.sizes * points.likelihood.variance(points.means)
        proportional = (points.sizes * points.means) ** 2
        return np.array([modelled, proportional]) @ points.design.weights

    total = residuals(group)
    share = (variances(group) / variances(everyone).clip(ROUNDING)).max()
    variance = max(total.variance.total, share * residuals(everyone).variance.total, ROUNDING)
    return float(2 * ndtr(-abs(total.value) / variance**0.5))
