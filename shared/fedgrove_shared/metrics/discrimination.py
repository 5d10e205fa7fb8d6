"""How well a model puts people in order: the AUC, C, the ROC curve, and paired differences.

Every concordance is the weight of the concordant pairs over that of the comparable pairs. A pair's
weight is the product of its two rows' weights, and a pair with equal scores is half concordant.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.life_table import COMPETING
from fedgrove_shared.metrics.figure import Figure, share_arms
from fedgrove_shared.metrics.follow_up import NO_ONE, FollowUp
from fedgrove_shared.metrics.intervals import Estimate, rising
from fedgrove_shared.metrics.linearised import Linearised, People, Ratio, SamplingDesign
from fedgrove_shared.metrics.samples import Points, Risks, Sample


class Partners(NamedTuple):
    """Each array gives, for each row, the weight of some rows with which it is paired."""

    concordant: Floats
    as_case: Floats
    """These are the partners whom it should outrank."""
    as_control: Floats
    """These are the partners who should outrank it."""


def area_under_curve(sample: Sample) -> Ratio | None:
    """Return the chance that someone with the outcome has a higher score than someone without."""
    if (risks := sample.yes_or_no) is None:
        return None
    is_case = risks.outcomes > 0
    levels = np.where(is_case, 0, 1)
    partners = _partners(levels, is_case, risks.scores, risks.design.weights, risks.strata)
    return _concordance(partners, risks.design)


def harrells_c(sample: FollowUp) -> Ratio:
    """Return the chance that someone with the event by the horizon outranks one who outlasts them.

    Censoring at the time of an event outlasts it, and two events at one time are no pair. Someone
    with a competing event never has the event, and so outlasts everyone (Wolbers and others, 2009).
    Under delayed entry, a row is paired only with the events that came after its entry.
    """
    entry, time, status = sample.spells
    weights = sample.design.weights
    is_case = sample.outcomes > 0
    event_times = np.unique(time[is_case])
    outlasted = event_times.searchsorted(np.where(status == COMPETING, np.inf, time), "right")
    levels = np.where(is_case, 2 * outlasted - 1, 2 * outlasted)

    # A copy with the opposite weight, which leaves at the row's entry, cancels the earlier pairs.
    missed = event_times.searchsorted(entry, "right")
    late = np.flatnonzero(missed)
    rows = np.concatenate([np.arange(len(time)), late])
    with_copies = _partners(
        np.concatenate([levels, 2 * missed[late]]),
        np.concatenate([is_case, np.zeros(len(late), bool)]),
        sample.scores[rows],
        np.concatenate([weights, -weights[late]]),
        None if sample.strata is None else sample.strata[rows],
    )
    signs = np.where(np.arange(len(rows)) < len(time), 1, -1)
    by_row = (np.bincount(rows, signs * part, len(time)).astype(float) for part in with_copies)
    partners = Partners(*by_row)

    if sample.untied:  # the order of these pairs is lost, so they are taken to be half concordant
        same_time = np.bincount(levels, weights * is_case)[levels]
        unordered = sample.untied * is_case * (same_time - 1) / 2
        partners = Partners(*(part + unordered for part in partners))
    return _concordance(partners, sample.design)


def rank_concordance(points: Points) -> Ratio:
    """Return the chance that, of two people whose numbers differ, the greater scores higher."""
    levels = np.unique(-points.outcomes, return_inverse=True)[1]
    everyone = np.ones(len(levels), bool)
    partners = _partners(levels, everyone, points.scores, points.design.weights, points.strata)
    return _concordance(partners, points.design)


def gini_concordance(points: Points) -> Ratio:
    """Return the share of pairs in the right order, weighting each by how far its counts differ.

    With counts k and exposures t, a pair's weight is |kᵢ·tⱼ − kⱼ·tᵢ|, so one event in a brief
    exposure does not outrank many in a long one. The share is (1 + G) ÷ 2, where G is the Gini
    index of the scores' Lorenz curve over that of the observed rates' own. For counts of 0 or 1 in
    equal exposures it is the AUC. The weights are scaled to add up to the number of pairs whose
    rates differ, so that it can be pooled with other concordances.
    """
    counts = points.outcomes
    exposures = points.sizes
    weights = points.design.weights
    strata = np.zeros(len(counts), np.int64) if points.strata is None else points.strata

    def excesses(order: Floats) -> tuple[Floats, Floats]:
        """Return Σ wⱼ·(kᵢ·tⱼ − kⱼ·tᵢ) over the rows j below each row i, and less that above it."""
        cells = _Cells.of(np.unique(order, return_inverse=True)[1], strata)
        exposure_below, exposure = cells.below_and_all(weights * exposures)
        events_below, events = cells.below_and_all(weights * counts)
        below = counts * exposure_below - exposures * events_below
        return below, below - (counts * exposure - exposures * events)

    rates = counts / exposures
    as_case, as_control = excesses(rates)
    concordant = (sum(excesses(points.scores)) + as_case + as_control) / 2
    unweighted = rank_concordance(replace(points, outcomes=rates))
    total = float(weights @ as_case)
    scale = unweighted.denominator.value / total if total > 0 else 0.0
    partners = Partners(scale * concordant, scale * as_case, scale * as_control)
    return replace(_concordance(partners, points.design), trials=unweighted.trials)


AUC = Figure("auc", "AUC", area_under_curve, share_arms, (0, 1), chance=0.5, is_over_pairs=True)
C = replace(AUC, key="c", name="C", definition=harrells_c)


def auc(truth: Floats, risk: Floats, weights: Floats | None = None) -> float:
    """Return the AUC of the rows whose truth is 0 or 1. It is NaN unless there are both."""
    truth = np.asarray(truth, float)
    weights = (np.ones(len(truth)) if weights is None else weights) * np.isin(truth, (0, 1))
    design = People(weights, np.arange(len(truth)))
    risks = Risks(design=design, scores=np.asarray(risk), outcomes=truth, sizes=np.ones(len(truth)))
    area = area_under_curve(risks)
    return area.value if area else math.nan


def paired_difference(
    first: Linearised, second: Linearised, correlation: float, inflation: float = 1
) -> Estimate:
    """Return one concordance less another, of the same people under two scores.

    `correlation` is that of their sampling errors, and `inflation` multiplies the variance that
    those give the difference. Any noise in the two is independent. One more person, on whom the
    scores disagree, is allowed for, so that agreement on a few people is not taken for certainty.
    """
    variances = first.variance.sampling, second.variance.sampling
    sampling = sum(variances) - 2 * correlation * math.sqrt(math.prod(variances))
    sampling = max(sampling, 0) + 1 / (2 * max(first.trials, 1)) ** 2
    variance = inflation * sampling + first.noise + second.noise
    return Estimate.around(first.value - second.value, variance, -1, 1)


def correlation_of(first: Linearised, second: Linearised) -> float:
    """Return that of two statistics of the same rows, as in DeLong and others' (1988) test."""
    variances = first.variance.sampling, second.variance.sampling
    covariance = (sum(variances) - (first - second).variance.sampling) / 2
    return covariance / math.sqrt(math.prod(variances)) if min(variances) > 0 else 0.0


