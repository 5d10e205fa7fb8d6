"""The site's answer to the calibration round, and the line that it fits for itself."""

from functools import partial
from typing import Any

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.privacy.contribution import Cells, column_sums
from fedgrove_shared.privacy.histograms import interpolated_counts
from fedgrove_shared.schema import Packed, Schema
from fedgrove_shared.stages.calibrate.messages import (
    CASE_MIX_BOUND,
    Calibrate,
    pooled_name,
    score_grid,
)
from fedgrove_shared.stages.leaf import fit_line
from fedgrove_shared.stages.method import SiteFit, SitePart
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers


def handlers(method: SitePart[Any]) -> Handlers:
    return {Calibrate: partial(calibrate, method)}


def held_out_scores(method: SitePart[Any], parameters: Packed, data: SiteData) -> Floats:
    return method.held_out(parameters.unpack(method.parameters), data)


def calibrate(method: SitePart[Any], request: Calibrate, data: SiteData) -> Contributions:
    rows = data.labelled
    likelihood = data.study.likelihood
    scores = held_out_scores(method, request.parameters, data)
    linear = request.calibration.linear(scores, data.environment)
    within = linear
    if method.site_level:
        level = method.site_level(request.parameters.unpack(method.parameters), data)
        within = request.calibration.linear(scores - level, data.environment)
    weights = np.where(np.isnan(rows.labels + scores), 0, rows.label_weights(data.study))

    def residuals(predictor: Floats) -> Floats:
        errors = np.nan_to_num(rows.labels - likelihood.mean(predictor))
        return np.asarray(weights * errors / request.bounds)

    def places(predictor: Floats) -> Floats:
        return np.nan_to_num((predictor - request.middle) / request.spread)

    def histogram(predictor: Floats) -> Cells:
        grid = score_grid(data.study)
        return interpolated_counts(rows.people, places(predictor), weights / request.sizes, grid)

    yield "level", column_sums(rows.people, residuals(linear))
    yield "slope", column_sums(rows.people, residuals(within) * places(within).clip(-1, 1))
    yield "scores", histogram(linear)
    yield "scores within", histogram(within)
    if data.has_environments:
        yield "environments", column_sums(rows.people, residuals(linear))
        case_mix = ((places(linear) - places(within)) / CASE_MIX_BOUND).clip(-1, 1)
        yield "case mix", column_sums(rows.people, case_mix * weights / request.sizes)
    for name, family in data.study.outcomes.items():
        if sums := family.pooled_sums:
            scale = request.scale(data.study.task_positions(name))
            tally = family.pooled_tally(rows.scored(data.study, name, linear), scale)
            yield pooled_name(name), Cells(rows.people, *tally, sums.size)


def personalise(
    method: SitePart[Any],
    parameters: Schema,
    calibration: Calibration,
    description: Description,
    data: SiteData,
    *,
    took_part: bool,
) -> SiteFit:
    """The site's own model: the method's leaf, or else the shared model under the site's line."""
    if method.personalise:
        return method.personalise(parameters, calibration, description, data, took_part)
    scorer = method.public(parameters, data.environment)
    scores = method.held_out(parameters, data) if took_part else scorer.scores(data.labelled.values)
    leaf = fit_line(scores, calibration, description, data)
    return SiteFit(scorer, leaf.line, leaf.held_out, leaf.borrowed)
