"""Prediction intervals for a number, on the scale on which its range is 0 to 1.

With u a prediction's place in its own standard deviations, its error is taken to be

    error = σ·exp(κ·u − κ²)·ε,

where ε has one distribution for everyone (Harvey, 1976). That distribution is read from a histogram
of held-out errors, so it need not be normal: a locally weighted conformal interval (Lei and others,
2018, section 5.2). The tails are split so that the interval is shortest, which matters where scores
pile up at an end of the range.

An interval is kept as its *arms*, which are 3 × knots: some rising predictions, and what to add to
each for the low end and for the high end.
"""

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR, ROUNDING, shrunk
from fedgrove_shared.estimation.tally import Scale, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.algebra import ARRAYS, Algebra, Value
from fedgrove_shared.privacy.knots import Knots

COVERAGE = 0.9
EDGES = 0.4 * np.sinh(np.linspace(-4.6, 4.6, 21))
"""These bound the bands of error, in units of σ. The end bands hold all that is beyond them."""
_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
_GAINS = np.array([0.8, 0.15, 0.33])
"""A row adds 1 to its band of error; u, held within ±1; and that u times the error's size less
`_TYPICAL_SIZE`. Multiplied by these, the three together have a length of at most 1."""
SIZE = len(_CENTRES) + 2
_TYPICAL_SIZE = 0.8
"""This is the mean of |ε| for a standard normal ε, √(2 ÷ π)."""
_MAX_SIZE = 2.5
_HELD_COVARIANCE = 2 * ndtr(1) - 1
"""This is the covariance of a standard normal u with itself held within ±1."""
KAPPA_SD = 0.2
MAX_KAPPA = 0.6
"""κ is expected to lie within the first of zero, and is held within the second."""
SITE_SD = 0.08
"""The log of a site's width is expected to lie so far from the pooled one."""
_KNOTS = np.linspace(-2.5, 2.5, 5)
ARMS_SHAPE = 3, len(_KNOTS)
_PLACES = ndtri((np.arange(40) + 0.5) / 40)
"""These are even quantiles of a standard normal u."""


def tally(labels: Floats, linear: Floats, weights: Floats, scale: Scale) -> Tally:
    """Return what each row adds to the sums that `_GAINS` describes."""
    errors = np.nan_to_num((labels - linear.clip(0, 1)) / scale.error)
    places = np.nan_to_num((linear - scale.middle) / scale.spread).clip(-1, 1)
    sizes = np.minimum(np.abs(errors), _MAX_SIZE) - _TYPICAL_SIZE
    cells = np.tile(np.arange(SIZE - 3, SIZE), (len(labels), 1))
    cells[:, 0] = np.searchsorted(EDGES[1:-1], errors)
    amounts = np.column_stack([np.ones(len(places)), places, places * sizes]) * _GAINS
    return Tally(cells, amounts * np.where(np.isnan(labels + linear), 0, weights)[:, None])


