"""The first round with exact sums: who is in each analysis, and how their values lie.

Every count here is of people. A person's rows share a weight of 1.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedgrove_shared.analysis.imputation import is_taken
from fedgrove_shared.analysis.people import (
    Columns,
    NamedRows,
    analysed_data,
    cut_down,
    meets_conditions,
    only_needed,
    outcome_sample,
)
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.features.formula_design import Cell
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.equations import equations_of
from fedgrove_shared.methods.regression.expansion import from_two_words, in_two_words
from fedgrove_shared.privacy.contribution import Unbounded
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.small_counts import SLACK, STAND_IN, is_small, to_tens
from fedgrove_shared.stages.describe.exposures import (
    count_exposures,
    exposure_statistics,
    mean_exposures,
)
from fedgrove_shared.stages.describe.grids import survey_grid
from fedgrove_shared.stages.describe.site import class_counts, nearest, shares_of_span
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.formula import Term
from fedgrove_shared.study.protocol import ParsedAnalysis
from fedgrove_shared.variables import Number

MADE_UP_ROWS = 4096
FEW_POINTS = 3
"""A number that is counted at no more points than this may vary a great deal within them."""


def overlap_statistic(study: Study) -> Statistic:
    sets = 1 + 2 * len(study.analysis)
    return Statistic("people whom each pair of analyses share", (sets, sets), among=None)


def census_statistics(analysis: ParsedAnalysis, study: Study) -> dict[str, Statistic]:
    single = cut_down(study, analysis.formula.outcome)
    cells = sum(math.prod(_shape(study, term)) for term in analysis.formula.terms)
    arms = len(analysis.arms)
    statistics = {
        "people": Statistic("people, their events, and those with a blank", (3,)),
        "cells": Statistic("people in each level of each term", (cells,)),
        "left out": Statistic("people who have the outcome and are not analysed", (2, arms + 1)),
        "classes": Statistic("the outcome's sum and square", (2, 3, len(single.tasks))),
        **exposure_statistics(single),
    }
    for name, grid in _grids(analysis, study).items():
        statistics[f"bands {name}"] = Statistic(f"people in each fine band of {name}", grid.shape)
    return {name: replace(statistic, among=None) for name, statistic in statistics.items()}


def count_analyses(data: SiteData) -> Iterator[tuple[int | None, Contributions]]:
    """Yield each analysis's position and sums, and last the sums that are of them all."""
    study = data.study
    everyone = NamedRows.of(data.everyone, study)
    sets = [np.ones(len(everyone), bool)]
    for position, analysis in enumerate(study.protocol):
        taken = is_taken(analysis, study, everyone)
        sets += [meets_conditions(analysis, everyone), taken]
        rows = only_needed(analysis, study, everyone).where(taken)
        yield position, _count(analysis, study, rows)
        yield position, _count_left_out(analysis, study, everyone.where(~taken))
    members = np.array(sets, float)
    yield None, iter([("overlaps", Unbounded(members * everyone.weights @ members.T))])


def _count(analysis: ParsedAnalysis, study: Study, rows: NamedRows) -> Contributions:
    weights = rows.weights
    single = cut_down(study, analysis.formula.outcome)
    sample = outcome_sample(study, analysis.formula.outcome, rows, np.zeros((len(rows), 0)))
    has_event = equations_of(single)[0].observed(sample).labels > 0
    has_blank = np.any([np.isnan(rows.columns[name]) for name in analysis.features], axis=0)
    kinds = (np.ones(len(rows), bool), has_event, has_blank)
    people = [np.count_nonzero(np.bincount(rows.people[kind])) for kind in kinds]
    yield "people", Unbounded(np.array(people, float))

    slots = {name: _slots(study, name, rows.columns[name]) for name in analysis.features}
    tables = []
    for term in analysis.formula.terms:
        shape = _shape(study, term)
        cells = np.ravel_multi_index([slots[factor.name] for factor in term], shape)
        tables.append(np.bincount(cells, weights, math.prod(shape)))
    yield "cells", Unbounded(np.concatenate(tables))

    classes = class_counts(analysed_data(single, sample)).exact().reshape(2, -1)
    squares = weights @ shares_of_span(sample, single) ** 2 if single.tasks[0].span else 0
    yield "classes", in_two_words(np.vstack([classes, np.broadcast_to(squares, classes[0].shape)]))
    if exposure_statistics(single):
        yield "exposures", count_exposures(sample, single)
    for name, grid in _grids(analysis, study).items():
        counts = np.bincount(nearest(rows.columns[name], grid), weights, len(grid) + 1)
        yield f"bands {name}", Unbounded(counts[:-1].astype(float))


def _count_left_out(analysis: ParsedAnalysis, study: Study, rows: NamedRows) -> Contributions:
    """Yield those without and with an event, in each arm and then in all."""
    outcome = analysis.formula.outcome
    sample = outcome_sample(study, outcome, rows, np.zeros((len(rows), 0)))
    observed = equations_of(cut_down(study, outcome))[0].observed(sample)
    kinds = observed.known * np.array([observed.labels == 0, observed.labels > 0])
    arms = rows.columns.get(analysis.declared.effect or "", np.zeros(len(rows)))
    members = np.insert(arms[:, None] == np.arange(len(analysis.arms)), len(analysis.arms), 1, 1)
    yield "left out", Unbounded(kinds * rows.weights @ members)


