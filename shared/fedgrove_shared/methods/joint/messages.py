"""The one request of `joint`, for gradients at the coordinator's nodes, and what a run leaves."""

import numpy as np
from pydantic import Field

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.auc_loss import Auxiliaries, minimax_residuals
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.methods.joint.constants import (
    MAX_WORTH,
    NODE_WEIGHT,
    SCREEN_WEIGHT,
    SURVEY_WEIGHTS,
)
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.privacy.contribution import clip_factors
from fedgrove_shared.privacy.rowwise import row_dots, rowwise
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles, profile_shapes
from fedgrove_shared.stages.subgroups.tally import IndicatorTally
from fedgrove_shared.study.dimensions import Dimensions

HEAD = 1 / 3
"""`Step.head`, as a share of a typical row's length before whitening."""


class Loss(Schema):
    """The AUC loss's public values, for each task.

    A number enters as a label of mean ½ and variance ¼, with a, b and α at 0. The same formula is
    then the gradient of its squared error. Other tasks have the hinge: without it, the few people
    with both a rare outcome and a rare feature swing the weights from round to round.
    """

    is_number: Array
    gains: Array
    """On the scores. They restore the curvature that clipping takes."""
    label_line: Array
    """2 × tasks: the label is `[0] + [1]·label`."""
    prevalence: Array
    auxiliaries: Array
    """a, b and α."""
    margin: Array
    class_weights: Array
    """2 × tasks. They undo clipping's bias, since it takes more from the rarer class."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        for array in (self.is_number, self.gains, self.prevalence, self.margin):
            yield array, (sizes.tasks,)
        yield self.label_line, (2, sizes.tasks)
        yield self.auxiliaries, (3, sizes.tasks)
        yield self.class_weights, (2, sizes.tasks)

    def scaled(self, labels: Floats) -> Floats:
        scaled: Floats = self.label_line[0] + self.label_line[1] * labels
        return scaled

    def residuals(self, scores: Floats, labels: Floats) -> Floats:
        """0 where the label is not known."""
        labels = self.scaled(labels)
        saddle = Auxiliaries(*self.auxiliaries)
        floor = np.where(self.is_number, -np.inf, 0)
        residuals = minimax_residuals(
            scores * self.gains, labels, self.prevalence, saddle, self.margin, floor
        )
        negatives, positives = self.class_weights
        return np.where(
            np.isnan(labels), 0, residuals * (negatives + (positives - negatives) * labels)
        )

    @property
    def variances(self) -> Floats:
        variances: Floats = self.prevalence * (1 - self.prevalence)
        return variances


class Screen(Schema):
    """Asks how the residuals go with the product of each pair of factors."""

    loadings: Array
    """Columns × factors."""
    length: float
    """A row of factors is shortened to it. Left to the gate, that would depend on the outcome."""
    line: Array
    """2 × tasks: a guess that the linear predictor is `[0] + [1]·score`."""
    task_weights: Array
    """They make one residual of a person's, which is about 1 for someone with an outcome."""

    def shapes(self, sizes: Dimensions, columns: int) -> Shapes:
        yield self.loadings, (columns, self.loadings.shape[-1])
        yield self.line, (2, sizes.tasks)
        yield self.task_weights, (sizes.tasks,)

    def terms(
        self, centred: Floats, scores: Floats, labels: Floats, sizes: Floats, likelihood: Likelihood
    ) -> tuple[Floats, Floats]:
        """Each row's factors and residual. Unlike the hinge's, it is as large for every case.

        `sizes` says how many trials each label stands for.
        """
        factors = rowwise(centred, self.loadings)
        factors *= clip_factors(np.sqrt(row_dots(factors, factors)), self.length)[:, None]
        errors = np.nan_to_num(labels - likelihood.mean(self.line[0] + self.line[1] * scores))
        return factors, rowwise(errors * sizes, self.task_weights[:, None])


