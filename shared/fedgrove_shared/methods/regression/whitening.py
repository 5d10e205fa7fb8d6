"""The first round of a regression with noise, and the whitened directions that it gives."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.regression.design import indicators_of, spreads_of
from fedgrove_shared.methods.regression.equations import Equation
from fedgrove_shared.methods.regression.messages import SITE_SPREAD, Moments
from fedgrove_shared.methods.regression.solution import Problem
from fedgrove_shared.privacy.statistic import Total
from fedgrove_shared.protocol.messages import Totals

LARGE_SITE, MAX_SITE_WEIGHT = 250, 4
"""Sites with fewer people spend more on their own totals, up to so many times as much."""
MIN_EIGENVALUE = 0.1
"""Whitening stretches no direction as if it varied less."""
SPREAD_ERROR = 0.4
"""How far the opening rounds may have misjudged a number's spread, as a share of it."""
EXPECTED_SURPLUS = 0.1
"""How far a matrix's entries usually lie from its pattern, as a share of the diagonal."""


class Space(NamedTuple):
    whitening: Floats
    """From the terms, as `Moments` scales them, to the directions."""
    basis: Floats
    """From the terms."""
    variances: Floats
    """Of each direction: 1, or less for a rare level."""
    length: float
    blur: Floats
    """Directions × directions: the covariance of the error in a site's mean."""
    sites: int


def moments_request(problem: Problem, sites: int) -> Moments:
    description, spreads = problem.description, spreads_of(problem.encoder)
    # A rare level is stretched only until it about doubles a row's squared length.
    least = (indicators_of(problem.encoder) > 0) / np.sqrt(len(spreads) + 3)
    scales = 1 / np.maximum(spreads, least)
    scales[0] = not problem.site_intercepts
    lines = []
    for equation in problem.equations:
        mean = 1 - np.prod(1 - problem.moments.means[equation.tasks])
        variance = problem.moments.dispersion[equation.tasks[0]]
        if equation.has_entry:
            mean = min(information_per_person(equation, description), 0.5)
        lines.append((mean, np.sqrt(variance if equation.is_linear else mean * (1 - mean))))
    return Moments(
        encoder=problem.encoder,
        site_intercepts=problem.site_intercepts,
        scales=scales,
        length=_length((spreads * scales) ** 2),
        site_weight=np.clip(LARGE_SITE * sites / max(description.labelled, 1), 1, MAX_SITE_WEIGHT),
        label_lines=np.array(lines).T,
        prevalence=tuple(description.prevalence) if problem.has_entry else (),
    )


def information_per_person(equation: Equation, description: Description) -> float:
    """Under delayed entry: how fast a person's errors over the tasks grow with the log hazard."""
    prevalence = description.prevalence[equation.tasks]
    information = description.known[equation.tasks] @ (prevalence * (1 - prevalence))
    return float(information / max(description.labelled, 1))


def space_of(
    moments: Moments, totals: Totals, people: float, sites: int, mean_noise: float
) -> Space:
    """`mean_noise` is the variance in each entry of the total from which a site has its mean."""
    free, gram = moments.scales > 0, totals["gram"]
    pattern = (spreads_of(moments.encoder) * moments.scales) ** 2
    expected = pattern[free]
    if moments.numbers:
        # A noisy histogram can overstate a spread threefold, and squares would not show it.
        total, normal = totals["deviations"], np.sqrt(np.pi / 2) / people
        error = total.variance * normal**2
        found = (total.value * normal * SPREAD_ERROR**2 + error) / (SPREAD_ERROR**2 + error)
        pattern[moments.numbers] = found.clip(0) ** 2 + error / (1 + error / SPREAD_ERROR**2)
    within = gram._replace(value=gram.value[free][:, free])
    matrix = denoised(within, np.diag(pattern[free])).value / people
    # Nothing is stretched on the strength of a smallness that the noise could have made.
    error = 2 * gram.variance**0.5 / people
    least = np.minimum(pattern[free], error) + MIN_EIGENVALUE**2 * expected
    deviations = np.sqrt(np.maximum(matrix.diagonal(), least))
    correlations = matrix / np.outer(deviations, deviations)
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    lowest = MIN_EIGENVALUE + error * np.sqrt((deviations**-4.0).sum()) / 2
    root = vectors / np.sqrt(values.clip(min(lowest, 1))) @ vectors.T
    whitening = np.eye(len(free))[:, free] @ (root / deviations[:, None] * np.sqrt(expected))
    blur = mean_noise / (mean_noise / SITE_SPREAD**2 + (people / sites) ** 2)
    basis, blurs = moments.scales[:, None] * whitening, blur * whitening.T @ whitening
    return Space(whitening, basis, expected, _length(expected), blurs, sites)


def denoised(total: Total, pattern: Floats) -> Total:
    """A symmetric matrix, drawn towards a multiple of `pattern` as far as its noise warrants.

    Most entries lie near the pattern and a few far from it, so those that stand out from so many
    keep what Breiman's (1995) garrote leaves them. The variance is that of the error which is left.
    """
    trace = max(np.trace(total.value), total.variance**0.5)
    matrix = pattern * trace / np.trace(pattern)
    scales = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    parts = (np.diag_indices(len(pattern)), 4), (np.triu_indices(len(pattern), 1), 1)
    for (rows, columns), times in parts:
        scale = scales[rows, columns]
        surplus = (total.value - matrix)[rows, columns] / scale + 1e-100
        variances = times * total.variance / scale**2
        garrote = 1 - np.log(len(surplus) + 1) * variances / surplus**2
        shrinkage = np.maximum(shrunk(surplus, variances, EXPECTED_SURPLUS) / surplus, garrote)
        matrix[rows, columns] = matrix[columns, rows] = (
            matrix[rows, columns] + shrinkage * surplus * scale
        )
    return total._replace(
        value=matrix, variance=total.variance * (shrinkage.mean() if len(shrinkage) else 1)
    )


def _length(variances: Floats) -> float:
    """Of a normal row with these variances: about its upper quartile."""
    return float(np.sqrt(variances.sum() + np.sqrt(variances @ variances)))
