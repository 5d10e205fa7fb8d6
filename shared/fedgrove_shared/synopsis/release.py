"""The sums of a `describe` run, and the population that each block of them gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.limits import MAX_SYNOPSIS_TERMS
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.synopsis.density import is_unresolved
from fedgrove_shared.synopsis.design import Design
from fedgrove_shared.synopsis.fit import Sums, fit
from fedgrove_shared.synopsis.margins import Counts, Margin
from fedgrove_shared.synopsis.model import LogLinear
from fedgrove_shared.synopsis.population import Dimension, Population
from fedgrove_shared.synopsis.prior import prior_of
from fedgrove_shared.synopsis.products import Block
from fedgrove_shared.synopsis.scores import unscored_levels
from fedgrove_shared.synopsis.variables import Variable

RAKING_CYCLES = 50


class BlockTotals(NamedTuple):
    pairs: Total
    triples: Total | None
    settings: Total | None


@dataclass(frozen=True)
class Release:
    design: Design
    histograms: Sequence[Counts]
    """Each variable has one, on its margin's cells."""
    blocks: Sequence[BlockTotals]
    setting: tuple[Margin, Counts] | None
    """These are the people at each site or in each environment."""
    everyone: tuple[float, float] | None
    """This is their number and its variance, as the histograms' totals give it, if they can."""

    def populations(self) -> Iterator[Population]:
        """Yield one for each block. Each later one is raked to the first's shared variables."""
        first = None
        for block, totals in zip(self.design.blocks, self.blocks, strict=True):
            population = self._population(block, totals)
            yield _raked(population, first) if first else population
            first = first or population

    def _population(self, block: Block, totals: BlockTotals) -> Population:
        columns = self.design.columns(block.variables)
        width = len(columns.owners)
        margins = [self.design.margins[place] for place in block.variables]
        tables = [self.design.scores[place].table for place in block.variables]
        histograms = [self.histograms[place] for place in block.variables]
        unscored = [unscored_levels(margin) for margin in margins]
        scored = np.zeros(0, np.int64)
        if self.setting:
            margin, counts = self.setting
            by_size = np.argsort(-margin.people, kind="stable")[: np.count_nonzero(margin.people)]
            scored, others = np.split(by_size, [MAX_SYNOPSIS_TERMS // width])
            margins.append(margin)
            tables.append(np.eye(len(margin.people))[:, scored])
            histograms.append(counts)
            unscored.append(tuple(sorted(others.tolist())))
        settings, entries = np.divmod(np.arange(len(scored) * width), width)
        setting_pairs = np.column_stack([entries, width + settings])
        modelled = _Modelled()
        for margin, table, counts in zip(margins, tables, histograms, strict=True):
            modelled.add(margin, table, counts)
        pairs = columns.pairs()
        model = LogLinear(
            block, modelled.margins, modelled.tables, pairs, setting_pairs, modelled.flags
        )

        parts = [_sums(np.zeros(1), np.inf), *modelled.sums]
        parts.append(_pair_sums(totals.pairs, pairs, margins, tables))
        if totals.triples:
            parts.append(_sums(totals.triples.value, totals.triples.variance))
        if totals.settings:
            parts.append(_sums(totals.settings.value[scored].ravel(), totals.settings.variance))
        sums = Sums(*map(np.concatenate, zip(*parts, strict=True)))
        people = float(np.median([margin.people.sum() for margin in margins]))
        (cells, weights), errors = fit(model, prior_of(model, columns), sums, people)
        if self.everyone:
            weights, errors = _scaled(weights, errors, *self.everyone)

        cells = modelled.observed(cells)
        dimensions = [
            Dimension.of(_judged(margin, own, weights), table, levels)
            for margin, own, table, levels in zip(margins, cells, tables, unscored, strict=True)
        ]
        return Population.of(dimensions, cells, weights, errors)


@dataclass
class _Modelled:
    """These are the model's variables, in which one with blanks is a value and a flag."""

    margins: list[Margin] = field(default_factory=list)
    tables: list[Floats] = field(default_factory=list)
    sums: list[Sums] = field(default_factory=list)
    flags: dict[int, int] = field(default_factory=dict)

    def add(self, margin: Margin, table: Floats, counts: Counts) -> None:
        known = margin.known.sum()
        blanks = margin.people[-1]
        if not (known and blanks):
            self._add(margin, table, counts)
            return
        self.flags[len(self.margins)] = len(self.margins) + 1
        everyone = np.r_[margin.people[:-1] * (known + blanks) / known, 0]
        # Blanks that only the second round could see have no score.
        is_of_blanks = table[-1] != 0
        self._add(replace(margin, people=everyone), table[:, ~is_of_blanks], counts)
        flag = Variable("", "", "category", (0, 1))
        self.margins.append(Margin(flag, np.arange(2.0), np.r_[known, blanks, 0], True, (0, 0)))
        self.tables.append(table[[0, -1, -1]][:, is_of_blanks])
        self.sums.append(Sums(np.r_[0, counts.cells[-1]], np.r_[np.inf, counts.variance]))

    def observed(self, cells: Ints) -> Ints:
        """Return the rows with each value and its flag as one variable again."""
        cells = cells.copy()
        for value, flag in self.flags.items():
            cells[value, cells[flag] == 1] = len(self.margins[value].people) - 1
        return np.delete(cells, list(self.flags.values()), axis=0)

    def _add(self, margin: Margin, table: Floats, counts: Counts) -> None:
        self.margins.append(margin)
        self.tables.append(table)
        self.sums.append(_sums(counts.cells[margin.people > 0], counts.variance))


def _judged(margin: Margin, cells: Ints, weights: Floats) -> Margin:
    """Return the margin, marked as faint if a number proves too narrow for its range."""
    people = np.bincount(cells, weights, len(margin.people))[:-1].astype(np.float64)
    if margin.variable.kind != "number" or not people.any():
        return margin
    is_lost = is_unresolved(margin.variable, margin.points, people)
    return replace(margin, is_faint=margin.is_faint or is_lost)


def _sums(values: Floats, variance: float) -> Sums:
    return Sums(values, np.full(len(values), variance))


def _pair_sums(total: Total, pairs: Ints, margins: list[Margin], tables: list[Floats]) -> Sums:
    """A site squares a number's interpolated score, and the model interpolates the square.

    Between points whose scores are h apart, those differ by h² ÷ 6 on average. That is added to
    the square's error.
    """
    first, second = pairs.T
    variances = np.where(first == second, 4 * total.variance, total.variance)
    gaps = [np.zeros(1)]
    for margin, table in zip(margins, tables, strict=True):
        is_between = (np.diff(margin.points) > 1) | (not margin.whole)
        by_status = table[:-1].reshape(*margin.known.shape, table.shape[1])
        between = is_between * np.minimum(margin.known[:, 1:], margin.known[:, :-1])
        gaps.append((between[..., None] * np.diff(by_status, axis=1) ** 2).sum(axis=(0, 1)) / 6)
    variances += np.where(first == second, np.concatenate(gaps)[first], 0) ** 2
    return Sums(total.value[first, second], variances)


def _scaled(
    weights: Floats, errors: Floats, people: float, variance: float
) -> tuple[Floats, Floats]:
    """Give the weights this total, and its error.

    The fit's own total runs high, since it can follow the noise in an empty cell up but not down.
    """
    shares = weights / weights.sum()
    in_total = variance**0.5 * np.resize([1.0, 1.0, -1.0, -1.0], errors.shape[1])
    return people * shares, errors + np.outer(shares, in_total - errors.sum(axis=0))


def _raked(population: Population, first: Population) -> Population:
    """Scale the weights until they have the first block's margins (Deming and Stephan, 1940)."""
    shared = [name for name in population.names if name in first.names]
    weights = population.weights * first.weights.sum() / population.weights.sum()
    for name in shared * RAKING_CYCLES:
        size = population.dimension(name).cell_count
        target = np.bincount(first.cells_of(name), first.weights, size)
        cells = population.cells_of(name)
        weights = weights * (target / np.bincount(cells, weights, size).clip(1e-300))[cells]
    return population.model_copy(update={"weights": weights})
