"""How scores are counted: at a few knots with noise, or at thousands without."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.outcomes.measures.places import DEVIATES, nearest_knots, projection

FINE_KNOTS = 8193
_FINE = np.sinh(np.linspace(-6, 6, FINE_KNOTS))


class Binning(NamedTuple):
    middle: float
    spread: float
    knots: int

    @property
    def deviates(self) -> Floats:
        """The standardised scores at which counts are read."""
        return _FINE if self.knots == FINE_KNOTS else DEVIATES

    def tally(self, scores: Floats, answers: Floats) -> Tally:
        """Into 2 × knots, from rows × 2: how much each counts as a no, or else as a yes."""
        z, weights = (scores - self.middle) / self.spread, answers.sum(axis=1)
        if self.knots == FINE_KNOTS:
            place = np.interp(np.nan_to_num(z), _FINE, np.arange(FINE_KNOTS))
            below = np.minimum(place.astype(np.int64), FINE_KNOTS - 2)
            shares = np.column_stack([1 - place + below, place - below])
            cells, amounts = below[:, None] + [0, 1], shares * (weights * ~np.isnan(z))[:, None]
        else:
            cells, amounts = nearest_knots(z, weights, self.knots)
        return Tally(cells + self.knots * (answers[:, 1:] > 0), amounts)

    def people(self, counts: Floats) -> Floats:
        """From … × knots to … × `deviates`."""
        return counts if self.knots == FINE_KNOTS else counts @ projection(self.knots)

    def at_knots(self, values: Floats) -> Floats:
        """What a count at each knot adds to a sum of these values over `people`."""
        return values if self.knots == FINE_KNOTS else values @ projection(self.knots).T
