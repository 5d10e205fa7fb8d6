"""What a site fits for itself around a shared model. It is exact, and none of it is ever sent."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.glm import Glm, Prior, principal_axes
from fedgrove_shared.features.description import MIN_COUNT, Description
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Outer
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.study.definition import Study

ALONE_CURVES = 2
ALONE_SCALE = 1.0
"""The spread that a model is expected to give its linear predictor, in `Description.units`."""
FREE_INTERCEPT = 3.0
MIN_SLOPE = 0.05
"""A line never turns the ranking round."""


class Leaf(NamedTuple):
    line: Floats
    """Tasks × 2: the linear predictor is `line[0] + line[1]·score`."""
    held_out: Floats
    borrowed: Floats


def fit_line(
    scores: Floats, calibration: Calibration, description: Description, data: SiteData
) -> Leaf:
    """The site's own intercept and slope, for these scores of `data.labelled`."""
    rows, line = data.labelled, calibration.public_line(data.environment)
    borrowed, spread = (
        calibration.linear(scores, data.environment),
        calibration.spread_in(data.environment),
    )
    model = local_glm(
        np.ones((len(rows), 1)),
        borrowed,
        rows,
        data.study,
        description.moments(data.study).dispersion,
    )
    held_out = borrowed.copy()
    for place, task in enumerate(data.study.tasks):
        if not (known := model.weights[:, place] > 0).any():
            continue
        parts = (part[known, place, None] for part in (model.labels, model.offset, model.weights))
        labels, offset, weights = parts
        x, variances = np.insert(offset - offset.mean(), 0, 1, axis=1), spread[None, place] ** 2
        prior = Prior(variances / 2, variances / 2, 1.0)
        fit = Glm(x, labels, offset, weights, task.likelihood).fit(prior, rows.folds[known])
        shift, tilt = fit.weights[0, 0], max(fit.weights[0, 1], MIN_SLOPE - 1)
        line[place] = line[place] * (1 + tilt) + [shift - tilt * offset.mean(), 0]
        held_out[known, place] = fit.held_out[:, 0]
    return Leaf(line, held_out, borrowed)


class Alone(NamedTuple):
    scorer: PairwiseScorer
    """Its scores are the linear predictor."""
    held_out: Floats


def fit_alone(encoder: Encoder, rows: Sample, study: Study) -> Alone:
    """Each site alone: a ridge model of each task, with the likeliest penalty."""
    columns, known = scaled_columns(encoder), ~np.isnan(rows.labels)
    scales = columns.scales * np.sqrt(columns.prior)
    x = encoder.encode(rows.values, scales)
    centre, counts = x.sum(axis=0) / max(len(x), 1), known.sum(axis=0)
    sizes = rows.label_weights(study, np.ones(len(rows)))
    mean = (np.nansum(rows.labels * sizes, axis=0) + 0.5) / ((known * sizes).sum(axis=0) + 1)
    dispersion = study.likelihood.dispersion(
        (np.nansum((rows.labels - mean) ** 2, axis=0) + 0.01) / (counts + 1)
    )
    units = study.likelihood.unit(dispersion)
    level, axes = study.likelihood.link(mean), principal_axes(centred := x - centre)
    intercept = np.arange(1 + axes.shape[1]) == 0
    prior = Prior(
        np.outer((FREE_INTERCEPT * units) ** 2, intercept),
        np.outer(units**2, ~intercept),
        ALONE_SCALE,
    )
    offset = np.broadcast_to(level, known.shape)
    model = local_glm(np.insert(centred @ axes, 0, 1, axis=1), offset, rows, study, dispersion)
    fit = model.fit(prior, rows.folds)
    weights = axes @ fit.weights[:, 1:].T
    scorer = PairwiseScorer(
        encoder=Encoder(columns=encoder.columns),
        offset=level + fit.weights[:, 0] - centre @ weights,
        weights=weights * scales[:, None],
        subgroup_weights=np.zeros((0, *weights.shape)),
    )
    return Alone(scorer, fit.held_out)


def local_glm(x: Floats, offset: Floats, rows: Sample, study: Study, dispersion: Floats) -> Glm:
    """A row counts less as it repeats its person's others. A number's errors set its weight."""
    units = study.likelihood.unit(dispersion)
    residuals = rows.labels - study.likelihood.mean(offset)
    known = ~np.isnan(residuals)
    centred = np.nan_to_num(residuals - np.nansum(residuals, axis=0) / known.sum(axis=0).clip(1))
    weights = known * rows.label_weights(study, _cluster_weights(x, centred / units, rows.people))
    counts = known.sum(axis=0)
    squares = (centred**2).sum(axis=0)
    variance = (squares + MIN_COUNT * dispersion) / (counts + MIN_COUNT)
    weights /= study.likelihood.dispersion(variance)
    return Glm(x, np.nan_to_num(rows.labels), np.nan_to_num(offset), weights, study.likelihood)


def _cluster_weights(x: Floats, residuals: Floats, people: Ints) -> Floats:
    """One over Kish's design effect, from the correlation between the gradients of a person's rows.

    Copies of a row share a weight of 1, and rows that tell nothing of each other keep 1 each.
    """
    sizes = np.bincount(people)[people]
    if sizes.max(initial=1) == 1:
        return np.ones(len(people))
    apart = np.einsum("ij,ij->i", x, x) * np.einsum("ij,ij->i", residuals, residuals)
    together = Outer(people, x, residuals).person_norms() ** 2 / sizes
    correlation = (together - apart).sum() / max((sizes - 1) @ apart, 1e-12)
    weights: Floats = 1 / (1 + (sizes - 1) * np.clip(correlation, 0, 1))
    return weights
