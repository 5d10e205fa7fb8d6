"""The request of `low-rank-auc` for the moments of its columns, and what a run leaves."""

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.low_rank_auc.objective import ClassMoments
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.score_moments import MIN_DEVIATION, column_scales
from fedgrove_shared.study.dimensions import Dimensions

CLIP = 0.8
"""A person's term of the gaps is clipped to this many times a typical person's norm."""


class ColumnMoments(Request):
    kind = "class-moments"
    purpose = "Compare people with and without each outcome, to fit a score that ranks them."

    encoder: Encoder
    prevalence: Array

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.prevalence, (sizes.tasks,)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        width = self.encoder.width
        tasks = len(plan.study.tasks)
        deviations = column_scales(self.encoder) * [
            column.spread for column in self.encoder.columns
        ]
        squares = max(float(deviations @ deviations), MIN_DEVIATION**2)
        variance = self.prevalence @ (1 - self.prevalence)
        bound = CLIP * np.sqrt(squares * variance)
        products = "products of each pair of columns"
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
    """A person's term g of the gaps moves W by basis·(gains ⊙ basisᵀ·g)·mixing."""

    request: ColumnMoments
    bound: float | None
    """That term was clipped to this norm, if there was noise."""
    basis: Array
    gains: Array
    mixing: Array
    """This is tasks × tasks, and takes the ridge solution to the low-rank one."""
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
    """This is W, as columns × tasks."""
    task_factors: Array
    """This is N, as tasks × rank."""
    response: WeightInfluence | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        yield self.weights, (self.encoder.width, sizes.tasks)
        yield self.task_factors, (sizes.tasks, self.task_factors.shape[-1])
        if self.response:
            yield from self.response.shapes(sizes)


def class_products(x: Floats, labels: Floats, weights: Floats) -> Floats:
    """Return each class's lower triangle of Σ weight·(1, x)(1, x)ᵀ, as tasks × 2 × entries."""
    rows = np.insert(x, 0, 1.0, axis=1) * weights[:, None] ** 0.5
    lower = np.tri(rows.shape[1], dtype=bool)
    classes = (rows[column == label] for column in labels.T for label in (0, 1))
    triangles = [(members.T @ members)[lower] for members in classes]
    return np.array(triangles).reshape(labels.shape[1], 2, -1)


def class_moments(products: Floats, columns: int) -> ClassMoments:
    """Return the means and covariances from the totals of `class_products`, with no class empty."""
    row, column = np.tril_indices(columns + 1)
    square = np.empty((*products.shape[:2], columns + 1, columns + 1))
    square[..., row, column] = square[..., column, row] = products / products[..., :1]
    means = square[..., 0, 1:]
    covariances = square[..., 1:, 1:] - means[..., :, None] * means[..., None, :]
    return ClassMoments(means, covariances.sum(axis=1))


def alike_classes(covariance: Floats, gaps: Floats, prevalence: Floats) -> ClassMoments:
    """Return the moments of classes that share a covariance, and whose overall mean is 0.

    With a gap g, which is a row of `gaps`, their means are −p·g and (1 − p)·g. The covariance
    within each is the overall `covariance` less p(1 − p)·g·gᵀ, with no negative eigenvalue.
    """
    means = np.column_stack([-prevalence, 1 - prevalence])[..., None] * gaps[:, None]
    between = -means[:, 0, :, None] * means[:, 1, None]
    values, vectors = np.linalg.eigh(2 * (covariance - between))
    return ClassMoments(means, vectors * values.clip(0)[:, None] @ vectors.mT)
