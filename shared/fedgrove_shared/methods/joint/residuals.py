"""A site's labelled rows under one request: their columns, weights, scores and residuals.

All of this can enter a sum. So a row is centred on the site's noisy mean and never on its exact
one, and nothing here knows the leaf. The package's docstring lists the symbols, and says what the
privacy gate and a kept total are.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.moments import likeliest_site_spread, site_mean
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.messages import GradientRequest, Response
from fedgrove_shared.privacy.contribution import Outer, clip_factors, person_sums
from fedgrove_shared.privacy.rowwise import row_dots, rowwise
from fedgrove_shared.stages.site_data import SiteData


def kept_mean(request: GradientRequest, data: SiteData) -> Floats:
    """Return the site's mean of each scaled column, from the noisy total that it kept.

    Centring on it pairs people within their site, so the model gains nothing by telling sites
    apart. Columns that joined after the first round have the mean 0.
    """
    total = data.kept["site mean"]
    sums = total.value[:-1]
    people = total.value[-1] / request.count_unit
    deviations = request.deviations[: len(sums)]
    scale = likeliest_site_spread(sums, people, total.variance, deviations)
    mean = site_mean(sums, people, total.variance, scale * deviations)
    return np.pad(mean, (0, len(request.deviations) - len(mean)))


class Membership(NamedTuple):
    """These are a site's rows in one node."""

    node: int
    """This is the node's position in `Response.gains`."""
    members: Floats
    """This is 1 for each row in the node, and 0 for any other."""
    gradient_weight: float
    """Their gradient is multiplied by this in the node's observation. It is 1 for the root. Any
    other node sees its own mean gradient less everyone's, so there it is 1 ÷ f − 1."""


class SiteRows:
    """These are the labelled rows, in the order of `SiteData.labelled`."""

    def __init__(self, request: GradientRequest, data: SiteData) -> None:
        self._request = request
        self._data = data
        self.mean = kept_mean(request, data)
        self.centred = request.nodes.encode(data.labelled.values, self.mean)
        self.in_subgroups = request.nodes.membership(data.labelled.values)

    @cached_property
    def row_weights(self) -> Floats:
        """Return one over the design effect of each row's person (Kish, 1965).

        It is Σ‖x‖² ÷ ‖Σ x‖² over that person's rows x. So copies of a row share a weight of 1, and
        unrelated rows have 1 each, but all together count for at most `MAX_GROUP_SIZE`.
        """
        rows = self._data.labelled
        if self._data.study.columns.group is None:
            return rows.weights
        sum_of_squares = person_sums(rows.people, row_dots(self.centred, self.centred))
        sums = person_sums(rows.people, self.centred)
        weights = sum_of_squares / (row_dots(sums, sums) + ROUNDING)
        greatest = np.minimum(constants.MAX_GROUP_SIZE * rows.weights, 1)
        held: Floats = weights[rows.people].clip(rows.weights, greatest)
        return held

    @cached_property
    def label_weights(self) -> Floats:
        """Return m, each label's size times its row's weight, as rows × tasks or rows × 1."""
        return self._data.labelled.label_weights(self._data.study, self.row_weights)

    @cached_property
    def scores(self) -> Floats:
        """Return rows × tasks of the scores of the centred rows."""
        return self._request.nodes.scores(self.centred, self.in_subgroups, self._data.environment)

    @cached_property
    def uncentred_scores(self) -> Floats:
        """Return the scores that the shared model gives, which knows no site's mean."""
        nodes = self._request.nodes
        of_parent = self.mean @ nodes.parent(self._data.environment)
        of_subgroups = rowwise(self.in_subgroups, self.mean @ nodes.population)
        scores: Floats = self.scores + of_parent + of_subgroups
        return scores

    @cached_property
    def residuals(self) -> Floats:
        """Return r = −m·∂ℓ ÷ ∂s, as rows × tasks.

        With noise, r is multiplied by min(1, `longest_row` ÷ ‖Pᵀx‖), which is a Mallows weight.
        Left to the privacy gate, a long row would be cut far more as a case than as a control, and
        a rare value would seem to protect. This weight does not depend on the label.
        """
        residuals = self._request.loss.residuals(self.scores, self._data.labelled.labels)
        if self._request.longest_row is not None:
            lengths = np.sqrt(row_dots(self.whitened, self.whitened))
            residuals = residuals * clip_factors(lengths, self._request.longest_row)[:, None]
        return self.label_weights * residuals

    @cached_property
    def whitened(self) -> Floats:
        """Return the centred rows, times any whitening matrix."""
        whitening = self._request.whitening
        return self.centred if whitening is None else rowwise(self.centred, whitening)

    def gradient(self) -> Outer:
        """Return the terms of Σ Pᵀx·rᵀ, which is g for the whitened rows."""
        return Outer(self._data.labelled.people, self.whitened, self.residuals)

    def clipped_residuals(self, bound: float | None) -> Floats:
        """Return the residuals, scaled as the privacy gate scales each person's gradient."""
        if bound is None:
            return self.residuals
        return self.residuals * clip_factors(self.gradient().person_norms(), bound)[:, None]

    def memberships(self, response: Response) -> Iterator[Membership]:
        """Yield the root, the site's environment's node, and each subgroup's node."""
        nodes = self._request.nodes
        everyone = np.ones(len(self.centred))
        yield Membership(0, everyone, 1.0)
        if len(nodes.environments):
            node = 1 + nodes.environment_node(self._data.environment)
            yield Membership(node, everyone, 1 / response.shares[node] - 1)
        for node, members in enumerate(self.in_subgroups.T, start=1 + len(nodes.environments)):
            yield Membership(node, members, 1 / response.shares[node] - 1)
