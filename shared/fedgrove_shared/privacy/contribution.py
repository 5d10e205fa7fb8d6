"""The terms of a sum, one for each row, as a stage hands them to the gate.

A person's terms may depend only on that person's rows and on values that are already private.
They are clipped together, and rounded to a grid before anything is added. The total is then a sum
of integers, which one person can move by no more than the limit, whatever the floats did.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.privacy.rowwise import row_dots, row_sums

SLACK = 1 + 2.0**-9
"""This is room for rounding, as a factor on the bound. Anyone who is still beyond it counts for
nothing."""
EXACT_ROWS = 2**19
"""So many rows' terms, each within the bound, add up exactly in a double."""


class Contribution(Protocol):
    def exact(self) -> Floats: ...

    def on_grid(self, bound: float, step: float) -> Ints:
        """Return the total in steps, with each person's part no longer than `bound` × `SLACK`."""


def clip_factors(norms: Floats, bound: float) -> Floats:
    """Return min(1, bound ÷ norm) for each norm, or 0 for one that is not a number."""
    factors: Floats = (norms <= bound).astype(float)
    np.divide(bound, norms, out=factors, where=norms > bound)
    return factors


def person_sums(people: Ints, terms: Floats) -> Floats:
    """Return each person's sum. `people` numbers each row's person, rising in steps of 1."""
    if _one_row_each(people):
        return terms
    return np.add.reduceat(terms, np.flatnonzero(np.diff(people, prepend=people[0] - 1)))


