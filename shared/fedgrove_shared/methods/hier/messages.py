"""The requests that fit the hierarchy's shared nodes, and what a run leaves."""

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.methods.hier.settings import Settings
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.protocol.well_formed import Shaped
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles, profile_shapes
from fedgrove_shared.stages.subgroups.tally import IndicatorTally
from fedgrove_shared.study.dimensions import Dimensions


class CountIndicators(Request):
    kind = "predictive-values"
    purpose = "Measure how well each feature predicts each outcome, overall and in each subgroup."

    tallies: tuple[IndicatorTally, ...]

    def shapes(self, sizes: Dimensions) -> Shapes:
        for tally in self.tallies:
            yield from tally.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        if len({tally.name for tally in self.tallies}) < len(self.tallies):
            raise ValueError("two tallies have one name")
        return {name: one for tally in self.tallies for name, one in tally.statistics().items()}


class EnvironmentNodes(Schema):
    """All that a site needs to fit its leaf. The last environment holds the sites with no node."""

    settings: Settings
    indicators: Encoder
    prevalence: Array
    """Environments × tasks."""
    predictive: Array
    """Environments × tasks × indicators: f, at a typical site."""
    environments: Array
    """Their θ."""

    def shapes(self, sizes: Dimensions) -> Shapes:
        environments = sizes.environments + 1
        yield self.prevalence, (environments, sizes.tasks)
        yield self.predictive, (environments, sizes.tasks, self.indicators.width)
        yield self.environments, (environments, sizes.tasks, self.indicators.width)


class Pull(Request):
    """A leaf has no bound for one person, so this is asked only in an exact run."""

    kind = "pull"
    purpose = "Move the shared weights towards the sites' own, which stay at the sites."

    at: EnvironmentNodes

    def shapes(self, sizes: Dimensions) -> Shapes:
        return self.at.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        what = "how far the site's predictive values draw its weights from those of a typical site"
        return {"pull": Statistic(what, self.at.predictive.shape[1:], scope="environment")}


class NodeInfluence(Schema):
    """An environment's θ moves with one person's term of `tally` by that term times `gains`."""

    tally: IndicatorTally
    bound: float | None
    """To which the term was clipped, if it was."""
    gains: Array


class HierModel(Shaped):
    """The shared score is the subgroup's prevalence plus γ·θ·x, with the environment's θ."""

    hierarchy: EnvironmentNodes
    population: Array
    """The root's θ, then each group's."""
    subgroups: SubgroupProfiles
    prevalence: Array
    gamma: Array
    """Environments × tasks. An environment's θ grows with its sites, so each has its own."""
    response: NodeInfluence | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        environments = sizes.environments + 1
        indicators = self.hierarchy.indicators.width
        yield from self.hierarchy.shapes(sizes)
        yield self.population, (1 + len(self.subgroups.cells.groups), sizes.tasks, indicators)
        yield from profile_shapes(self.subgroups, sizes)
        yield self.prevalence, (sizes.tasks,)
        yield self.gamma, (environments, sizes.tasks)
        if self.response:
            yield from self.response.tally.shapes(sizes)
            yield self.response.gains, (environments, sizes.tasks, indicators)
