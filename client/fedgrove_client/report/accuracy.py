"""A model's predictions against what happened to a site's own people. Nothing here is sent."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fedgrove_client.report.checks import Check, Means, terms, terms_at_risk
from fedgrove_client.report.concordance import MIN_IN_CLASS, Concordances, Pairs, Won
from fedgrove_client.report.quantities import Quantity, observed, predicted
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.at_risk import AtRisk
from fedgrove_shared.outcomes.measures.classification import Thresholds
from fedgrove_shared.outcomes.measures.measure import CALIBRATION_GROUPS, CalibrationPoint
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study

SMALL_LAG = 0.05
"""In a subgroup's concordance, behind that of the others. A smaller one is never reported."""
MAX_ENTRIES, MIN_RANKED = 100_000, 2000
"""Ranking takes most of a large site's time. It uses so many `Pairs`, or else so many people."""
THRESHOLDS = 12


class GroupCheck(NamedTuple):
    name: str
    check: Check
    lags: bool
    """Whether the group is ranked clearly worse than the others of its attribute."""


class Scores(NamedTuple):
    """One model's, for the rows of an `Accuracy`."""

    columns: Floats
    """`Study.prediction_columns`."""
    predicted: Floats
    terms: Floats
    rankings: Floats
    won: Won


class Accuracy:
    """What happened to the rows, against which any model's out-of-fold scores can be held.

    Its results are by `Quantity.name`. All but `overall` are for the main quantities alone.
    """

    def __init__(self, rows: Sample, study: Study, asked: list[Quantity]) -> None:
        self._rows, self._study, self._asked = rows, study, asked
        self._main = {place: own for place, own in enumerate(asked) if own.is_main}
        self._seen, self._counts = observed(rows, study, asked)
        self.pairs = Pairs(rows.where(rows.people < MIN_RANKED), study)
        if len(self.pairs.rows) < len(rows):  # people are in the order of a hash, so at random
            people = MIN_RANKED * max(MAX_ENTRIES / max(len(self.pairs), 1), 1)
            self.pairs = Pairs(rows.where(rows.people < people), study)

    def scores(self, linear: Floats, nuisance: Mapping[str, Floats]) -> Scores:
        columns = self._study.predictions(linear, nuisance)
        said, rankings = predicted(columns, self._asked), self.pairs.rankings(linear, nuisance)
        own = terms(self._seen, said, self._counts, self._rows.weights)
        for place, quantity in enumerate(self._asked):
            if isinstance(measure := quantity.question.measure, AtRisk):
                rows = self._rows.scored(self._study, quantity.outcome, linear)
                spells = measure.family.spells(rows.values)
                horizon = np.array([quantity.question.horizon])
                baseline = nuisance[quantity.outcome]
                expected = measure.family.expected_events(spells, rows.linear, baseline, horizon)
                # Nothing is expected before the start, so no event before it is counted either.
                seen = self._seen[:, place] * (spells.time > measure.family.start(baseline))
                seen[np.isnan(said[:, place])] = np.nan
                own[..., place] = terms_at_risk(seen, expected[:, 0], rows.weights, rows.persons)
        return Scores(columns, said, own, rankings, self.pairs.won(rankings))

    def overall(self, scores: Scores) -> dict[str, Check]:
        everyone, rows = np.ones((len(self._rows), 1), bool), self.pairs.rows
        ranked = Concordances.of(scores.won, rows, everyone[: len(rows)]).estimates()
        means = Means.of(everyone.T.astype(float) @ scores.terms, self._asked)
        checks = means.checks(self._asked, ranked, _sure(len(self._asked)))
        return {own.name: check for own, (check,) in zip(self._asked, checks, strict=True)}

    def by_subgroup(self, scores: Scores) -> dict[str, list[GroupCheck]]:
        groups, rows, main = (
            declared_subgroups(self._study),
            self.pairs.rows,
            [*self._main.values()],
        )
        if not groups:
            return {}
        sure, ranked, lagging = _sure(len(groups) * len(main)), [], []
        for _, alike in groupby(groups, lambda group: group.attribute):
            inside = membership(tuple(alike), rows.values)
            parts = np.where(inside.any(axis=1), 1 + inside.argmax(axis=1), 0)
            found = Concordances.of(self.pairs.won(scores.rankings, parts), rows, inside)
            ranked += found.estimates()
            lagging += found.below_the_rest(SMALL_LAG, sure).tolist()
        sums = membership(groups, self._rows.values).T.astype(float) @ scores.terms
        checks = Means.of(sums[..., [*self._main]], main).checks(main, ranked, sure)
        return {
            quantity.name: [
                GroupCheck(
                    f"{group.attribute}: {group.name}",
                    check,
                    lags[quantity.measure] and bool(check.concordance),
                )
                for group, check, lags in zip(groups, own, lagging, strict=True)
            ]
            for quantity, own in zip(main, checks, strict=True)
        }

    def calibration(self, scores: Scores) -> dict[str, list[CalibrationPoint]]:
        """In equal groups from the lowest prediction, or none if there would be only one."""
        sums = np.zeros((len(scores.terms), CALIBRATION_GROUPS, len(self._main)))
        for column, (place, quantity) in enumerate(self._main.items()):
            said = scores.predicted[:, place]
            known = np.sort(said[scores.terms[0, :, place] > 0])
            bands = min(len(known) // (2 * MIN_COUNT), CALIBRATION_GROUPS)
            if quantity.is_risk:
                bands = min(bands, int(min(known.sum(), (1 - known).sum()) // MIN_IN_CLASS))
            if bands > 1 and not quantity.question.has_entry:
                band = known[np.arange(1, bands) * len(known) // bands].searchsorted(said, "right")
                sums[..., column] = scores.terms[..., place] @ np.eye(CALIBRATION_GROUPS)[band]
        means, found = Means.of(sums, [*self._main.values()]), {}
        figures = np.array([means.size, means.predicted, means.observed, means.low, means.high])
        for quantity, groups in zip(self._main.values(), figures.T.tolist(), strict=True):
            points = [
                CalibrationPoint(said, Estimate(value=seen, low=low, high=high))
                for size, said, seen, low, high in groups
                if size >= MIN_IN_CLASS
            ]
            found[quantity.name] = points if len(points) > 1 else []
        return found

    def thresholds(self, scores: Scores) -> dict[str, Thresholds]:
        """For each risk with enough people in each class, at risks that divide them evenly."""
        found = {}
        for place, quantity in self._main.items():
            said, seen = scores.predicted[:, place], self._seen[:, place]
            weights = self._counts[:, place] * self._rows.weights * ~np.isnan(said)
            classes = np.array([seen == 0, seen == 1]) * weights
            if not quantity.is_risk or (classes > 0).sum(axis=1).min() < MIN_COUNT:
                continue
            known, totals = np.sort(said[classes.any(axis=0)]), classes.sum(axis=1)
            risks = known[np.linspace(MIN_COUNT, len(known) - MIN_COUNT, THRESHOLDS, dtype=int)]
            if len(risks := np.unique(risks[risks < 1])) > 1:
                wrongly, rightly = classes @ (said[:, None] >= risks) / totals[:, None]
                found[quantity.name] = Thresholds(risks, rightly, wrongly, totals[1] / totals.sum())
        return found

    def coverage(self, scores: Scores) -> dict[str, float]:
        """For each number, the share of values inside their prediction interval."""
        found = {}
        for place, quantity in self._main.items():
            if not quantity.is_risk:
                (first,), seen = quantity.columns, self._seen[:, place]
                low, high = scores.columns.T[first + 1 : first + 3]
                weights = self._rows.weights * ~np.isnan(seen + low)
                found[quantity.name] = weights @ ((low <= seen) & (seen <= high))
                found[quantity.name] /= max(weights.sum(), 1e-12)
        return found


def _sure(figures: int) -> float:
    """The standard errors that a finding needs, since some of many are far off by chance."""
    return float(-ndtri(0.025 / figures))  # Bonferroni's
