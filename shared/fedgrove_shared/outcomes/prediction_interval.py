"""Prediction intervals for a number, on the scale on which its range is 0 to 1.

An error is a common shape times a size, whose logarithm is a line in the prediction (Harvey, 1976).
The shape is read from a histogram of held-out errors, so it need not be normal: a locally weighted
conformal interval (Lei and others, 2018, section 5.2). The tails are split so that the interval is
shortest, which matters where scores pile up at an end of the range.
"""

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.estimation.tally import Scale, Tally
from fedgrove_shared.outcomes.algebra import ARRAYS, Algebra, Value
from fedgrove_shared.privacy.knots import Knots

COVERAGE = 0.9
EDGES = 0.4 * np.sinh(np.linspace(-4.6, 4.6, 21))
"""Of the bands of error, in expected standard deviations. The end bands hold all beyond them."""
_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
_GAINS = np.array([0.8, 0.15, 0.33])
"""For what a row adds: 1 to its band of error; u, its prediction's place held within ±1 standard
deviation; and u times the error's size less `_TYPICAL_SIZE`. Together they have a length of 1."""
SIZE = len(_CENTRES) + 2
_TYPICAL_SIZE, _MAX_SIZE = 0.8, 2.5
_LEVERAGE = 2 * ndtr(1) - 1
"""The covariance of u with the place itself."""
PRIOR_PEOPLE = 10
"""Errors are taken to be normal with the weight of so many people."""
EXPECTED_TILT, MAX_TILT = 0.2, 0.6
"""In the log of an error's size, for each standard deviation of the prediction."""
SITE_SPREAD = 0.08
"""How far the log of a site's width is expected to lie from the pooled one."""
MIN_ROWS = round(1 / (1 - COVERAGE))
_KNOTS = np.linspace(-2.5, 2.5, 5)
REACH_SHAPE = 3, len(_KNOTS)
_PLACES = ndtri((np.arange(40) + 0.5) / 40)


def tally(labels: Floats, linear: Floats, weights: Floats, scale: Scale) -> Tally:
    known = ~np.isnan(labels + linear)
    errors = np.nan_to_num((labels - linear.clip(0, 1)) / scale.error)
    place = np.nan_to_num((linear - scale.middle) / scale.spread).clip(-1, 1)
    size = np.minimum(np.abs(errors), _MAX_SIZE) - _TYPICAL_SIZE
    cells = np.tile(np.arange(SIZE - 3, SIZE), (len(labels), 1))
    cells[:, 0] = np.searchsorted(EDGES[1:-1], errors)
    amounts = np.column_stack([np.ones(len(place)), place, place * size]) * _GAINS
    return Tally(cells, amounts * (known * weights)[:, None])


def reaches(sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
    """3 × knots: some rising predictions, and how far the interval reaches below and above each."""
    counts, count_noise = sums[:-2] / _GAINS[0], noise / _GAINS[0] ** 2
    edges, middle = EDGES - (shift / scale.error).clip(-10, 10), scale.middle + shift
    normal, heavy = np.diff(ndtr(edges)), np.diff(stdtr(3, edges))
    people = max(counts.sum(), np.sqrt(count_noise * len(counts)), 1)
    surplus, errors = counts / people - normal, count_noise / people**2
    # A band may be out by about its share under heavy tails, or by more if that is plain to see.
    trust = np.maximum(heavy**2 / (heavy**2 + errors), 1 - 9 * errors / (surplus**2 + 1e-300))
    shares = (normal + trust * surplus * people / (people + PRIOR_PEOPLE)).clip(1e-9)
    shares /= shares.sum()

    (place, product), sizes = sums[-2:] / _GAINS[1:] / people, np.abs(_CENTRES)
    product -= np.clip(place, -1, 1) * (shares @ sizes.clip(0, _MAX_SIZE) - _TYPICAL_SIZE)
    # A size that is held at its most no longer grows with the rest.
    response = _LEVERAGE * max(shares @ (sizes * (sizes < _MAX_SIZE)), 0.05)
    variance = noise / (_GAINS[2] * people * response) ** 2 + 1 / people
    tilt = shrunk(np.array([product / response]), variance, EXPECTED_TILT).clip(-MAX_TILT, MAX_TILT)

    def size_at(places: Floats) -> Floats:
        """With a mean square of 1, which leaves a 90% range of normal errors almost as it was."""
        found: Floats = scale.error * np.exp(tilt * places - tilt**2)
        return found

    tails = np.linspace(0.05, 0.95, 19) * (1 - COVERAGE)
    below = np.r_[0, shares.cumsum()].clip(1e-4, 1 - 1e-4)
    ends = np.interp(ndtri([tails, tails + COVERAGE]), ndtri(below), edges)
    least = (ends[1] - ends[0]) / 10
    ends = np.array([np.minimum(ends[0], -least), np.maximum(ends[1], least)])
    means = (middle + scale.spread * _PLACES).clip(0, 1)
    low, high = (means + ends[..., None] * size_at(_PLACES)).clip(0, 1)
    shortest = ends[:, (high - low).mean(axis=1).argmin()]
    return np.vstack([middle + scale.spread * _KNOTS, np.outer(shortest, size_at(_KNOTS))])


def typical_error(reach: Floats) -> float:
    """Roughly the errors' standard deviation, from the interval's longer arm. If all that it
    leaves out lies on that side, the arm is so many deviations of normal errors."""
    mean, low, high = limits(np.interp(_PLACES, _KNOTS, reach[0]), reach).T
    arms = np.maximum(mean - low, high - mean)
    return float(np.sqrt(np.mean(arms**2) + 1e-24) / ndtri(COVERAGE))


def mean_and_ends(algebra: Algebra[Value], linear: Value, reach: Floats) -> list[Value]:
    """Return the predicted mean, and the interval's low and high ends, each held within 0 to 1."""
    mean = algebra.clip(linear, 0, 1)
    ends = (mean + algebra.interpolate(mean, reach[0], arm) for arm in reach[1:])
    return [mean, *(algebra.clip(end, 0, 1) for end in ends)]


def limits(linear: Floats, reach: Floats) -> Floats:
    """Return `mean_and_ends` as rows × 3."""
    return np.column_stack(mean_and_ends(ARRAYS, linear, reach))


def at_site(reach: Floats, labels: Floats, linear: Floats, weights: Floats) -> Floats:
    """Widened by the factor that would cover the site's own held-out rows, shrunk towards 1."""
    known = ~np.isnan(labels + linear)
    mean, weights = linear[known].clip(0, 1), weights[known]
    if (people := weights.sum()) < MIN_ROWS:
        return reach
    errors = labels[known] - mean
    needed = np.maximum(*(errors / Knots(reach[0]).interpolate(mean, arm) for arm in reach[1:]))
    order = np.argsort(needed)
    factor = np.interp(COVERAGE * (people + 1), weights[order].cumsum(), needed[order])
    # The log of that quantile has a variance of 0.8 ÷ n if errors are normal, and more if not.
    widening = np.exp(shrunk(np.log([max(factor, 1e-3)]), 1.5 / people, SITE_SPREAD))
    return np.vstack([reach[0], reach[1:] * widening])
