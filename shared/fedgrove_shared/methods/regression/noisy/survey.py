"""The first round of a regression with noise, and the whitened directions that it gives.

Noise is the same in every direction of a sum, and grows with the length of a row. So the steps use
directions in which the columns are uncorrelated within sites, and have a variance of 1.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import moments
from fedgrove_shared.estimation.ratios import denoised_about
from fedgrove_shared.estimation.whitening import whitening_matrix
from fedgrove_shared.methods.regression.design import indicator_shares
from fedgrove_shared.methods.regression.messages import Survey
from fedgrove_shared.methods.regression.noisy.reference import Reference, correlations_of
from fedgrove_shared.methods.regression.noisy.terms import stretches
from fedgrove_shared.methods.regression.solution import RegressionProblem
from fedgrove_shared.protocol.messages import Totals

LARGE_SITE = 250
MAX_SITE_WEIGHT = 4
"""Sites with fewer people than `LARGE_SITE` spend up to so many times more on their own totals."""
MIN_EIGENVALUE = 0.1
"""Whitening stretches no combination of standardised columns as if it had less variance."""


class Space(NamedTuple):
    """The whitened directions. Each matrix is directions × directions, unless it says otherwise."""

    survey: Survey
    """This is the request as the steps carry it, with a new prior for the sites' means."""
    basis: Floats
    """This is columns × directions. It takes a row to z, and coefficients on z to those on rows."""
    whitening: Floats
    """This does the same from the columns as the survey scales them."""
    reference: Reference
    """These are whitened, and have the covariance that was found within sites."""
    length: float
    """This is about the upper quartile of |z|."""
    survey_gram: Floats
    """This is the mean of z·zᵀ under the survey's weights."""
    variance_errors: Floats
    """This is the variance of the relative error in each direction's variance."""
    within_shares: Floats
    """At most this share of each column's expected variance is found within sites."""
    inflation: Floats
    """Each column has at least this variance inflation factor, given the others and the site."""
    mean_noise: Floats
    """This is the covariance that the noise in a site's mean adds to its rows."""
    mean_error: Floats
    """This is the covariance of the whole error in that mean."""
    mean_leftover: Floats
    """Shrinking the sites' means leaves at most this much of the covariance between sites."""
    sites: int


def survey_request(
    problem: RegressionProblem, reference: Reference, sites: int, noise: float
) -> Survey:
    """Return the request. `noise` is the standard deviation of a gradient's, for a bound of 1."""
    description = problem.description
    study = problem.equations[0].study
    width = problem.encoder.width
    length = upper_quartile_length(width)
    bounds = [each.first_residual_bound(description, noise * length) for each in problem.equations]
    return Survey(
        encoder=problem.encoder,
        site_intercepts=problem.site_intercepts,
        scales=1 / np.sqrt(reference.variances),
        # A column may vary only between sites, and shrinking would leave that within them.
        site_deviations=np.ones(width),
        length=length,
        site_weight=np.clip(LARGE_SITE * sites / max(description.labelled, 1), 1, MAX_SITE_WEIGHT),
        task_means=description.moments(study).means,
        residual_bounds=np.array(bounds),
    )


def space_of(
    problem: RegressionProblem, reference: Reference, survey: Survey, totals: Totals, sites: int
) -> Space:
    """Return the directions, given the reference rows from which the survey was made."""
    people = max(problem.description.labelled, 1)
    reference = reference._replace(rows=reference.rows * survey.scales)
    mean_noise, _, _ = _site_mean_variances(survey, totals, people / sites)

    # What the survey would have measured, if the opening rounds were right and the variables were
    # independent. `kept` is the share of each column's variance that its weights leave.
    weights = reference.shares / stretches((reference.rows**2).sum(axis=1), survey.length) ** 2
    pattern = reference.rows.T * weights @ reference.rows
    kept = pattern.diagonal()
    gram = totals["gram"]
    gram = gram._replace(
        value=gram.value / people - np.diag(kept * mean_noise), variance=gram.variance / people**2
    )

    shares = indicator_shares(problem.encoder)
    rarer_count = np.minimum(shares, 1 - shares) * people
    count_error = problem.description.noise / rarer_count.clip(1)
    prior_errors = np.where(shares > 0, count_error**2 + moments.SITE_SPREAD**4, 1)
    gram, ratios, variance_errors = denoised_about(gram, pattern, prior_errors)
    correlations = moments.floored(correlations_of(gram.value), MIN_EIGENVALUE**2)
    deviations = np.sqrt(gram.value.diagonal() / kept)
    covariance = correlations * np.outer(deviations, deviations)

    # A level that proves rarer or commoner than was thought has fewer or more people, and not a
    # shorter or longer indicator.
    is_rarer_side = (np.abs(reference.rows / survey.scales) > 1 / 2) & (shares > 0)
    reference = reference.reweighted(np.exp(is_rarer_side @ np.log(ratios)))
    reference = reference.with_covariance(covariance)

    # The steps shrink a site's mean further, in the columns that prove to vary mostly within sites.
    between_shares = (1 - ratios).clip(0)
    site_deviations = np.sqrt(between_shares.clip(moments.SITE_SPREAD**2))
    survey = survey.model_copy(update={"site_deviations": site_deviations})
    mean_noise, mean_error, left_shares = _site_mean_variances(survey, totals, people / sites)
    leftover = left_shares * between_shares

    as_centred = covariance + np.diag(mean_noise)
    noise = moments.eigenvalue_noise(gram.variance, len(kept))
    root = whitening_matrix(correlations_of(as_centred), min(MIN_EIGENVALUE + noise, 1))
    whitening = root / np.sqrt(as_centred.diagonal())[:, None]
    at_most = covariance + np.sqrt(gram.variance) * np.eye(len(kept))
    weighted = covariance * np.sqrt(np.outer(kept, kept))
    return Space(
        survey=survey,
        basis=survey.scales[:, None] * whitening,
        whitening=whitening,
        reference=reference._replace(rows=reference.rows @ whitening),
        length=survey.length,
        survey_gram=whitening.T @ weighted @ whitening,
        variance_errors=variance_errors,
        within_shares=at_most.diagonal(),
        inflation=np.linalg.inv(at_most).diagonal(),
        mean_noise=whitening.T * mean_noise @ whitening,
        mean_error=whitening.T * mean_error @ whitening,
        mean_leftover=whitening.T * leftover @ whitening,
        sites=sites,
    )


def _site_mean_variances(survey: Survey, totals: Totals, people: float) -> Floats:
    """Return 3 × columns, for sites of so many people on average.

    A site's mean has the shrinkage factor λ = n²τ² ÷ (n²τ² + σ²). The second row is its posterior
    variance, and the first is the λ of that which is noise. The third is the most that sites of any
    sizes can keep of the variance between them. Each keeps (1 − λ)² for its n people, which makes
    at most about σ ÷ 3τ.
    """
    if not survey.site_intercepts:
        return np.zeros((3, survey.encoder.width))
    noise = totals["site mean"].variance
    units = (survey.site_deviations / moments.SITE_SPREAD) ** 2
    errors = np.array([unit * moments.site_mean_variance(people, noise / unit) for unit in units])
    shrinkage = 1 - errors / survey.site_deviations**2
    left_shares = np.minimum(np.sqrt(noise) / (3 * survey.site_deviations * people), 1)
    return np.array([shrinkage * errors, errors, left_shares])


def upper_quartile_length(width: int) -> float:
    """Return about that of a row of independent standard normal columns."""
    return float(np.sqrt(width + np.sqrt(width)))
