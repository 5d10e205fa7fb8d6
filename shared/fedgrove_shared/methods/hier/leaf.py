"""A site's own model, which is exact and stays there. In each subgroup it fits

    y = γ₀ + γ₁·(θ_leaf·x) + Σ_attributes γ·(θ_group·x)

by least squares with every γ ≥ 0. Where `licence` says local, the groups' γ are 0.
"""

import numpy as np
from scipy.optimize import nnls

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.features.description import MIN_COUNT, Description
from fedgrove_shared.methods.hier import objective
from fedgrove_shared.methods.hier.messages import EnvironmentNodes, HierModel
from fedgrove_shared.methods.hier.predictive_values import predictive_values
from fedgrove_shared.methods.hier.scorer import CellScorer, held_out, public
from fedgrove_shared.model.calibration import Calibration
from fedgrove_shared.stages.leaf import fit_line
from fedgrove_shared.stages.method import SiteFit
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.subgroups import licence
from fedgrove_shared.stages.subgroups.tally import IndicatorTally


def own_theta(at: EnvironmentNodes, rows: Sample, environment: int | None) -> Floats:
    node = -1 if environment is None else environment
    tally = IndicatorTally(name="here", indicators=at.indicators, prevalence=at.prevalence[node])
    own, _ = predictive_values(
        tally.exactly(rows), at.predictive[node], at.prevalence[node], at.settings.borrowed_records
    )
    return objective.leaf(at.environments[node], own[0], at.settings)


def influences(scores: Floats, labels: Floats, cell: Ints, local: Flags) -> Floats:
    """γ as cells × (1 + sources), from rows × sources of scores whose first is the leaf's.

    A subgroup with under `MIN_COUNT` labels takes the γ of the whole site.
    """
    terms = np.column_stack([np.ones(len(scores)), scores])
    gamma = np.tile(nnls(terms, labels)[0], (len(local), 1))
    for own in np.flatnonzero(np.bincount(cell) >= MIN_COUNT):
        licensed = slice(2 if local[own] else None)
        gamma[own] = 0
        gamma[own, licensed] = nnls(terms[cell == own, licensed], labels[cell == own])[0]
    return gamma


def own_scorer(model: HierModel, rows: Sample, environment: int | None) -> CellScorer:
    """A task with under `MIN_COUNT` labels keeps the shared score."""
    shared, subgroups = public(model, environment), model.subgroups
    cell, x = shared.cells.of(rows.values), shared.encoder.encode(rows.values)
    nodes = np.r_[model.population, own_theta(model.hierarchy, rows, environment)[None]]
    sources = np.insert(shared.cells.nodes, 0, len(nodes) - 1, axis=1)
    local = licence.IS_LOCAL[licence.verdicts(subgroups.at_site(rows), subgroups.everywhere)]
    weights, errors = shared.weights.copy(), rows.labels - shared.scores(rows.values)
    for task, labels in enumerate(rows.labels.T):
        if (used := ~np.isnan(labels)).sum() < MIN_COUNT:
            continue
        scores = np.take_along_axis(x[used] @ nodes[:, task].T, sources[cell[used]], axis=1)
        gamma = influences(scores, labels[used], cell[used], local[task])
        own = np.c_[gamma[:, 0], np.einsum("cs,csj->cj", gamma[:, 1:], nodes[sources, task])]
        people = np.bincount(cell[used], rows.weights[used], len(own))[:, None] + 1e-9
        trust = people / (people + model.hierarchy.settings.borrowed_labels)
        # The site's level is set aside, or subgroups that are trusted unequally would differ by it.
        own[:, 0] -= errors[used, task].mean()
        weights[..., task] += trust * (own - weights[..., task])
    return shared.model_copy(update={"weights": weights})


def personalise(
    model: HierModel,
    calibration: Calibration,
    description: Description,
    data: SiteData,
    took_part: bool,
) -> SiteFit:
    rows, environment = data.labelled, data.environment
    shared = public(model, environment).scores(rows.values)
    borrowed = held_out(model, data) if took_part else shared
    scores = borrowed - shared
    for inside in (rows.folds == fold for fold in np.unique(rows.folds)):
        scores[inside] += own_scorer(model, rows.where(~inside), environment).scores(
            rows.values[inside]
        )
    line = fit_line(scores, calibration, description, data)
    scorer = own_scorer(model, rows, environment)
    return SiteFit(scorer, line.line, line.held_out, calibration.linear(borrowed, environment))
