"""`low-rank-auc`: one linear score W = MNᵀ for all sites, with pairs taken across all sites.

One round brings the class moments, from which the coordinator chooses the penalties and solves.
A second measures the scores.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.disclosure.products import with_coarse_gram
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.shrinkage import likeliest_scale
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.low_rank_auc.messages import (
    ColumnMoments,
    LowRankModel,
    WeightInfluence,
    alike_classes,
    class_moments,
)
from fedgrove_shared.methods.low_rank_auc.objective import Penalty
from fedgrove_shared.methods.low_rank_auc.settings import Settings
from fedgrove_shared.methods.low_rank_auc.solvers import SOLVERS, ridge_weights
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.score_moments import column_scales, first_guess, measure_scores

ROUND_WEIGHTS = (12, 1)
THRESHOLD = 0.5
"""λ removes singular values of the gaps below this share of the largest that chance would give
(Negahban and Wainwright, 2011)."""


class _Gaps(NamedTuple):
    """These are the gaps between the classes' means, along the columns' principal axes."""

    basis: Floats
    """This is columns × axes."""
    eigenvalues: Floats
    """This is the columns' variance along each axis, as axes × 1."""
    shrunk: Floats
    """These are the gaps after shrinkage. This and the next two are axes × tasks."""
    shrinkage: Floats
    error_variances: Floats
    """These are the variances of the errors in the shrunk gaps, from sampling and from noise."""
    prior_deviation: float
    """This is τ, the standard deviation of a weight in log-odds."""


def fit(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    study = federation.plan.study
    fitting_part, measuring_part = allowance.parts(ROUND_WEIGHTS)
    encoder = Encoder(columns=design_encoder(study, description).columns)
    # A task without both classes has no pairs, and its score stays at 0.
    usable = np.array([task.name not in description.unfitted(study) for task in study.tasks])
    usable &= np.min(description.classes, axis=1) > 0
    if not (usable.any() and encoder.width):
        raise UserError(
            "low-rank-auc has too little to learn from: it needs a variable that varies, and an "
            "outcome that some records have and others lack. Label more records."
        )
    request = ColumnMoments(encoder=encoder, prevalence=description.prevalence)
    totals = federation.ask(request, fitting_part)
    totals = with_coarse_gram(totals, description, encoder, column_scales(encoder))
    prevalence = description.prevalence[usable]
    information = description.known[usable] * prevalence * (1 - prevalence)
    gaps = _estimated_gaps(totals, usable, information, description.rows)
    if "classes" in totals:
        moments = class_moments(totals["classes"].value[usable], encoder.width)
    else:
        covariance = gaps.basis * gaps.eigenvalues.T @ gaps.basis.T
        moments = alike_classes(covariance, (gaps.basis @ gaps.shrunk).T, prevalence)

    penalty = _penalty(settings, gaps, information)
    tasks = len(prevalence)
    rank = min(settings.rank or tasks, tasks, encoder.width)
    solution = SOLVERS[settings.solver](moments, penalty, rank)
    weights = solution.factors.weights
    to_all_tasks = np.eye(len(usable))[usable]
    gains = gaps.shrinkage / (information * (2 * gaps.eigenvalues + penalty.ridge))
    mixing = np.linalg.lstsq(ridge_weights(moments, penalty), weights)[0]
    model = LowRankModel(
        encoder=encoder,
        weights=column_scales(encoder)[:, None] * weights @ to_all_tasks,
        task_factors=to_all_tasks.T @ solution.factors.tasks,
        response=WeightInfluence(
            request=request,
            bound=totals["gaps"].bound if totals["gaps"].variance else None,
            basis=gaps.basis,
            gains=gains @ to_all_tasks,
            mixing=to_all_tasks.T @ mixing @ to_all_tasks,
            mean_scores=moments.mean_scores(weights) @ to_all_tasks,
        ),
    )
    variance = (gaps.eigenvalues * (gaps.basis.T @ weights) ** 2).sum(axis=0) @ to_all_tasks
    measured = measure_scores(federation, description, model, variance, measuring_part)
    return Fit(
        parameters=model,
        converged=solution.converged,
        **first_guess(description.prevalence, *measured, 0)._asdict(),
        progress=solution.objectives,
        progress_name="objective, as the solver's steps double",
        chosen={**penalty._asdict(), "rank": rank, "solver": settings.solver},
    )


def _estimated_gaps(totals: Totals, usable: Flags, information: Floats, rows: float) -> _Gaps:
    """Return the gaps with their noise shrunk away, for tasks whose `information` is n·p(1 − p).

    Along an axis with variance e, a gap is e·w plus a sampling error of variance e ÷ information,
    plus noise. The weights w are N(0, τ²), with τ by empirical Bayes. Only the noise is shrunk
    away, since the penalties deal with the sampling error.
    """
    gram = totals["gram"]
    eigenvalues, basis = np.linalg.eigh(gram.value)
    eigenvalue_noise = np.sqrt(gram.variance * len(basis))
    eigenvalues = eigenvalues.clip(eigenvalue_noise + 1e-6)[:, None] / rows
    gaps = basis.T @ totals["gaps"].value[:, usable] / information
    noise = totals["gaps"].variance / information**2
    variances = eigenvalues / information + noise
    prior_deviation = likeliest_scale(
        eigenvalues**2 / variances, eigenvalues * gaps / variances, eigenvalues.sum() ** -0.5
    )
    shrinkage = 1 - noise / ((prior_deviation * eigenvalues) ** 2 + variances)
    error_variances = shrinkage**2 * variances
    return _Gaps(basis, eigenvalues, shrinkage * gaps, shrinkage, error_variances, prior_deviation)


def _penalty(settings: Settings, gaps: _Gaps, information: Floats) -> Penalty:
    """Return the study's penalties, or for one that it leaves out, the run's own choice.

    A d × T matrix of errors with variance σ² has a largest singular value of about σ·(√d + √T). The
    ridge is the one that the prior on the weights implies.
    """
    columns, tasks = gaps.shrunk.shape
    low_rank = settings.low_rank
    if low_rank is None:
        error_deviation = np.median(gaps.error_variances.mean(axis=0)) ** 0.5
        largest_by_chance = error_deviation * (columns**0.5 + tasks**0.5)
        low_rank = 2 * THRESHOLD * largest_by_chance / tasks
    ridge = settings.ridge or 2 / (information.mean() * gaps.prior_deviation**2)
    return Penalty(low_rank, ridge)
