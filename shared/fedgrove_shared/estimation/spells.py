"""Follow-up under delayed entry. Each row is a spell, which is at risk on (entry, time].

All that is made from spells adds up over time, so cutting one in two changes no sum. Whatever is
worked out across rows uses one person's rows alone, and holds for rows that overlap or leave gaps.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.life_table import CENSORED
from fedgrove_shared.privacy.knots import Knots


class Spells(NamedTuple):
    """Each array has a value for each row. An unknown outcome is the empty spell (0, 0]."""

    entry: Floats
    time: Floats
    status: Ints
    """This is coded as in `life_table`."""

    @property
    def known(self) -> Flags:
        return self.entry < self.time

    def shares(self, edges: Floats) -> Floats:
        """Return rows × cells: the share of each cell of time in which the row is at risk."""
        starts = np.maximum(self.entry[:, None], edges[:-1])
        ends = np.minimum(self.time[:, None], edges[1:])
        shares: Floats = (ends - starts).clip(0) / np.diff(edges).clip(1e-300)
        return shares

    def events(self, edges: Floats, cause: int) -> Flags:
        """Return rows × cells: whether the row ends by this cause in each cell, open at left."""
        time = self.time[:, None]
        events: Flags = (self.status == cause)[:, None] & (edges[:-1] < time) & (time <= edges[1:])
        return events

    def exposed(self, edges: Floats) -> "Spells":
        """Return the same rows, with one that ends in an event at risk to the end of its cell.

        This is the actuary's initial exposed to risk. A cell's events over it are a chance, and not
        a rate, whether the events are spread through the cell or tied at its end.
        """
        cell_ends = np.r_[edges, 0][Knots(edges).locate(self.time)]
        ended = self.status != CENSORED
        return self._replace(time=np.where(ended, np.maximum(cell_ends, self.time), self.time))

    def weights(self, people: Ints) -> Floats:
        """Return how much each row's time counts towards a person's first event.

        A row that begins once its person has had an event of either kind has a weight of 0. Any
        other has 1 over the number of the person's rows that are at risk as it begins, which is 1
        unless they overlap. Both are known when the row begins, so they bias no hazard.
        """
        first_event = np.full(people.max(initial=-1) + 1, np.inf)
        ended = self.status != CENSORED
        np.minimum.at(first_event, people[ended], self.time[ended])
        counted = self.known & (self.entry < first_event[people])
        weights = np.zeros(len(people))
        weights[counted] = 1 / _open_rows(self.entry[counted], self.time[counted], people[counted])
        return weights

    def earliest(self, people: Ints) -> Flags:
        """Say of each row whether it is the first of its person's known rows."""
        order = np.lexsort((self.time, self.entry, ~self.known, people))
        earliest = np.zeros(len(people), bool)
        earliest[order] = np.diff(people[order], prepend=-1) != 0
        return earliest & self.known

    def sum_before(self, amounts: Floats, people: Ints) -> Floats:
        """Return, for each row, the sum of the amounts of its person's earlier rows.

        A running sum over all rows would let one person's rounding reach the next. So this doubles
        its stride at each step, and never passes a person's first row.
        """
        order = np.lexsort((self.time, self.entry, people))
        owners = people[order]
        sums = np.zeros(len(order))
        sums[1:] = np.where(owners[1:] == owners[:-1], amounts[order][:-1], 0)
        stride = 1
        while (same_person := owners[stride:] == owners[:-stride]).any():
            sums[stride:] += np.where(same_person, sums[:-stride], 0)
            stride *= 2
        before = np.empty(len(order))
        before[order] = sums
        return before


def _open_rows(entry: Floats, time: Floats, people: Ints) -> Ints:
    """Return, for each row, how many of its person's rows are at risk just after its entry."""
    moments, ranks = np.unique(np.r_[entry, time], return_inverse=True)
    # Whole numbers that order the rows by person, and then in time.
    entries, exits = (people * len(moments) + ranks.reshape(2, -1)).astype(float)
    begun = Knots(np.sort(entries)).locate(entries, "right")
    over = Knots(np.sort(exits)).locate(entries, "right")
    return begun - over
