"""A model's predictions against what happened to a site's own people. Nothing here is sent."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr, stdtrit

from fedgrove_client.results.concordance import MIN_IN_CLASS, Concordances, Pairs, Won
from fedgrove_client.results.quantities import Quantity, observed, predicted
from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.numerics.intervals import Estimate, Z, wilson
from fedgrove_shared.outcomes.measures.classification import Thresholds
from fedgrove_shared.outcomes.measures.measure import CALIBRATION_GROUPS, CalibrationPoint
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study

USEFUL = 0.6
"""The least concordance that the report calls better than chance."""
SMALL_MISS = 0.1
"""Of a risk, or of a number's standard deviation. A smaller miss is never reported."""
SMALL_LAG = 0.05
"""The same for a subgroup's concordance below that of the others."""
MAX_ENTRIES, MIN_RANKED = 120_000, 2000
"""Ranking takes most of a report's time. It uses so many `Pairs`, or else so many people."""


class Check(Schema):
    """One risk or number, among some people. A figure is null where they are too few."""

    records: int
    events: int | None
    concordance: Estimate | None
    predicted: float | None = None
    observed: Estimate | None = None
    observed_expected: Estimate | None = None
    """For a risk."""
    squared_error: float | None = None
    """The mean. For a risk it is the Brier score."""
    miss: Literal["too high", "too low"] | None = None
    """What the predictions are on average, if that is beyond chance and large enough to matter."""

    @property
    def is_useless(self) -> bool:
        return self.concordance is not None and self.concordance.value < USEFUL


class GroupCheck(NamedTuple):
    name: str
    check: Check
    lags: bool
    """Whether the group is ranked clearly worse than the others of its attribute."""


class Scores(NamedTuple):
    """One model's, for the rows of an `Accuracy`."""

    predicted: Floats
    rankings: Floats
    won: Won


