"""The one request of `joint`, for gradients at the coordinator's nodes, and what a run leaves.

The package's docstring lists the symbols. A `Statistic` is given, in order, what is summed, its
shape, the norm to which one person's total is clipped, its weight in the round's budget, and its
scope: one total for all sites, one for each environment, or one that each site keeps.
"""

import numpy as np

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.loss import Loss
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.privacy.statistic import Scope, Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema, added_key
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles, profile_shapes
from fedgrove_shared.stages.subgroups.tally import IndicatorTally
from fedgrove_shared.study.dimensions import Dimensions


class Screen(Schema):
    """This asks for Σ ζ·ζᵀ·r̄, where r̄ is one residual that stands for all of a row's tasks.

    ζ holds the row's *factors*: one standardised main effect for each of some variables. They are
    what a product multiplies, and have nothing to do with the task factors.
    """

    loadings: Array
    """These give ζ from the scaled columns, as columns × factors."""
    length: float
    """A longer ζ is shortened to this. The privacy gate's clipping would depend on the outcome."""
    line: Array
    """This is 2 × tasks. Errors are taken from the linear predictor `line[0] + line[1]·score`."""
    task_weights: Array
    """These combine the tasks' errors into r̄, whose typical size is 1."""

    def shapes(self, sizes: Dimensions, columns: int) -> Shapes:
        yield self.loadings, (columns, self.loadings.shape[-1])
        yield self.line, (2, sizes.tasks)
        yield self.task_weights, (sizes.tasks,)


