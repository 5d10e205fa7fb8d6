"""A yes-or-no task: the AUC, the Brier score, and calibration, ROC and decision curves.

It counts the people without and with the outcome at each knot of `places`. Each figure is a smooth
function of those counts. Its variance, from sampling and from noise, follows by the delta method.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.numerics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import (
    CALIBRATION_GROUPS,
    CalibrationPoint,
    Frame,
    Headlines,
    Measure,
    Performance,
    least_count,
    merged,
    mutual_training,
)
from fedgrove_shared.outcomes.measures.places import (
    DEVIATES,
    PLACES,
    nearest_knots,
    projection,
    tents,
)
from fedgrove_shared.outcomes.measures.slope import calibration_slope
from fedgrove_shared.outcomes.tally import Scored, Tally


class Thresholds(NamedTuple):
    """What treating everyone at or above each of some risks would do."""

    risk: Floats
    sensitivity: Floats
    false_positive_rate: Floats
    prevalence: float

    @property
    def net_benefit(self) -> Floats:
        return self._benefit(self.sensitivity, self.false_positive_rate)

    @property
    def net_benefit_of_treating_all(self) -> Floats:
        return self._benefit(1.0, 1.0)

    def _benefit(self, sensitivity: Floats | float, false_positive_rate: Floats | float) -> Floats:
        harm = (1 - self.prevalence) * false_positive_rate * self.risk / (1 - self.risk)
        return self.prevalence * sensitivity - harm


@dataclass(frozen=True, kw_only=True)
class ClassPerformance(Performance):
    brier: Estimate | None = None
    brier_of_prevalence: float | None = None
    """What giving everyone the same risk would score."""
    observed_expected: Estimate | None = None
    calibration: tuple[CalibrationPoint, ...] = ()
    thresholds: Thresholds | None = None

    def headlines(self) -> Headlines:
        own = {"auc": self.score, "brier": self.brier, "observed_expected": self.observed_expected}
        return {self.measure.name: own | {"slope": self.slope}}


@dataclass(frozen=True)
class Classification(Measure):
    level: int
    """The task's `Task.level`. It asks whether the outcome reaches it."""

    template: ClassVar[str] = "classification.html"
    score_name: ClassVar[str] = "AUC"
    score_key: ClassVar[str] = "auc"
    what: ClassVar[str] = "people without and with each outcome in each band of risk"

    def counts(self, classes: Floats) -> tuple[float, float]:
        return classes[self.level - 1].sum(), classes[self.level - 1, 1]

    def size(self, knots: int) -> int:
        return 2 * knots

    def tally(self, rows: Scored, frame: Frame) -> Tally:
        middle, spread = frame.middle[self.level - 1], frame.spread[self.level - 1]
        without, reached = self.pairs(rows.values)[:, 0]
        standardised = (self.ranking(rows.linear, frame.nuisance) - middle) / spread
        cells, amounts = nearest_knots(
            standardised, rows.weights * (without + reached), frame.knots
        )
        return Tally(cells + frame.knots * (reached[:, None] > 0), amounts)

    def pairs(self, values: Floats) -> Floats:
        return np.array([self.level > values.T, self.level <= values.T], float)

    def ranking(self, linear: Floats, nuisance: Floats) -> Floats:
        return linear[:, self.level - 1]

    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        """Sampling error is DeLong's."""
        counts, basis = sums.reshape(2, -1), projection(frame.knots)
        if (sizes := counts.sum(axis=1)).min() < least_count(noise * frame.knots):
            return None
        shares = negatives, positives = counts @ basis / sizes[:, None]
        # What a person at each knot adds: the share of the other class that they are ranked beyond.
        placements = np.array(
            [positives[::-1].cumsum()[::-1] - positives / 2, negatives.cumsum() - negatives / 2]
        )
        value = float(positives @ placements[1])
        influence = (placements @ basis.T - value) / sizes[:, None]
        sampling = (shares * (placements - value) ** 2).sum(axis=1).clip(0) @ (1 / sizes)
        signal = (value - 0.5) ** 2 * 12 / (1 / sizes).sum()
        sampling = max(sampling, (1 / sizes**2).sum()) * mutual_training(signal)
        return Estimate.around(value, sampling + noise * (influence**2).sum())

    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        basis, spread = projection(frame.knots), frame.spread[self.level - 1]
        if not (found := calibration_slope(sums.reshape(2, -1) @ basis, DEVIATES, spread)):
            return None
        return found.estimate(found.sampling + noise * ((found.influence @ basis.T) ** 2).sum())

    def performance(self, sums: Floats, noise: float, frame: Frame) -> ClassPerformance:
        counts, basis = sums.reshape(2, -1), projection(frame.knots)
        people, events = counts.sum(), counts[1].sum()
        if not (auc := self.score(sums, noise, frame)):
            return ClassPerformance(measure=self, records=people, events=events)
        middle, spread = frame.middle[self.level - 1], frame.spread[self.level - 1]
        risks, outcomes = expit(middle + spread * DEVIATES), np.array([[0.0], [1.0]])

        def mean_of(values: Floats) -> tuple[float, float]:
            """Of some value at each class and place, with that mean's variance."""
            at_knots = values @ basis.T
            mean = (counts * at_knots).sum() / people
            squares = max((counts * ((values - mean) ** 2 @ basis.T)).sum(), 0)
            return mean, (squares + noise * ((at_knots - mean) ** 2).sum()) / people**2

        expected = max(mean_of(np.array([risks, risks]))[0], risks[0])
        ratio = events / people / expected
        return ClassPerformance(
            measure=self,
            records=people,
            events=events,
            score=auc,
            brier=Estimate.around(*mean_of((outcomes - risks) ** 2)),
            brier_of_prevalence=events / people * (1 - events / people),
            observed_expected=Estimate.around(
                ratio, mean_of(outcomes - ratio * risks)[1] / expected**2, high=np.inf
            ),
            calibration=_calibration(counts, noise, risks),
            thresholds=_thresholds(counts, noise, risks),
        )