class RocPoint(NamedTuple):
    threshold: float
    sensitivity: Estimate
    false_positive_rate: Estimate
    treated: tuple[float, float]
    """These are the people at or above the threshold, without and with the outcome."""


def roc_curve(risks: Risks, cuts: Floats) -> tuple[RocPoint, ...]:
    """Return the shares of each class whose score is at least each of the rising cuts."""
    share = Figure("share", "Share", lambda statistic: statistic, share_arms, (0, 1))
    curves = []
    treated = []
    for in_class in (risks.outcomes, 1 - risks.outcomes):
        everyone = risks.design.total(in_class)
        above = [risks.design.total(in_class * (risks.scores >= cut)) for cut in cuts[::-1]]
        estimates = (share.of(total / everyone) for total in above)
        curves.append(rising([estimate for estimate in estimates if estimate])[::-1])
        treated.append([total.value for total in above][::-1])
    thresholds = risks.likelihood.mean(cuts).tolist()
    return tuple(map(RocPoint, thresholds, *curves, zip(treated[1], treated[0], strict=True)))


def _concordance(partners: Partners, design: SamplingDesign) -> Ratio:
    """Each pair appears under both of its rows, so a row's partners are its influence."""
    concordant, comparable = (
        Linearised(float(design.weights @ influence) / 2, influence, design)
        for influence in (partners.concordant, partners.as_case + partners.as_control)
    )
    is_case = partners.as_case > NO_ONE
    is_control = partners.as_control > NO_ONE
    # One person can be on both sides, as with a number.
    sides = design.weights @ is_case, design.weights @ is_control
    fewest = min(*sides, design.weights @ (is_case | is_control) / 2)
    ratio = concordant / comparable
    ratio.trials = float(fewest)
    return ratio


def _partners(
    levels: Ints, is_case: Flags, scores: Floats, weights: Floats, strata: Ints | None
) -> Partners:
    """Pair each case with every row of its stratum that is at a higher level.

    A pair is counted at the highest bit in which its two levels differ, as in a merge sort. So the
    time grows as rows × log(rows) × log(levels).
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    bits = int(levels.max(initial=0)).bit_length()
    places = levels if strata is None else (strata.astype(np.int64) << bits) + levels
    partners = np.zeros((len(Partners._fields), len(levels)))
    for bit in range(bits):
        is_control = (places >> bit) & 1 == 1
        blocks = places >> (bit + 1)
        partners += _within_blocks(is_case & ~is_control, is_control, ranks, weights, blocks)
    return Partners(*partners)


class _Cells(NamedTuple):
    """Rows in order of block and then of rank. Those that share both are in one cell."""

    of_rows: Ints
    starts: Ints
    ends: Ints
    """For each cell, these bound the cells of its block."""

    @classmethod
    def of(cls, ranks: Ints, blocks: Ints) -> "_Cells":
        keys, of_rows = np.unique(blocks.astype(np.int64) * len(ranks) + ranks, return_inverse=True)
        cell_blocks = keys // len(ranks)
        starts = cell_blocks.searchsorted(cell_blocks, "left")
        return cls(of_rows, starts, cell_blocks.searchsorted(cell_blocks, "right"))

    def below_and_all(self, amounts: Floats) -> tuple[Floats, Floats]:
        """Return the total below each row in its block, with half of any ties, and the block's."""
        in_cell = np.bincount(self.of_rows, amounts, len(self.starts))
        running = np.concatenate([[0], in_cell.cumsum()])
        below = running[:-1] + in_cell / 2 - running[self.starts]
        return below[self.of_rows], (running[self.ends] - running[self.starts])[self.of_rows]


def _within_blocks(
    is_case: Flags, is_control: Flags, ranks: Ints, weights: Floats, blocks: Ints
) -> Partners:
    """Pair each case with every control of its block."""
    cells = _Cells.of(ranks, blocks)
    controls_below, controls = cells.below_and_all(weights * is_control)
    cases_below, cases = cells.below_and_all(weights * is_case)
    concordant = is_case * controls_below + is_control * (cases - cases_below)
    return Partners(concordant, is_case * controls, is_control * cases)
