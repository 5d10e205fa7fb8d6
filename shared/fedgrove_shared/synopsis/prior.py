"""The prior on θ. It is weak, and matters only where the noise hides a cell or an association."""

from dataclasses import dataclass

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.synopsis.design import Columns
from fedgrove_shared.synopsis.margins import Margin
from fedgrove_shared.synopsis.model import LogLinear

DEGREES_OF_FREEDOM = 3
"""A product's weight has Student's prior, so that two variables can be all but tied."""
FREE_SCALE = 2.0
"""This is the scale of the total, of a level's log share, and of one variable's own terms."""
OUTCOME_SCALE = 2.5
"""This is the scale of a log odds ratio with an outcome (Gelman and others, 2008). One between
features has half of it."""
ROUGHNESS = 0.5
"""A number's log density departs from its first margin by a smooth curve with the standard
deviation 1, and by this much more at each point."""
SMOOTH_SPANS = 8
"""That curve forgets its past so many times along the grid."""


@dataclass(frozen=True)
class Prior:
    """The total and the cells are normal, and each product is Student's t."""

    precision: Floats
    """This is for the first terms, which are the total and the cells."""
    scales: Floats
    """These are for the products."""

    def penalty(self, theta: Floats) -> tuple[float, Floats]:
        """Return minus the log density, up to a constant, and its gradient."""
        normal, student = np.split(theta, [len(self.precision)])
        pull = self.precision @ normal
        logs = np.log1p((student / self.scales) ** 2 / DEGREES_OF_FREEDOM)
        value = normal @ pull / 2 + (DEGREES_OF_FREEDOM + 1) / 2 * logs.sum()
        return float(value), np.r_[pull, student * self._weights(student)]

    def add_curvature(self, matrix: Floats, theta: Floats) -> None:
        """Add the precision of the normal density that has the same gradient at θ."""
        first = len(self.precision)
        matrix[:first, :first] += self.precision
        products = np.arange(first, len(theta))
        matrix[products, products] += self._weights(theta[first:])

    def random_pulls(self, theta: Floats, draws: int, random: np.random.Generator) -> Floats:
        """Return terms × draws of normal vectors whose covariance is that precision."""
        first = len(self.precision)
        pulls = random.standard_normal((len(theta), draws))
        pulls[:first] = np.linalg.cholesky(self.precision) @ pulls[:first]
        pulls[first:] *= np.sqrt(self._weights(theta[first:]))[:, None]
        return pulls

    def _weights(self, student: Floats) -> Floats:
        weights: Floats = (DEGREES_OF_FREEDOM + 1) / (
            DEGREES_OF_FREEDOM * self.scales**2 + student**2
        )
        return weights


def prior_of(model: LogLinear, columns: Columns) -> Prior:
    first = model.cell_spans[-1].stop
    precision = np.eye(first) / FREE_SCALE**2
    for span, margin in zip(model.cell_spans, model.margins, strict=True):
        if not margin.variable.has_levels:
            known = slice(span.start, span.start + margin.known.size)
            precision[known, known] = np.linalg.inv(_density_covariance(margin))

    owners = columns.owners[model.pairs]
    is_alone = (owners[:, 0] == -1) | (owners[:, 0] == owners[:, 1])
    has_outcome = columns.is_outcome[model.pairs].any(axis=1)
    pairs = np.where(is_alone, FREE_SCALE, OUTCOME_SCALE / np.where(has_outcome, 1, 2))
    triples = np.array(model.block.triples, int).reshape(-1, 3)
    scales = np.r_[
        pairs / columns.units[model.pairs].prod(axis=1),
        OUTCOME_SCALE / columns.units[triples].prod(axis=1),
        OUTCOME_SCALE / columns.units[model.setting_pairs[:, 0]],
    ]
    return Prior(precision, scales)


def _density_covariance(margin: Margin) -> Floats:
    """Return that of an Ornstein-Uhlenbeck process along the points, for each status apart."""
    places = np.arange(len(margin.points))
    distances = np.abs(places[:, None] - places) * SMOOTH_SPANS / len(places)
    along = np.exp(-distances) + ROUGHNESS**2 * np.eye(len(places))
    return np.kron(np.eye(margin.variable.statuses), along).astype(np.float64)