class Step(Request):
    kind = "joint-step"
    purpose = "Improve how well the shared model ranks people with an outcome above those without."

    nodes: Nodes
    loss: Loss
    spreads: Array
    """Each scaled column's standard deviation."""
    whitening: Array | None
    """Columns × columns. Rows are multiplied by it before they are clipped."""
    row_length: float
    """A typical row's, after that."""
    bound: float
    """For a person's gradient, over all tasks."""
    head: float
    """What a person adds to the count beside the site's mean."""
    survey: bool
    """Whether it is the first, which asks about the site and the outcomes, and not the nodes."""
    gram_weight: float = Field(ge=0, le=1)
    """With 0, the Gram matrix is not sent."""
    screen: Screen | None = None
    tally: IndicatorTally | None = None
    """For the subgroup table."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        columns = self.nodes.encoder.width
        yield from self.nodes.shapes(sizes)
        yield from self.loss.shapes(sizes)
        yield self.spreads, (columns,)
        if self.whitening is not None:
            yield self.whitening, (columns, columns)
        if self.screen:
            yield from self.screen.shapes(sizes, columns)
        if self.tally:
            yield from self.tally.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        nodes, what = self.nodes, "ranking errors, weighted by each column"
        width, tasks, length = (
            nodes.encoder.width,
            len(plan.study.tasks),
            float(np.linalg.norm(self.spreads)),
        )
        statistics = {"root": Statistic(what, (width, tasks), self.bound)}
        if self.survey:
            statistics["site mean"] = Statistic(
                "the site's own mean of each column, on which it centres its rows",
                (width + 1,),
                float(np.hypot(length, self.head)),
                SURVEY_WEIGHTS["site mean"],
                "kept",
            )
        if self.gram_weight:
            statistics["gram"] = Statistic(
                "products of each pair of columns",
                (width, width),
                length**2,
                self.gram_weight,
                symmetric=True,
                among="everyone",
            )
        if self.survey and plan.study.columns.group:
            statistics["worth"] = Statistic(
                "how many records beyond one each group counts for",
                (1,),
                MAX_WORTH - 1,
                SURVEY_WEIGHTS["worth"],
                "environment" if len(nodes.environments) else "all",
            )
        if self.survey and tasks > 1:
            statistics["outcomes"] = Statistic(
                "products of each pair of outcomes",
                (tasks, tasks),
                1.5 * float(self.loss.variances.sum()),
                SURVEY_WEIGHTS["outcomes"],
                symmetric=True,
            )
        if (screen := self.screen) and not self.survey:
            statistics["pairs"] = Statistic(
                "ranking errors, weighted by each pair of variables",
                (screen.loadings.shape[1],) * 2,
                screen.length**2,
                SCREEN_WEIGHT,
                symmetric=True,
            )
        if len(nodes.environments) and not self.survey:
            statistics["environments"] = Statistic(
                f"{what}, by environment", (width, tasks), self.bound, NODE_WEIGHT, "environment"
            )
        if (groups := nodes.encoder.subgroups) and not self.survey:
            bound = self.bound * len({group.attribute for group in groups}) ** 0.5
            shape = (width, len(groups), tasks)
            statistics["population"] = Statistic(f"{what}, by subgroup", shape, bound, NODE_WEIGHT)
        return statistics | (self.tally.statistics() if self.tally else {})


class Response(Schema):
    """How the nodes move with a gradient g: by basis·(gain ⊙ basisᵀ·g·projector)·Nᵀ.

    With it a site can take one person, or all its own, back out of the solution.
    """

    step: Step
    """The last one, at the final nodes."""
    bound: float | None
    """To which its gradients were clipped, if they were."""
    basis: Array
    """Columns × directions. In these, the prior is standard normal and the curvature diagonal."""
    curvature: Array
    """Directions: for one person."""
    people: float
    projector: Array
    """Tasks × rank."""
    gains: Array
    """The root, then each environment's node, then each subgroup's, × directions × rank."""
    shares: Array
    """Of the people, in each of those."""
    variances: Array
    """Of each one's prior, in each direction."""

    def shapes(self, sizes: Dimensions, rank: int) -> Shapes:
        nodes = self.step.nodes
        node_count = 1 + len(nodes.environments) + len(nodes.population)
        directions = len(self.curvature)
        yield from self.step.shapes(sizes)
        yield self.basis, (nodes.encoder.width, directions)
        yield self.curvature, (directions,)
        yield self.projector, (sizes.tasks, rank)
        yield self.gains, (node_count, directions, rank)
        yield self.shares, (node_count,)
        yield self.variances, (node_count, directions)


class JointModel(Shaped):
    nodes: Nodes
    task_factors: Array
    """N: tasks × rank."""
    leaf_shape: Array
    """For each column, the prior variance of a leaf's weight. Together they add 1 to a score's."""
    response: Response | None = None
    subgroups: SubgroupProfiles | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        rank = self.task_factors.shape[-1]
        yield from self.nodes.shapes(sizes)
        yield self.task_factors, (sizes.tasks, rank)
        yield self.leaf_shape, (self.nodes.encoder.width,)
        if self.response:
            yield from self.response.shapes(sizes, rank)
        if self.subgroups:
            yield from profile_shapes(self.subgroups, sizes)

    @property
    def tree(self) -> tuple[str, ...]:
        """The levels that have nodes."""
        levels = {"population": self.nodes.population, "environment": self.nodes.environments}
        return (*(name for name, nodes in levels.items() if len(nodes)), "site")
