"""Histograms in which each row is divided between the two points on either side of it."""

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.privacy.contribution import Cells
from fedgrove_shared.privacy.knots import Knots


def interpolated_counts(people: Ints, values: Floats, weights: Floats, grid: Floats) -> Cells:
    """Return a histogram of each column of `values`, as columns × points of the rising `grid`.

    A row's weight goes to its two neighbouring points, in the shares that keep its mean. A value
    beyond the grid counts at its end. `weights` has the shape of `values`, which has no NaN.
    """
    values = values.clip(grid[0], grid[-1])
    below = Knots(grid[1:-1]).locate(values)
    upper_share = (values - grid[below]) / np.diff(grid)[below]
    cells = below + len(grid) * np.arange(values.shape[1])
    amounts = np.hstack([weights * (1 - upper_share), weights * upper_share])
    return Cells(people, np.hstack([cells, cells + 1]), amounts, values.shape[1] * len(grid))
