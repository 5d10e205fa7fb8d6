"""Complementary cell suppression (Cox, 1980), for any table of counts with margins.

A table is a vector of counts x and some sums that hold among them, A·x = 0. Every small count is
hidden. It is safe if the reader cannot tell the table from another, x + d, in which that count
differs: so A·d = 0, d is whole and is 0 in every cell that is shown, and each hidden cell stays
within what the reader knows of it. For each small count that has no such d yet, an integer
programme finds the d that disturbs the least, and the cells that it moves are hidden too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.small_counts import is_small


class EqualSums(NamedTuple):
    """The cells at the positions `left` add up to the same as those at `right`."""

    left: Sequence[int] | Ints
    right: Sequence[int] | Ints


class CountTable(NamedTuple):
    counts: Floats
    """This holds whole numbers, with the margins among them."""
    equations: Sequence[EqualSums]
    costs: Floats
    """This is what is lost by hiding each cell."""
    implied: Flags
    """These cells are never printed, but subtraction would give them. They are protected too."""
    linking: Flags
    """These margins tie parts of the table together. Without them it falls into small blocks."""


class Suppression(NamedTuple):
    hidden: Flags
    """The small counts, their complements, and the implied cells that are not 0."""
    marked: Flags
    """A reader may be told that these hidden cells are small."""


def suppress(table: CountTable) -> Suppression:
    """Zeros are shown, so a reader knows that a hidden cell holds someone.

    The small cells are marked as such, unless no choice of complements would then be safe.
    """
    small = is_small(table.counts)
    lowest = np.where(small, 1, MIN_COUNT)
    highest = np.where(small, MIN_COUNT - 1, np.inf)
    search = _Search(table, lowest, highest)
    if search.protect_all():
        return Suppression(search.hidden, small)
    search = _Search(table, np.ones(len(small)), np.full(len(small), np.inf))
    if not search.protect_all():
        raise ValueError("the table's equations alone fix a small count")
    return Suppression(search.hidden, np.zeros_like(small))


class _Search:
    """The reader knows that a hidden cell that is printed lies from `lowest` to `highest`."""

    def __init__(self, table: CountTable, lowest: Floats, highest: Floats) -> None:
        counts = table.counts
        self._table = table
        self._matrix = _matrix(table)
        self._room_below = np.minimum(counts - np.where(table.implied, 0, lowest), MIN_COUNT)
        self._room_above = np.minimum(np.where(table.implied, np.inf, highest) - counts, MIN_COUNT)
        self._exposed = is_small(counts)
        self.hidden = self._exposed | (table.implied & (counts > 0))

    def protect_all(self) -> bool:
        """Linking cells come first, since their complements open moves in every block."""
        occupied = self._table.counts > 0
        linking = self._table.linking
        blocks = self._blocks(np.flatnonzero(occupied & ~linking))
        for cells in (linking, ~linking):
            self._clear_those_that_move()
            for cell in np.flatnonzero(cells & self._exposed).tolist():
                if self._exposed[cell] and not linking[cell]:
                    self._protect(cell, blocks == blocks[cell])
                if self._exposed[cell]:
                    self._protect(cell, occupied)
                if self._exposed[cell]:
                    return False
        return True

    def _blocks(self, cells: Ints) -> Ints:
        """Return a label that these cells share if equations connect them, and −1 for any other
        cell.
        """
        equations, members = self._matrix[:, cells].nonzero()
        nodes = len(cells) + self._matrix.shape[0]
        edges = np.ones(len(members)), (members, len(cells) + equations)
        labels = scipy.sparse.csgraph.connected_components(
            scipy.sparse.csr_array(edges, shape=(nodes, nodes)), directed=False
        )
        blocks = np.full(len(self.hidden), -1)
        blocks[cells] = labels[1][: len(cells)]
        return blocks

    def _clear_those_that_move(self) -> None:
        """Pushing all exposed cells at once, each either way, shows that most are safe already."""
        random = np.random.default_rng(0)
        cells = np.flatnonzero(self.hidden)
        while (exposed := self._exposed.sum()) > 0:
            pushes = random.normal(size=len(cells)) * self._exposed[cells]
            moves = scipy.optimize.milp(
                pushes,
                constraints=scipy.optimize.LinearConstraint(self._matrix[:, cells], 0, 0),
                bounds=scipy.optimize.Bounds(
                    -self._room_below[cells].clip(0, 1), self._room_above[cells].clip(0, 1)
                ),
            ).x
            if moves is not None and np.allclose(moves, moves.round()):
                self._exposed[cells[moves.round() != 0]] = False
            if self._exposed.sum() == exposed:
                return

    def _protect(self, cell: int, among: Flags) -> None:
        """Hide the cheapest set of cells, from `among`, that lets this one rise or fall by 1."""
        cells = np.flatnonzero(among)
        block = self._matrix[:, cells]
        block = block[np.unique(block.indices)]
        # Each move is a rise less a fall, so that its size is linear in the unknowns.
        balance = scipy.optimize.LinearConstraint(scipy.sparse.hstack([block, -block]), 0, 0)
        costs = np.where(self.hidden[cells], 0, self._table.costs[cells])
        room = np.r_[self._room_above[cells], self._room_below[cells]]
        rise = int(np.searchsorted(cells, cell))
        fall = rise + len(cells)
        best = None
        for forced, barred in ((rise, fall), (fall, rise)):
            if room[forced] < 1 or (best is not None and best.fun == 0):
                continue
            least = np.zeros(len(room))
            least[forced] = 1
            most = room.copy()
            most[barred] = 0
            solution = _whole_solution(
                np.tile(costs, 2), balance, scipy.optimize.Bounds(least, most)
            )
            if solution.success and (best is None or solution.fun < best.fun):
                best = solution
        if best is not None:
            rises, falls = best.x.round().reshape(2, -1)
            moved = cells[rises != falls]
            self.hidden[moved] = True
            self._exposed[moved] = False


def _whole_solution(
    costs: Floats, balance: scipy.optimize.LinearConstraint, bounds: scipy.optimize.Bounds
) -> scipy.optimize.OptimizeResult:
    """The linear programme is far quicker, and its solution is nearly always whole already."""
    solution = scipy.optimize.milp(costs, constraints=balance, bounds=bounds)
    if solution.success and not np.allclose(solution.x, solution.x.round()):
        return scipy.optimize.milp(
            costs, constraints=balance, bounds=bounds, integrality=np.ones(len(costs), int)
        )
    return solution


def _matrix(table: CountTable) -> scipy.sparse.csc_array:
    """Return equations × cells: 1 for a cell on the left, and −1 for one on the right."""
    lengths = [len(side) for equation in table.equations for side in equation]
    sides = np.arange(len(lengths)).repeat(lengths)
    cells = np.concatenate([side for equation in table.equations for side in equation])
    signs = np.where(sides % 2 == 0, 1.0, -1.0)
    shape = len(table.equations), len(table.counts)
    matrix = scipy.sparse.csc_array((signs, (sides // 2, cells.astype(np.int64))), shape=shape)
    if (matrix @ table.counts).any():
        raise ValueError("the table's counts do not add up as its equations say")
    return matrix
