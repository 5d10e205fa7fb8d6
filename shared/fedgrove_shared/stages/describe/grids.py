"""Points on which to count a number about which nothing is known but its range."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.statistic import Total

NOISY_POINTS, EXACT_POINTS = 24, 512
MIN_MAGNITUDE, MAX_DECADES = 1e-3, 15


def survey_grid(low: float, high: float, *, exact: bool) -> Floats:
    """Even, with each order of magnitude near zero, or else near the low end, told apart too."""
    points = EXACT_POINTS if exact else NOISY_POINTS
    step = high / points - low / points
    decades = np.clip(np.log10(step / MIN_MAGNITUDE), 2, MAX_DECADES)
    sizes = step * np.logspace(-decades, 0, int(decades * points / 8), endpoint=False)
    near = (0 if low <= 0 <= high else low) + np.r_[-sizes, 0, sizes]
    even = low + step * np.arange(points + 1)
    return np.unique(np.r_[even, near].clip(low, high))


def split_histograms(total: Total, grids: list[Floats]) -> list[Floats]:
    """Each has a count for each of its points, and a last one for blanks."""
    return np.split(total.value, np.cumsum([len(grid) + 1 for grid in grids])[:-1])
