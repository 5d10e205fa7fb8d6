"""The linear baselines of the population-aware hierarchy's paper. Each fits each task alone."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.likelihoods import Bernoulli, Likelihood, Poisson
from fedgrove_shared.features.description import declared_subgroups
from fedgrove_shared.features.encoder import membership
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
    copies = [
        np.insert(x[site == position], 0, SITE_INDICATOR, axis=1) for position in np.unique(site)
    ]
    return sparse.hstack([sparse.csr_array(x), sparse.block_diag(copies)], format="csr")


def _each_task(study: Study, pooled: Pool, x: Any) -> dict[str, Floats]:
    means = [
        ridge_means(x, labels, pooled.rows.folds, task.likelihood, sizes)
        for task, labels, sizes in zip(study.tasks, pooled.labels.T, pooled.sizes.T, strict=True)
    ]
    return pooled.by_site(np.column_stack(means))


def ridge_means(
    x: Any, labels: Floats, folds: Ints, likelihood: Likelihood, sizes: Floats | None = None
) -> Floats:
    """Return every row's fitted mean. The ridge weakens while the folds' likelihood rises."""
    weights = np.ones(len(labels)) if sizes is None else sizes
    known = ~np.isnan(labels) & (weights > 0)
    if len(np.unique(labels[known])) < 2:
        return np.full(len(labels), labels[known].mean() if known.any() else 0.5)

    def linear(ridge: float, training: Flags) -> Floats:
        rows = x[training], labels[training], weights[training]
        intercept, slopes = _ridge_fit(likelihood, ridge, *rows)
        return np.asarray(intercept + x @ slopes)

    splits = [(known & (folds != fold), known & (folds == fold)) for fold in np.unique(folds)]
    splits = [(rest, fold) for rest, fold in splits if len(np.unique(labels[rest])) > 1]
    best = -np.inf
    chosen = RIDGES[0]
    for ridge in RIDGES:
        held_out = [(fold, linear(ridge, rest)[fold]) for rest, fold in splits]
        fit = sum(
            weights[fold] @ (labels[fold] * eta - likelihood.cumulant(eta))
            for fold, eta in held_out
        )
        if fit <= best:
            break
        best = fit
        chosen = ridge
    return likelihood.mean(linear(chosen, known))


@singledispatch
def _ridge_fit(
    likelihood: Likelihood, ridge: float, x: Any, labels: Floats, sizes: Floats
) -> tuple[float, Floats]:
    """Return the intercept and the slopes from scikit-learn's estimator for the likelihood."""
    model = Ridge(ridge).fit(x, labels, sizes)
    return model.intercept_, model.coef_


@_ridge_fit.register
def _logistic_fit(
    likelihood: Bernoulli, ridge: float, x: Any, labels: Floats, sizes: Floats
) -> tuple[float, Floats]:
    """A row whose label is a share enters twice: once as a no, and once as a yes."""
    by_class = np.array([1 - labels, labels]) * sizes
    classes, rows = np.nonzero(by_class)
    model = LogisticRegression(C=1 / ridge, tol=1e-3, solver="newton-cg")
    model.fit(x[rows], classes, by_class[classes, rows])
    offset = float(likelihood.link(np.array(0.5)))  # a link may put even odds away from 0
    return model.intercept_[0] + offset, model.coef_[0]


@_ridge_fit.register
def _poisson_fit(
    likelihood: Poisson, ridge: float, x: Any, labels: Floats, sizes: Floats
) -> tuple[float, Floats]:
    """Rates are taken as multiples of their mean, so that the exposure's unit cannot matter."""
    mean = np.average(labels, weights=sizes)
    expected = sizes * mean
    model = PoissonRegressor(alpha=ridge / expected.sum(), max_iter=1000)
    model.fit(x, labels / mean, expected)
    return model.intercept_ + np.log(mean), model.coef_