class Accuracy:
    """What happened to the rows, against which any model's out-of-fold scores can be held."""

    def __init__(self, rows: Sample, study: Study, asked: list[Quantity]) -> None:
        self._rows, self._study, self._asked = rows, study, asked
        self._values, self._weights = observed(rows, study, asked)
        self.pairs = Pairs(rows.where(rows.people < MIN_RANKED), study)
        if len(self.pairs.rows) < len(rows):  # people are in the order of a hash, so at random
            people = MIN_RANKED * max(MAX_ENTRIES / max(len(self.pairs), 1), 1)
            self.pairs = Pairs(rows.where(rows.people < people), study)

    def scores(self, linear: Floats, nuisance: Mapping[str, Floats]) -> Scores:
        rankings = self.pairs.rankings(linear, nuisance)
        return Scores(
            predicted(linear, nuisance, self._study, self._asked),
            rankings,
            self.pairs.won(rankings),
        )

    def overall(self, scores: Scores) -> dict[str, Check]:
        everyone, rows = np.ones((len(self._rows), 1), bool), self.pairs.rows
        ranked = Concordances.of(scores.won, rows, everyone[: len(rows)]).estimates()
        (checks,) = self._checks(scores, everyone, [*range(len(self._asked))], ranked, Z)
        return {own.name: check for own, check in zip(self._asked, checks, strict=True)}

    def by_subgroup(self, scores: Scores) -> list[list[GroupCheck]]:
        """For each main quantity, in the order of `declared_subgroups`.

        Among so many figures some are far off by chance, so a finding needs Bonferroni's level.
        """
        groups, rows = declared_subgroups(self._study), self.pairs.rows
        if not groups:
            return []
        places = [place for place, own in enumerate(self._asked) if own.is_main]
        sure, ranked, lagging = -ndtri(0.025 / (len(groups) * len(places))), [], []
        for _, alike in groupby(groups, lambda group: group.attribute):
            inside = membership(tuple(alike), rows.values)
            won = self.pairs.won(scores.rankings, inside @ np.arange(1, inside.shape[1] + 1))
            found = Concordances.of(won, rows, inside)
            ranked += found.estimates()
            lagging += found.below_the_rest(SMALL_LAG, sure).tolist()
        checks = self._checks(scores, membership(groups, self._rows.values), places, ranked, sure)
        return [
            [
                GroupCheck(f"{group.attribute}: {group.name}", own[column], lags[measure])
                for group, own, lags in zip(groups, checks, lagging, strict=True)
            ]
            for column, measure in enumerate(self._asked[place].measure for place in places)
        ]

    def calibration(self, scores: Scores, place: int) -> list[CalibrationPoint]:
        """In equal groups from the lowest prediction, or none if there would be only one."""
        own = scores.predicted[:, place]
        known = own[~np.isnan(own + self._values[:, place])]
        bands = min(len(known) // (2 * MIN_COUNT), CALIBRATION_GROUPS)
        if self._asked[place].is_risk:
            bands = min(bands, int(min(known.sum(), (1 - known).sum()) // MIN_IN_CLASS))
        if bands < 2:
            return []
        cuts = np.sort(known)[np.arange(1, bands) * len(known) // bands]
        inside = cuts.searchsorted(own, "right")[:, None] == np.arange(bands)
        unranked = [[None] * len(self._study.measures)] * bands
        points = [
            CalibrationPoint(check.predicted or 0, check.observed)
            for (check,) in self._checks(scores, inside, [place], unranked, Z)
            if check.observed
        ]
        return points if len(points) > 1 else []

    def thresholds(self, scores: Scores, place: int) -> Thresholds | None:
        """For a risk with enough people in each class, at risks that divide them evenly."""
        own, values = scores.predicted[:, place], self._values[:, place]
        weights = self._weights[:, place] * self._rows.weights * ~np.isnan(own)
        classes = np.array([values == 0, values == 1]) * weights
        if not self._asked[place].is_risk or np.count_nonzero(classes, axis=1).min() < MIN_COUNT:
            return None
        known, totals = np.sort(own[classes.any(axis=0)]), classes.sum(axis=1)
        risks = np.unique(known[np.linspace(MIN_COUNT, len(known) - MIN_COUNT, 12, dtype=int)])
        if len(risks := risks[risks < 1]) < 2:
            return None
        false_positives, sensitivity = classes @ (own[:, None] >= risks) / totals[:, None]
        return Thresholds(risks, sensitivity, false_positives, totals[1] / totals.sum())

    def coverage(self, linear: Floats, nuisance: Mapping[str, Floats], place: int) -> float:
        """For a number: the share of values inside their prediction interval."""
        (column,), seen = self._asked[place].columns, self._values[:, place]
        low, high = self._study.predictions(linear, nuisance).T[column + 1 : column + 3]
        weights = self._rows.weights * ~np.isnan(seen + low)
        return float(weights @ ((low <= seen) & (seen <= high)) / max(weights.sum(), 1e-12))

    def _checks(
        self,
        scores: Scores,
        inside: Flags,
        places: list[int],
        ranked: Sequence[Sequence[Estimate | None]],
        sure: float,
    ) -> list[list[Check]]:
        """Groups × some quantities, from rows × groups, and groups × measures of concordance."""
        asked = [self._asked[place] for place in places]
        seen, said = self._values[:, places], scores.predicted[:, places]
        known, is_risk = ~np.isnan(seen + said), np.array([own.is_risk for own in asked])
        seen, said, counts = (
            np.where(known, own, 0) for own in (seen, said, self._weights[:, places])
        )
        people = known * self._rows.weights[:, None]
        weights, members = counts * people, inside.T.astype(float)
        terms = known, seen, people, people * said, weights, weights * counts, weights * seen
        records, events, people, said_sum, total, squares, *sums = (
            members @ own for own in (*terms, weights * seen**2, weights * (seen - said) ** 2)
        )
        mean, second, error = np.array(sums) / total.clip(1e-12)
        expected = said_sum / people.clip(1e-12)
        # Kish's effective size. It is cautious for a person's rows, which count as one.
        size = total**2 / squares.clip(1e-12)
        spread = np.sqrt((second - mean**2).clip(1e-24) * size / (size - 1).clip(1e-12))
        doubt = spread / size.clip(1e-12) ** 0.5 + 1e-12
        share, risk = mean.clip(0, 1), expected.clip(1e-12, 1 - 1e-12)
        margin = doubt * (0 if is_risk.all() else stdtrit((size - 1).clip(1), 0.975))
        low, high = np.where(is_risk, wilson(share, size), (mean - margin, mean + margin))
        # The deviance's root is near normal even where under one event is expected.
        deviance = 2 * size * (rel_entr(share, risk) + rel_entr(1 - share, 1 - risk))
        gap = np.abs(mean - expected)
        missed = np.where(is_risk, deviance, (gap / doubt) ** 2) > sure**2
        missed &= gap > SMALL_MISS * np.where(is_risk, np.minimum(risk, 1 - risk), spread)
        figures = np.stack([records, events, size, expected, mean, low, high, error, missed], -1)
        return [
            [
                _check(own, found[own.measure] if own.is_ranked else None, *one)
                for own, one in zip(asked, line, strict=True)
            ]
            for line, found in zip(figures.tolist(), ranked, strict=True)
        ]


def _check(quantity: Quantity, concordance: Estimate | None, *figures: float) -> Check:
    records, events, size, expected, mean, low, high, error, missed = figures
    counts = int(records), int(events) if quantity.is_risk else None
    if size < MIN_IN_CLASS - 1e-9:
        return Check(records=counts[0], events=counts[1], concordance=None)
    ratio = None
    if quantity.is_risk and expected > 0:
        ratio = Estimate(value=mean / expected, low=low / expected, high=high / expected)
    return Check(
        records=counts[0],
        events=counts[1],
        concordance=concordance,
        predicted=expected,
        observed=Estimate(value=mean, low=low, high=high),
        observed_expected=ratio,
        squared_error=error,
        miss=("too high" if expected > mean else "too low") if missed else None,
    )
