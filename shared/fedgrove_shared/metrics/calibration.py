"""Whether predictions are right on average: overall, along their range, and in groups."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.figure import Figure, ratio_arms, share_arms, student_arms
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Linearised, Ratio
from fedgrove_shared.metrics.precision import MAX_NOISE
from fedgrove_shared.metrics.samples import Amounts, Points, Sample
from fedgrove_shared.small_counts import SLACK

CALIBRATION_GROUPS = 10
LEAST_INFORMATION = 0.1
"""A fit with less has all but separated the outcomes, or noise has made its sizes negative."""
NOT_NEGATIVE = (0, math.inf)


def mean_observed(sample: Sample) -> Ratio | None:
    return sample.observed / sample.size if sample.observed else None


def mean_expected(sample: Sample) -> Ratio | None:
    return sample.expected / sample.size if sample.expected else None


def observed_over_expected(sample: Sample) -> Ratio | None:
    """Its variance is that of the residuals themselves, and so allows for overdispersion."""
    return sample.observed / sample.expected if sample.observed and sample.expected else None


def mean_error(sample: Amounts) -> Ratio:
    return sample.totals["error"] / sample.size


def calibration_slope(points: Points) -> Linearised | None:
    """Return b in the regression link(mean outcome) = a + b·score (Cox, 1958).

    With H the information and x = (1, score), a row's influence on (a, b) is H⁻¹·x times its
    residual from that fit. There is no slope if the scores are all alike, or separate the outcomes.
    """
    likelihood = points.likelihood
    sizes = points.design.weights * points.sizes
    outcomes = points.design.weights * points.outcomes
    if not (sizes.sum() > 0 and outcomes.sum() > 0 and np.ptp(points.scores) > 0):
        return None
    centred = points.scores - np.average(points.scores, weights=sizes.clip(0))
    deviation = math.sqrt(np.average(centred**2, weights=sizes.clip(0)))
    start = likelihood.link(likelihood.feasible(np.array(outcomes.sum() / sizes.sum())))
    if not (deviation and np.isfinite(start)):
        return None
    x = np.column_stack([np.ones(len(centred)), centred / deviation])

    def expand(coefficients: Floats) -> Expansion:
        linear = x @ coefficients
        means = likelihood.mean(linear)
        value = outcomes @ linear - sizes @ likelihood.cumulant(linear)
        information = x.T * (sizes * likelihood.variance(means)) @ x
        if not np.linalg.eigvalsh(information)[0] > LEAST_INFORMATION:
            raise np.linalg.LinAlgError
        return Expansion(value, (outcomes - sizes * means) @ x, information)

    try:
        fit = newton(expand, np.array([start, 0]), what="A calibration slope", tolerance=ROUNDING)
    except np.linalg.LinAlgError:
        return None
    information = fit.expansion.curvature
    residuals = points.outcomes - points.sizes * likelihood.mean(x @ fit.point)
    influence = residuals * (x @ np.linalg.inv(information)[1]) / deviation
    return Linearised(fit.point[1] / deviation, influence, points.design)


def slope_of_risks(sample: Sample) -> Linearised | None:
    return calibration_slope(sample.yes_or_no) if sample.yes_or_no else None


def least_squares_slope(sample: Amounts) -> Ratio:
    """Return `calibration_slope` under the identity link, where it has a closed form."""
    totals = sample.totals
    mean = totals["score"] / sample.people
    of_scores = totals["score²"] - mean * totals["score"]
    with_errors = totals["score × error"] - mean * totals["error"]
    return (of_scores + with_errors) / of_scores


def slope_of_rates(sample: Amounts) -> Linearised | None:
    """Return the `calibration_slope` of a count.

    Noise at a high knot would be multiplied by that knot's rate. So noisy sums use the closed form
    for scores that are normal among the expected events: 1 plus the events' mean score, less the
    expected events' mean score, over their variance. It is right to first order for any scores.
    """
    if not sample.people.noise:
        return calibration_slope(sample.points)
    totals = sample.totals
    mean = totals["score × expected"] / totals["expected"]
    variance = totals["score² × expected"] / totals["expected"] - mean * mean
    shift = (totals["score × error"] - mean * totals["error"]) / sample.observed
    return (variance + shift) / variance


OBSERVED_RISK = Figure("observed", "Observed risk", mean_observed, share_arms, (0, 1))
OBSERVED_MEAN = Figure("observed", "Observed mean", mean_observed, student_arms)
OBSERVED_RATE = Figure("observed", "Observed rate", mean_observed, ratio_arms, NOT_NEGATIVE)
EXPECTED_RISK = Figure("expected", "Predicted risk", mean_expected, limits=(0, 1))
EXPECTED_RATE = Figure("expected", "Predicted rate", mean_expected, limits=NOT_NEGATIVE)
OBSERVED_EXPECTED = Figure(
    "observed_expected",
    "Observed ÷ expected",
    observed_over_expected,
    ratio_arms,
    NOT_NEGATIVE,
    ideal=1,
)
BIAS = Figure("bias", "Observed − predicted", mean_error, ideal=0)
RISK_SLOPE = Figure("slope", "Calibration slope", slope_of_risks, ideal=1)
NUMBER_SLOPE = replace(RISK_SLOPE, definition=least_squares_slope)
RATE_SLOPE = replace(RISK_SLOPE, definition=slope_of_rates)


class CalibrationPoint(NamedTuple):
    predicted: float
    observed: Estimate
    size: float
    outcomes: float
    """These are the group's totals, which are never written."""


