"""A score with its own weights in each crossed subgroup, and the shared score in that form."""

import itertools
import math

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.hier.messages import HierModel
from fedgrove_shared.model.scorer import Attribution, TermScorer
from fedgrove_shared.model.terms import Condition, TermTable
from fedgrove_shared.privacy.contribution import Outer, clip_factors
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.schema import Array
from fedgrove_shared.stages.score_moments import self_influence
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.stages.subgroups.licence import borrowed_labels, expected_prevalence


class CellScorer(TermScorer):
    """The score is s = (1, x)·weights[cell]. No variable both chooses the cell and is in x."""

    cells: CellGrid
    encoder: Encoder
    weights: Array
    """This is cells × (1 + columns) × tasks."""
    background: Array | None = None
    """This is the background's mean of [in the cell]·(1, x), as cells × (1 + columns)."""

    def structure(self) -> TermTable:
        """Everyone has the first cell's weights, and each other cell adds how it differs."""
        axes = (
            [Condition(subgroups, inside=False), *(Condition((group,)) for group in subgroups)]
            for subgroups in self.cells.attributes
        )
        _, *other_cells = itertools.product(*axes)
        weights = self.weights.copy()
        weights[1:] -= self.weights[0]
        return TermTable(self.encoder, [(), *other_cells], weights[:, 0], weights[:, 1:])

    def with_background(self, values: Floats) -> "CellScorer":
        sums = np.zeros(self.weights.shape[:2])
        np.add.at(sums, self.cells.of(values), self._design(values))
        return self.model_copy(update={"background": sums / max(len(values), 1)})

    def shap_values(self, values: Floats) -> Attribution:
        """Return the sum over columns of a small game between its variable and the attributes."""
        if self.background is None:
            raise ValueError("call with_background before shap_values")
        slopes, offsets = self._shapley_lines(self.background)
        variable_of_column = np.zeros((values.shape[1], 1 + self.encoder.width))
        variable_of_column[self.encoder.variables, np.arange(1, 1 + self.encoder.width)] = 1
        cell_of_row = self.cells.of(values)
        phi = np.zeros((*values.shape, self.weights.shape[-1]))
        for cell in np.unique(cell_of_row):
            rows = cell_of_row == cell
            # The slope is variables × columns × tasks. The last player is the column's variable.
            slope = variable_of_column[..., None] * slopes[-1, cell]
            offset = variable_of_column @ offsets[-1, cell]
            slope[self.cells.variables] = slopes[:-1, cell]
            offset[self.cells.variables] = offsets[:-1, cell].sum(axis=1)
            phi[rows] = np.tensordot(self._design(values[rows]), slope, (1, 1)) + offset
        return Attribution(phi, np.einsum("cj,cjt->t", self.background, self.weights))

    def _shapley_lines(self, background: Floats) -> tuple[Floats, Floats]:
        """Return the slope and offset with which each player's Shapley value is slope·x + offset.

        The n players of a column's game are the attributes and then the column's variable, and
        both results are players × `weights.shape`. Each coalition's value is added to its members
        and taken from the other players, with the weight 1 ÷ (n·C(n − 1, k)), where k is the
        number of its members besides that player (Shapley, 1953).
        """
        grid = self.cells.shape
        players = len(grid) + 1
        weights = self.weights.reshape(*grid, *self.weights.shape[1:])
        means = background.reshape(*grid, -1, 1)
        slopes = np.zeros((players, *weights.shape))
        offsets = np.zeros((players, *weights.shape))
        for present in itertools.product((False, True), repeat=players):
            *attributes_present, variable_present = present
            fixed_axes = tuple(np.flatnonzero(attributes_present))
            drawn_axes = tuple(axis for axis in range(len(grid)) if axis not in fixed_axes)
            # With the variable present, x is the person's own, and multiplies the cells' shares.
            drawn = means[..., :1, :] if variable_present else means
            value = (weights * drawn.sum(fixed_axes, keepdims=True)).sum(drawn_axes, keepdims=True)
            lines = slopes if variable_present else offsets
            size = present.count(True)
            for player, is_member in enumerate(present):
                if is_member:
                    lines[player] += value / (players * math.comb(players - 1, size - 1))
                else:
                    lines[player] -= value / (players * math.comb(players - 1, size))
        shape = (players, *self.weights.shape)
        return slopes.reshape(shape), offsets.reshape(shape)

    def _design(self, values: Floats) -> Floats:
        """Return (1, x) for each row."""
        return np.insert(self.encoder.encode(values), 0, 1.0, axis=1)


def public(model: HierModel, environment: int | None) -> CellScorer:
    """Return the score of a site with no labels: the subgroup's prevalence plus γ·θ·x."""
    cells = model.subgroups.cells
    node = -1 if environment is None else environment
    slopes = model.gamma[node] * model.hierarchy.environments[node].T
    levels = expected_prevalence(model.subgroups.everywhere, model.prevalence).T
    weights = np.concatenate([levels[:, None], np.tile(slopes, (cells.count, 1, 1))], axis=1)
    return CellScorer(cells=cells, encoder=model.hierarchy.indicators, weights=weights)


def held_out_weighted_sum(model: HierModel, data: SiteData) -> Floats:
    """Return γ·θ·x, less its first-order response to each person's own clipped term."""
    response = model.response
    if response is None:
        raise ValueError("this model was not fitted by a run")
    rows = data.labelled
    node = -1 if data.environment is None else data.environment
    x = data.design(model.hierarchy.indicators)
    indicators = response.tally.centred(rows.values)
    residuals = np.nan_to_num(rows.labels - model.hierarchy.prevalence[node])
    residuals *= rows.weights[:, None]
    norms = Outer(rows.people, indicators, residuals).person_norms()
    residuals *= clip_factors(norms, response.bound or np.inf)[:, None]
    influence = self_influence(rows.people, x, indicators, residuals, response.gains[node].T)
    fitted = rowwise(x, model.hierarchy.environments[node].T)
    scores: Floats = model.gamma[node] * (fitted - influence)
    return scores


def held_out(model: HierModel, data: SiteData) -> Floats:
    """Return the shared score, with each person also left out of their subgroup's prevalence.

    Leaving one label y out of a mean m of n labels lowers it by (y − m) ÷ (n − 1).
    """
    rows = data.labelled
    everywhere = model.subgroups.everywhere
    cells = model.subgroups.cells
    in_cell = np.eye(cells.count)[cells.of(rows.values)]
    levels = rowwise(in_cell, expected_prevalence(everywhere, model.prevalence).T)
    residuals = np.nan_to_num(rows.labels - levels) * rows.weights[:, None]
    gains = 1 / (everywhere.labelled + borrowed_labels(everywhere) - 1)
    # The person's part in everyone's level is left in, since it ranks no one above another.
    gains *= 1 - everywhere.labelled / everywhere.labelled.sum(axis=1, keepdims=True).clip(1)
    influence = self_influence(rows.people, in_cell, in_cell, residuals, gains.T)
    scores: Floats = levels - influence + held_out_weighted_sum(model, data)
    return scores
