"""The request of `low-rank-auc` for the moments of its columns, and what a run leaves."""

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.low_rank import ClassMoments
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.score_moments import MIN_SPREAD, column_scales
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


class WeightInfluence(Schema):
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
    response: WeightInfluence | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (self.encoder.width, sizes.tasks)
        yield self.task_factors, (sizes.tasks, self.task_factors.shape[-1])
        if self.response:
            yield from self.response.shapes(sizes)


def class_products(x: Floats, labels: Floats, weights: Floats) -> Floats:
    """Tasks × 2 × entries: over each class, the lower triangle of Σ weight·(1, x)(1, x)ᵀ."""
    rows = np.insert(x, 0, 1.0, axis=1) * weights[:, None] ** 0.5
    lower = np.tri(rows.shape[1], dtype=bool)
    classes = (rows[column == label] for column in labels.T for label in (0, 1))
    return np.array([(own.T @ own)[lower] for own in classes]).reshape(labels.shape[1], 2, -1)


def class_moments(products: Floats, columns: int) -> ClassMoments:
    """No class may be empty."""
    row, column = np.tril_indices(columns + 1)
    square = np.empty((*products.shape[:2], columns + 1, columns + 1))
    square[..., row, column] = square[..., column, row] = products / products[..., :1]
    means = square[..., 0, 1:]
    covariances = square[..., 1:, 1:] - means[..., :, None] * means[..., None, :]
    return ClassMoments(means, covariances.sum(axis=1))


def alike_classes(covariance: Floats, gaps: Floats, prevalence: Floats) -> ClassMoments:
    """From tasks × columns of gaps, if the classes share a covariance and the mean row is zero."""
    means = np.column_stack([-prevalence, 1 - prevalence])[..., None] * gaps[:, None]
    between = -means[:, 0, :, None] * means[:, 1, None]
    values, vectors = np.linalg.eigh(2 * (covariance - between))
    return ClassMoments(means, vectors * values.clip(0)[:, None] @ vectors.mT)
