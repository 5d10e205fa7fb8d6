"""The linear baselines of the population-aware hierarchy's paper. Each fits each task alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import BERNOULLI, GAUSSIAN, Likelihood
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.outcomes.case_base import CASE_BASE
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.pooled_rows import Pool, pool

SITE_INDICATOR = 3.0
"""Taller than other columns, so that the ridge holds a site's intercept only loosely."""
RIDGES = np.geomspace(1000, 0.1, 9)


def pooled_logistic(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    pooled = pool(study, sites)
    return _each_task(study, pooled, pooled.x)


def pooled_intercepts(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    pooled = pool(study, sites)
    intercepts = SITE_INDICATOR * np.eye(len(sites))[pooled.site]
    return _each_task(study, pooled, np.c_[pooled.x, intercepts])


def feda(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    pooled = pool(study, sites)
    kept = ~np.isin(pooled.variables, [group.variable for group in declared_subgroups(study)])
    return _each_task(study, pooled, augmented(pooled.x[:, kept], pooled.site))


def feda_pop(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    pooled = pool(study, sites)
    subgroups = membership(declared_subgroups(study), pooled.rows.values)
    x = np.c_[pooled.x, subgroups - subgroups.mean(axis=0)]
    return _each_task(study, pooled, augmented(x, pooled.site))


def augmented(x: Floats, site: Ints) -> Any:
    """Daumé's (2007): the columns, and a copy for each site. Rows come site after site."""
    own = [np.insert(x[site == one], 0, SITE_INDICATOR, axis=1) for one in np.unique(site)]
    return sparse.hstack([sparse.csr_array(x), sparse.block_diag(own)], format="csr")


def _each_task(study: Study, pooled: Pool, x: Any) -> dict[str, Floats]:
    means = []
    for task, labels, sizes in zip(study.tasks, pooled.labels.T, pooled.sizes.T, strict=True):
        if task.likelihood is CASE_BASE:
            means.append(_case_base_means(x, labels, sizes, pooled.rows.folds))
        else:
            means.append(ridge_means(x, labels, pooled.rows.folds, task.likelihood))
    return pooled.by_site(np.column_stack(means))


def _case_base_means(x: Any, labels: Floats, sizes: Floats, folds: Ints) -> Floats:
    """Each row enters twice: as a control for its time at risk, and as a case if it is one."""
    twice = np.tile(np.arange(len(labels)), 2)
    weights = np.nan_to_num(np.r_[(1 - labels) * sizes, labels * sizes])
    classes = np.where(weights > 0, np.repeat([0.0, 1.0], len(labels)), np.nan)
    return ridge_means(x[twice], classes, folds[twice], BERNOULLI, weights)[: len(labels)]


def ridge_means(
    x: Any, labels: Floats, folds: Ints, likelihood: Likelihood, weights: Floats | None = None
) -> Floats:
    """Every row's fitted mean. The ridge weakens for as long as the folds' likelihood rises."""
    known = ~np.isnan(labels)
    if len(np.unique(labels[known])) < 2:
        return np.full(len(labels), labels[known].mean() if known.any() else 0.5)

    def linear(ridge: float, training: Any) -> Floats:
        rows = x[training], labels[training], None if weights is None else weights[training]
        if likelihood == GAUSSIAN:
            return np.asarray(Ridge(ridge).fit(*rows).predict(x))
        model = LogisticRegression(C=1 / ridge, tol=1e-3, solver="newton-cg").fit(*rows)
        return np.asarray(model.decision_function(x))

    splits = [(known & (folds != fold), known & (folds == fold)) for fold in np.unique(folds)]
    splits = [(rest, own) for rest, own in splits if len(np.unique(labels[rest])) > 1]
    sizes = np.ones(len(labels)) if weights is None else weights
    best, chosen = -np.inf, RIDGES[0]
    for ridge in RIDGES:
        held_out = [(own, linear(ridge, rest)[own]) for rest, own in splits]
        fit = sum(
            (sizes[own] * (labels[own] * eta - likelihood.cumulant(eta))).sum()
            for own, eta in held_out
        )
        if fit <= best:
            break
        best, chosen = fit, ridge
    return likelihood.mean(linear(chosen, known))
