"""How finely to count people, given the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.bins import FEWEST_KNOTS, Bins
from fedgrove_shared.metrics.measures.amount import Amount
from fedgrove_shared.metrics.measures.measure import Measure, Outlook
from fedgrove_shared.stages.evaluate.messages import SumsLayout, decisions_of, earlier_horizons
from fedgrove_shared.study.definition import Study

KNOTS_POWER = 0.4
"""With a signal of r there are r to this power knots. The error from binning, which falls as
1 ÷ knots², then keeps pace with the noise, which grows as √knots ÷ r."""
FEWEST_KNOTS_IN_SUBGROUPS = 5
"""A subgroup's scores may fill only part of the range, which fewer knots would blur."""
SIGNAL_IN_SUBGROUPS = 20
"""The noise in an AUC is about 1 ÷ r. Below this r, subgroups are not worth their budget."""
EXACT_KNOTS_IN_PARTS = 65


@dataclass(frozen=True)
class Binner:
    study: Study
    outlooks: Mapping[str, Outlook]
    """These are by the name of a question."""
    classes: Floats
    """This is tasks × 2, as in `Description.classes`, of the people who will be scored."""
    noise: float
    """This is roughly the standard deviation of the noise in one count, or 0."""
    exact_knots: int

    def layout(self, sites: int, *, with_decisions: bool = False) -> SumsLayout:
        """`sites` is 0 unless each is to be measured."""
        measures = self.study.measures
        # Subgroups would get half of the budget, and each person is in one for each attribute.
        in_subgroup = 1 / (2 * math.sqrt(2 * max(len(self.study.population), 1)))
        signals = [in_subgroup * self._signal(measure) for measure in measures]
        in_parts = np.median(signals) >= SIGNAL_IN_SUBGROUPS
        decided = decisions_of(self.study) if with_decisions else []
        return SumsLayout(
            nuisance={
                measure.outcome: self.outlooks[measure.questions[-1].name].nuisance
                for measure in measures
            },
            overall=self.bins(measures),
            parts=self._in_parts(in_subgroup, FEWEST_KNOTS_IN_SUBGROUPS) if in_parts else (),
            sites=self._in_parts(1 / sites, FEWEST_KNOTS) if sites else (),
            earlier=self.bins(earlier_horizons(self.study)),
            decisions=tuple(bins.at_thresholds() for bins in self.bins(decided)),
        )

    def bins(self, measures: Sequence[Measure]) -> tuple[Bins, ...]:
        return tuple(self._bins(measure, 1, FEWEST_KNOTS, self.exact_knots) for measure in measures)

    def _in_parts(self, share: float, fewest: int) -> tuple[Bins, ...]:
        measures = self.study.measures
        return tuple(self._bins(part, share, fewest, EXACT_KNOTS_IN_PARTS) for part in measures)

    def _bins(self, measure: Measure, share: float, fewest: int, exact_knots: int) -> Bins:
        """Return the bins for this share of the measure's signal."""
        knots = exact_knots
        if self.noise:
            knots = max(round((share * self._signal(measure)) ** KNOTS_POWER), fewest)
        outlook = self.outlooks[measure.questions[-1].name]
        return measure.bins(outlook, knots, is_exact=not self.noise)

    def _signal(self, measure: Measure) -> float:
        """Return r, the people in the smaller class for each standard deviation of the noise."""
        if not self.noise:
            return math.inf
        people, events = measure.counts(self.classes[self.study.task_positions(measure.outcome)])
        smaller_class = people / 2 if events is None else min(events, people - events)
        return max(smaller_class, 0) / (self.noise * measure.noise_factor)


def amounts_of(study: Study) -> list[Amount]:
    """Return the measures whose errors have no natural limit."""
    return [measure for measure in study.measures if isinstance(measure, Amount)]


def outcome_scales(description: Description, study: Study, noise: float) -> dict[str, Floats]:
    """Return each amount's `Outlook.error_limit` and `Outlook.exposure`, as in training."""
    moments = description.moments(study)
    seen = description.residual_bounds(study, noise) / 2  # a bound is twice as far out as that
    scales = {}
    for measure in amounts_of(study):
        (task,) = study.task_positions(measure.outcome)
        _, span = study.tasks[task].line
        deviation = moments.variances[task] ** 0.5
        limit = span * measure.error_limit(seen[task], deviation, moments.known[task], noise)
        scales[measure.outcome] = np.array([limit, moments.sizes[task]])
    return scales
