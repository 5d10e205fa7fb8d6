"""From the sites' sums to the curvature, and to one reading of each level of nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.scaling import Columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.posterior import Curvature, Reading, Spectrum, matrix_power
from fedgrove_shared.privacy.statistic import Total

EXPECTED_CORRELATION = 0.2
MIN_EIGENVALUE = 0.1
"""Of the tasks' correlations, so that no contrast between tasks is taken to be free of error."""


def gram_of(total: Total, columns: Columns, description: Description) -> Floats:
    spreads, gram, noise = columns.spreads, total.value / description.rows, total.variance
    noise /= description.rows**2
    if np.isfinite(total.bound):  # clipping took some of every row's length
        stretch = np.clip(spreads @ spreads / max(np.trace(gram), 1e-9), 1, 1.3)
        gram, noise = gram * stretch, noise * stretch**2
    # The histograms told each column's spread already, but not how much of it is between sites.
    squares = spreads**2 + 1e-9
    variances = squares * (1 + shrunk(np.diag(gram) / squares - 1, 4 * noise / squares**2, 0.2))
    gram = _denoised(gram, noise, np.sqrt(np.maximum(variances, 0.01 * squares)))
    # A floor above a column's own variance would overstate the rows' length, and so the clipping.
    floor = min(np.sqrt(noise * len(gram)) / 4, 1) * np.median(squares)
    return matrix_power(gram, 1, floor + 1e-9)


def correlation_of(total: Total | None, information: Floats) -> Floats:
    """Between the tasks' labels. One task alone sends no total."""
    if total is None:
        return np.eye(1)
    left = np.clip(np.trace(total.value) / information.sum(), 0.6, 1)
    scale = np.sqrt(information * left)
    correlation = _denoised(total.value, total.variance, scale) / np.outer(scale, scale)
    return matrix_power(correlation, 1, MIN_EIGENVALUE)


def _denoised(products: Floats, noise: float, scales: Floats) -> Floats:
    """With this diagonal, and with correlations shrunk as far as their noise asks."""
    outer, upper = np.outer(scales, scales), np.triu_indices(len(scales), 1)
    correlation = np.zeros(outer.shape)
    found, errors = (products / outer)[upper], noise / outer[upper] ** 2
    # Most pairs are all but unrelated, and a few strongly so. Those that stand out are kept.
    clear = (1 - 9 * errors / (found**2 + 1e-300)).clip(0)
    correlation[upper] = clear * found + (1 - clear) * shrunk(found, errors, EXPECTED_CORRELATION)
    matrix: Floats = (np.eye(len(scales)) + (correlation + correlation.T).clip(-1, 1)) * outer
    return matrix


class Visit(NamedTuple):
    """One round's gradient of a level of nodes, and the weights at which it was taken."""

    at: Floats
    gradient: Floats
    noise: Floats

    def reading(self, gram: Floats) -> Reading:
        return Reading(self.gradient + gram @ self.at, self.noise)


def widened(visits: list[Visit], latest: Visit, gram: Floats) -> Iterator[Visit]:
    """With any columns that were added after them, read as `latest` reads them.

    All borrow the same reading, so its noise is multiplied as much as averaging will divide it.
    """
    for visit in visits:
        known = len(visit.noise)
        at, noise = np.zeros(latest.at.shape), np.zeros(gram.shape)
        at[..., :known, :] = visit.at
        gradient = latest.gradient + gram @ (latest.at - at)
        gradient[..., :known, :] = visit.gradient
        noise[:known, :known] = visit.noise
        noise[known:, known:] = (len(visits) + 2) * latest.noise[known:, known:]
        yield Visit(at, gradient, noise)


def combined(
    visits: list[Visit], curvature: Curvature, spectrum: Spectrum, gains: Floats
) -> tuple[Reading, Floats]:
    """One reading from several, and the weights at which it is as if taken.

    The gradient is linear, so a weighted mean of readings is a reading at the mean of their points.
    Its error is noise, which averaging lessens, and the curvature's error times the distance from
    that point to the solution. Each task's weights minimise the two together. Without noise that is
    Anderson acceleration (Walker and Ni, 2011), and under much noise it is a plain mean.
    """
    information, roots, count = (
        curvature.information,
        np.sqrt(spectrum.values)[:, None],
        len(visits),
    )
    points = np.array([visit.at for visit in visits])
    values = np.array([visit.reading(curvature.gram).value for visit in visits])
    noises = np.array([visit.noise for visit in visits])
    tasks, importance = len(information), np.sqrt(information)
    gains = gains.reshape(-1, *gains.shape[-2:])
    # Nodes × directions × tasks read × tasks moved, scaled to the change in the scores.
    moves = (
        (spectrum.projector * gains[..., None, :])
        @ spectrum.factors.T
        * importance
        * roots[..., None]
    )
    read = (spectrum.basis.T @ values).reshape(count, *moves.shape[:-1])
    at = (np.linalg.solve(spectrum.basis, points) * roots * importance).reshape(read.shape)
    gaps = read[..., None] * moves - at[..., None] * np.eye(tasks)
    gaps = np.moveaxis(gaps, 3, 0).reshape(tasks * count, -1)
    along = np.array([spectrum.along(noise) for noise in noises])
    scatter = (along @ (moves**2).sum(axis=(0, 3)) / curvature.response**2).T
    errors = constants.CURVATURE_ERROR**2 * gaps @ gaps.T + np.diag(scatter.ravel())
    errors += np.diag(1e-8 * errors.diagonal() + 1e-12)
    sums = np.eye(tasks).repeat(count, axis=0)
    free = np.linalg.solve(errors, sums)
    weights = (free @ np.linalg.solve(sums.T @ free, np.ones(tasks))).reshape(tasks, count)
    value, point = (np.einsum("tk,k...t->...t", weights, stack) for stack in (values, points))
    return Reading(
        value, np.tensordot(information @ weights**2 / information.sum(), noises, 1)
    ), point
