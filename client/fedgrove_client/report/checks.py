"""One prediction against what happened, among some of a site's people."""

from typing import Literal

from fedgrove_client.report.concordance import MIN_IN_CLASS
from fedgrove_shared.metrics.accuracy import RMSE, brier_score
from fedgrove_shared.metrics.calibration import OBSERVED_EXPECTED, mean_expected
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.samples import Sample
from fedgrove_shared.reporting.findings import USEFUL
from fedgrove_shared.schema import Schema
from fedgrove_shared.small_counts import SLACK

SMALL_MISS = 0.1
"""A miss is never reported if it is under this share of `Measure.error_scale`."""
FAIR = 0.7
"""Discrimination is customarily called acceptable from this concordance (Hosmer and Lemeshow)."""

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
    miss: Miss | None = None
    """What the predictions are on average, if that is beyond chance and large enough to matter."""

    @property
    def is_useless(self) -> bool:
        """Say whether the concordance is near chance, on records enough to rule out a fair one."""
        concordance = self.concordance
        return concordance is not None and concordance.value < USEFUL and concordance.high < FAIR


def check_of(
    question: Measure, sample: Sample, records: int, concordance: Estimate | None, among: int
) -> Check:
    """A miss must stand after Bonferroni's correction, for being one check `among` so many."""
    points = sample.points
    events = round(points.outcomes.sum()) if sample.events else None
    if sample.people.value + SLACK < MIN_IN_CLASS:
        return Check(records=records, events=events)
    expected = mean_expected(points)
    observed = question.observed.of(points)
    if not (expected and observed):
        return Check(records=records, events=events, concordance=concordance)
    least_miss = SMALL_MISS * question.error_scale(sample, expected.value)
    return Check(
        records=records,
        events=events,
        concordance=concordance,
        predicted=expected.value,
        observed=observed,
        miss=_miss(expected.value, observed.among(among), least_miss),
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


def _miss(predicted: float, observed: Estimate, least: float) -> Miss | None:
    if abs(predicted - observed.value) <= least or observed.low <= predicted <= observed.high:
        return None
    return "too high" if predicted > observed.value else "too low"
