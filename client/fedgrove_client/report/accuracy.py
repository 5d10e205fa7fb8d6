"""A model's predictions against what happened to a site's own people. Nothing here is sent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fedgrove_client.report.checks import Check, check_of, with_errors
from fedgrove_client.report.concordance import (
    CHANCE,
    MIN_IN_CLASS,
    estimate_of,
    is_measurable,
    no_worse_than_chance,
    over_all_pairs,
)
from fedgrove_client.report.quantities import Quantity
from fedgrove_client.report.wording import band_words
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import Subgroup, membership
from fedgrove_shared.metrics.accuracy import COVERAGE
from fedgrove_shared.metrics.calibration import (
    CalibrationPoint,
    calibration_curve,
    groups_by_score,
)
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.linearised import Ratio
from fedgrove_shared.metrics.measures.measure import Measure, Predicted
from fedgrove_shared.metrics.samples import Sample
from fedgrove_shared.metrics.utility import Decision, decision_curve, even_cuts
from fedgrove_shared.reporting.titles import subgroup_title
from fedgrove_shared.small_counts import SLACK
from fedgrove_shared.stages import site_data
from fedgrove_shared.stages.evaluate.site import Predictions
from fedgrove_shared.study.definition import Study

SMALL_LAG = 0.05
"""A subgroup whose concordance is less than this behind the others' is never reported."""
DECISION_BANDS = 13
"""A decision curve has a point between each two of so many bands of risk."""
CHECKED_BANDS = 5
"""Calibration is tested in at most so many bands of prediction. Narrower ones have less power."""


class GroupCheck(NamedTuple):
    name: str
    check: Check
    lags: bool
    """The group is ranked clearly worse than the others of its attribute."""
    is_band: bool = False
    """It is a band of the prediction itself, and not a declared subgroup."""


def comparisons(study: Study, asked: Sequence[Quantity]) -> int:
    """Return the most checks that a report makes of a model: overall, by group and by band."""
    parts = len(declared_subgroups(study)) + CHECKED_BANDS
    return len(asked) + parts * sum(quantity.is_main for quantity in asked)