def groups_by_score(
    sample: Sample, most: int = CALIBRATION_GROUPS, *, hides_small_counts: bool = False
) -> list[Points]:
    """Return the people in groups from the lowest prediction to the highest.

    The groups start with equal sizes, as many as the people and the noise allow. Neighbours are
    then joined until the model expects each to hold the information, size × V(mean), of five
    events. To hide small counts, what was observed must also hold that of ten, and a number or a
    count must be other than 0 in ten people.
    """
    points = sample.points
    size = points.size
    if not size.value > 0:
        return []
    count = min(most, points.knots, (sample.people.value + SLACK) / (2 * MIN_COUNT))
    if noise := size.noise:  # each of G groups has 1 ÷ G of the size and of this variance
        count = min(count, (MAX_NOISE * size.value) ** 2 / noise)
    if count < 1:
        return []
    bands = points.bands(int(count))
    weights = points.design.weights
    cases = points.outcomes if points.nonzero is None else points.nonzero
    terms = points.sizes, points.sizes * points.means, points.outcomes, cases
    sums = np.column_stack([np.bincount(bands, weights * term) for term in terms])

    def information(size: float, total: float) -> float:
        mean = points.likelihood.feasible(np.array(total / size))
        return size * float(points.likelihood.variance(mean)) + SLACK

    ends: list[int] = []
    for end in range(1, len(sums) + 1):
        people, expected, observed, affected = sums[max(ends, default=0) : end].sum(axis=0)
        if people <= 0 or information(people, expected) < MIN_COUNT / 2:
            continue
        evidence = min(information(people, observed), affected + SLACK)
        if not hides_small_counts or evidence >= MIN_COUNT:
            ends.append(end)
    groups = np.searchsorted(ends[:-1], bands, "right")
    return [points.among((groups == group).astype(float)) for group in range(len(ends))]


def calibration_curve(groups: list[Points], observed: Figure) -> tuple[CalibrationPoint, ...]:
    """Return what was predicted and what happened, in each group that defines both."""
    curve = []
    for group in groups:
        expected = mean_expected(group)
        if expected and (estimate := observed.of(group)):
            predicted = float(group.likelihood.feasible(np.array(expected.value)))
            outcomes = float(group.design.weights @ group.outcomes)
            curve.append(CalibrationPoint(predicted, estimate, group.size.value, outcomes))
    return tuple(curve)
