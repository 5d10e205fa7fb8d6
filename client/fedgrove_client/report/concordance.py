"""How well a model ranks a site's own people: the share of pairs that it puts in the right order.

For a yes or no that is the AUC, and for a time to an event it is C. Pairs lie within a fold, since
each fold is scored by a model of its own.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.metrics.discrimination import pairs_won
from fedgrove_shared.metrics.intervals import Estimate, wilson
from fedgrove_shared.outcomes.measures.measure import mutual_training
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.stages.site_data import FOLDS, Sample
from fedgrove_shared.study.definition import Study

MIN_IN_CLASS = 5
"""People on each side of the pairs."""


class Won(NamedTuple):
    """Rows × measures: the weight of each row's rightly ranked pairs, and of all its pairs."""

    right: Floats
    every: Floats
    sides: Flags
    """2 × rows × measures: whether the row is the lower of some pair, and whether the higher."""


def fewer_side(sides: Flags, weights: Floats) -> Floats:
    """The people on the smaller side of the pairs, for each way of weighting the rows.

    With a number one person can be on both sides, so it is at most half of those who are on either.
    """
    people: Floats = np.minimum((weights @ sides).min(axis=0), weights @ sides.any(axis=0) / 2)
    return people + 1e-9  # a person's weights need not add up to exactly 1


class Pairs:
    """The pairs of every measure side by side, so that one sort ranks them all."""

    def __init__(self, rows: Sample, study: Study) -> None:
        self.rows, self._study = rows, study
        sets = [
            measure.pairs(rows.outcomes[:, study.column_positions(measure.outcome)])
            for measure in study.measures
        ]
        by_outcome = {
            name: family.weights(rows.outcomes[:, study.column_positions(name)], rows.people)
            for name, family in study.outcomes.items()
        }
        self._weights = np.column_stack([by_outcome[measure.outcome] for measure in study.measures])
        self._side, self._set, self._row = np.nonzero(np.concatenate(sets, axis=1) > 0)
        measures = np.arange(len(sets)).repeat([own.shape[1] for own in sets])
        self._cell = self._row * len(sets) + measures[self._set]

    def __len__(self) -> int:
        """What the time of `won` grows with."""
        return len(self._row)

    def rankings(self, linear: Floats, nuisance: Mapping[str, Floats]) -> Floats:
        """Rows × measures, from a linear predictor whose first rows are these."""
        study = self._study
        own = {
            name: linear[: len(self.rows), study.task_positions(name)] for name in study.outcomes
        }
        return np.column_stack(
            [one.ranking(own[one.outcome], nuisance[one.outcome]) for one in study.measures]
        )

    def won(self, rankings: Floats, parts: Ints | None = None) -> Won:
        """With `parts`, a number for each row, pairs also lie within a part.

        A pair weighs 1 over the size of its fold, so that a fold counts by its people.
        """
        rows, row, cell = self.rows, self._row, self._cell
        paired = np.bincount(cell, None, rankings.size).reshape(rankings.shape) > 0
        weights = (paired & ~np.isnan(rankings)) * self._weights
        sizes = (np.arange(FOLDS)[:, None] == rows.folds) @ weights
        weights /= np.sqrt(sizes.clip(1e-12))[rows.folds]
        within = rows.folds if parts is None else rows.folds + FOLDS * parts
        strata = self._set * (within.max(initial=0) + 1) + within[row]
        right, every = pairs_won(
            self._side.astype(float), np.nan_to_num(rankings).take(cell), weights.take(cell), strata
        )
        sides = np.bincount(cell + self._side * rankings.size, every, 2 * rankings.size)
        sides = sides.reshape(2, *rankings.shape)
        by_row = np.bincount(cell, right, rankings.size).astype(float)
        return Won(by_row.reshape(rankings.shape), sides.sum(axis=0), sides > 0)


class Concordances(NamedTuple):
    """Groups × measures."""

    value: Floats
    trials: Floats
    """A share of so many would be as uncertain. It is 0 with too few people on either side."""

    @classmethod
    def of(cls, won: Won, rows: Sample, inside: Flags) -> "Concordances":
        """From rows × groups. The variance is DeLong's, by person."""
        members = inside.T.astype(float)
        every = members @ won.every + 1e-300
        value = (members @ won.right / every).clip(0, 1)
        influence = won.right * inside.any(axis=1, keepdims=True) - (members.T @ value) * won.every
        # The square of a person's sum, shared among their rows.
        squares = influence * person_sums(rows.people, influence)[rows.people]
        variance = (members @ squares).clip(0) * (2 / every.clip(1e-12)) ** 2 + 1e-12
        fewer = fewer_side(won.sides, members * rows.weights)
        # No AUC varies more than a share of the smaller class does (van Dantzig, 1951).
        trials = np.maximum(value * (1 - value) / variance, fewer)
        trials /= mutual_training((value - 0.5) ** 2 / variance)
        return cls(value, trials * (fewer >= MIN_IN_CLASS))

    def estimates(self) -> list[list[Estimate | None]]:
        groups = np.stack([self.trials, self.value, *wilson(*self)], axis=-1).tolist()
        return [
            [
                Estimate(value=value, low=low, high=high) if n else None
                for n, value, low, high in own
            ]
            for own in groups
        ]

    def below_the_rest(self, least: float, sure: float) -> Flags:
        """Whether a group's is under the others' mean by `least`, and by `sure` standard errors."""
        trials, sums = self.trials + 1e-12, self.value * self.trials
        others = (trials.sum(axis=0) - trials).clip(1e-9)
        # Half a trial each way, so that a perfect ranking of a few is not certain.
        mean = (sums.sum(axis=0) + 0.5) / (trials.sum(axis=0) + 1)
        error = np.sqrt(mean * (1 - mean) * (1 / trials + 1 / others))
        lag: Floats = (sums.sum(axis=0) - sums) / others - self.value
        return np.asarray(lag > np.maximum(least, sure * error))
