"""Where to clip a person's gradient, and what that does to each task's signal and Hessian.

A person's gradient is x·rᵀ, for their row x and their residuals r over the tasks. It is scaled down
to the norm L·B if it is longer, where L is the length of a typical row. This module chooses B,
which has nothing to do with the basis B of `posterior`.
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
    """This is B."""
    typical_norm: float
    """This is r₀ = √(E‖r‖⁴ ÷ E‖r‖²), the size of the residuals that make up the variance."""
    noise_ratio: float
    """This is ν: the variance of a gradient's noise over the best-known task's sampling variance,
    if B were r₀ and all the gradients' budget were spent at once. It is 0 with exact sums."""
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
    B = r₀·min(`CLIP` ÷ ν^¼, `MAX_CLIP`). A rare or skewed outcome has its signal in a few large
    residuals, and r₀ follows those, however small the variance is.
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
    """Return E‖r‖⁴ ÷ E‖r‖² − E‖r‖², which is Σ v²(κ − 1) ÷ Σ v for independent tasks.

    v is a task's variance and κ its kurtosis.
    """
    return float(variances**2 @ (kurtoses - 1) / variances.sum())


def parts_kept(bound: float, loss: Loss, kurtoses: Floats) -> tuple[Floats, Floats]:
    """Return the parts of each task's signal and of its Hessian that clipping leaves, at zero.

    Clipping multiplies r by c = min(1, B ÷ ‖r‖). Since rows vary in length, that is smoothed to
    c = (1 + (‖r‖ ÷ B)³)^(−⅓).

    - A small effect tilts a label's distribution in proportion to r. So the part of the signal
      that is left is the mean of c, weighted by r².
    - As a score moves, c·r changes c·(1 − (1 − c³)·r² ÷ ‖r‖²) times as fast as r. The part of the
      Hessian that is left is the mean of that, weighted by the loss's second derivative.

    The task's residual is taken to have two values, with its variance v and kurtosis κ, which is
    exact for a yes or no. Their chances q satisfy q(1 − q) = 1 ÷ (κ + 3), and the value with the
    chance q has the square v(1 − q) ÷ q. The other tasks add their variances to ‖r‖².
    """
    variances = loss.information
    half_difference = np.sqrt(np.maximum(kurtoses - 1, 0) / (kurtoses + 3)) / 2
    chances = np.array([1 / 2 - half_difference, 1 / 2 + half_difference])
    squares = variances * (1 - chances) / chances
    squared_norms = squares + variances.sum() - variances
    cubed_factors = 1 / (1 + (np.sqrt(squared_norms) / bound) ** 3)
    factors = np.cbrt(cubed_factors)
    signal = np.average(factors, axis=0, weights=chances * squares)

    # The second derivative is in proportion to c₊ + c₋, in the symbols of `loss`. That is
    # 1 + (½ − π)·u·r ÷ v times its mean, and is greatest at the rarer value.
    growth = np.abs(1 / 2 - loss.case_shares) * loss.units / variances
    at_rarer = np.minimum(chances[0] * (1 + growth * np.sqrt(squares[0])), 1)
    slopes = factors * (1 - (1 - cubed_factors) * squares / squared_norms)
    hessian = at_rarer * slopes[0] + (1 - at_rarer) * slopes[1]
    return signal, hessian