@dataclass(frozen=True)
class Census:
    """This is what the round says of one analysis."""

    analysis: ParsedAnalysis
    study: Study
    totals: Totals

    @property
    def people(self) -> float:
        return round(float(self.totals["people"].value[0]))

    @property
    def events(self) -> float:
        """Return the people with an event, or with an outcome above the least possible."""
        return round(float(self.totals["people"].value[1]))

    @property
    def incomplete(self) -> float:
        """Return the people with a blank in some feature."""
        return round(float(self.totals["people"].value[2]))

    @property
    def has_plain_means(self) -> bool:
        """Say whether its means are close to plain sums of the outcome, as those of Table 1 are.

        They are if the model is linear, or if it has only categories.
        """
        features = (self.study.features[name] for name in self.analysis.features)
        is_linear = self.study.outcomes[self.analysis.formula.outcome].type == "number"
        return is_linear or not any(isinstance(feature, Number) for feature in features)

    @property
    def leaves_out_a_few(self) -> bool:
        """Say whether Table 1 less its means would describe 1 to 9 people, or so few events."""
        left_out = self.totals["left out"].value
        is_linear = self.study.outcomes[self.analysis.formula.outcome].type == "number"
        counts = left_out.sum(axis=0) if is_linear else left_out
        return self.has_plain_means and bool(is_small(counts).any())

    @property
    def lacking_references(self) -> list[str]:
        """Return the categories whose first level too few people have, though others have more."""
        levels = {
            name: getattr(self.study.features[name], "levels", ())
            for name in self.analysis.features
        }
        return [
            name
            for name in levels
            if len(levels[name]) > 2 and self.count(((name, 0),)) < MIN_COUNT
        ]

    def count(self, cell: Cell) -> float:
        """Return the people in a cell, whose variables must all be in one term."""
        levels = dict(cell)
        start = 0
        for term in self.analysis.formula.terms:
            shape = _shape(self.study, term)
            table = self.totals["cells"].value[start : start + math.prod(shape)].reshape(shape)
            start += table.size
            if levels.keys() <= {factor.name for factor in term}:
                places = (levels.get(factor.name, slice(None)) for factor in term)
                return float(table[*places].sum())
        raise LookupError("no term has all those variables")

    @property
    def cuts(self) -> tuple[int, ...]:
        """Return the levels of an ordinal outcome that someone has, but for the lowest of them."""
        if self.study.outcomes[self.analysis.formula.outcome].type != "ordinal":
            return ()
        return tuple(np.flatnonzero(self.outcome_levels > SLACK)[1:].tolist())

    @property
    def outcome_levels(self) -> Floats:
        """Return the people at each level of a yes or no, or of an ordinal outcome."""
        below, reached, _ = from_two_words(self.totals["classes"].value)
        return np.asarray(-np.diff(np.r_[below[0] + reached[0], reached, 0]))

    def description(self, cuts: tuple[int, ...]) -> Description:
        """Return as much as an exact fit reads: the outcome's mean and variance."""
        single = cut_down(self.study, self.analysis.formula.outcome)
        below, reached, squares = from_two_words(self.totals["classes"].value)
        numbers = {}
        if single.tasks[0].span:
            mean = reached[0] / self.people
            deviation = np.sqrt(max(squares[0] / self.people - mean**2, 0))
            points = (mean - deviation, mean + deviation)
            numbers[0] = Distribution(points=points, counts=(1, 1), blanks=0)
        classes = np.column_stack([below, reached])
        return Description(
            rows=self.people,
            labelled=self.people,
            environment_rows=(),
            features=(),
            classes=tuple(map(tuple, classes[np.array(cuts) - 1] if cuts else classes)),
            subgroups=(),
            numbers=numbers,
            exposures=mean_exposures(self.totals, single, below + reached),
        )

    def made_up(self, flagged: Collection[str]) -> Columns:
        """Return independent features with these margins. No small count can be read from them."""
        random = np.random.default_rng(0)
        grids = _grids(self.analysis, self.study)
        evenly = (np.arange(MADE_UP_ROWS) + 1 / 2) / MADE_UP_ROWS
        columns = {}
        for name in self.analysis.features:
            slots = range(_shape(self.study, [name])[0])
            counts = np.array([self.count(((name, slot),)) for slot in slots])
            counts = np.where(is_small(counts), STAND_IN, to_tens(counts))
            counts[-1] *= name in flagged
            points = grids.get(name, np.arange(len(counts) - 1.0))
            if name in grids:
                bands = self.totals[f"bands {name}"].value.clip(0)
                counts = np.r_[bands * counts[0] / max(bands.sum(), SLACK), counts[-1]]
            cells = np.searchsorted(counts.cumsum(), evenly * counts.sum())
            values = np.r_[points, np.nan][cells]
            is_straight = name in grids and name not in self.analysis.formula.splines
            if is_straight and np.count_nonzero(counts[:-1] > SLACK) <= FEW_POINTS:
                values += np.r_[np.gradient(points), 0][cells] * random.uniform(-1, 1, len(cells))
            columns[name] = random.permutation(values)
        return columns


def _grids(analysis: ParsedAnalysis, study: Study) -> dict[str, Floats]:
    features = {name: study.features[name] for name in analysis.features}
    return {
        name: survey_grid(*feature.range, exact=True)
        for name, feature in features.items()
        if isinstance(feature, Number)
    }


def _shape(study: Study, term: Term | list[str]) -> tuple[int, ...]:
    """Return the size of a term's table. A number has one level, and blanks come last."""
    names = [factor if isinstance(factor, str) else factor.name for factor in term]
    return tuple(len(getattr(study.features[name], "levels", [name])) + 1 for name in names)


def _slots(study: Study, name: str, values: Floats) -> Ints:
    known = 0 if isinstance(study.features[name], Number) else values
    return np.where(np.isnan(values), _shape(study, [name])[0] - 1, known).astype(np.int64)
