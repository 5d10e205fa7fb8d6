"""A site's labelled rows under one request: their columns, scores and residuals."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import shrunk
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.methods.joint.constants import MAX_WORTH, SITE_MEAN_SCALE
from fedgrove_shared.methods.joint.messages import Response, Step
from fedgrove_shared.privacy.contribution import Outer, clip_factors, person_sums
from fedgrove_shared.privacy.rowwise import row_dots, rowwise
from fedgrove_shared.stages.site_data import SiteData


def site_mean(request: Step, data: SiteData) -> Floats:
    """From the site's own noisy sum, shrunk towards the federation's mean, which is zero.

    Centring on it pairs people within their site, so the model gains nothing by telling sites
    apart.
    """
    total, head = data.kept["site mean"], request.head
    people = max(total.value[-1] / head, total.variance**0.5 / head, 1)
    spreads = request.spreads[: len(total.value) - 1]
    scales = people * spreads + 1e-9
    mean = spreads * shrunk(total.value[:-1] / scales, total.variance / scales**2, SITE_MEAN_SCALE)
    return np.pad(mean, (0, len(request.spreads) - len(mean)))  # products come later


class Terms:
    def __init__(self, request: Step, data: SiteData, bound: float | None = None) -> None:
        self._request, self._data, self._bound = request, data, bound
        nodes, rows = request.nodes, data.labelled
        self.mean = site_mean(request, data)
        self.centred = nodes.encode(rows.values, self.mean)
        self.inside = membership(nodes.encoder.subgroups, rows.values).astype(float)

    @cached_property
    def weights(self) -> Floats:
        """Each row's: one over Kish's design effect, judged from its own person's columns.

        Copies of a row share a weight of 1, and rows that differ count for more. Under delayed
        entry, rows are spans of one person's time, and so never count for more.
        """
        rows, x = self._data.labelled, self.centred
        study = self._data.study
        if study.columns.group is None or any(kind.has_entry for kind in study.outcomes.values()):
            return rows.weights
        apart = person_sums(rows.people, row_dots(x, x))
        summed = person_sums(rows.people, x)
        together = row_dots(summed, summed)
        weights = (apart / (together + 1e-12))[rows.people]
        held: Floats = weights.clip(rows.weights, np.minimum(MAX_WORTH * rows.weights, 1))
        return held

    @cached_property
    def public_scores(self) -> Floats:
        nodes = self._request.nodes
        return (
            self.scores
            + self.mean @ nodes.parent(self._data.environment)
            + rowwise(self.inside, self.mean @ nodes.population)
        )

    @cached_property
    def scores(self) -> Floats:
        return self._request.nodes.scores(self.centred, self.inside, self._data.environment)

    @cached_property
    def residuals(self) -> Floats:
        rows, request = self._data.labelled, self._request
        study = self._data.study
        residuals = request.loss.residuals(self.scores, rows.labels)
        for name, family in study.outcomes.items():
            if family.has_entry:
                tasks = study.task_positions(name)
                residuals[:, tasks] = self._of_both_classes[:, tasks]
        return residuals * rows.label_weights(study, self.weights)

    @cached_property
    def _of_both_classes(self) -> Floats:
        """Residuals where a label is the share of cases among a row's cases and controls."""
        loss, labels = self._request.loss, self._data.labelled.labels
        as_case = loss.residuals(self.scores, np.ones(labels.shape))
        as_control = loss.residuals(self.scores, np.zeros(labels.shape))
        return np.where(np.isnan(labels), 0, labels * as_case + (1 - labels) * as_control)

    @cached_property
    def whitened(self) -> Floats:
        whitening = self._request.whitening
        if whitening is None:
            return self.centred
        return rowwise(self.centred, whitening)

    @cached_property
    def clipped(self) -> Floats:
        """The residuals, as the gate scaled them."""
        if self._bound is None:
            return self.residuals
        norms = Outer(self._data.labelled.people, self.whitened, self.residuals).person_norms()
        return self.residuals * clip_factors(norms, self._bound)[:, None]

    def memberships(self, response: Response) -> Iterator[tuple[int, Floats, float]]:
        """Each node that a row here can be in: its place in `response.gains`, its rows, and how
        much of their gradient is the node's own and not the root's."""
        environments, everyone = len(self._request.nodes.environments), np.ones(len(self.centred))
        yield 0, everyone, 1.0
        if environments:
            node = environments if self._data.environment is None else 1 + self._data.environment
            yield node, everyone, 1 - response.shares[node]
        for node, members in enumerate(self.inside.T, start=1 + environments):
            yield node, members, 1 - response.shares[node]
