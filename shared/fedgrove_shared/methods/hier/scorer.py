"""A score with its own weights in each crossed subgroup, and its exact SHAP values."""

import itertools
import math

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.model.scorer import Attribution, Product, Scorer
from fedgrove_shared.model.terms import Condition, Terms
from fedgrove_shared.schema import Array
from fedgrove_shared.stages.subgroups.cells import Cells


class CellScorer(Scorer):
    """s = (1, x)·weights[cell]. No variable both chooses the cell and is in x."""

    cells: Cells
    encoder: Encoder
    weights: Array
    """Cells × (1 + columns) × tasks."""
    background: Array | None = None
    """Cells × (1 + columns): the mean of [in the cell]·(1, x)."""

    def scores_by(self, values: Floats, product: Product) -> Floats:
        cell, scores = self.cells.of(values), np.empty((len(values), self.weights.shape[-1]))
        x = self._terms(values)
        for own in np.unique(cell):
            scores[cell == own] = product(x[cell == own], self.weights[own])
        return scores

    def structure(self) -> Terms:
        """Everyone has the first cell's weights, and each other cell adds how it differs."""
        axes = (
            [Condition(own, inside=False), *(Condition((one,)) for one in own)]
            for own in self.cells.attributes
        )
        _, *cells = itertools.product(*axes)
        weights = self.weights.copy()
        weights[1:] -= self.weights[0]
        return Terms(self.encoder, [(), *cells], weights)

    def with_background(self, values: Floats) -> "CellScorer":
        sums = np.zeros(self.weights.shape[:2])
        np.add.at(sums, self.cells.of(values), self._terms(values))
        return self.model_copy(update={"background": sums / max(len(values), 1)})

    def shap_values(self, values: Floats) -> Attribution:
        """Each column's term is a small game between its variable and the attributes."""
        if self.background is None:
            raise ValueError("call with_background before shap_values")
        slopes, offsets = self._shapley_lines(self.background)
        owners = np.zeros((values.shape[1], 1 + self.encoder.width))
        owners[self.encoder.variables, np.arange(1, owners.shape[1])] = 1
        cell = self.cells.of(values)
        phi = np.zeros((*values.shape, self.weights.shape[-1]))
        for own in np.unique(cell):
            x = self._terms(values[cell == own])
            # Variables × columns × tasks, for the column's own variable and then each attribute.
            slope, offset = owners[..., None] * slopes[-1, own], owners @ offsets[-1, own]
            slope[self.cells.variables] = slopes[:-1, own]
            offset[self.cells.variables] = offsets[:-1, own].sum(axis=1)
            phi[cell == own] = np.tensordot(x, slope, (1, 1)) + offset
        return Attribution(phi, np.einsum("cj,cjt->t", self.background, self.weights))

    def _shapley_lines(self, background: Floats) -> tuple[Floats, Floats]:
        """In a column's game a player gets slope·x + offset. Each is players × `weights.shape`.

        The players are the attributes, then the column's variable.
        """
        grid, players = self.cells.shape, len(self.cells.shape) + 1
        weights = self.weights.reshape(*grid, *self.weights.shape[1:])
        means = background.reshape(*grid, -1, 1)
        slopes, offsets = np.zeros((2, players, *weights.shape))
        for present in itertools.product((False, True), repeat=players):
            own_axes = tuple(np.flatnonzero(present[:-1]))
            other_axes = tuple(axis for axis in range(len(grid)) if axis not in own_axes)
            drawn = (means[..., :1, :] if present[-1] else means).sum(own_axes, keepdims=True)
            worth = (weights * drawn).sum(other_axes, keepdims=True)
            for player, inside in enumerate(present):
                share = 1 / (players * math.comb(players - 1, sum(present) - inside))
                (slopes if present[-1] else offsets)[player] += worth * (
                    share if inside else -share
                )
        shape = (players, *self.weights.shape)
        return slopes.reshape(shape), offsets.reshape(shape)

    def _terms(self, values: Floats) -> Floats:
        return np.insert(self.encoder.encode(values), 0, 1.0, axis=1)
