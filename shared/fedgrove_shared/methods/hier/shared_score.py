"""The score of a site with no labels: the subgroup's prevalence plus γ·θ·x."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.hier.messages import HierModel
from fedgrove_shared.methods.hier.scorer import CellScorer
from fedgrove_shared.privacy.contribution import Outer, clip_factors
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.score_moments.score_scale import own_influence
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.subgroups.licence import borrowed_labels, expected_prevalence


def public(model: HierModel, environment: int | None) -> CellScorer:
    cells, node = model.subgroups.cells, -1 if environment is None else environment
    slopes = model.gamma[node] * model.hierarchy.environments[node].T
    levels = expected_prevalence(model.subgroups.everywhere, model.prevalence).T
    weights = np.concatenate([levels[:, None], np.tile(slopes, (cells.count, 1, 1))], axis=1)
    return CellScorer(cells=cells, encoder=model.hierarchy.indicators, weights=weights)


def held_out_weighted_sum(model: HierModel, data: SiteData) -> Floats:
    """γ·θ·x, less its first-order response to each person's own clipped term."""
    response, rows = model.response, data.labelled
    if response is None:
        raise ValueError("this model was not fitted by a run")
    node = -1 if data.environment is None else data.environment
    x, on = data.design(model.hierarchy.indicators), response.tally.centred(rows.values)
    errors = np.nan_to_num(rows.labels - model.hierarchy.prevalence[node]) * rows.weights[:, None]
    norms = Outer(rows.people, on, errors).person_norms()
    errors *= clip_factors(norms, response.bound or np.inf)[:, None]
    own = own_influence(rows.people, x, on, errors, response.gains[node].T)
    scores: Floats = model.gamma[node] * (rowwise(x, model.hierarchy.environments[node].T) - own)
    return scores


def held_out(model: HierModel, data: SiteData) -> Floats:
    rows, everywhere = data.labelled, model.subgroups.everywhere
    cells = model.subgroups.cells
    inside = (cells.of(rows.values)[:, None] == np.arange(cells.count)) * 1.0
    levels = rowwise(inside, expected_prevalence(everywhere, model.prevalence).T)
    errors = np.nan_to_num(rows.labels - levels) * rows.weights[:, None]
    # Less the person's part in everyone's level, which ranks no one above another.
    gains = 1 / (everywhere.labelled + borrowed_labels(everywhere) - 1)
    gains *= 1 - everywhere.labelled / everywhere.labelled.sum(axis=1, keepdims=True).clip(1)
    own = own_influence(rows.people, inside, inside, errors, gains.T)
    scores: Floats = levels - own + held_out_weighted_sum(model, data)
    return scores
