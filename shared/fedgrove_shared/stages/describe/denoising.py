"""Better counts from noisy ones. This is post-processing, so it costs no budget."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_ndtr, softmax

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR


def denoised_counts(counts: Floats, variance: float, total: float | None = None) -> Floats:
    """Posterior means, given only that no count is negative, and any total."""
    if total is not None:
        counts = counts + (total - counts.sum()) / len(counts)
    if not variance:
        return np.where(counts > 1e-6, counts, 0)
    # Half the usual pull away from zero, as under Jeffreys's prior and unlike a flat one.
    z = counts / variance**0.5
    mills = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    positive: Floats = variance**0.5 * (z.clip(0) + z + mills) / 2
    return positive


def denoised_histogram(counts: Floats, variance: float, total: float) -> Floats:
    """A number's bands, then its blanks.

    Where noise swamps single bands, their overall bell can still be seen. So each band is drawn
    towards the likeliest bell, unless it stands out from it beyond doubt.
    """
    if not variance:
        return denoised_counts(counts, variance)
    bands, blanks = counts[:-1], float(denoised_counts(counts[-1:], variance).clip(0, total)[0])
    (shapes, squares), size = _bells(len(bands)), total - blanks
    expected = size * softmax(size * (shapes @ bands - size * squares / 2) / variance) @ shapes
    # A band may well differ from its bell by half.
    surprise = bands - expected
    prior = (expected / 2) ** 2 + (surprise**2 - CLEAR**2 * variance).clip(0)
    found = expected + surprise * prior / (prior + variance)
    # A long tail can be clear as a whole, though no band of it is. It gets a second bell.
    z = shapes @ (bands - found) / np.sqrt(variance * squares)
    clearness = z / _tail_thresholds(shapes, expected, variance)
    if clearness.max() > 1:
        tail = shapes[clearness.argmax()]
        found += tail * (tail @ (bands - found)) / (tail @ tail) * (1 - clearness.max() ** -4)
    return np.append(found.clip(0), blanks).astype(float)


def _tail_thresholds(shapes: Floats, body: Floats, variance: float) -> Floats:
    """Return the z that each bell must pass to be taken for a tail of the `body`.

    A tail joins a band where the body stands above the noise. A bell that does not could lie
    anywhere, and a false one far out would swamp the mean. Its threshold is √(`CLEAR`² + 2·log k)
    for k bands, which divides the chance of a false one by about k, as Bonferroni's rule does.
    """
    is_within = shapes >= shapes.max(axis=1, keepdims=True) / 2
    joins_body = is_within[:, body**2 > variance].any(axis=1)
    return np.where(joins_body, CLEAR, np.sqrt(CLEAR**2 + 2 * np.log(len(body))))


@lru_cache(maxsize=4)
def _bells(bands: int) -> tuple[Floats, Floats]:
    """Bells × bands of shares, at every centre and of many widths, and their sums of squares."""
    distances = np.arange(1 - bands, bands) / np.geomspace(0.3, bands, 40)[:, None]
    # The high power gives flat tops, as of a value that is evenly spread between two limits.
    curves = np.exp(-np.vstack([distances**2, distances**16]) / 2)
    curves[curves < 1e-30] = 0  # subnormal numbers are slow to multiply
    shapes = sliding_window_view(curves, bands, axis=1).reshape(-1, bands)
    shapes /= shapes.sum(axis=1, keepdims=True)
    return shapes, np.vecdot(shapes, shapes)
