"""Population-aware hierarchical domain adaptation. `objective` gives each node its weights.

One round brings the predictive values over all sites, in each subgroup and in each environment.
The nodes are solved as if each site were typical of its environment. With exact sums, further
rounds measure how the real sites pull differently. A last one measures the shared score.
"""

from functools import partial

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.hier.messages import (
    CountIndicators,
    EnvironmentNodes,
    HierModel,
    NodeInfluence,
    Pull,
)
from fedgrove_shared.methods.hier.objective import shared_nodes
from fedgrove_shared.methods.hier.predictive_values import (
    independent_variance,
    own_level,
    predictive_values,
)
from fedgrove_shared.methods.hier.settings import Settings
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.score_moments import LineGuess, measure_scores
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.stages.subgroups.licence import expected_prevalence
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles
from fedgrove_shared.stages.subgroups.tally import Counts, IndicatorTally

ROUND_WEIGHTS = (12, 1)
NODE_WEIGHT = 0.2
"""Of the budget, for the subgroups and for the environments, beside 1 for all people."""
MAX_PULLS, TOLERANCE = 12, 1e-5


def fit(
    federation: Federation,
    description: Description,
    settings: Settings,
    allowance: Allowance,
    population: bool = True,
) -> Fit:
    study, prevalence = federation.plan.study, description.prevalence
    subgroups = SubgroupProfiles.design(study, description, absences=settings.absences)
    subgroups = subgroups if population else subgroups.model_copy(update={"cells": CellGrid()})
    if not subgroups.indicators.width:
        raise UserError(
            f"{study.model.method} needs a feature that is not under [population] "
            f"and has at least {description.min_count:.0f} records on each of two sides."
        )
    first, last = allowance.parts(ROUND_WEIGHTS)
    model, changes, converged = _fit_nodes(federation, subgroups, prevalence, settings, first)
    gap, variance = measure_scores(federation, description, model, np.ones(len(prevalence)), last)

    # The variance of the shared score: of its least-squares part, and of the subgroups' levels.
    outcome, sizes = prevalence * (1 - prevalence), model.subgroups.everywhere.labelled + 1e-9
    levels = expected_prevalence(model.subgroups.everywhere, prevalence) - prevalence[:, None]
    explained = (outcome * gap) ** 2 / variance + np.average(levels**2, 1, sizes)
    spread = np.log1p(explained / outcome**2) ** 0.5  # of log-normal odds that vary as much
    crossed = ", ".join(groups[0].attribute for groups in subgroups.cells.attributes)
    return Fit(
        model.model_copy(update={"gamma": model.gamma * outcome * gap / variance}),
        converged,
        **LineGuess.of(prevalence, spread, explained, prevalence)._asdict(),
        progress=tuple(changes),
        progress_name="change in the sites' pull",
        chosen={"population attributes": crossed} if crossed else {},
        slope_doubt=2.0,
    )


def fit_without_population(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    """`hier`: environments descend from the root, and there are no subgroups."""
    return fit(federation, description, settings, allowance, population=False)


def _fit_nodes(
    federation: Federation,
    subgroups: SubgroupProfiles,
    prevalence: Floats,
    settings: Settings,
    part: float,
) -> tuple[HierModel, list[float], bool]:
    """With the change in the pull after each round, and whether it converged."""
    plan, cells, indicators = federation.plan, subgroups.cells, subgroups.indicators
    everyone = IndicatorTally(name="over all sites", indicators=indicators, prevalence=prevalence)
    by_cell = subgroups.tally(prevalence, NODE_WEIGHT) if cells.attributes else everyone
    parted = {"name": "in each environment", "scope": "environment", "weight": NODE_WEIGHT}
    by_environment = everyone.model_copy(update=parted) if plan.environments else everyone
    tallies = {tally.name: tally for tally in (everyone, by_cell, by_environment)}
    totals = federation.ask(CountIndicators(tallies=tuple(tallies.values())), part)

    values = partial(predictive_values, prevalence=prevalence, borrowed=settings.borrowed_records)
    priors, weight = values(everyone.read(totals), prevalence[:, None])
    # `inherited` is how much of a change in the values for all sites reaches an environment's.
    typical, own_weight, level, inherited = priors, weight, prevalence[None], 0 * priors
    if plan.environments:
        counts = by_environment.read(totals)
        typical, own_weight = (own[:, 0] for own in values(counts, priors))
        level = own_level(counts, prevalence, settings.borrowed_records)[:, 0, :, 0]
        inherited = 1 - counts.on[:, 0] / own_weight
    if cells.attributes:
        priors = np.r_[priors, values(_by_group(by_cell.read(totals), cells), priors)[0]]

    sizes = [len(sites) for sites in plan.environments.values()]
    sites = np.array([*sizes, len(plan.sites) - sum(sizes)], float)
    at = partial(
        EnvironmentNodes,
        settings=settings,
        indicators=indicators,
        prevalence=level,
        predictive=typical,
    )
    pulls, changes, settled = np.zeros(typical.shape), list[float](), plan.epsilon is not None
    nodes = shared_nodes(priors, typical, sites, pulls, settings)
    while not settled and len(changes) < MAX_PULLS:
        request = Pull(at=at(environments=nodes.environments))
        earlier, pulls = pulls, federation.ask(request, 0)["pull"].value
        changes.append(float(np.sqrt(np.mean((pulls - earlier) ** 2))))
        nodes = shared_nodes(priors, typical, sites, pulls, settings)
        settled = changes[-1] < TOLERANCE

    # A group's values are taken to move as those for all sites do, which holds on average.
    gains = np.einsum("tjef,ftj->etj", nodes.response, np.insert(inherited, 0, 1, axis=0)) / weight
    gains += np.einsum("tjee->etj", nodes.response[..., 1:]) / own_weight
    bound = totals[f"errors {everyone.name}"].bound if plan.epsilon else None
    model = HierModel(
        hierarchy=at(environments=nodes.environments),
        population=nodes.population,
        subgroups=subgroups.measured(by_cell, totals),
        prevalence=prevalence,
        gamma=independent_variance(indicators, nodes.environments) ** -0.5,
        response=NodeInfluence(tally=everyone, bound=bound, gains=gains),
    )
    return model, changes, settled and nodes.converged


def _by_group(counts: Counts, cells: CellGrid) -> Counts:
    """Summed over each group's cells."""
    inside = (cells.nodes == np.arange(1, 1 + len(cells.groups))[:, None, None]).any(axis=2) * 1.0
    sums = [np.tensordot(inside, own, 1) for own in counts[:4]]
    return Counts._make([*sums, *(inside.sum(axis=1).mean() * own for own in counts[4:])])
