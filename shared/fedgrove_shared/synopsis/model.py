"""The log-linear model of one block of variables, and how rows are drawn from it.

The expected number of people in a row x of cells is

    w(x) = ∏ᵥ mᵥ(xᵥ) · exp(θᵀt(x)),

where mᵥ is variable v's first margin. The terms t are 1, an indicator for each cell, and each
product of scores that was summed. Of all populations with given sums of t, this form has the
greatest entropy (Räisä and others, 2023).

A variable with blanks is two in the model: a value that everyone has, and a flag that hides it. No
term ties those two, so values are missing at random (Rubin, 1976). A hidden value adds nothing to
the sums, but still confounds the others. If it did not, an association would have to be the same
with a confounder held fixed and with it blank, and would be only partly adjusted.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.synopsis.margins import NO_ONE, Margin
from fedgrove_shared.synopsis.products import CONSTANT, Block

Singles = NDArray[np.float32]
BATCH = 4096
SUMS_IN_PART = 384
MAX_GROWTH = 2
"""Drawing rows afresh may multiply a cell's people by so much, and add one more."""
MAX_SCALINGS = 10


class Sample(NamedTuple):
    cells: Ints
    """This is variables × rows."""
    weights: Floats
    """Each row stands for so many people."""


class Evaluated(NamedTuple):
    """Each of these is terms × rows."""

    terms: Singles
    summands: Singles
    """These are the terms as a site would sum them: clipped, and without the hidden values."""

    def sums(self, weights: Floats) -> Floats:
        """Return the weighted sums. `weights` is rows, or rows × any number."""
        return (self.summands @ weights.astype(np.float32)).astype(np.float64)

    def combination(self, coefficients: Floats) -> Floats:
        """Return, for each row, this combination of its summands."""
        return (coefficients.astype(np.float32) @ self.summands).astype(np.float64)

    def tilts(self, step: Floats) -> Floats:
        """Return the change in each row's log weight, as rows or rows × any number of steps."""
        return (self.terms.T @ step.astype(np.float32)).astype(np.float64)

    def jacobian(self, weights: Floats) -> Floats:
        """Return the derivative of each sum in each entry of θ.

        This is most of a fit's work, so the sums are shared among the cores. They are cut in the
        same way on any machine, so the number of cores cannot change the result.
        """
        jacobian = np.zeros((len(self.terms), len(self.terms)))

        def fill(first_sum: int) -> None:
            sums = slice(first_sum, first_sum + SUMS_IN_PART)
            for start in range(0, len(weights), BATCH):
                rows = slice(start, start + BATCH)
                weighted = self.summands[sums, rows] * weights[rows].astype(np.float32)
                jacobian[sums] += weighted @ self.terms[:, rows].T

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, range(0, len(jacobian), SUMS_IN_PART)))
        return jacobian

    def monte_carlo_variances(self, weights: Floats) -> Floats:
        """Return how far each sum would vary between samples of this size: Σ (w·t)²."""
        squares = (weights**2).astype(np.float32)
        return np.array([row @ (row * squares) for row in self.summands], np.float64)


