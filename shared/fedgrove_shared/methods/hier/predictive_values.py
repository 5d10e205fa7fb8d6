"""Each indicator's positive predictive value, and what follows from those values alone."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.stages.subgroups.indicators import shares_on
from fedgrove_shared.stages.subgroups.tally import IndicatorCounts

USUAL_LIFT = 0.1
"""A predictive value usually lies this many standard deviations of the outcome from its prior."""


def shrunk_prevalence(
    counts: IndicatorCounts, parent_prevalence: Floats, borrowed: float
) -> Floats:
    """Return (positives + k·parent) ÷ (labelled + k), as … × tasks × 1.

    k is `borrowed`, plus the standard deviation of the noise in a count.
    """
    prior_records = borrowed + counts.class_variance**0.5 + 1e-9
    positives = counts.positives + prior_records * parent_prevalence[:, None]
    prevalence: Floats = positives / (counts.labelled + prior_records)
    return prevalence


def predictive_values(
    counts: IndicatorCounts, parent: Floats, prevalence: Floats, borrowed: float
) -> tuple[Floats, Floats]:
    """Return each predictive value f and its denominator d, both as … × tasks × indicators.

    Of n people with the indicator on, y have the outcome. Then

        f = f₀ + (y − n·f₀) ÷ d,    d = n + borrowed + σ² ÷ (τ²·p(1 − p)·n).

    The prior mean f₀ is the `parent`'s value, moved by as much as the prevalence here differs from
    the parent's `prevalence` p. σ² is the variance of the noise in y, and τ is the prior standard
    deviation of (f − f₀) ÷ √(p(1 − p)), which is estimated from the counts by empirical Bayes.
    """
    records = counts.on.clip(1e-9)
    prior_mean = parent + shrunk_prevalence(counts, prevalence, borrowed) - prevalence[:, None]
    residuals = counts.positives_on - prior_mean * counts.on
    denominators = records + borrowed
    if counts.variance:
        outcome_variance = (prevalence * (1 - prevalence))[:, None]
        # A residual has the mean slope·lift, and the variance of its sampling plus the noise's.
        slope = records * outcome_variance**0.5
        weighted_slope = slope / (records * outcome_variance + counts.variance)
        lift = likeliest_scale(weighted_slope * slope, weighted_slope * residuals, USUAL_LIFT)
        denominators += counts.variance / (lift**2 * outcome_variance * records)
    denominators = np.where(denominators > 1e-6, denominators, np.inf)
    return prior_mean + residuals / denominators, denominators


def independent_variance(indicators: Encoder, theta: Floats) -> Floats:
    """Return the variance of θ·x for each task, were the variables independent.

    A variable has at most one indicator on. So with q_j the share of people who have indicator j
    on, the variable adds Σ_j q_j·θ_j² − (Σ_j q_j·θ_j)².
    """
    shares = shares_on(indicators)
    variables = indicators.variables
    means = (theta * shares) @ (variables[:, None] == np.unique(variables))
    variance: Floats = theta**2 @ shares - (means**2).sum(axis=-1)
    return variance.clip(1e-12)
