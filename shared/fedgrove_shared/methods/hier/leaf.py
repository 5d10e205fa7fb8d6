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


def site_theta(nodes: EnvironmentNodes, rows: Sample, environment: int | None) -> Floats:
    """Return the site's θ, as tasks × indicators, from its rows and its environment's θ."""
    node = -1 if environment is None else environment
    prevalence = nodes.prevalence[node]
    tally = IndicatorTally(name="here", indicators=nodes.indicators, prevalence=prevalence)
    predictive, _ = predictive_values(
        tally.exactly(rows), nodes.predictive[node], prevalence, nodes.settings.borrowed_records
    )
    return objective.leaf(nodes.environments[node], predictive[0], nodes.settings)


def influences(scores: Floats, labels: Floats, cell_of_row: Ints, local: Flags) -> Floats:
    """Return γ as cells × (1 + sources), from rows × sources of scores whose first is the leaf's.

    A subgroup with under `MIN_COUNT` labels takes the γ of the whole site. One that is `local` has
    only γ₀ and γ₁.
    """
    design = np.column_stack([np.ones(len(scores)), scores])
    gamma = np.tile(nnls(design, labels)[0], (len(local), 1))
    for cell in np.flatnonzero(np.bincount(cell_of_row) >= MIN_COUNT):
        rows = cell_of_row == cell
        licensed = slice(2 if local[cell] else None)
        gamma[cell] = 0
        gamma[cell, licensed] = nnls(design[rows, licensed], labels[rows])[0]
    return gamma


def site_scorer(model: HierModel, rows: Sample, environment: int | None) -> CellScorer:
    """Return the site's score. A task with under `MIN_COUNT` labels keeps the shared score.

    A subgroup of n labelled people moves from the shared weights towards its own fit by the
    shrinkage factor n ÷ (n + `borrowed_labels`).
    """
    shared = public(model, environment)
    cell_of_row = shared.cells.of(rows.values)
    x = shared.encoder.encode(rows.values)
    thetas = np.r_[model.population, site_theta(model.hierarchy, rows, environment)[None]]
    # Each cell draws on the leaf, which is the last θ, and on one node for each attribute.
    sources = np.insert(shared.cells.nodes, 0, len(thetas) - 1, axis=1)
    verdicts = licence.verdicts(model.subgroups.at_site(rows), model.subgroups.everywhere)
    local = licence.IS_LOCAL[verdicts]
    residuals = rows.labels - shared.scores(rows.values)
    weights = shared.weights.copy()
    for task, labels in enumerate(rows.labels.T):
        known = ~np.isnan(labels)
        if known.sum() < MIN_COUNT:
            continue
        cells = cell_of_row[known]
        scores = np.take_along_axis(x[known] @ thetas[:, task].T, sources[cells], axis=1)
        gamma = influences(scores, labels[known], cells, local[task])
        fitted = np.c_[gamma[:, 0], np.einsum("cs,csj->cj", gamma[:, 1:], thetas[sources, task])]
        people = np.bincount(cells, rows.weights[known], len(fitted))[:, None] + 1e-9
        shrinkage = people / (people + model.hierarchy.settings.borrowed_labels)
        # The site's level is set aside, or subgroups that are shrunk unequally would differ by it.
        fitted[:, 0] -= residuals[known, task].mean()
        weights[..., task] += shrinkage * (fitted - weights[..., task])
    return shared.model_copy(update={"weights": weights})


def personalise(
    model: HierModel,
    calibration: Calibration,
    description: Description,
    data: SiteData,
    took_part: bool,
) -> SiteFit:
    """Return the site's model, which is calibrated on cross-validated scores."""
    rows = data.labelled
    environment = data.environment
    shared = public(model, environment).scores(rows.values)
    borrowed = held_out(model, data) if took_part else shared
    # The scores start from the change that leaving each person out makes to the shared model.
    scores = borrowed - shared
    for fold in np.unique(rows.folds):
        in_fold = rows.folds == fold
        without_fold = site_scorer(model, rows.where(~in_fold), environment)
        scores[in_fold] += without_fold.scores(rows.values[in_fold])
    line = fit_line(scores, calibration, description, data)
    scorer = site_scorer(model, rows, environment)
    return SiteFit(scorer, line.line, line.held_out, calibration.linear(borrowed, environment))
