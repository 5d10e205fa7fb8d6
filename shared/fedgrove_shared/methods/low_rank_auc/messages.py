"""The request of `low-rank-auc` for the moments of its columns, and what a run leaves."""

import numpy as np

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.score_moments.score_scale import MIN_SPREAD, column_scales
from fedgrove_shared.study.dimensions import Dimensions

CLIP = 0.8
"""The bound on the gaps, over a typical person's term."""


class ColumnMoments(Request):
    kind = "class-moments"
    purpose = "Compare people with and without each outcome, to fit a score that ranks them."

    encoder: Encoder
    prevalence: Array

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        width, tasks = self.encoder.width, len(plan.study.tasks)
        spreads = column_scales(self.encoder) * [column.spread for column in self.encoder.columns]
        squares = max(float(spreads @ spreads), MIN_SPREAD**2)
        variance = self.prevalence @ (1 - self.prevalence)
        bound, products = CLIP * np.sqrt(squares * variance), "products of each pair of columns"
        statistics = {
            "gaps": Statistic("each column, weighted by each outcome", (width, tasks), bound),
            "gram": Statistic(
                products, (width, width), 1.2 * squares, 0.2, symmetric=True, among="everyone"
            ),
        }
        if plan.epsilon is None:  # noise would swamp them
            what = f"{products}, among those with and without each outcome"
            statistics["classes"] = Statistic(what, (tasks, 2, (width + 1) * (width + 2) // 2))
        return statistics


class Response(Schema):
    """How W moves with a person's term g of the gaps: by basis·(gains ⊙ basisᵀ·g)·mixing."""

    request: ColumnMoments
    bound: float | None
    """To which that term was clipped, if it was."""
    basis: Array
    gains: Array
    mixing: Array
    """Tasks × tasks: what the low-rank penalty did to the ridge solution."""
    mean_scores: Array

    def shapes(self, sizes: Dimensions) -> Shapes:
        columns = self.request.encoder.width
        yield from self.request.shapes(sizes)
        yield self.basis, (columns, columns)
        yield self.gains, (columns, sizes.tasks)
        yield self.mixing, (sizes.tasks, sizes.tasks)
        yield self.mean_scores, (2, sizes.tasks)


class LowRankModel(Shaped):
    encoder: Encoder
    weights: Array
    """Columns × tasks."""
    task_factors: Array
    """N: tasks × rank."""
    response: Response | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (self.encoder.width, sizes.tasks)
        yield self.task_factors, (sizes.tasks, self.task_factors.shape[-1])
        if self.response:
            yield from self.response.shapes(sizes)
