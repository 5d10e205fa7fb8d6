"""`low-rank-auc`: one linear score W = MNᵀ for all sites, with pairs taken across all sites.

One round brings the class moments, from which the coordinator chooses the penalties and solves.
A second measures the scores.
"""

import numpy as np

from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.low_rank import Penalty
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
from fedgrove_shared.methods.low_rank_auc.settings import Settings
from fedgrove_shared.methods.low_rank_auc.solvers import SOLVERS, ridge_weights
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.score_moments import column_scales, first_guess, measure_scores

ROUND_WEIGHTS = (12, 1)
THRESHOLD = 0.5
"""λ removes singular values of the gaps below this share of the largest that chance would give
(Negahban and Wainwright, 2011)."""


def fit(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    study, parts = federation.plan.study, allowance.parts(ROUND_WEIGHTS)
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
    totals, prevalence = federation.ask(request, parts[0]), description.prevalence[usable]
    information = description.known[usable] * prevalence * (1 - prevalence)
    gram, tasks, width = totals["gram"], len(prevalence), encoder.width
    variances, basis = np.linalg.eigh(gram.value)
    variances = variances.clip(np.sqrt(gram.variance * width) + 1e-6)[:, None] / description.rows

    # Along each axis, a gap is the variance times a log-odds weight, plus chance, plus noise.
    gaps = basis.T @ totals["gaps"].value[:, usable] / information
    chance, noise = variances / information, totals["gaps"].variance / information**2
    evidence = variances / (chance + noise)
    scale = likeliest_scale(evidence * variances, evidence * gaps, variances.sum() ** -0.5)
    trust = 1 - noise / ((scale * variances) ** 2 + chance + noise)
    if "classes" in totals:
        moments = class_moments(totals["classes"].value[usable], width)
    else:
        covariance = basis * variances.T @ basis.T
        moments = alike_classes(covariance, (basis @ (trust * gaps)).T, prevalence)
    errors = np.median((trust**2 * (chance + noise)).mean(axis=0))
    by_chance = errors**0.5 * (width**0.5 + tasks**0.5)
    penalty = Penalty(
        2 * THRESHOLD * by_chance / tasks if settings.low_rank is None else settings.low_rank,
        settings.ridge or 2 / (information.mean() * scale**2),
    )
    rank = min(settings.rank or tasks, tasks, width)
    solution = SOLVERS[settings.solver](moments, penalty, rank)

    weights, place = solution.factors.weights, np.eye(len(usable))[usable]
    model = LowRankModel(
        encoder=encoder,
        weights=column_scales(encoder)[:, None] * weights @ place,
        task_factors=place.T @ solution.factors.tasks,
        response=WeightInfluence(
            request=request,
            bound=totals["gaps"].bound if noise.any() else None,
            basis=basis,
            gains=trust / (information * (2 * variances + penalty.ridge)) @ place,
            mixing=place.T @ np.linalg.lstsq(ridge_weights(moments, penalty), weights)[0] @ place,
            mean_scores=moments.mean_scores(weights) @ place,
        ),
    )
    variance = (variances * (basis.T @ weights) ** 2).sum(axis=0) @ place
    measured = measure_scores(federation, description, model, variance, parts[1])
    return Fit(
        parameters=model,
        converged=solution.converged,
        **first_guess(description.prevalence, *measured, 0)._asdict(),
        progress=solution.objectives,
        progress_name="objective, as the solver's steps double",
        chosen={**penalty._asdict(), "rank": rank, "solver": settings.solver},
    )
