"""What a small count is, and the ways to round or thin out counts so that none shows."""

from itertools import chain

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.limits import MIN_COUNT

SLACK = 1e-4
"""An exact sum may miss a whole number by this much, since it travels in fixed point."""
STAND_IN = MIN_COUNT / 2
"""A fit takes this for a count that it knows only to be small."""


def is_small(counts: Floats | float) -> Flags:
    """Return whether each count is of some people, but of fewer than `MIN_COUNT`."""
    return np.logical_and(counts > SLACK, counts < MIN_COUNT - SLACK)


def nearest_tens(counts: Floats | float) -> Floats:
    """Return each count's nearest multiple of `MIN_COUNT`."""
    return np.asarray(MIN_COUNT * np.round(np.round(counts, 4) / MIN_COUNT))


def to_tens(counts: Floats | float) -> Floats:
    """Return each count's nearest multiple of `MIN_COUNT`, or 0 for a small one."""
    return np.where(is_small(counts), 0, nearest_tens(counts))


def parts_to_tens(parts: Floats) -> Floats:
    """Return the parts of a whole, each rounded up or down to a multiple of `MIN_COUNT`.

    Those with the largest remainders go up, until the parts add up to `to_tens` of the whole.
    Then each small part becomes 0.
    """
    tens = np.floor((parts + SLACK) / MIN_COUNT)
    remainders = parts - MIN_COUNT * tens
    spare = round(to_tens(parts.sum()) / MIN_COUNT - tens.sum())
    order = np.argsort(-remainders.round(3), kind="stable")
    tens[order[:spare]] += 1
    return np.where(is_small(parts), 0, MIN_COUNT * tens)


def well_spaced(running: Floats, ends: Floats, first: Ints | None = None) -> Flags:
    """Return which points of a curve can be shown together.

    `running` is points × classes of the people whom the curve has passed. `ends` has the same
    for the points that a reader knows already, such as no one and everyone. A point is kept
    unless some class differs by a small count from a point that is known or kept. Those at the
    positions `first` are tried first, and then all in order.
    """
    known = list(ends)
    kept = np.zeros(len(running), bool)
    for place in chain(() if first is None else first, range(len(running))):
        point = running[place]
        if not is_small(np.abs(point - np.array(known))).any():
            kept[place] = True
            known.append(point)
    return kept


def evened(cells: Floats) -> Floats:
    """Return counts along a scale, such as time, with no small one left to be seen.

    A cell with enough people stands alone, and the cells between such are joined into spans of
    about `MIN_COUNT` people. The running total is rounded to tens at the end of each span, so it
    is never far out, and a span's people are spread evenly over its cells.
    """
    ends = []
    in_span = 0.0
    for place, count in enumerate(cells):
        in_span += count
        is_last = place + 1 == len(cells)
        if is_last or max(in_span, cells[place + 1]) >= MIN_COUNT:
            ends.append(place)
            in_span = 0.0
    widths = np.diff(ends, prepend=-1)
    counts = np.diff(to_tens(cells.cumsum()[ends]), prepend=0)
    return np.repeat(counts / widths, widths)
