"""Linear binning of each person's place among the risks, from 0 to 1 (Wand, 1994).

A person is split between the two nearest of some even knots. The counts are then the inner
products of a density with tent functions, and give its least-squares projection on them. Even with
three knots that has the right mean place, which is nearly all that an AUC or a C needs.
"""

from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Tally

PLACES = (np.arange(512) + 0.5) / 512
DEVIATES = ndtri(PLACES)


def nearest_knots(standardised: Floats, weights: Floats, knots: int) -> Tally:
    """Rows × 2, from scores with a mean of about 0 and a spread of about 1. NaN adds nothing."""
    place = ndtr(np.nan_to_num(standardised)) * (knots - 1)
    below = np.minimum(place.astype(np.int64), knots - 2)
    shares = np.column_stack([1 - place + below, place - below])
    return Tally(below[:, None] + [0, 1], shares * (weights * ~np.isnan(standardised))[:, None])


@cache
def tents(knots: int) -> Floats:
    """Knots × `PLACES`."""
    found: Floats = (1 - np.abs(PLACES * (knots - 1) - np.arange(knots)[:, None])).clip(0)
    return found


@cache
def projection(knots: int) -> Floats:
    """Knots × `PLACES`: counts times this are people at each place."""
    return np.linalg.pinv(tents(knots)).T.astype(np.float64)


@cache
def outranking(knots: int) -> Floats:
    """Knots × knots: between two sets of counts, it gives the pairs where the first is higher."""
    people = projection(knots)
    pairs: Floats = people @ (people.cumsum(axis=1) - people / 2).T
    return pairs
