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
    everyone, rows, gaps = data.everyone, data.labelled, _gaps(request, data)
    yield "gaps", gaps
    x = request.encoder.encode(everyone.values) * column_scales(request.encoder)
    x *= everyone.weights[:, None] ** 0.5
    yield "gram", Outer(everyone.people, x, x)
    if not data.study.privacy.noise:
        yield "classes", Unbounded(class_products(gaps.left, rows.labels, rows.weights))


def _gaps(request: ColumnMoments, data: SiteData) -> Outer:
    rows, x = data.labelled, data.design(request.encoder) * column_scales(request.encoder)
    errors = np.nan_to_num(rows.labels - request.prevalence)
    return Outer(rows.people, x, errors * rows.weights[:, None])


def public(model: LowRankModel, environment: int | None) -> PairwiseScorer:
    return PairwiseScorer.linear(model.encoder, np.zeros(model.weights.shape[1]), model.weights)


def held_out(model: LowRankModel, data: SiteData) -> Floats:
    """The scores, less their first-order response to each person's own terms."""
    response, rows = model.response, data.labelled
    if response is None:
        raise ValueError("this model was not fitted by a run")
    scores, gaps = rowwise(data.design(model.encoder), model.weights), _gaps(response.request, data)
    prevalence, turned = response.request.prevalence, rowwise(gaps.left, response.basis)
    if response.bound:  # The curvature came from all rows, so only the gaps' term matters.
        own = gaps.right * clip_factors(gaps.person_norms(), response.bound)[:, None]
        own *= 1 - np.diff(response.mean_scores, axis=0)
    else:
        saddle = Auxiliaries.at_saddle(response.mean_scores)
        own = 2 * minimax_residuals(scores, rows.labels, prevalence, saddle, np.ones(1))
        leverage = (
            rowwise(turned**2, response.gains) * np.abs(gaps.right) * np.diag(response.mixing)
        )
        own = np.nan_to_num(own) * rows.weights[:, None] / (1 - leverage.clip(0, 0.5))
    return scores - rowwise(
        self_influence(rows.people, turned, turned, own, response.gains), response.mixing
    )


HANDLERS: Handlers = {ColumnMoments: column_moments, **moment_handlers(LowRankModel, held_out)}
SITE = SitePart(
    LowRankModel,
    PairwiseScorer,
    HANDLERS,
    public,
    held_out,
    exact_sums_over_people=True,
)
