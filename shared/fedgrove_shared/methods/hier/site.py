"""The site's sums for the hierarchy, and the shared score. Only an exact pull knows the leaf."""

from fedgrove_shared.methods.hier import leaf
from fedgrove_shared.methods.hier.messages import CountIndicators, HierModel, Pull
from fedgrove_shared.methods.hier.objective import leaf as best_leaf
from fedgrove_shared.methods.hier.scorer import CellScorer, held_out, held_out_weighted_sum, public
from fedgrove_shared.privacy.contribution import Unbounded
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.score_moments import moment_handlers
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.stages.subgroups.licence import SUBGROUPS_FILE, subgroup_table


def count_indicators(request: CountIndicators, data: SiteData) -> Contributions:
    for tally in request.tallies:
        yield from tally.contributions(data.labelled)


def pull(request: Pull, data: SiteData) -> Contributions:
    """Yield 2β·(θ_site − θ_typical): this site's gradient on its parent, less a typical site's."""
    nodes = request.at
    node = -1 if data.environment is None else data.environment
    typical = best_leaf(nodes.environments[node], nodes.predictive[node], nodes.settings)
    theta = leaf.site_theta(nodes, data.labelled, data.environment)
    yield "pull", Unbounded(2 * nodes.settings.coupling * (theta - typical))


SITE = SitePart(
    HierModel,
    CellScorer,
    {
        CountIndicators: count_indicators,
        Pull: pull,
        **moment_handlers(HierModel, held_out_weighted_sum),
    },
    public,
    held_out,
    personalise=leaf.personalise,
    tables={SUBGROUPS_FILE: lambda model, data: subgroup_table(model.subgroups, data)},
)
