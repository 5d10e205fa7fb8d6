"""The coordinator's nodes: the root, and one for each environment and each subgroup.

The root and each node are held as columns × tasks. A person with the scaled columns x has the
shared scores

    s = xᵀ(`root` + their environment's node + the nodes of their subgroups).

A site's leaf is never here.
"""

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.features.encoder import Encoder, membership
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.study.dimensions import Dimensions


class Nodes(Schema):
    encoder: Encoder
    scales: Array
    """The encoder's columns are multiplied by these."""
    centre: Array
    """This is the mean of each scaled column over all sites. It is 0 for all but a product."""
    root: Array
    environments: Array
    """This is empty, or has a node for each environment and a last one for the other sites."""
    population: Array
    """This has a node for each of `encoder.subgroups`."""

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
        """Return subgroups × columns, with 1 where a node may have a weight and 0 elsewhere.

        It has none for a product, or for the variable that defines its subgroup.
        """
        defining = np.array([group.variable for group in self.encoder.subgroups], dtype=int)
        is_free = defining[:, None] != self.encoder.variables
        return np.pad(is_free, ((0, 0), (0, len(self.encoder.products)))).astype(float)

    def encode(self, values: Floats, site_mean: Floats | float = 0.0) -> Floats:
        """Return the scaled columns of rows × variables, centred on all sites and on one's mean."""
        return self.encoder.encode(values, self.scales, self.centre + site_mean)

    def membership(self, values: Floats) -> Floats:
        """Return rows × subgroups, with 1 where the row is in the subgroup and 0 elsewhere."""
        return membership(self.encoder.subgroups, values).astype(float)

    def environment_node(self, environment: int | None) -> int:
        """Return the position in `environments` of the node for a site in this one, or in none."""
        return len(self.environments) - 1 if environment is None else environment

    def parent(self, environment: int | None) -> Floats:
        """Return the weights from which a leaf in this environment departs."""
        if not len(self.environments):
            return self.root
        parent: Floats = self.root + self.environments[self.environment_node(environment)]
        return parent

    def scores(self, x: Floats, in_subgroups: Floats, environment: int | None) -> Floats:
        """Return rows × tasks of scores, given the results of `encode` and `membership`."""
        by_node = rowwise(x, np.hstack([self.parent(environment), *self.population]))
        scores, *departures = np.hsplit(by_node, 1 + len(self.population))
        for members, departure in zip(in_subgroups.T, departures, strict=True):
            scores += members[:, None] * departure
        return scores

    def scorer(self, environment: int | None) -> PairwiseScorer:
        """Return the same scores as a function of the encoder's unscaled columns."""
        scales = self.scales[:, None]
        return PairwiseScorer(
            encoder=self.encoder,
            offset=-self.centre @ self.parent(environment),
            weights=self.parent(environment) * scales,
            subgroup_weights=(self.population * scales)[:, : len(self.encoder.columns)],
        )
