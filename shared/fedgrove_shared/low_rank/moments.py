"""From sums of products, which sites can add up, to the class moments of all their rows."""

import numpy as np

from fedgrove_shared.low_rank.objective import ClassMoments
from fedgrove_shared.records import Floats

LIKENESS = np.geomspace(1e-4, 1.0, 9)
"""Candidate variances of a task's covariances about those of all rows, on a correlation's scale."""


def class_products(x: Floats, labels: Floats) -> Floats:
    """Tasks × 2 × entries: over each class, the lower triangle of Σ (1, x)(1, x)ᵀ."""
    rows = np.insert(x, 0, 1.0, axis=1)
    lower = np.tri(rows.shape[1], dtype=bool)
    classes = (rows[column == label] for column in labels.T for label in (0, 1))
    return np.array([(own.T @ own)[lower] for own in classes]).reshape(labels.shape[1], 2, -1)


def product_count(columns: int) -> int:
    return (columns + 1) * (columns + 2) // 2


def class_moments(products: Floats, columns: int, noise: float = 0.0) -> ClassMoments:
    """`noise` is the variance in each entry of `products`. No class may be empty."""
    row, column = np.tril_indices(columns + 1)
    square = np.empty((*products.shape[:2], columns + 1, columns + 1))
    square[..., row, column] = square[..., column, row] = products
    counts = square[..., 0, 0]
    means, covariances = _centred(square)
    scatter = covariances.sum(axis=1)
    if noise:
        overall = _centred(square.sum(axis=(0, 1)))[1]
        doubts = noise * (counts**-2.0).sum(axis=1)
        gaps = means[:, 1] - means[:, 0]
        between = counts.prod(axis=1) / counts.sum(axis=1) ** 2
        expected = 2 * (overall - between[:, None, None] * gaps[:, :, None] * gaps[:, None])
        scatter = expected + _believable(scatter - expected, overall, doubts)
        values, vectors = np.linalg.eigh(scatter)
        scatter = vectors * values.clip(0)[:, None] @ vectors.mT
    return ClassMoments(means, scatter)


def _centred(square: Floats) -> tuple[Floats, Floats]:
    raw = square / square[..., :1, :1]
    means = raw[..., 0, 1:]
    return means, raw[..., 1:, 1:] - means[..., :, None] * means[..., None, :]


def _believable(surprises: Floats, overall: Floats, doubts: Floats) -> Floats:
    """The posterior mean of each task's departure from the covariance of all rows.

    In a class of a hundred records the noise outweighs the covariances. Along the principal axes
    of all rows, a true departure is taken to scale with those axes' variances, and its size is
    chosen by marginal likelihood.
    """
    values, axes = np.linalg.eigh(2 * overall)
    signals = LIKENESS[:, None, None] * np.outer(values.clip(0), values.clip(0))
    believed = []
    for surprise, doubt in zip(axes.T @ surprises @ axes, doubts, strict=True):
        totals = signals + doubt
        best = (surprise**2 / totals + np.log(totals)).sum(axis=(1, 2)).argmin()
        believed.append(surprise * signals[best] / totals[best])
    departures: Floats = axes @ np.array(believed) @ axes.T
    return departures