def shared_arms(sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
    """Return the arms from all sites' `tally`, whose every sum has noise of this variance.

    Calibration has since added `shift` to each prediction, and so taken it from each error.
    """
    edges = EDGES - (shift / scale.error).clip(-10, 10)
    middle = scale.middle + shift
    shares, people = _error_shares(sums[:-2] / _GAINS[0], noise / _GAINS[0] ** 2, edges)
    kappa = _heteroscedasticity(sums[-2:] / _GAINS[1:], noise / _GAINS[2] ** 2, shares, people)

    def deviation_at(places: Floats) -> Floats:
        return np.asarray(scale.error * np.exp(kappa * places - kappa**2))

    # Each candidate leaves out a different share below.
    left_out_below = np.linspace(0.05, 0.95, 19) * (1 - COVERAGE)
    cumulative = np.r_[0, shares.cumsum()].clip(1e-4, 1 - 1e-4)
    ends = np.interp(ndtri([left_out_below, left_out_below + COVERAGE]), ndtri(cumulative), edges)
    shortest_arm = (ends[1] - ends[0]) / 10
    ends = np.array([np.minimum(ends[0], -shortest_arm), np.maximum(ends[1], shortest_arm)])
    means = (middle + scale.spread * _PLACES).clip(0, 1)
    low, high = (means + ends[..., None] * deviation_at(_PLACES)).clip(0, 1)
    shortest = ends[:, (high - low).mean(axis=1).argmin()]
    return np.vstack([middle + scale.spread * _KNOTS, np.outer(shortest, deviation_at(_KNOTS))])


def _error_shares(counts: Floats, noise: float, edges: Floats) -> tuple[Floats, float]:
    """Return the share of ε in each band, shrunk towards a normal curve, and the number of people.

    A band may depart from that curve by about its share under Student's t with 3 degrees of
    freedom, or by more if that stands `CLEAR` of the noise. The curve also counts as `MIN_COUNT`
    people.
    """
    people = max(float(counts.sum()), (noise * len(counts)) ** 0.5, 1)
    normal = np.diff(ndtr(edges))
    prior_variances = np.diff(stdtr(3, edges)) ** 2
    departures = counts / people - normal
    variance = noise / people**2
    shrinkage = np.maximum(
        prior_variances / (prior_variances + variance),
        1 - CLEAR**2 * variance / (departures**2 + ROUNDING**2),
    )
    shares = (normal + shrinkage * departures * people / (people + MIN_COUNT)).clip(1e-9)
    return shares / shares.sum(), people


def _heteroscedasticity(sums: Floats, noise: float, shares: Floats, people: float) -> Floats:
    """Return κ, from the covariance of u with the size of ε. `sums` end the tally."""
    mean_place = float(sums[0]) / people
    mean_product = float(sums[1]) / people
    sizes = np.abs(_CENTRES)
    mean_size = shares @ sizes.clip(0, _MAX_SIZE) - _TYPICAL_SIZE
    covariance = mean_product - np.clip(mean_place, -1, 1) * mean_size
    # A size that is held at its most no longer grows with κ.
    derivative = _HELD_COVARIANCE * max(float(shares @ np.where(sizes < _MAX_SIZE, sizes, 0)), 0.05)
    variance = noise / (people * derivative) ** 2 + 1 / people
    kappa = shrunk(np.array([covariance / derivative]), variance, KAPPA_SD)
    return kappa.clip(-MAX_KAPPA, MAX_KAPPA)


def typical_error(arms: Floats) -> float:
    """Return roughly the errors' standard deviation, from the interval's longer arm.

    If all that the interval leaves out lies on that side, the arm is Φ⁻¹(`COVERAGE`) deviations of
    normal errors.
    """
    mean, low, high = limits(np.interp(_PLACES, _KNOTS, arms[0]), arms).T
    arms = np.maximum(mean - low, high - mean)
    return float(np.sqrt(np.mean(arms**2) + ROUNDING**2) / ndtri(COVERAGE))


def mean_and_ends(algebra: Algebra[Value], linear: Value, arms: Floats) -> list[Value]:
    """Return the predicted mean, and the interval's low and high ends, each held within 0 to 1."""
    mean = algebra.clip(linear, 0, 1)
    ends = (mean + algebra.interpolate(mean, arms[0], arm) for arm in arms[1:])
    return [mean, *(algebra.clip(end, 0, 1) for end in ends)]


def limits(linear: Floats, arms: Floats) -> Floats:
    """Return `mean_and_ends` as rows × 3."""
    return np.column_stack(mean_and_ends(ARRAYS, linear, arms))


def at_site(arms: Floats, labels: Floats, linear: Floats, weights: Floats) -> Floats:
    """Return the arms widened by the factor that would cover the site's held-out rows.

    The factor's log is shrunk towards 0.
    """
    known = ~np.isnan(labels + linear)
    mean = linear[known].clip(0, 1)
    weights = weights[known]
    people = weights.sum()
    if people < MIN_COUNT:
        return arms
    errors = labels[known] - mean
    needed = np.maximum(*(errors / Knots(arms[0]).interpolate(mean, arm) for arm in arms[1:]))
    order = np.argsort(needed)
    factor = np.interp(COVERAGE * (people + 1), weights[order].cumsum(), needed[order])
    # The log of that quantile has a variance of 0.8 ÷ n if errors are normal, and more if not.
    widening = np.exp(shrunk(np.log([max(factor, 1e-3)]), 1.5 / people, SITE_SD))
    return np.vstack([arms[0], arms[1:] * widening])
