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
        return {
            name: statistic
            for tally in self.tallies
            for name, statistic in tally.statistics().items()
        }


class EnvironmentNodes(Schema):
    """A site fits its leaf from these. The last environment holds the sites that have no node."""

    settings: Settings
    indicators: Encoder
    prevalence: Array
    """This is environments × tasks."""
    predictive: Array
    """This is f at a typical site, as environments × tasks × indicators."""
    environments: Array
    """This is each environment's θ."""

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
    """The term was clipped to this norm, if there was noise."""
    gains: Array


class HierModel(Shaped):
    """The shared score is the subgroup's prevalence plus γ·θ·x, with the environment's θ."""

    hierarchy: EnvironmentNodes
    population: Array
    """This holds the root's θ, and then each group's."""
    subgroups: SubgroupProfiles
    prevalence: Array
    gamma: Array
    """This is environments × tasks, since an environment's θ grows with its number of sites."""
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
