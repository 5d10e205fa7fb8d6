"""Which figures of an exact Table 1 must be hidden, so that none shows 1 to 9 people."""

from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.disclosure.suppression import CountTable, EqualSums, Suppression, suppress
from fedgrove_shared.small_counts import is_small

OVERALL_COST, HEADCOUNT_COST = 20.0, 10.0
"""Hiding a cell of the overall column, or a headcount, is as bad as hiding so many others."""


class Split(NamedTuple):
    """The column at the position `whole` is the sum of those at `parts`."""

    whole: int
    parts: list[int]


class Layout(NamedTuple):
    """How a matrix of lines × columns adds up. Line 0 is the headcount, and column 0 everyone."""

    variables: Mapping[str, list[int]]
    """Each variable's lines, which add up to the headcount. The first counts its blanks."""
    splits: list[Split]
    implied: Flags
    """For each column, whether it is left unprinted, as are those whose outcome is not known."""


def hidden_counts(counts: Floats, layout: Layout) -> Suppression:
    """Both masks are lines × columns, as `counts` is."""
    cells = np.arange(counts.size).reshape(counts.shape)
    equations = [
        *_margins(cells, layout),
        *_shared_blanks(cells, counts, layout),
        *_mirrored(cells, counts, layout),
    ]
    # Of two complements, the smaller is the lesser loss.
    costs = 1 + counts / (counts[0, 0] + 1)
    costs[:, 0] *= OVERALL_COST
    costs[0] *= HEADCOUNT_COST
    implied = np.broadcast_to(layout.implied, counts.shape)
    linking = cells < counts.shape[1]
    table = CountTable(counts.ravel(), equations, costs.ravel(), implied.ravel(), linking.ravel())
    return Suppression(*(mask.reshape(counts.shape) for mask in suppress(table)))


def beside_a_few(counts: Floats, layout: Layout) -> Flags:
    """Mark an outcome's smallest column, if its unprinted one is some sites and 1 to 9 people more.

    Those sites and the outcome's columns, taken from everyone, would leave the few by themselves.
    """
    marked = np.zeros(counts.shape[1], bool)
    for _, parts in layout.splits:
        printed = [part for part in parts if counts[0, part] and not layout.implied[part]]
        for unprinted in (part for part in parts if layout.implied[part] and printed):
            size = counts[0, unprinted]
            for line in np.flatnonzero((counts[:, unprinted] == size) & (counts[:, 0] == size)):
                for _, others in layout.splits:
                    within = [other for other in others if counts[line, other] == counts[0, other]]
                    if counts[0, within].sum() and is_small(size - counts[0, within].sum()):
                        marked[min(printed, key=lambda part: counts[0, part])] = True
    return marked


def hidden_means(people: Floats, layout: Layout, already: Flags) -> Flags:
    """For each column, whether to hide a number's mean and SD.

    `people` is kinds × columns of those whose values a mean adds up, the first kind being all who
    have one. A mean times its count is a sum, and sums subtract as counts do. So in each split,
    the parts without a mean must not hold a small count of any kind, and must hold someone if the
    whole has no mean. The columns that are `already` marked are hidden in any case.
    """
    hidden: Flags = is_small(people).any(axis=0) | (layout.implied & (people[0] > 0)) | already
    settled = False
    while not settled:
        settled = True
        for whole, parts in layout.splits:
            unseen = people[:, parts] @ hidden[parts]
            lacking = is_small(unseen) | (hidden[whole] & (unseen == 0))
            helpful = [part for part in parts if people[lacking, part].any() and not hidden[part]]
            if helpful:
                hidden[min(helpful, key=lambda part: people[0, part])] = True
                settled = False
    return hidden


def _margins(cells: Ints, layout: Layout) -> Iterator[EqualSums]:
    for lines in layout.variables.values():
        for column in cells.T:
            yield EqualSums(column[:1], column[lines])
    for whole, parts in layout.splits:
        for line in cells:
            yield EqualSums(line[[whole]], line[parts])


def _shared_blanks(cells: Ints, counts: Floats, layout: Layout) -> Iterator[EqualSums]:
    """A reader can guess that some variables are blank together, as a time and its event are."""
    alike: dict[bytes, list[int]] = {}
    for blanks, *_ in layout.variables.values():
        alike.setdefault(counts[blanks].tobytes(), []).append(blanks)
    for lines in alike.values():
        for first, second in pairwise(lines):
            for column in cells.T[counts[first] > 0]:
                yield EqualSums(column[[first]], column[[second]])


def _mirrored(cells: Ints, counts: Floats, layout: Layout) -> Iterator[EqualSums]:
    """Some lines hold the same people as some columns: an outcome's levels, or a site's country.

    Given two such lines, those who are in both are counted twice, once in each line.
    """
    unions = []
    for heading, (whole, parts) in enumerate(layout.splits):
        if whole != 0:
            continue
        inside = counts[:, parts] > 0
        is_union = (counts[:, parts] == inside * counts[0, parts]).all(axis=1)
        for line in np.flatnonzero(is_union & (counts[:, 0] > 0) & (counts[:, 0] < counts[0, 0])):
            unions.append((heading, line, np.array(parts)[inside[line]]))
    for (heading, line, columns), (other_heading, other_line, others) in combinations(unions, 2):
        if heading != other_heading:
            yield EqualSums(cells[line, others], cells[other_line, columns])