@dataclass(frozen=True)
class LogLinear:
    """The terms are in the order: 1, cells, `pairs`, triples, and then `setting_pairs`."""

    block: Block
    margins: Sequence[Margin]
    """These are the block's values, each followed by any flag, and then any setting."""
    tables: Sequence[Floats]
    """Each variable's is cells × scores. A setting's scores are indicators, and follow z."""
    pairs: Ints
    setting_pairs: Ints
    flags: Mapping[int, int]
    """By the position of each value that can be blank, this gives that of its flag."""

    @cached_property
    def cells(self) -> list[Ints]:
        """Return, for each variable, the cells that can hold anyone."""
        return [np.flatnonzero(margin.people) for margin in self.margins]

    @cached_property
    def cell_spans(self) -> list[slice]:
        """Return where each variable's indicators lie among the terms."""
        return _spans([len(cells) for cells in self.cells], 1)

    @cached_property
    def product_spans(self) -> list[slice]:
        """Return where the pairs, the triples and the settings' pairs lie among the terms."""
        sizes = [len(self.pairs), len(self.block.triples), len(self.setting_pairs)]
        return _spans(sizes, self.cell_spans[-1].stop)

    @property
    def size(self) -> int:
        return int(self.product_spans[-1].stop)

    def first_sample(self, rows: int, people: float, random: np.random.Generator) -> Sample:
        """Return rows for θ = 0, at which the variables are independent."""
        shares = [margin.people / margin.people.sum() for margin in self.margins]
        cells = np.array([random.choice(len(share), rows, p=share) for share in shares])
        sample = Sample(cells, np.full(rows, people / rows))
        return self._swept(sample, np.zeros(self.size), shares, random)[0]

    def resampled(
        self, sample: Sample, theta: Floats, rows: int, sweeps: int, random: np.random.Generator
    ) -> tuple[Sample, Floats]:
        """Return fresh rows from the model, given weighted ones from it, and θ as `_swept` left it.

        This is a step of sequential Monte Carlo (Del Moral and others, 2006): systematic
        resampling, and then Gibbs sweeps. Resampling moves people between patterns that Gibbs
        sweeps could not, such as a whole form being blank or filled in.
        """
        people = sample.weights.sum()
        shares = [
            np.bincount(cells, sample.weights, len(margin.people)) / people
            for cells, margin in zip(sample.cells, self.margins, strict=True)
        ]
        running = np.cumsum(sample.weights * _boost(sample.cells, self._boosts(shares, people)))
        marks = (random.random() + np.arange(rows)) / rows * running[-1]
        chosen = np.searchsorted(running, marks).clip(max=len(running) - 1)
        sample = Sample(sample.cells[:, chosen], np.full(rows, people / rows))
        for _ in range(sweeps):
            sample, theta = self._swept(sample, theta, shares, random)
        return sample, theta

    def evaluated(self, cells: Ints) -> Evaluated:
        z = self._scores(cells)
        terms = self._terms(cells, z)
        cells = cells.copy()
        for value, flag in self.flags.items():
            cells[value, cells[flag] == 1] = -1
            z[self._score_spans[value]] *= cells[flag] == 0
        summands = self._terms(cells, z)
        pairs, triples, settings = self.product_spans
        measured = z[: self.pairs.max() + 1].T.astype(np.float64)
        summands[pairs] *= self.block.pair_factors(measured).astype(np.float32)
        summands[triples] *= self.block.triple_factors(summands[triples].T.astype(np.float64))
        summands[settings] *= self.block.setting_factors(measured).astype(np.float32)
        return Evaluated(terms, summands)

    def _terms(self, cells: Ints, z: Singles) -> Singles:
        terms = np.empty((self.size, cells.shape[1]), np.float32)
        terms[0] = 1
        for span, possible, column in zip(self.cell_spans, self.cells, cells, strict=True):
            terms[span] = possible[:, None] == column
        pairs, triples, settings = self.product_spans
        for span, entries in ((pairs, self.pairs), (settings, self.setting_pairs)):
            for row, (first, second) in zip(terms[span], entries.tolist(), strict=True):
                np.multiply(z[first], z[second], out=row)
        terms[triples] = self.block.triple_terms(z.T.astype(np.float64)).T
        return terms

    @cached_property
    def _score_spans(self) -> list[slice]:
        return _spans([table.shape[1] for table in self.tables], 1)

    def _scores(self, cells: Ints) -> Singles:
        """Return entries × rows: z, and then any indicators of the setting."""
        z = np.full((self._score_spans[-1].stop, cells.shape[1]), CONSTANT, np.float32)
        for span, table, column in zip(self._score_spans, self.tables, cells, strict=True):
            z[span] = table.T[:, column]
        return z

    def _boosts(self, shares: Sequence[Floats], people: float) -> list[Floats]:
        """Return bᵥ for each variable's cells. Rows are drawn in proportion to w·(1 + Σ bᵥ).

        So half of them are spread evenly over the cells, and a rare level or a far tail has rows
        enough. This is defensive importance sampling (Hesterberg, 1995).
        """
        return [
            1 / (share.clip(NO_ONE / people) * len(cells) * len(shares))
            for share, cells in zip(shares, self.cells, strict=True)
        ]

    def _swept(
        self, sample: Sample, theta: Floats, shares: Sequence[Floats], random: np.random.Generator
    ) -> tuple[Sample, Floats]:
        """Draw each variable in turn, given the others. The cells had these `shares` of the people.

        θ was fitted on rows that may have lacked some combination of rare cells, and may give that
        a vast weight. So a cell's own entry of θ is lowered if it would outgrow its share.
        """
        people = sample.weights.sum()
        cells = sample.cells.copy()
        theta = theta.copy()
        z = self._scores(cells)
        boosts = self._boosts(shares, people)
        boost = _boost(cells, boosts)
        couplings = self._couplings(theta)
        for variable, possible in enumerate(self.cells):
            log_odds = self._log_odds(variable, z, theta, couplings)
            limits = MAX_GROWTH * shares[variable][possible] + 1 / people
            odds, lowered = _odds_within(log_odds, 1 / boost, limits)
            theta[self.cell_spans[variable]] -= lowered
            boost -= boosts[variable][cells[variable]]
            odds *= np.add(boost.clip(1), boosts[variable][possible, None], dtype=np.float32)
            for cell in range(1, len(odds)):  # this is several times quicker than `cumsum`
                odds[cell] += odds[cell - 1]
            marks = random.random(odds.shape[1], np.float32) * odds[-1]
            cells[variable] = possible[np.count_nonzero(odds < marks, axis=0)]
            boost += boosts[variable][cells[variable]]
            z[self._score_spans[variable]] = self.tables[variable].T[:, cells[variable]]
        weights = 1 / _boost(cells, boosts)
        return Sample(cells, weights * people / weights.sum()), theta

    def _couplings(self, theta: Floats) -> Singles:
        """Return the symmetric matrix A for which the pairs add ½·zᵀAz to a row's log weight."""
        pairs, _, settings = self.product_spans
        couplings = np.zeros((self._score_spans[-1].stop,) * 2, np.float32)
        couplings[*self.pairs.T] = theta[pairs]
        couplings[*self.setting_pairs.T] = theta[settings]
        return couplings + couplings.T

    def _log_odds(self, variable: int, z: Singles, theta: Floats, couplings: Singles) -> Singles:
        """Return possible cells × rows: the log weight of each, up to a constant for the row."""
        span = self._score_spans[variable]
        possible = self.cells[variable]
        table = self.tables[variable][possible].astype(np.float32)
        alone = np.log(self.margins[variable].people[possible]) + theta[self.cell_spans[variable]]
        alone += table**2 @ couplings.diagonal()[span] / 2
        with_others = couplings[span].copy()
        with_others[:, span] = 0
        slopes = with_others @ z
        curvatures = np.zeros_like(slopes)
        for triple, weight in zip(self.block.triples, theta[self.product_spans[1]], strict=True):
            mine = [entry - span.start for entry in triple if span.start <= entry < span.stop]
            others = [entry for entry in triple if not span.start <= entry < span.stop]
            if mine:
                target = slopes if len(mine) == 1 else curvatures
                target[mine[0]] += np.float32(weight) * z[others].prod(axis=0)
        log_odds: Singles = table @ slopes + alone[:, None].astype(np.float32)
        return log_odds + table**2 @ curvatures if self.block.triples else log_odds


def _odds_within(log_odds: Singles, weights: Floats, limits: Floats) -> tuple[Singles, Floats]:
    """Return cells × rows of odds, and how far each cell's log odds had to be lowered.

    No cell's expected share of the weighted rows is then much above its limit.
    """
    lowered = np.zeros(len(limits))
    for _ in range(MAX_SCALINGS):
        odds = np.exp((log_odds - log_odds.max(axis=0)).clip(-60))
        shares = odds @ (weights / weights.sum() / odds.sum(axis=0)).astype(np.float32)
        if (shares < MAX_GROWTH * limits).all():
            break
        excess = np.log((shares / limits).clip(1))
        lowered += excess
        log_odds = log_odds - excess[:, None].astype(np.float32)
    return odds, lowered


def _spans(sizes: Sequence[int], start: int) -> list[slice]:
    ends = start + np.cumsum(sizes)
    return [slice(int(end - size), int(end)) for size, end in zip(sizes, ends, strict=True)]


def _boost(cells: Ints, boosts: list[Floats]) -> Floats:
    total: Floats = 1 + np.sum([b[c] for b, c in zip(boosts, cells, strict=True)], axis=0)
    return total
