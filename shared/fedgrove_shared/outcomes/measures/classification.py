"""A yes-or-no task: the AUC, the Brier score, and calibration, ROC and decision curves.

It counts the people without and with the outcome at each knot of `places`.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.binning import Binning
from fedgrove_shared.outcomes.measures.counted import Counted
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
    PLACES,
    projection,
    tents,
)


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
        answers = (self.pairs(rows.values)[:, 0] * rows.weights).T
        return self._binning(frame).tally(self.ranking(rows.linear, frame.nuisance), answers)

    def pairs(self, values: Floats) -> Floats:
        return np.array([self.level > values.T, self.level <= values.T], float)

    def ranking(self, linear: Floats, nuisance: Floats) -> Floats:
        return linear[:, self.level - 1]

    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        if not (counted := self._counted(sums, noise, frame)).is_enough:
            return None
        auc = counted.auc()
        signal = (auc.value - 0.5) ** 2 * 12 / (1 / counted.sizes).sum()
        return auc._replace(sampling=auc.sampling * mutual_training(signal)).estimate

    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        return self._counted(sums, noise, frame).slope()

    def performance(self, sums: Floats, noise: float, frame: Frame) -> ClassPerformance:
        counted = self._counted(sums, noise, frame)
        people, events = counted.sizes.sum(), counted.sizes[1]
        if not (auc := self.score(sums, noise, frame)):
            return ClassPerformance(measure=self, records=people, events=events)
        return ClassPerformance(
            measure=self,
            records=people,
            events=events,
            score=auc,
            brier=counted.brier(),
            brier_of_prevalence=events / people * (1 - events / people),
            observed_expected=counted.observed_expected(),
            calibration=_calibration(
                counted.counts, noise, counted.risks, frame.hides_small_counts
            ),
            thresholds=_thresholds(counted.counts, noise, counted.risks),
        )

    def _binning(self, frame: Frame) -> Binning:
        return Binning(frame.middle[self.level - 1], frame.spread[self.level - 1], frame.knots)

    def _counted(self, sums: Floats, noise: float, frame: Frame) -> Counted:
        return Counted(sums.reshape(2, -1), noise, self._binning(frame))


def _calibration(
    counts: Floats, noise: float, risks: Floats, hides_small_counts: bool
) -> tuple[CalibrationPoint, ...]:
    """Neighbouring knots are merged until each point expects five people in each class, and, to
    hide small counts, until it has ten in each."""
    shapes, sizes = tents(counts.shape[1]), counts.sum(axis=0)
    expected = sizes * (shapes @ risks) / shapes.sum(axis=1)

    def is_enough(group: Floats) -> bool:
        size, events, predicted, own_noise = group
        if hides_small_counts and min(events, size - events) < MIN_COUNT:
            return False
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
