"""Each indicator's positive predictive value, and what follows from those values alone."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.stages.subgroups.indicators import shares_on
from fedgrove_shared.stages.subgroups.tally import Counts

USUAL_LIFT = 0.1
"""How far a predictive value usually lies from the one expected, in deviations of the outcome."""


def own_level(counts: Counts, prevalence: Floats, borrowed: float) -> Floats:
    """The prevalence in these counts, drawn towards the parent's."""
    prior_records = borrowed + counts.class_variance**0.5 + 1e-9
    positives = counts.positives + prior_records * prevalence[:, None]
    level: Floats = positives / (counts.labelled + prior_records)
    return level


def predictive_values(
    counts: Counts, parent: Floats, prevalence: Floats, borrowed: float
) -> tuple[Floats, Floats]:
    """… × tasks × indicators, and how many records each value is divided by.

    Each starts from `borrowed` records at the parent's value, moved by as much as the prevalence
    has. Noise makes it trust that start more, by as much as the counts find likeliest.
    """
    records, level = counts.on.clip(1e-9), own_level(counts, prevalence, borrowed)
    start = parent + level - prevalence[:, None]
    surprise, weight = counts.positives_on - start * counts.on, records + borrowed
    if counts.variance:
        outcome = (prevalence * (1 - prevalence))[:, None]
        evidence = records * outcome**0.5 / (records * outcome + counts.variance)
        lift = likeliest_scale(evidence * records * outcome**0.5, evidence * surprise, USUAL_LIFT)
        weight += counts.variance / (lift**2 * outcome * records)
    weight = np.where(weight > 1e-6, weight, np.inf)
    return start + surprise / weight, weight


def independent_variance(indicators: Encoder, theta: Floats) -> Floats:
    """Of θ·x for each task, were the variables independent."""
    shares, variables = shares_on(indicators), indicators.variables
    means = (theta * shares) @ (variables[:, None] == np.unique(variables))
    variance: Floats = theta**2 @ shares - (means**2).sum(axis=-1)
    return variance.clip(1e-12)
