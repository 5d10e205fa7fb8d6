"""Natural cubic splines, in the restricted form of Harrell (2015, section 2.4.5)."""

import numpy as np

from fedgrove_shared.arrays import Floats


def natural_spline(values: Floats, knots: Floats) -> Floats:
    """Return rows × (knots − 1): x itself, and a cubic for each knot but the last two.

    With knots t₁ < … < t_k and d_j(x) = ((x − t_j)₊³ − (x − t_k)₊³) ÷ (t_k − t_j), column j + 1 is
    (d_j(x) − d_{k−1}(x))·(t_k − t_j) ÷ (t_k − t₁)². It is a straight line beyond the outer knots,
    and has the unit of x.
    """
    beyond = (values[:, None] - knots).clip(0)
    cubes = beyond * beyond * beyond  # NumPy's power may round a row by its place in the array
    widths = knots[-1] - knots[:-1]
    divided = (cubes[:, :-1] - cubes[:, -1:]) / widths
    curves = (divided[:, :-1] - divided[:, -1:]) * widths[:-1] / widths[0] ** 2
    return np.column_stack([values, curves])


def quantile_knots(values: Floats, weights: Floats, degrees: int) -> Floats:
    """Return `degrees` + 1 knots at Harrell's quantiles (section 2.4.6), or fewer if they tie.

    A value so common that it would take two knots, such as a dose of 0, is given less weight.
    """
    outer = 0.1 if degrees == 2 else 0.05
    shares = np.linspace(outer, 1 - outer, degrees + 1)
    distinct, positions = np.unique(values, return_inverse=True)
    masses = np.bincount(positions, weights)
    for cap in np.sort(masses)[::-1][: 2 * len(shares)]:
        running = np.minimum(masses, cap).cumsum()
        knots: Floats = np.unique(distinct[np.searchsorted(running, shares * running[-1])])
        if len(knots) == len(shares):
            break
    return knots
