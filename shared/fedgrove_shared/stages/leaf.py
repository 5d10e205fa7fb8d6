"""What a site fits for itself around a shared model. It is exact, and none of it is ever sent."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.glm import Glm, Prior, principal_axes
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.description import MIN_COUNT, Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.study.definition import Study

ALONE_CURVES = 2
"""In a site's model from its own rows alone, each number has so many curves."""
ALONE_INTERCEPT_SD = 3.0
"""That model's intercept has this wide prior, in `Likelihood.unit`s. Its other terms are together
expected to give the linear predictor a standard deviation of one unit."""
MIN_SLOPE = 0.05
"""A site's line never turns the ranking round."""


class Leaf(NamedTuple):
    """A site's recalibration. The last two fields are as in `SiteFit`."""

    line: Floats
    """This is tasks × 2, and the linear predictor is `line[0] + line[1]·score`."""
    held_out: Floats
    borrowed: Floats


def fit_line(
    scores: Floats, calibration: Calibration, description: Description, data: SiteData
) -> Leaf:
    """Fit the site's own intercept and slope, for these scores of `data.labelled`.

    With η the shared linear predictor and η̄ its mean here, the site's is η + u + v·(η − η̄). The
    prior on u and v is normal with the calibration's `site_spread`. Half of its variance is fixed,
    and the rows choose a scale for the other half.
    """
    rows = data.labelled
    line = calibration.public_line(data.environment)
    borrowed = calibration.linear(scores, data.environment)
    prior_sd = calibration.spread_in(data.environment)
    dispersion = description.moments(data.study).dispersion
    every_task = local_glm(np.ones((len(rows), 1)), borrowed, rows, data.study, dispersion)
    held_out = borrowed.copy()
    for position, task in enumerate(data.study.tasks):
        known = every_task.weights[:, position] > 0
        if not known.any():
            continue
        offset = every_task.offset[known, position, None]
        model = Glm(
            x=np.insert(offset - offset.mean(), 0, 1, axis=1),
            labels=every_task.labels[known, position, None],
            offset=offset,
            weights=every_task.weights[known, position, None],
            likelihood=task.likelihood,
        )
        variances = prior_sd[None, position] ** 2
        fit = model.fit(Prior(variances / 2, variances / 2, 1.0), rows.folds[known])
        shift = fit.weights[0, 0]
        slope = max(1 + fit.weights[0, 1], MIN_SLOPE)
        line[position] = slope * line[position] + [shift - (slope - 1) * offset.mean(), 0]
        held_out[known, position] = fit.held_out[:, 0]
    return Leaf(line, held_out, borrowed)


class Alone(NamedTuple):
    scorer: PairwiseScorer
    """Its scores are the linear predictor."""
    held_out: Floats


def fit_alone(encoder: Encoder, rows: Sample, study: Study, *, refit: bool = True) -> Alone:
    """Fit a ridge model of each task to one site's rows alone, with the likeliest penalty.

    Unless it is `refit` without each fold, `held_out` is only the fit to all the rows.
    """
    likelihood = study.likelihood
    columns = scaled_columns(encoder)
    scales = columns.scales * np.sqrt(columns.prior)
    x = encoder.encode(rows.values, scales)
    centre = x.sum(axis=0) / max(len(x), 1)
    x -= centre
    axes = principal_axes(x)

    # One more person is added, of the average size and with half an event.
    known = ~np.isnan(rows.labels)
    sizes = known * rows.label_weights(study, np.ones(len(rows)))
    people = known.sum(axis=0)
    added_size = np.where(people > 0, sizes.sum(axis=0) / people.clip(1), 1)
    mean = (np.nansum(rows.labels * sizes, axis=0) + 1 / 2) / (sizes.sum(axis=0) + added_size)
    squares = np.nansum(sizes * (rows.labels - mean) ** 2, axis=0) / likelihood.variance(mean)
    dispersion = likelihood.dispersion((squares + 0.01) / (people + 1))
    units = likelihood.unit(dispersion)

    is_intercept = np.arange(1 + axes.shape[1]) == 0
    prior = Prior(
        known=np.where(is_intercept, (ALONE_INTERCEPT_SD * units[:, None]) ** 2, 0),
        shape=np.where(is_intercept, 0, units[:, None] ** 2),
        expected_scale=1.0,
    )
    level = likelihood.link(mean)
    design = x @ np.insert(axes, 0, 0, axis=1)
    design[:, 0] = 1
    model = local_glm(design, np.broadcast_to(level, known.shape), rows, study, dispersion)
    fit = model.fit(prior, rows.folds if refit else None)
    weights = axes @ fit.weights[:, 1:].T
    scorer = PairwiseScorer.linear(
        Encoder(columns=encoder.columns),
        offset=level + fit.weights[:, 0] - centre @ weights,
        weights=weights * scales[:, None],
    )
    return Alone(scorer, fit.held_out)


def local_glm(x: Floats, offset: Floats, rows: Sample, study: Study, dispersion: Floats) -> Glm:
    """Return the model of these rows about `offset`, with each label weighted by m ÷ (φ·deff).

    m is the label's size, and deff the design effect of its person's rows. φ is Pearson's estimate
    from the rows, in which the whole study's `dispersion` counts as `MIN_COUNT` more people.
    """
    likelihood = study.likelihood
    means = likelihood.mean(offset)
    known = ~np.isnan(rows.labels - means)
    sizes = known * rows.label_weights(study, np.ones(len(rows)))
    residuals = np.nan_to_num(rows.labels - means)
    # The fit will have an intercept, so an error in the level is no sign of dispersion.
    residuals -= (sizes * residuals).sum(axis=0) / sizes.sum(axis=0).clip(ROUNDING)
    variances = np.nan_to_num(likelihood.variance(means)) + ROUNDING**2
    squares = (sizes * residuals**2 / variances).sum(axis=0)
    pearson = (squares + MIN_COUNT * dispersion) / (known.sum(axis=0) + MIN_COUNT)

    gradients = sizes * residuals / likelihood.unit(dispersion)
    weights = known * rows.label_weights(study, _cluster_weights(x, gradients, rows.people))
    weights /= likelihood.dispersion(pearson)
    return Glm(x, np.nan_to_num(rows.labels), np.nan_to_num(offset), weights, likelihood)


def _cluster_weights(x: Floats, residuals: Floats, people: Ints) -> Floats:
    """Return one over Kish's design effect, 1 + (n − 1)·ρ, for a row of a person with n rows.

    ρ is the correlation between the gradients of one person's rows. So copies of a row share a
    weight of 1, and rows that tell nothing of each other keep 1 each.
    """
    row_counts = np.bincount(people)[people]
    if row_counts.max(initial=1) == 1:
        return np.ones(len(people))
    apart = np.vecdot(x, x) * np.vecdot(residuals, residuals)
    together = Outer(people, x, residuals).person_norms() ** 2 / row_counts
    correlation = (together - apart).sum() / max((row_counts - 1) @ apart, ROUNDING)
    weights: Floats = 1 / (1 + (row_counts - 1) * np.clip(correlation, 0, 1))
    return weights
