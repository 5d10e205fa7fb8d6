"""A training run's Table 1, from the histograms that were taken to scale its model.

They have a small part of the run's budget, and say nothing of pairs, so the table has one column.
A number has no mean or SD, since the histograms lose its tails, to the noise or to coarsening.
With exact sums it shows the counts that the model's file has, which are rounded to tens. Two ways
of rounding one count, or an exact total beside rounded parts, could give a small count away.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fedgrove_server.reporting.participants import Count, Participants, apportioned
from fedgrove_server.reporting.table1_titles import NOT_SEEN, split_title
from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Distribution
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.synopsis.fit import DRAWS
from fedgrove_shared.synopsis.grids import cell_edges
from fedgrove_shared.synopsis.stored import unit_of
from fedgrove_shared.synopsis.summaries import Frequencies, count_of, in_tens, lines_of
from fedgrove_shared.synopsis.table import (
    EVERYONE,
    HEADCOUNT,
    Column,
    Table1,
    Tabulated,
    outcome_heading,
)
from fedgrove_shared.variables import Binary, Number

BULK = (0.005, 0.995)
"""The noise in a band counts between these quantiles. Beyond, denoising has taken it out."""


def training_table(participants: Participants) -> Table1:
    maker = _Maker(participants)
    is_noisy = bool(participants.shown.noise)
    everyone = float(participants.everyone.rounded)
    column: Column = {HEADCOUNT: count_of(np.array([everyone]), maker.total_errors[None])}
    variables = []
    for variable, frequencies in (*maker.features(), *maker.outcomes()):
        variables.append(variable)
        is_count = isinstance(variable.variable, CountOutcome)
        tidy = partial(_in_bands, frequencies.values, whole=is_count)
        column |= lines_of(variable, frequencies, tidy, with_moments=False)
    for name in maker.uncounted:
        column |= {line: None for line in column if line.variable == name and line.level != "yes"}
    unit = unit_of(participants.study)
    if is_noisy:
        return Table1("noisy", unit, variables, column, {})
    rounded = in_tens(column)
    small = {line for line, figure in column.items() if figure and not rounded[line]}
    return Table1("rounded", unit, variables, rounded, {}, {EVERYONE: small})


class _Maker:
    """This gives each variable's counts, which add up to everyone, and draws of their error."""

    def __init__(self, participants: Participants) -> None:
        self._participants = participants
        self._study = participants.study
        self._description = participants.shown
        self._random = np.random.default_rng(0)
        self.total_errors = self._description.people_noise * self._random.standard_normal(DRAWS)
        self.uncounted: list[str] = []
        """For these outcomes, the run counted only the events."""

    def features(self) -> Iterator[tuple[Tabulated, Frequencies]]:
        for name, feature in self._study.features.items():
            distribution = self._description.features[self._study.feature_names.index(name)]
            noise = distribution.variance**0.5
            people = np.r_[distribution.counts, distribution.blanks]
            is_number = isinstance(feature, Number)
            if noise:
                people = self._within_total(distribution, noise, is_number=is_number)
            deviations = np.full(len(people), noise)
            if is_number:
                deviations[:-1] *= _is_seen(distribution, noise)
            points = np.array(distribution.points)
            yield Tabulated(name, feature, name), self._frequencies(points, people, deviations)

    def outcomes(self) -> Iterator[tuple[Tabulated, Frequencies]]:
        # A level is the difference of two counts, and the blanks are what both classes leave.
        difference_noise = 2**0.5 * self._description.class_noise
        for name, family in self._study.outcomes.items():
            measures = [one.name for one in self._study.measures if one.outcome == name]
            counted = [self._participants.outcomes[measure] for measure in measures]
            known = counted[0].known.rounded
            missing = counted[0].missing.rounded
            if isinstance(family, Number):
                position = self._study.task_positions(name)[0]
                task = self._study.tasks[position]
                distribution = self._description.numbers[position]
                origin, unit = task.line
                points = origin + unit * (task.span or 1) * np.array(distribution.points)
                noise = distribution.variance**0.5
                people = np.r_[known * distribution.shares, missing]
                deviations = np.r_[noise * _is_seen(distribution, noise), difference_noise]
                yield Tabulated(name, family, name), self._frequencies(points, people, deviations)
                continue
            reached = [known, *(one.events.rounded for one in counted if one.events), 0]
            people = np.r_[-np.diff(reached), float(missing)].clip(0)
            deviations = np.full(len(people), difference_noise)
            if isinstance(family, SurvivalOutcome):
                title = split_title(self._study, outcome_heading(name))
                seen = Binary(type="binary", label=title, labels={"no": NOT_SEEN})
                variable = Tabulated(name, seen, name)
                self.uncounted += [] if counted[0].known.is_counted else [name]
            else:
                variable = Tabulated(name, family.columns(name)[name], name)
            yield variable, self._frequencies(np.arange(len(people) - 1.0), people, deviations)

    def _within_total(self, distribution: Distribution, noise: float, *, is_number: bool) -> Floats:
        """Blanks that do not stand clear of the noise are taken as none."""
        everyone = self._participants.everyone.rounded
        blanks = min(distribution.blanks, everyone)
        if blanks <= distribution.hidden:
            blanks = 0
        known = Count.whole(everyone - blanks)
        if is_number:
            return np.hstack([known.unrounded * distribution.shares, blanks])
        levels = apportioned(known, distribution.counts, noise)
        return np.hstack([[level.unrounded for level in levels], blanks])

    def _frequencies(self, values: Floats, people: Floats, deviations: Floats) -> Frequencies:
        """Each cell has its own noise, and its share of that in the total."""
        errors = deviations[:, None] * self._random.standard_normal((len(people), DRAWS))
        shares = people / max(people.sum(), 1)
        errors += np.outer(shares, self.total_errors - errors.sum(axis=0))
        return Frequencies(values, people, errors)


def _is_seen(distribution: Distribution, noise: float) -> Floats:
    low, high = distribution.quantiles(list(BULK))
    points = np.array(distribution.points)
    is_seen = (low <= points) & (points <= high) | (np.array(distribution.counts) > noise)
    return np.where(is_seen, 1.0, 0.0)


def _in_bands(points: Floats, values: Floats, *, whole: bool) -> Floats:
    """Return a quantile and its interval, given that only their bands are known.

    The quantile has the fewest decimals that keep it in its band, so 1.98 stands for 2.
    """
    edges = cell_edges(points)
    band, lowest, highest = np.searchsorted(edges[1:-1], values)
    candidates = (round(values[0], digits) for digits in range(16))
    fitting = (value for value in candidates if edges[band] <= value <= edges[band + 1])
    value = next(fitting, values[0])
    if whole and value % 1:
        value = round(points[band])
    return np.array([value, edges[lowest], edges[highest + 1]])
