"""The log-linear model of one block of variables, and how rows are drawn from it.

The expected number of people in a row x of cells is

    w(x) = ∏ᵥ mᵥ(xᵥ) · exp(θᵀt(x)),

where mᵥ is variable v's first margin. The terms t are 1, an indicator for each cell, and each
product of scores that was summed. Of all populations with given sums of t, this form has the
greatest entropy (Räisä and others, 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.synopsis.margins import NO_ONE, Margin
from fedgrove_shared.synopsis.products import CONSTANT, Block

Singles = NDArray[np.float32]


class Sample(NamedTuple):
    cells: Ints
    """This is variables × rows."""
    weights: Floats
    """Each row stands for so many people."""


class Evaluated(NamedTuple):
    """These are a sample's terms, and what clipping does to them."""

    terms: Singles
    """This is terms × rows."""
    factors: list[tuple[slice, Floats]]
    """Each span of the terms is multiplied, row by row, by its factors before it is summed."""

    def sums(self, weights: Floats) -> Floats:
        """Return the clipped terms' weighted sums. `weights` is rows, or rows × any number."""
        sums = [
            self.terms[span] @ (weights.T * factors).T.astype(np.float32)
            for span, factors in self.factors
        ]
        return np.concatenate(sums, dtype=np.float64)

    def combination(self, coefficients: Floats) -> Floats:
        """Return, for each row, this combination of its clipped terms."""
        single = coefficients.astype(np.float32)
        parts = [factors * (single[span] @ self.terms[span]) for span, factors in self.factors]
        combined: Floats = np.sum(parts, axis=0)
        return combined

    def tilts(self, step: Floats) -> Floats:
        """Return the change in each row's log weight, as rows or rows × any number of steps."""
        return (self.terms.T @ step.astype(np.float32)).astype(np.float64)

    def jacobian(self, weights: Floats) -> Floats:
        """Return the derivative of each clipped sum in each entry of θ."""
        jacobian = np.empty((len(self.terms), len(self.terms)))
        for span, factors in self.factors:
            roots = np.sqrt(weights * factors).astype(np.float32)
            rooted = self.terms[span] * roots
            jacobian[span, span] = rooted @ rooted.T  # a matrix times itself takes half the time
            rooted *= roots
            for others in (slice(0, span.start), slice(span.stop, None)):
                jacobian[span, others] = rooted @ self.terms[others].T
        return jacobian

    def monte_carlo_variances(self, weights: Floats) -> Floats:
        """Return how far each sum would vary between samples of this size: Σ (w·t)²."""
        squares = (weights**2).astype(np.float32)
        return np.array([row @ (row * squares) for row in self.terms], np.float64)


@dataclass(frozen=True)
class LogLinear:
    """The terms are in the order: 1, cells, `pairs`, triples, and then `setting_pairs`."""

    block: Block
    margins: Sequence[Margin]
    """These are the block's, and then that of the sites or environments if there are any."""
    tables: Sequence[Floats]
    """Each variable's is cells × scores. A setting's scores are indicators, and follow z."""
    pairs: Ints
    setting_pairs: Ints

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
        return self._swept(sample, np.zeros(self.size), self._boosts(shares, people), random)

    def resampled(
        self, sample: Sample, theta: Floats, rows: int, sweeps: int, random: np.random.Generator
    ) -> Sample:
        """Return fresh rows from the model, given weighted ones from it.

        This is a step of sequential Monte Carlo (Del Moral and others, 2006): systematic
        resampling, and then Gibbs sweeps. Resampling moves people between patterns that Gibbs
        sweeps could not, such as a whole form being blank or filled in.
        """
        people = sample.weights.sum()
        shares = [
            np.bincount(cells, sample.weights, len(margin.people)) / people
            for cells, margin in zip(sample.cells, self.margins, strict=True)
        ]
        boosts = self._boosts(shares, people)
        running = np.cumsum(sample.weights * _boost(sample.cells, boosts))
        marks = (random.random() + np.arange(rows)) / rows * running[-1]
        chosen = np.searchsorted(running, marks).clip(max=len(running) - 1)
        sample = Sample(sample.cells[:, chosen], np.full(rows, people / rows))
        for _ in range(sweeps):
            sample = self._swept(sample, theta, boosts, random)
        return sample

    def evaluated(self, cells: Ints) -> Evaluated:
        z = self._scores(cells)
        terms = np.empty((self.size, cells.shape[1]), np.float32)
        terms[0] = 1
        for span, possible, column in zip(self.cell_spans, self.cells, cells, strict=True):
            terms[span] = possible[:, None] == column
        pairs, triples, settings = self.product_spans
        for span, entries in ((pairs, self.pairs), (settings, self.setting_pairs)):
            for row, (first, second) in zip(terms[span], entries.tolist(), strict=True):
                np.multiply(z[first], z[second], out=row)
        measured = z[: self._score_spans[len(self.block.variables) - 1].stop].T.astype(np.float64)
        triple_terms = self.block.triple_terms(measured)
        terms[triples] = triple_terms.T
        factors = [
            (slice(0, pairs.start), np.ones(cells.shape[1])),
            (pairs, self.block.pair_factors(measured)),
            (triples, self.block.triple_factors(triple_terms)),
            (settings, self.block.setting_factors(measured)),
        ]
        return Evaluated(terms, [pair for pair in factors if pair[0].stop > pair[0].start])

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
        self, sample: Sample, theta: Floats, boosts: list[Floats], random: np.random.Generator
    ) -> Sample:
        """Draw each variable in turn, given the others."""
        cells = sample.cells.copy()
        z = self._scores(cells)
        boost = _boost(cells, boosts)
        couplings = self._couplings(theta)
        for variable, possible in enumerate(self.cells):
            log_odds = self._log_odds(variable, z, theta, couplings)
            boost -= boosts[variable][cells[variable]]
            odds = np.exp((log_odds - log_odds.max(axis=0)).clip(-60))
            odds *= np.add(boost.clip(1), boosts[variable][possible, None], dtype=np.float32)
            for cell in range(1, len(odds)):  # this is several times quicker than `cumsum`
                odds[cell] += odds[cell - 1]
            marks = random.random(odds.shape[1], np.float32) * odds[-1]
            cells[variable] = possible[np.count_nonzero(odds < marks, axis=0)]
            boost += boosts[variable][cells[variable]]
            z[self._score_spans[variable]] = self.tables[variable].T[:, cells[variable]]
        weights = 1 / _boost(cells, boosts)
        return Sample(cells, weights * sample.weights.sum() / weights.sum())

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


def _spans(sizes: Sequence[int], start: int) -> list[slice]:
    ends = start + np.cumsum(sizes)
    return [slice(int(end - size), int(end)) for size, end in zip(sizes, ends, strict=True)]


def _boost(cells: Ints, boosts: list[Floats]) -> Floats:
    total: Floats = 1 + np.sum([b[c] for b, c in zip(boosts, cells, strict=True)], axis=0)
    return total
