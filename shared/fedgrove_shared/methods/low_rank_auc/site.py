"""The site's side of `low-rank-auc`."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.auc_loss import Auxiliaries, minimax_residuals
from fedgrove_shared.methods.low_rank_auc.messages import (
    ColumnMoments,
    LowRankModel,
    class_products,
)
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Outer, Unbounded, clip_factors
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.score_moments import column_scales, moment_handlers, self_influence
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers


def column_moments(request: ColumnMoments, data: SiteData) -> Contributions:
    everyone = data.everyone
    rows = data.labelled
    gaps = _gaps(request, data)
    yield "gaps", gaps
    x = request.encoder.encode(everyone.values) * column_scales(request.encoder)
    x *= everyone.weights[:, None] ** 0.5
    yield "gram", Outer(everyone.people, x, x)
    if not data.study.privacy.noise:
        yield "classes", Unbounded(class_products(gaps.left, rows.labels, rows.weights))


def _gaps(request: ColumnMoments, data: SiteData) -> Outer:
    """Return Σ x·(y − p)ᵀ, which is each task's gap between the classes times n·p(1 − p)."""
    rows = data.labelled
    x = data.design(request.encoder) * column_scales(request.encoder)
    errors = np.nan_to_num(rows.labels - request.prevalence)
    return Outer(rows.people, x, errors * rows.weights[:, None])


def public(model: LowRankModel, environment: int | None) -> PairwiseScorer:
    return PairwiseScorer.linear(model.encoder, np.zeros(model.weights.shape[1]), model.weights)


def held_out(model: LowRankModel, data: SiteData) -> Floats:
    """Return the scores, less their first-order response to each person's own terms.

    With noise, the Hessian comes from all rows, so a label acts only through the person's clipped
    term of the gaps. With exact sums it acts through the whole gradient of the minimax loss, which
    is divided by 1 − leverage as in a one-step deletion (Pregibon, 1981).
    """
    response = model.response
    if response is None:
        raise ValueError("this model was not fitted by a run")
    rows = data.labelled
    scores = rowwise(data.design(model.encoder), model.weights)
    gaps = _gaps(response.request, data)
    rotated = rowwise(gaps.left, response.basis)
    if response.bound:
        residuals = gaps.right * clip_factors(gaps.person_norms(), response.bound)[:, None]
        residuals *= 1 - np.diff(response.mean_scores, axis=0)
    else:
        saddle = Auxiliaries.at_saddle(response.mean_scores)
        prevalence = response.request.prevalence
        residuals = 2 * minimax_residuals(scores, rows.labels, prevalence, saddle, np.ones(1))
        leverage = rowwise(rotated**2, response.gains) * np.abs(gaps.right)
        leverage *= np.diag(response.mixing)
        residuals = np.nan_to_num(residuals) * rows.weights[:, None] / (1 - leverage.clip(0, 0.5))
    influence = self_influence(rows.people, rotated, rotated, residuals, response.gains)
    return scores - rowwise(influence, response.mixing)


HANDLERS: Handlers = {ColumnMoments: column_moments, **moment_handlers(LowRankModel, held_out)}
SITE = SitePart(
    LowRankModel,
    PairwiseScorer,
    HANDLERS,
    public,
    held_out,
    exact_sums_over_people=True,
)
