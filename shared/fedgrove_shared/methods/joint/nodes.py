"""The coordinator's nodes. For a person in subgroups g, at site l in environment e,

    scores = (scales ⊙ x)ᵀ (M + Σ_g Δ_g + Δ_e + Δ_l) Nᵀ

Arrays here hold each node times Nᵀ, as columns × tasks. Δ_l is the leaf, and is never here.
"""

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.dimensions import Dimensions


class Nodes(Schema):
    encoder: Encoder
    scales: Array
    centre: Array
    """The federation's mean of each scaled column. Only a product's is not 0."""
    root: Array
    environments: Array
    """None, or one for each environment and a last one for the other sites."""
    population: Array
    """One for each of `encoder.subgroups`."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        columns = self.encoder.width
        environments = sizes.environments + 1 if len(self.environments) else 0
        yield self.scales, (columns,)
        yield self.centre, (columns,)
        yield self.root, (columns, sizes.tasks)
        yield self.environments, (environments, columns, sizes.tasks)
        yield self.population, (len(self.encoder.subgroups), columns, sizes.tasks)

    @property
    def population_columns(self) -> Floats:
        """Subgroups × columns. A node has no weight for a product, or for its own variable."""
        own = np.array([group.variable for group in self.encoder.subgroups], dtype=int)
        plain = own[:, None] != self.encoder.variables
        return np.pad(plain, ((0, 0), (0, len(self.encoder.products)))).astype(float)

    def encode(self, values: Floats, mean: Floats | float = 0.0) -> Floats:
        """Scaled columns, centred on the federation and then on a site's `mean`."""
        return self.encoder.encode(values, self.scales, self.centre + mean)

    def parent(self, environment: int | None) -> Floats:
        """What a leaf in this environment departs from."""
        if not len(self.environments):
            return self.root
        parent: Floats = self.root + self.environments[-1 if environment is None else environment]
        return parent

    def scores(self, x: Floats, inside: Floats, environment: int | None) -> Floats:
        """From scaled columns, and rows × subgroups of membership."""
        each = rowwise(x, np.hstack([self.parent(environment), *self.population]))
        scores, *departures = np.hsplit(each, 1 + len(self.population))
        for members, departure in zip(inside.T, departures, strict=True):
            scores += members[:, None] * departure
        return scores

    def scorer(self, environment: int | None) -> PairwiseScorer:
        scales, plain = self.scales[:, None], len(self.encoder.columns)
        return PairwiseScorer(
            encoder=self.encoder,
            offset=-self.centre @ self.parent(environment),
            weights=self.parent(environment) * scales,
            subgroup_weights=(self.population * scales)[:, :plain],
        )
