"""Generalised linear models with a normal prior, on rows in one place, for all tasks at once.

For each task, the coefficients β maximise

    Σᵢ wᵢ·(yᵢ·ηᵢ − b(ηᵢ)) − ½ Σⱼ βⱼ² ÷ vⱼ,    ηᵢ = offsetᵢ + xᵢᵀβ,

where b is the likelihood's cumulant, wᵢ a label's weight and vⱼ a coefficient's prior variance.

A site's leaf, its calibration line and "each site alone" are all this, under different priors. The
columns should be nearly orthogonal: the prior's scale is chosen as if they were, and each Newton
step then takes few conjugate gradients. No matrix of columns × columns is ever formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, conjugate_gradients, newton
from fedgrove_shared.estimation.shrinkage import likeliest_scale

TOLERANCE = 0.1
"""This is in squared standard errors. The solver takes one more step, which leaves a hundredth."""
CACHED_ENTRIES = 2**18
"""Products with a larger design wait on memory, so it is held in single precision."""


class Prior(NamedTuple):
    """The coefficients are independent and normal, with variances v = `known` + τ²·`shape`.

    Both arrays are tasks × columns. The rows choose τ, about its `expected_scale`.
    """

    known: Floats
    shape: Floats
    expected_scale: float

    def variances(self, scale: float) -> Floats:
        return self.known + scale**2 * self.shape


class GlmFit(NamedTuple):
    weights: Floats
    """This is the posterior mode of β, as tasks × columns."""
    held_out: Floats
    """This is the linear predictor as rows × tasks, fitted without each row's fold."""
    scale: float
    """This is τ."""


@dataclass(frozen=True)
class Glm:
    """The data of one fit. `x` is rows × columns, and the other arrays are rows × tasks.

    `weights` holds each label's wᵢ. Where that is 0, the label may be any number.
    """

    x: Floats
    labels: Floats
    offset: Floats
    weights: Floats
    likelihood: Likelihood

    def fit(self, prior: Prior, folds: Ints | None = None) -> GlmFit:
        """Return the posterior mode, and with `folds` the cross-validated linear predictor.

        τ is chosen once, from all rows, and is not chosen again for each fold. It is the
        `likeliest_scale` under Laplace's approximation to the likelihood at a pilot fit.
        """
        zero = np.zeros((1, *prior.known.shape))
        if not len(self.x):
            return GlmFit(zero[0], self.offset, prior.expected_scale)
        # The first model has every row, and each of the others lacks a fold.
        names, places = np.unique([] if folds is None else folds, return_inverse=True)
        used = np.ones((len(self.x), 1 + len(names)))
        used[np.arange(len(places)), 1 + places] = 0
        rough = TOLERANCE * self.x.shape[1]
        pilot = self._modes(prior.variances(prior.expected_scale), zero, used[:, :1], rough)
        scale = self._scale(prior, pilot[0])
        start = pilot.repeat(used.shape[1], axis=0)
        weights = self._modes(prior.variances(scale), start, used, TOLERANCE)
        held_out = self._scores(weights)[np.arange(len(used)), used.argmin(axis=1)]
        return GlmFit(weights[0], self.offset + held_out, scale)

    def _modes(self, variances: Floats, start: Floats, used: Floats, tolerance: float) -> Floats:
        """Return models × tasks × columns, given rows × models of which rows each model uses.

        The unknowns are the coefficients over their prior deviations, so a deviation may be 0.
        """
        deviations = np.sqrt(variances)
        weights = _rows_adjacent(used[..., None] * self.weights[:, None])
        labels = _rows_adjacent(self.labels[:, None])
        offset = _rows_adjacent(self.offset[:, None])
        likelihood = self.likelihood

        def expand(point: Floats) -> Expansion:
            linear = offset + self._scores(deviations * point)
            mean = likelihood.mean(linear)
            log_likelihoods = labels * linear - likelihood.cumulant(linear)
            return Expansion(
                (weights * log_likelihoods).sum(axis=0) - (point**2).sum(axis=-1) / 2,
                deviations * _sums(weights * (labels - mean), self._x) - point,
                np.moveaxis(weights * likelihood.variance(mean), 0, -1),
            )

        def solve(information: Floats, gradient: Floats) -> Floats:
            by_row = np.moveaxis(information, -1, 0)

            def times(step: Floats) -> Floats:
                return step + deviations * _sums(by_row * self._scores(deviations * step), self._x)

            diagonal = 1 + variances * _sums(by_row.mean(axis=1), self._squares)
            return conjugate_gradients(times, gradient, diagonal)

        start = np.divide(start, deviations, out=np.zeros(start.shape), where=deviations > 0)
        what = "A model on one site's rows"
        return deviations * newton(expand, start, what=what, tolerance=tolerance, solve=solve).point

    def _scale(self, prior: Prior, pilot: Floats) -> float:
        """Return τ. Each coefficient has the others held at `pilot`, and `known` integrated out."""
        mean = self.likelihood.mean(self.offset + self._scores(pilot))
        information = _sums(self.weights * self.likelihood.variance(mean), self._squares)
        score = _sums(self.weights * (self.labels - mean), self._x) + information * pilot
        shrinkage = 1 / (1 + information * prior.known)
        # Tasks share their rows. Each would have the weight 1 if they were independent, and
        # 1 ÷ tasks if they were copies. The geometric mean of those is a compromise.
        return likeliest_scale(
            information * shrinkage * prior.shape,
            score * shrinkage * np.sqrt(prior.shape),
            prior.expected_scale,
            len(pilot) ** -0.5,
        )

    def _scores(self, weights: Floats) -> Floats:
        flat: Floats = weights.reshape(-1, weights.shape[-1]).astype(self._x.dtype) @ self._x.T
        return flat.T.reshape(len(self.x), *weights.shape[:-1])

    @cached_property
    def _x(self) -> Floats:
        return self.x.astype(np.float32) if self.x.size > CACHED_ENTRIES else self.x

    @cached_property
    def _squares(self) -> Floats:
        return self._x**2


def _rows_adjacent(array: Floats) -> Floats:
    """Return rows × … as `Glm._scores` lays it out, so that NumPy's inner loops are long."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 0, -1)), -1, 0)


def _sums(by_row: Floats, x: Floats) -> Floats:
    """Return Σᵢ by_rowᵢ·xᵢ as … × columns, from rows × … and rows × columns."""
    sums: Floats = by_row.reshape(len(x), -1).T.astype(x.dtype, copy=False) @ x
    return sums.reshape(*by_row.shape[1:], -1)


def principal_axes(x: Floats) -> Floats:
    """Return columns × axes: a rotation that makes the columns orthogonal.

    With fewer rows than columns, only as many axes are needed as the rows span.
    """
    if len(x) >= x.shape[1]:
        return np.asarray(np.linalg.eigh(x.T @ x).eigenvectors)
    values, vectors = np.linalg.eigh(x @ x.T)
    kept = values > 1e-10 * values.max(initial=0)
    axes: Floats = x.T @ vectors[:, kept] / np.sqrt(values[kept])
    return axes
