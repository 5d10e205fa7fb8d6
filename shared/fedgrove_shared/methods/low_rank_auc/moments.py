"""From sums that sites can add up to the class moments of all their rows."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.low_rank import ClassMoments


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
