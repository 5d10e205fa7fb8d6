"""Made-up people whose columns have the moments that the run has released.

They hold no one's record. The coordinator uses them to work out what the model implies: how the
information changes with β, what weights the bounds will give, and so which bounds to choose.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import matrix_power
from fedgrove_shared.features.description import Description, Distribution
from fedgrove_shared.features.encoder import Encoder

ROWS = 2048
RARE_ROWS = 32
"""A level that would have fewer rows gets so many more, each of which then stands for fewer."""


class Reference(NamedTuple):
    rows: Floats
    """These are rows × columns, with a mean of 0."""
    shares: Floats
    """Each row stands for this share of the people."""
    sizes: Floats
    """Each row's exposure or follow-up is this multiple of the mean, where those vary."""

    @property
    def covariance(self) -> Floats:
        return self.rows.T * self.shares @ self.rows

    @property
    def variances(self) -> Floats:
        return self.shares @ self.rows**2

    @property
    def kurtoses(self) -> Floats:
        return self.shares @ (self.rows**2 / self.variances) ** 2

    def reweighted(self, factors: Floats) -> "Reference":
        """Return the same rows, each standing for so many times as many people."""
        shares = self.shares * factors
        shares /= shares.sum()
        return Reference(self.rows - shares @ self.rows, shares, self.sizes)

    def with_covariance(self, covariance: Floats) -> "Reference":
        """Return the rows after a linear map that gives them this covariance.

        The map is between the symmetric roots of the two correlation matrices, which keeps each
        column as close as it can be to what it was.
        """
        standardised = self.rows / np.sqrt(self.variances)
        uncorrelated = standardised @ matrix_power(correlations_of(self.covariance), -1 / 2)
        rows = uncorrelated @ matrix_power(correlations_of(covariance), 1 / 2)
        return self._replace(rows=rows * np.sqrt(covariance.diagonal()))


def correlations_of(covariance: Floats) -> Floats:
    deviations = np.sqrt(covariance.diagonal())
    correlations: Floats = covariance / np.outer(deviations, deviations)
    return correlations


def independent_reference(encoder: Encoder, description: Description) -> Reference:
    """Return a Latin hypercube sample of the variables, each from its own histogram.

    Rows are weighted by the balance heuristic (Veach and Guibas, 1995), which undoes the adding of
    rare levels. The seed is fixed, so that a resumed run asks the same questions.
    """
    random = np.random.default_rng(0)
    chances = [_chances(feature) for feature in description.features]
    numbers = {column.variable for column in encoder.columns if column.role == "linear"}
    flagged = {column.variable for column in encoder.columns if column.role == "missing"}
    rare = []
    for variable in np.unique(encoder.variables):
        has_term = np.full(len(chances[variable]), variable not in numbers)
        has_term[-1] = variable in flagged
        is_rare = has_term & (chances[variable] * ROWS < RARE_ROWS)
        rare += [(variable, cell) for cell in np.flatnonzero(is_rare)]
    size = ROWS + RARE_ROWS * len(rare)

    def evenly() -> Floats:
        return (random.permutation(size) + 1 / 2) / size

    cells = np.column_stack([np.searchsorted(each.cumsum(), evenly()) for each in chances])
    for place, (variable, cell) in enumerate(rare):
        cells[RARE_ROWS * place : RARE_ROWS * (place + 1), variable] = cell
    density = np.full(size, float(ROWS))
    for variable, cell in rare:
        density += np.where(cells[:, variable] == cell, RARE_ROWS / chances[variable][cell], 0)

    values = np.empty(cells.shape)
    for variable, feature in enumerate(description.features):
        values[:, variable] = np.r_[feature.points, np.nan][cells[:, variable]]
        if variable in numbers:  # values that share one band still vary within it
            bands = np.r_[np.gradient(feature.points), 0][cells[:, variable]]
            values[:, variable] += bands * (evenly() - 1 / 2) / 2
    return Reference(encoder.encode(values), np.ones(size), 2 * evenly()).reweighted(1 / density)


def _chances(feature: Distribution) -> Floats:
    """Return the share at each point, and last the share of blanks. None is quite 0."""
    counts = np.r_[feature.counts, feature.blanks]
    counts += 1 / (ROWS * len(counts))
    # Noise can make a variable seem all blank. Two rows keep a value, so that its column varies.
    counts[:-1] *= max(2 * counts.sum() / (ROWS * counts[:-1].sum()), 1)
    chances: Floats = counts / counts.sum()
    return chances