class Accuracy:
    """One model's out-of-fold predictions for the rows. Its results are by `Quantity.name`."""

    def __init__(
        self,
        rows: site_data.Sample,
        study: Study,
        linear: Floats,
        nuisance: Mapping[str, Floats],
        fitted: Callable[[], Floats] | None = None,
    ) -> None:
        """`fitted` gives the linear predictor with no one left out of the fit."""
        self._rows = rows
        self._study = study
        self._predictions = Predictions(study, rows, linear, nuisance, folds=rows.folds)
        self._fitted = fitted
        self._samples: dict[str, Sample] = {}

    @property
    def people(self) -> int:
        return int(self._rows.people.max(initial=-1)) + 1

    @cached_property
    def concordances(self) -> dict[str, Ratio]:
        """Return that of each of `Study.measures`, by its name."""
        concordances = {}
        for measure in self._study.measures:
            concordance = measure.concordance(self._sample(measure.questions[-1]))
            if concordance.value < CHANCE and self._apparent:
                apparent = measure.concordance(measure.from_rows(self._apparent.of(measure)))
                concordance = no_worse_than_chance(concordance, apparent)
            concordances[measure.name] = concordance
        return concordances

    def overall(self, asked: Sequence[Quantity], among: int | None = None) -> dict[str, Check]:
        """Each check is one `among` so many, which by default are those that are asked."""
        checks = {}
        for quantity in asked:
            question = quantity.question
            concordance = self.concordances[quantity.measure.name] if quantity.is_ranked else None
            rows = self._predictions.of(question)
            sample = self._sample(question)
            ranking = estimate_of(concordance)
            check = self._check(question, rows, sample, ranking, among or len(asked))
            checks[quantity.name] = with_errors(check, question, sample)
        return checks

    def by_group(self, asked: Sequence[Quantity], among: int) -> dict[str, list[GroupCheck]]:
        """Return the checks of each quantity's subgroups, and then of its bands."""
        return {
            quantity.name: self._by_subgroup(quantity, among) + self._by_band(quantity, among)
            for quantity in asked
        }

    def calibration(self, asked: Sequence[Quantity]) -> dict[str, tuple[CalibrationPoint, ...]]:
        """Return each curve that has more than one point."""
        curves = {}
        for quantity in asked:
            question = quantity.question
            groups = groups_by_score(self._sample(question), question.most_groups)
            if len(curve := calibration_curve(groups, question.observed)) > 1:
                curves[quantity.name] = curve
        return curves

    def decisions(self, asked: Sequence[Quantity]) -> dict[str, tuple[Decision, ...]]:
        """Return the curve of each risk that has enough people in each class."""
        curves = {}
        for quantity in asked:
            sample = self._sample(quantity.question)
            risks = sample.yes_or_no if sample.is_enough else None
            if risks and len(cuts := even_cuts(risks, DECISION_BANDS)) > 1:
                curves[quantity.name] = decision_curve(risks, cuts)
        return curves

    def coverage(self, asked: Sequence[Quantity]) -> dict[str, Estimate | None]:
        """Return, for each number, the share of values inside their prediction interval."""
        return {
            quantity.name: COVERAGE.of(self._sample(quantity.question))
            for quantity in asked
            if COVERAGE in quantity.question.figures
        }

    @cached_property
    def _apparent(self) -> Predictions | None:
        return replace(self._predictions, linear=self._fitted()) if self._fitted else None

    @cached_property
    def _attributes(self) -> list[tuple[tuple[Subgroup, ...], Flags]]:
        """Return each attribute's subgroups, with rows × subgroups: who is in each."""
        by_attribute = groupby(declared_subgroups(self._study), lambda group: group.attribute)
        attributes = [tuple(groups) for _, groups in by_attribute]
        return [(groups, membership(groups, self._rows.values)) for groups in attributes]

    def _sample(self, question: Measure) -> Sample:
        if question.name not in self._samples:
            self._samples[question.name] = question.from_rows(self._predictions.of(question))
        return self._samples[question.name]

    def _by_subgroup(self, quantity: Quantity, among: int) -> list[GroupCheck]:
        """Return the check of each declared subgroup, unless everyone is too few to rank."""
        if not is_measurable(self.concordances[quantity.measure.name]):
            return []
        return [
            checked
            for groups, inside in self._attributes
            for checked in self._among(quantity.question, groups, inside, among)
        ]

    def _by_band(self, quantity: Quantity, among: int) -> list[GroupCheck]:
        """Return the check of each band of prediction, from the lowest to the highest.

        A held-out prediction leans against its own outcome. Where the model has learnt next to
        nothing, that lean would decide the bands, so there are none unless it beats chance.
        """
        question = quantity.question
        concordance = estimate_of(self.concordances[quantity.measure.name])
        if not (concordance and concordance.low > CHANCE):
            return []
        bands = groups_by_score(self._sample(question), min(question.most_groups, CHECKED_BANDS))
        everyone = self._predictions.of(question).judged
        checks = []
        for band in bands if len(bands) > 1 else ():
            inside = band.sizes > 0
            rows = everyone.where(inside)
            check = self._check(question, rows, question.from_rows(rows), None, among)
            name = band_words(quantity, band.means[inside].min(), band.means[inside].max())
            checks.append(GroupCheck(name, check, lags=False, is_band=True))
        return checks

    def _among(
        self, question: Measure, groups: tuple[Subgroup, ...], members: Flags, among: int
    ) -> Iterator[GroupCheck]:
        """Yield the check of each group of one attribute."""
        everyone = self._predictions.of(question)
        parts = [everyone.where(inside) for inside in members.T]
        samples = [question.from_rows(rows) for rows in parts]
        concordances = {
            place: question.concordance(sample)
            for place, sample in enumerate(samples)
            if (sample.events or sample.people).value + SLACK >= MIN_IN_CLASS
        }
        for place, group in enumerate(groups):
            concordance = estimate_of(concordances.get(place))
            others = [ratio for other, ratio in concordances.items() if other != place]
            yield GroupCheck(
                name=subgroup_title(self._study, group),
                check=self._check(question, parts[place], samples[place], concordance, among),
                lags=concordance is not None and self._lags(concordance, others, among),
            )

    def _lags(self, concordance: Estimate, others: Sequence[Ratio], among: int) -> bool:
        """Say whether a group is ranked clearly worse than the others together."""
        # Theirs is a weighted mean, which need not be worked out if none of them is clearly higher.
        if not any(other.value > concordance.high for other in others):
            return False
        rest = estimate_of(over_all_pairs(others, self.people))
        gap = concordance.minus(rest).among(among) if rest else None
        return gap is not None and gap.value < -SMALL_LAG and gap.high < 0

    def _check(
        self,
        question: Measure,
        rows: Predicted,
        sample: Sample,
        concordance: Estimate | None,
        among: int,
    ) -> Check:
        """Under delayed entry, a person's rows are one record."""
        has_entry = self._study.outcomes[question.outcome].has_entry
        records = round(sample.people.value) if has_entry else int(np.count_nonzero(rows.weights))
        everyone = self._sample(question)
        return check_of(
            question, rows, sample, everyone, records=records, concordance=concordance, among=among
        )
