"""The one AUC, by placement values (DeLong, DeLong and Clarke-Pearson, 1988)."""

from typing import overload

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints


def pairs_won(
    truth: Floats, risk: Floats, weights: Floats, strata: Ints | None = None
) -> tuple[Floats, Floats]:
    """For each row, the weight of its rightly ranked pairs, ties as half, and of all its pairs.

    A pair is a positive and a negative of one stratum. Rows whose truth is neither 1 nor 0 are in
    none. `weights` is … × rows, as are both results.
    """
    strata = np.zeros(len(risk), np.int64) if strata is None else strata
    narrow = strata.astype(np.min_scalar_type(strata.max(initial=0)))  # so it is sorted by radix
    order = np.argsort(risk)
    order = order[np.argsort(narrow[order], kind="stable")]
    new_stratum, new_risk = np.ones((2, len(risk) + 1), bool)
    for starts, own in ((new_stratum, narrow[order]), (new_risk, risk[order])):
        starts[1:-1] = own[1:] != own[:-1]
    classes = np.array([weights * (truth == label) for label in (0, 1)])
    running = np.zeros((*classes.shape[:-1], len(risk) + 1))
    classes.take(order, axis=-1).cumsum(axis=-1, out=running[..., 1:])

    def around(starts: Flags) -> tuple[Floats, Floats]:
        """Each class's weight before the start of each row's run, and before its end."""
        edges, run = np.flatnonzero(starts), np.empty(len(risk), np.int64)
        run[order] = starts[:-1].cumsum() - 1
        return running.take(edges[run], axis=-1), running.take(edges[run + 1], axis=-1)

    (first, last), (below, up_to) = around(new_stratum), around(new_risk | new_stratum)
    middle, (negatives, positives) = (below + up_to) / 2, classes
    won = positives * (middle[0] - first[0]) + negatives * (last[1] - middle[1])
    return won, positives * (last[0] - first[0]) + negatives * (last[1] - first[1])


@overload
def auc(truth: Floats, risk: Floats) -> float: ...
@overload
def auc(truth: Floats, risk: Floats, weights: Floats) -> Floats: ...
def auc(truth: Floats, risk: Floats, weights: Floats | None = None) -> float | Floats:
    """The chance that a positive outranks a negative, for each way of weighting the rows.

    It is NaN with no such pair.
    """
    if weights is None:
        return float(auc(truth, risk, np.ones(len(truth))))
    won, pairs = pairs_won(truth, risk, weights)
    with np.errstate(invalid="ignore"):
        share: Floats = won.sum(axis=-1) / pairs.sum(axis=-1)
    return share


def concordance(time: Floats, event: Flags, risk: Floats) -> float:
    """Harrell's C: the chance that someone with the event outranks one who outlasts them.

    Censoring at the time of an event counts as outlasting it. It is NaN with no such pair.
    """
    moments = np.unique(2 * np.unique(time, return_inverse=True)[1] + ~event, return_inverse=True)[
        1
    ]
    won = pairs = 0.0
    # Each pair is counted at the highest bit in which its two moments differ, as in a merge sort.
    ranks = np.unique(risk, return_inverse=True)[1]
    for bit in range(int(moments.max(initial=0)).bit_length()):
        later, block = (moments >> bit & 1).astype(bool), (moments >> bit + 1) * len(ranks)
        others, first = np.sort((block + ranks)[later]), event & ~later
        starts, ends = np.searchsorted(others, [block[first], block[first] + len(ranks)])
        below, up_to = np.searchsorted(others, (block + ranks)[first] + np.array([[0], [1]]))
        won, pairs = won + ((below + up_to) / 2 - starts).sum(), pairs + (ends - starts).sum()
    return float(won / pairs) if pairs else np.nan