def _calibration(counts: Floats, noise: float, risks: Floats) -> tuple[CalibrationPoint, ...]:
    """Neighbouring knots are merged until each point expects five people in each class."""
    shapes, sizes = tents(counts.shape[1]), counts.sum(axis=0)
    expected = sizes * (shapes @ risks) / shapes.sum(axis=1)

    def is_enough(group: Floats) -> bool:
        size, _, predicted, own_noise = group
        least = max(least_count(2 * own_noise), sizes.sum() / CALIBRATION_GROUPS)
        return bool(size >= least and min(predicted, size - predicted) >= MIN_COUNT / 2)

    points = []
    knots = np.column_stack([sizes, counts[1], expected, np.full(len(sizes), noise)])
    for size, events, predicted, own_noise in merged(knots, is_enough):
        share = np.clip(events + 2, 2, size + 2) / (size + 4)
        variance = size * share * (1 - share) + own_noise * (share**2 + (1 - share) ** 2)
        observed = Estimate.around(events / size, variance / size**2)
        points.append(CalibrationPoint(predicted / size, observed))
    return tuple(points)


def _thresholds(counts: Floats, noise: float, risks: Floats) -> Thresholds | None:
    """At even places that leave enough people on either side."""
    totals, cuts = counts.sum(axis=1), np.arange(16, len(PLACES), 16)
    above = (counts @ projection(counts.shape[1]))[:, ::-1].cumsum(axis=1)
    above = np.maximum.accumulate(above, axis=1)[:, ::-1][:, cuts].T.clip(0, totals)
    kept = np.minimum(above.sum(axis=1), (totals - above).sum(axis=1)) >= least_count(noise)
    kept &= risks[cuts] < 1
    if kept.sum() < 2:
        return None
    false_positive_rate, sensitivity = (above[kept] / totals).T
    return Thresholds(risks[cuts][kept], sensitivity, false_positive_rate, totals[1] / totals.sum())