class GradientRequest(Request):
    kind = "joint-step"
    purpose = "Improve how well the shared model ranks people with an outcome above those without."

    nodes: Nodes
    loss: Loss
    deviations: Array
    """These are the scaled columns' standard deviations."""
    whitening: Array | None
    """This is P. Rows are multiplied by it before their gradients are clipped."""
    bound: float
    """This is L·r₁. With noise, a person's gradient over all tasks is clipped to this norm."""
    typical_residual: float
    """This is r₀."""
    count_unit: float
    """Each person adds this much to the count that is summed beside the site's mean."""
    is_first: bool
    """The first request asks about the site and the tasks, and the later ones about the nodes."""
    asks_for_gram: bool
    screen: Screen | None = None
    tally: IndicatorTally | None = None
    """This asks for the counts behind the table of subgroups."""
    longest_row: float | None = added_key(None)
    """With noise, a longer whitened row is given less weight. See `SiteRows.residuals`."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        columns = self.nodes.encoder.width
        yield from self.nodes.shapes(sizes)
        yield from self.loss.shapes(sizes)
        yield self.deviations, (columns,)
        if self.whitening is not None:
            yield self.whitening, (columns, columns)
        if self.screen:
            yield from self.screen.shapes(sizes, columns)
        if self.tally:
            yield from self.tally.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        width = self.nodes.encoder.width
        statistics = {"root": Statistic(_GRADIENT, (width, len(plan.study.tasks)), self.bound)}
        if self.asks_for_gram:
            statistics["gram"] = Statistic(
                "products of each pair of columns",
                (width, width),
                self._row_length**2,
                constants.SIDE_WEIGHT,
                symmetric=True,
                among="everyone",
            )
        statistics |= self._first_sums(plan) if self.is_first else self._later_sums(plan)
        if self.tally:
            statistics |= self.tally.statistics()
        return statistics

    @property
    def _row_length(self) -> float:
        """Return the length of a typical row before whitening."""
        return float(np.linalg.norm(self.deviations))

    def _first_sums(self, plan: Plan) -> dict[str, Statistic]:
        width = self.nodes.encoder.width
        tasks = len(plan.study.tasks)
        statistics = {
            "site mean": Statistic(
                "the site's own mean of each column, on which it centres its rows",
                (width + 1,),
                float(np.hypot(self._row_length, self.count_unit)),
                constants.SIDE_WEIGHT,
                "kept",
            ),
            "task means": Statistic(
                "each column, among the people whose outcome is known",
                (width, tasks),
                self._row_length * np.sqrt(tasks),
                constants.SIDE_WEIGHT,
            ),
        }
        if tasks > 1:
            statistics["outcomes"] = Statistic(
                "products of each pair of outcomes",
                (tasks, tasks),
                self.typical_residual**2,
                constants.SIDE_WEIGHT,
                symmetric=True,
            )
        if plan.study.columns.group:
            scope: Scope = "environment" if len(self.nodes.environments) else "all"
            statistics["group sizes"] = Statistic(
                "how many records beyond one each group counts for",
                (tasks,),
                (constants.MAX_GROUP_SIZE - 1) * np.sqrt(tasks),
                constants.SIDE_WEIGHT,
                scope,
            )
        return statistics

    def _later_sums(self, plan: Plan) -> dict[str, Statistic]:
        width = self.nodes.encoder.width
        tasks = len(plan.study.tasks)
        statistics = {}
        if self.screen:
            factors = self.screen.loadings.shape[1]
            statistics["pairs"] = Statistic(
                "ranking errors, weighted by each pair of variables",
                (factors, factors),
                self.screen.length**2,
                constants.SCREEN_WEIGHT,
                symmetric=True,
            )
        if len(self.nodes.environments):
            statistics["environments"] = Statistic(
                f"{_GRADIENT}, by environment",
                (width, tasks),
                self.bound,
                constants.SIDE_WEIGHT,
                "environment",
            )
        if subgroups := self.nodes.encoder.subgroups:
            # A person is in one subgroup of each attribute.
            attributes = len({group.attribute for group in subgroups})
            statistics["population"] = Statistic(
                f"{_GRADIENT}, by subgroup",
                (width, len(subgroups), tasks),
                self.bound * np.sqrt(attributes),
                constants.SIDE_WEIGHT,
            )
        return statistics


_GRADIENT = "ranking errors, weighted by each column"


class Response(Schema):
    """This says how the nodes respond to a gradient g, so that a site can take its terms back out.

    The root moves by B·(`gains` ⊙ Bᵀ·g·`projector`)·Nᵀ, and a node by 1 ÷ f − 1 times that under
    its own gains. Arrays that are by node hold the root, then each environment's node, and then
    each subgroup's.
    """

    step: GradientRequest
    """This is the request that would come next, at the final nodes."""
    bound: float | None
    """The last gradients were clipped to this norm, if they were clipped."""
    basis: Array
    """This is B, as columns × directions."""
    eigenvalues: Array
    """These are λ."""
    people: float
    """This is `Hierarchy.labelled`."""
    projector: Array
    """This is diag(ρ·I)⁻¹·Π, as tasks × rank."""
    gains: Array
    """These are ψ ÷ λ, as nodes × directions × rank."""
    shares: Array
    """These are the nodes' shares of the people."""
    prior_variances: Array
    """These are σ², as nodes × directions."""

    def shapes(self, sizes: Dimensions, rank: int) -> Shapes:
        nodes = self.step.nodes
        node_count = 1 + len(nodes.environments) + len(nodes.population)
        directions = len(self.eigenvalues)
        yield from self.step.shapes(sizes)
        yield self.basis, (nodes.encoder.width, directions)
        yield self.eigenvalues, (directions,)
        yield self.projector, (sizes.tasks, rank)
        yield self.gains, (node_count, directions, rank)
        yield self.shares, (node_count,)
        yield self.prior_variances, (node_count, directions)


class JointModel(Shaped):
    nodes: Nodes
    task_factors: Array
    """This is N, as tasks × rank."""
    leaf_shape: Array
    """This is H, scaled so that weights with these variances add 1 to a score's variance."""
    response: Response | None = None
    """A model from release 0.1.0 has none."""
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
        """Return the names of the levels below the root that have nodes."""
        levels = {"population": self.nodes.population, "environment": self.nodes.environments}
        return (*(name for name, nodes in levels.items() if len(nodes)), "site")
