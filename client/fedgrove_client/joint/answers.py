"""The site's side of `joint`: its answer to a step, and its own scorer."""

from functools import cached_property

import numpy as np

from fedgrove_client.joint.leaf import Spectrum, leaf_gains, solve_leaf
from fedgrove_client.joint.loss import PairLoss
from fedgrove_shared.encoder import Encoder, membership
from fedgrove_shared.joint.model import Nodes, population_columns
from fedgrove_shared.joint.step import Step, StepSums
from fedgrove_shared.method import SitePart, Table
from fedgrove_shared.records import Floats
from fedgrove_shared.scorer import PairwiseScorer
from fedgrove_shared.site_data import FOLDS, SiteData
from fedgrove_shared.subgroups import licensing, survey

FINAL_PRECISION = 1e-5
CHUNK_ROWS = 16384
_NOTHING = np.zeros(0)


class _Local:
    """The site's labelled rows under the coordinator's nodes."""

    def __init__(self, nodes: Nodes, data: SiteData, precision: float) -> None:
        self.nodes, self._data, self._precision = nodes, data, precision
        encoder, models = nodes.encoder, len(nodes.root)
        self.loss = data.remember(
            "loss", (encoder, models), lambda: _pair_loss(encoder, data, models)
        )
        inside = membership(encoder.subgroups, data.labelled.values).T
        self._groups = [np.flatnonzero(members) for members in inside]
        self.parent_scores = self.loss.scores(_outside_groups(nodes, data.environment))
        for group, rows in enumerate(self._groups):
            own = self.loss.scores(nodes.population_weights[:, group], rows)
            self.parent_scores[..., rows] += own
        self.parent_residuals = self.loss.residuals(self.parent_scores)

    @property
    def spectrum(self) -> Spectrum:
        key, scales = (self.nodes.encoder, self.nodes.scales.tobytes()), self.nodes.scales
        return self._data.remember("spectrum", key, lambda: Spectrum.of(self.loss, scales))

    @cached_property
    def leaf(self) -> Floats:
        if self.nodes.leaf_penalty is None:
            return np.zeros_like(self.nodes.root)
        gradient = self.loss.weigh(self.parent_residuals)
        return solve_leaf(self.loss, self.spectrum, self.nodes, gradient, self._precision)

    def population_gradient(self, residuals: Floats, root: Floats) -> Floats:
        """Models × subgroups × tasks × columns."""
        gradient = np.empty_like(self.nodes.population_weights)
        width = gradient.shape[-1]
        for group, (rows, share) in enumerate(zip(self._groups, self.nodes.shares, strict=True)):
            inside = self.loss.weigh(residuals, rows)
            gradient[:, group] = (inside - share * root)[..., :width]
        return gradient * population_columns(self.nodes.encoder)[:, None]


def _outside_groups(nodes: Nodes, environment: int | None) -> Floats:
    """The parent's weights for a person who is in no subgroup."""
    weights = nodes.parent_weights(environment)
    average = np.einsum("g,mgtd->mtd", nodes.shares, nodes.population_weights)
    weights[..., : average.shape[-1]] -= average
    return weights


def _pair_loss(encoder: Encoder, data: SiteData, models: int) -> PairLoss:
    labels, edges = data.labelled.labels.T, np.searchsorted(data.labelled.folds, range(FOLDS + 1))
    left_out = [slice(0), *map(slice, edges[:-1], edges[1:])][:models]
    classes = np.stack([labels == 1, labels == 0], axis=1).astype(float)
    return PairLoss(data.design(encoder), classes, left_out)


def step(request: Step, data: SiteData) -> StepSums:
    nodes = request.nodes
    local = _Local(nodes, data, request.precision)
    loss, scores, residuals = local.loss, local.parent_scores, local.parent_residuals
    leaf_size, gains = np.zeros((0, 0)), _NOTHING
    if trial := request.trial:
        gains = leaf_gains(loss, local.spectrum, nodes, residuals[:, 0], trial, data.environment)
    if nodes.leaf_penalty:
        scores = scores + loss.scores(nodes.weights(local.leaf))
        residuals = loss.residuals(scores)
        leaf_size = nodes.leaf_penalty * local.leaf[0] @ local.leaf[0].T
    root = loss.weigh(residuals)
    gradients = {
        "root": root,
        "environments": root if nodes.environments.size else root[..., :0],
        "population": local.population_gradient(residuals, root),
    }
    variances, pairs = (
        (np.diag(loss.scatter), loss.omega[:, 0]) if request.survey else [_NOTHING] * 2
    )
    return StepSums(
        **{name: gradient[0] for name, gradient in gradients.items()},
        **{f"{name}_folds": gradient[1:] - gradient[0] for name, gradient in gradients.items()},
        loss=loss.value(scores, residuals),
        leaf_size=leaf_size,
        leaf_gains=gains,
        products=_product_gradients(request, loss.x, residuals[:, 0]),
        covariance=_covariance(nodes.encoder, data, loss) if request.survey else _NOTHING,
        variances=variances,
        environment_variances=variances,
        pairs=pairs,
        environment_pairs=pairs,
    )


def _product_gradients(request: Step, x: Floats, residuals: Floats) -> Floats:
    if not request.factors:
        return np.zeros((len(residuals), 0))
    factors, lower = x[:, list(request.factors)], np.tri(len(request.factors), k=-1, dtype=bool)
    sums = np.array([(factors.T * errors @ factors)[lower] for errors in residuals])
    return sums * request.nodes.encoder.product_gains(request.screened)


def _covariance(encoder: Encoder, data: SiteData, loss: PairLoss) -> Floats:
    """Scatter about the site's means. Unlabelled rows count too: they drown more of the noise."""
    scatter = loss.scatter.copy()
    unlabelled = np.flatnonzero(np.isnan(data.labels).all(axis=1))
    for start in range(0, len(unlabelled), CHUNK_ROWS):
        x = encoder.encode(data.values[unlabelled[start : start + CHUNK_ROWS]])
        x -= x.mean(axis=0)
        scatter += x.T @ x
    lower: Floats = scatter[np.tri(len(scatter), dtype=bool)]
    return lower


def scorer(nodes: Nodes, data: SiteData, fold: int | None) -> PairwiseScorer:
    leaves = data.remember(
        "leaves", nodes.digest(), lambda: _Local(nodes, data, FINAL_PRECISION).leaf
    )
    model = 0 if fold is None else fold + 1
    weights = _outside_groups(nodes, data.environment)[model] + nodes.weights(leaves[model])
    return PairwiseScorer(
        encoder=nodes.encoder,
        offset=np.zeros(len(weights)),
        weights=weights.T,
        subgroup_weights=nodes.population_weights[model].mT,
    )


def _subgroups(nodes: Nodes, data: SiteData) -> Table:
    return licensing.subgroup_table(nodes.subgroup_survey, data) if nodes.subgroup_survey else []


SITE = SitePart(
    Nodes,
    PairwiseScorer,
    {**survey.HANDLERS, Step: step},
    scorer,
    {licensing.SUBGROUPS_FILE: _subgroups},
)
