"""Where to clip a person's gradient, and what that does to each task's signal and Hessian.

The package's docstring lists the symbols. A person's gradient is x·rᵀ, for their row x and their
residuals r over the tasks. The privacy gate scales it down to the norm L·r₁ if it is longer, where
L is the length of a typical row. This module chooses r₁.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.loss import Loss
from fedgrove_shared.privacy.mechanism import Mechanism
from fedgrove_shared.privacy.statistic import Statistic


class Clipping(NamedTuple):
    bound: float
    """This is r₁."""
    typical_norm: float
    """This is r₀ = √(E‖r‖⁴ ÷ E‖r‖²), the size of the residuals that make up the variance."""
    noise_ratio: float
    """This is ν: the variance of a gradient's noise over the best-known task's sampling variance,
    if r₁ were r₀ and all the gradients' budget were spent at once. It is 0 with exact sums."""
    signal_kept: Floats
    """This is ρ: for each task, the part of its expected gradient that clipping leaves."""
    score_gains: Floats
    """This is γ. Clipping takes more of the Hessian than of the signal, which would inflate the
    weights. Sites multiply each task's scores by γ, so that its Hessian too is left at ρ."""


def plan_clipping(
    mechanism: Mechanism,
    share: float,
    loss: Loss,
    *,
    kurtoses: Floats,
    people: Floats,
    row_length: float,
) -> Clipping:
    """Return the clipping for gradients that have this `share` of the run's budget.

    `kurtoses` are of each task's labels, and `people` counts those who have one. The bound is

        r₁ = r₀·min(`CLIP` ÷ ν^¼, `MAX_CLIP`).

    A rare or skewed outcome has its signal in a few large residuals, and r₀ follows those, however
    small the variance is. The exponent comes of a worst case. Clipping biases a mean by at most
    E‖r‖² ÷ (4r₁), and the noise has a variance in proportion to ν·r₁². For a given study, the
    squared bias plus that variance is least where r₁⁴ is in proportion to 1 ÷ ν.
    """
    variances = loss.information
    typical_norm = float(np.sqrt(variances.sum() + tail_excess(variances, kurtoses)))
    noise = mechanism.variance(Statistic("", (), typical_norm * row_length), share)
    noise_ratio = float(noise / (people * variances).max())
    widening = 1 / np.sqrt(np.sqrt(max(noise_ratio, ROUNDING)))
    bound = typical_norm * min(constants.CLIP * widening, constants.MAX_CLIP)

    enforced_bound = mechanism.bound(Statistic("", (), bound))  # It is infinite for exact sums.
    signal_kept, hessian_kept = parts_kept(enforced_bound, loss, kurtoses)
    gains = np.minimum(signal_kept / hessian_kept, constants.MAX_GAIN)
    return Clipping(bound, typical_norm, noise_ratio, signal_kept, gains)


def tail_excess(variances: Floats, kurtoses: Floats) -> float:
    """Return E‖r‖⁴ ÷ E‖r‖² − E‖r‖², which is Σ i²(κ − 1) ÷ Σ i for independent tasks.

    `variances` holds i, which is the variance of a task's residual at scores of 0.
    """
    return float(variances**2 @ (kurtoses - 1) / variances.sum())


def parts_kept(bound: float, loss: Loss, kurtoses: Floats) -> tuple[Floats, Floats]:
    """Return the parts of each task's signal and of its Hessian that clipping leaves, at zero.

    Clipping multiplies r by χ = min(1, r₁ ÷ ‖r‖) in a row of typical length. Rows vary in length,
    which rounds that corner. χ = (1 + (‖r‖ ÷ r₁)³)^(−⅓) stands in for the rounded curve: it has the
    same two limits, and its power 3 is set by hand.

    - A small effect tilts a label's distribution in proportion to r. So the part of the signal
      that is left is the mean of χ, weighted by r².
    - As a score moves, χ·r changes χ·(1 − (1 − χ³)·r² ÷ ‖r‖²) times as fast as r. The part of the
      Hessian that is left is the mean of that, weighted by the loss's second derivative.

    The task's residual is taken to have two values, with its variance i and kurtosis κ, which is
    exact for a yes or no. Their chances multiply to 1 ÷ (κ + 3), and each value's square is i times
    the odds against it. The other tasks add their variances to ‖r‖².
    """
    variances = loss.information
    half_difference = np.sqrt(np.maximum(kurtoses - 1, 0) / (kurtoses + 3)) / 2
    chances = np.array([1 / 2 - half_difference, 1 / 2 + half_difference])
    squares = variances * (1 - chances) / chances
    squared_norms = squares + variances.sum() - variances
    cubed_factors = 1 / (1 + (np.sqrt(squared_norms) / bound) ** 3)
    factors = np.cbrt(cubed_factors)
    signal = np.average(factors, axis=0, weights=chances * squares)

    # The second derivative is in proportion to c₊ + c₋. That is 1 + (½ − π)·u·r ÷ i times its
    # mean, and is greatest at the rarer value.
    growth = np.abs(1 / 2 - loss.case_shares) * loss.units / variances
    at_rarer = np.minimum(chances[0] * (1 + growth * np.sqrt(squares[0])), 1)
    slopes = factors * (1 - (1 - cubed_factors) * squares / squared_norms)
    hessian = at_rarer * slopes[0] + (1 - at_rarer) * slopes[1]
    return signal, hessian