@dataclass(frozen=True)
class Outer:
    """This is Σ leftᵢ·rightᵢᵀ, such as a gradient or a Gram matrix. No term is ever formed."""

    people: Ints
    left: Floats
    right: Floats

    def exact(self) -> Floats:
        return self.left.T @ self.right

    def person_norms(self) -> Floats:
        """Return, for each row, the Frobenius norm of its person's whole term."""
        return self._by_person(np.multiply(*self._factor_norms()))

    def on_grid(self, bound: float, step: float) -> Ints:
        whole = self._rounded(bound, step)
        left = whole.left
        right = whole.right
        left[~(whole.person_norms() <= bound / step * SLACK)] = 0
        total = np.zeros((left.shape[1], right.shape[1]), np.int64)
        for start in range(0, len(left), EXACT_ROWS):
            rows = slice(start, start + EXACT_ROWS)
            total += (left[rows].T @ right[rows]).astype(np.int64)
        return total

    def _factor_norms(self) -> tuple[Floats, Floats]:
        left = _norms(self.left)
        return left, left if self.right is self.left else _norms(self.right)

    def _by_person(self, norms: Floats) -> Floats:
        """Return `person_norms`, given the norm of each row's term.

        For one person's rows L and R, ‖LᵀR‖² = Σ (L·Lᵀ) ⊙ (R·Rᵀ). The cheaper side is worked out.
        """
        if _one_row_each(self.people):
            return norms
        norms = norms.copy()
        factors = (self.left, self.right)
        sizes = np.bincount(self.people)[self.people]
        for size in np.unique(sizes[sizes > 1]):
            rows = sizes == size
            # In one layout, so that every person's product is taken in the same way.
            each = (np.ascontiguousarray(factor[rows]) for factor in factors)
            left, right = (part.reshape(rows.sum() // size, size, -1) for part in each)
            if size < min(left.shape[2], right.shape[2]):
                squares = (left @ left.mT) * (right @ right.mT)
            else:
                squares = (left.mT @ right) ** 2
            norms[rows] = np.sqrt(row_sums(squares.reshape(len(squares), -1)).clip(0)).repeat(size)
        return norms

    def _rounded(self, bound: float, step: float) -> "Outer":
        """Clipped, with factors that are whole numbers of about the same size."""
        left_norms, right_norms = self._factor_norms()
        norms = left_norms * right_norms
        # Each row is held to the bound too, or vast terms that cancel would spoil the arithmetic.
        factors = clip_factors(np.maximum(self._by_person(norms), norms), bound)
        usable = (factors > 0) & (norms > 0)
        if self.right is self.left:  # a matrix times itself takes half the time
            root = _whole(self.left, np.sqrt(factors / step), usable)
            return Outer(self.people, root, root)
        # A power of two, so that a count stays exact.
        scales = np.exp2(np.rint(np.log2(np.sqrt(bound / step) / np.where(usable, left_norms, 1))))
        left = _whole(self.left, scales, usable)
        return Outer(self.people, left, _whole(self.right, factors / scales / step, usable))


@dataclass(frozen=True)
class Cells:
    """This is a histogram, or any sum to which a row adds only a few entries."""

    people: Ints
    cells: Ints
    """These are places in the flattened statistic, as rows × entries."""
    amounts: Floats
    """This is what is added at each place. It is broadcast to the shape of `cells`."""
    size: int

    def exact(self) -> Floats:
        return np.bincount(self.cells.ravel(), self._amounts.ravel(), self.size).astype(float)

    def on_grid(self, bound: float, step: float) -> Ints:
        total = np.zeros(self.size, np.int64)
        amounts = self._amounts
        if not amounts.size:  # only now, so that a wrong shape raises with no rows too
            return total
        counts, cells, amounts = self._merged()
        starts = counts.cumsum() - counts
        factors = clip_factors(np.sqrt(np.add.reduceat(amounts**2, starts)), bound)
        steps = np.rint(amounts * (factors / step).repeat(counts))
        beyond = ~(np.sqrt(np.add.reduceat(steps**2, starts)) <= bound / step * SLACK)
        if beyond.any():
            steps[beyond.repeat(counts)] = 0
        np.add.at(total, cells, steps.astype(np.int64))
        return total

    def _merged(self) -> tuple[Ints, Ints, Floats]:
        """Return how many cells each person adds to, and in rising order, those cells and the
        amounts.
        """
        cells = self.cells
        amounts = self._amounts
        if cells.min() < 0 or cells.max() >= self.size:
            amounts = np.where((cells >= 0) & (cells < self.size), amounts, 0)
            cells = cells.clip(0, self.size - 1)
        if _one_row_each(self.people) and (cells[:, 1:] > cells[:, :-1]).all():
            return np.full(len(cells), cells.shape[1]), cells.ravel(), amounts.ravel()
        keys = (self.people[:, None] * self.size + cells).ravel()
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        people, cells = np.divmod(keys[order[firsts]], self.size)
        return (
            np.bincount(people - people[0]),
            cells,
            np.add.reduceat(amounts.ravel()[order], firsts),
        )

    @property
    def _amounts(self) -> Floats:
        return np.broadcast_to(self.amounts, self.cells.shape)


@dataclass(frozen=True)
class Unbounded:
    """This total is no sum over people. An example is the gradient of Cox's partial likelihood."""

    value: Floats

    def exact(self) -> Floats:
        return self.value

    def on_grid(self, bound: float, step: float) -> Ints:
        raise ValueError("this sum has no bound for one person, so it cannot be sent with noise")


def column_sums(people: Ints, terms: Floats) -> Outer:
    """Return the contribution whose total is the sum over rows of these dense terms."""
    flat = terms.reshape(len(terms), int(np.prod(terms.shape[1:])))
    return Outer(people, np.ones((len(terms), 1)), flat)


def _norms(rows: Floats) -> Floats:
    norms: Floats = np.sqrt(row_dots(rows, rows))
    return norms


def _whole(rows: Floats, scales: Floats, usable: Flags) -> Floats:
    scaled: Floats = rows * scales[:, None]
    scaled[~usable] = 0
    return np.rint(scaled, out=scaled)


def _one_row_each(people: Ints) -> bool:
    return not len(people) or bool(people[-1] - people[0] == len(people) - 1)
