"""Complementary suppression, against a reader who solves for the hidden cells."""

import numpy as np
import pytest

from auditor import pinned
from fedgrove_shared.disclosure.suppression import CountTable, EqualSums, suppress


def with_margins(inner):
    """The table, in any number of dimensions, with a total first along each axis."""
    counts = np.array(inner, float)
    for axis in range(counts.ndim):
        counts = np.concatenate([counts.sum(axis, keepdims=True), counts], axis)
    cells = np.arange(counts.size).reshape(counts.shape)
    equations = [
        EqualSums(line[:1], line[1:])
        for axis in range(counts.ndim)
        for line in np.moveaxis(cells, axis, -1).reshape(-1, counts.shape[axis])
    ]
    flat, nowhere = counts.ravel(), np.zeros(counts.size, bool)
    return CountTable(flat, equations, 1 + flat / 100, nowhere, cells.ravel() < counts.shape[-1])


def exposed(table, hidden, marked):
    small = (table.counts > 0) & (table.counts < 10)
    assert hidden[small].all()
    limits = {
        cell: (1, 9) if marked[cell] else (10 if marked.any() else 1, np.inf)
        for cell in np.flatnonzero(hidden)
    }
    return pinned(table.equations, table.counts, limits, np.flatnonzero(small))


@pytest.mark.parametrize("seed", range(40))
def test_no_small_cell_can_be_worked_out(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 5, random.choice([2, 2, 3]))
    values = [[0, 1, 9, 10, 11, 60], [0, 0, 1, 40], [1, 9], [3, *range(10, 25)]][seed % 4]
    table = with_margins(random.choice(values, shape))
    hidden, marked = suppress(table)
    assert not exposed(table, hidden, marked)
    assert not hidden[table.counts == 0].any()


def test_the_auditor_finds_a_cell_that_only_a_chain_of_sums_gives():
    """Each row and column with a hidden cell has two, yet the cell between the blocks is fixed."""
    table = with_margins([[5, 5, 7, 50], [5, 5, 50, 50], [50, 50, 5, 5], [50, 50, 5, 5]])
    small = table.counts < 10
    assert table.counts[exposed(table, small, small)].tolist() == [7]
    assert not exposed(table, *suppress(table))


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        ([40, 30, 20], []),
        ([40, 30, 3], [30, 3]),
        ([40, 4, 3], [4, 3]),
        ([40, 1, 1], [40, 1, 1]),
        ([40, 9, 9], [40, 9, 9]),
        ([40, 10, 1], [40, 1]),
        ([[3, 20, 90], [30, 40, 90], [90, 90, 90]], [3, 20, 30, 40]),
    ],
)
def test_it_hides_no_more_than_it_must(inner, expected):
    table = with_margins(inner)
    assert table.counts[suppress(table).hidden].tolist() == expected


def test_counts_that_do_not_add_up_are_refused():
    table = with_margins([40, 3])
    with pytest.raises(ValueError, match="do not add up"):
        suppress(table._replace(counts=table.counts + 1))
