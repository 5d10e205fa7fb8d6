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
    predictive_values,
    shrunk_prevalence,
)
from fedgrove_shared.methods.hier.settings import Settings
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.score_moments import LineGuess, measure_scores
from fedgrove_shared.stages.subgroups.cells import CellGrid
from fedgrove_shared.stages.subgroups.licence import expected_prevalence
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles
from fedgrove_shared.stages.subgroups.tally import IndicatorCounts, IndicatorTally

ROUND_WEIGHTS = (12, 1)
NODE_WEIGHT = 0.2
"""The subgroups and the environments each get this much of the budget, beside 1 for all people."""
MAX_PULLS = 12
TOLERANCE = 1e-5


def fit(
    federation: Federation,
    description: Description,
    settings: Settings,
    allowance: Allowance,
    population: bool = True,
) -> Fit:
    """Fit `hier-pop`, or without `population`, `hier`."""
    study = federation.plan.study
    prevalence = description.prevalence
    subgroups = SubgroupProfiles.design(study, description, absences=settings.absences)
    if not population:
        subgroups = subgroups.model_copy(update={"cells": CellGrid()})
    if not subgroups.indicators.width:
        raise UserError(
            f"{study.model.method} needs a feature that is not under [population] "
            f"and has at least {description.min_count:.0f} records on each of two sides."
        )
    first, last = allowance.parts(ROUND_WEIGHTS)
    model, changes, converged = _fit_nodes(federation, subgroups, prevalence, settings, first)
    gap, variance = measure_scores(federation, description, model, np.ones(len(prevalence)), last)

    # The least-squares slope of y on a score s is cov(y, s) ÷ var(s) = p(1 − p)·gap ÷ var(s).
    outcome_variance = prevalence * (1 - prevalence)
    slope = outcome_variance * gap / variance
    # The shared score's variance is that of its least-squares part, and of the subgroups' levels.
    everywhere = model.subgroups.everywhere
    levels = expected_prevalence(everywhere, prevalence) - prevalence[:, None]
    between_subgroups = np.average(levels**2, axis=1, weights=everywhere.labelled + 1e-9)
    score_variance = slope**2 * variance + between_subgroups
    # Log-normal odds that vary as much have this standard deviation on the log scale.
    deviation = np.log1p(score_variance / outcome_variance**2) ** 0.5
    crossed = ", ".join(groups[0].attribute for groups in subgroups.cells.attributes)
    return Fit(
        model.model_copy(update={"gamma": model.gamma * slope}),
        converged,
        **LineGuess.of(prevalence, deviation, score_variance, prevalence)._asdict(),
        progress=tuple(changes),
        progress_name="change in the sites' pull",
        chosen={"population attributes": crossed} if crossed else {},
        slope_prior_scale=2.0,
    )


def fit_without_population(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    """Fit `hier`, in which environments descend from the root, and there are no subgroups."""
    return fit(federation, description, settings, allowance, population=False)


def _fit_nodes(
    federation: Federation,
    subgroups: SubgroupProfiles,
    prevalence: Floats,
    settings: Settings,
    part: float,
) -> tuple[HierModel, list[float], bool]:
    """Return the model, the change in the sites' pull in each round, and whether it converged."""
    plan = federation.plan
    cells = subgroups.cells
    indicators = subgroups.indicators
    everyone = IndicatorTally(name="over all sites", indicators=indicators, prevalence=prevalence)
    by_cell = subgroups.tally(prevalence, NODE_WEIGHT) if cells.attributes else everyone
    parted = {"name": "in each environment", "scope": "environment", "weight": NODE_WEIGHT}
    by_environment = everyone.model_copy(update=parted) if plan.environments else everyone
    tallies = {tally.name: tally for tally in (everyone, by_cell, by_environment)}
    totals = federation.ask(CountIndicators(tallies=tuple(tallies.values())), part)

    estimate = partial(predictive_values, prevalence=prevalence, borrowed=settings.borrowed_records)
    overall, overall_denominators = estimate(everyone.read(totals), prevalence[:, None])
    # `inherited` is the derivative of an environment's predictive values by those for all sites.
    if plan.environments:
        counts = by_environment.read(totals)
        typical, denominators = (array[:, 0] for array in estimate(counts, overall))
        levels = shrunk_prevalence(counts, prevalence, settings.borrowed_records)[:, 0, :, 0]
        inherited = 1 - counts.on[:, 0] / denominators
    else:
        typical = overall
        denominators = overall_denominators
        levels = prevalence[None]
        inherited = np.zeros_like(overall)
    priors = overall
    if cells.attributes:
        in_groups, _ = estimate(_by_group(by_cell.read(totals), cells), overall)
        priors = np.r_[overall, in_groups]

    sizes = [len(sites) for sites in plan.environments.values()]
    sites = np.array([*sizes, len(plan.sites) - sum(sizes)], float)
    for_sites = partial(
        EnvironmentNodes,
        settings=settings,
        indicators=indicators,
        prevalence=levels,
        predictive=typical,
    )
    pulls = np.zeros(typical.shape)
    nodes = shared_nodes(priors, typical, sites, pulls, settings)
    changes: list[float] = []
    settled = plan.epsilon is not None  # With noise, no pull can be asked for.
    while not settled and len(changes) < MAX_PULLS:
        earlier_pulls = pulls
        request = Pull(at=for_sites(environments=nodes.environments))
        pulls = federation.ask(request, 0)["pull"].value
        changes.append(float(np.sqrt(np.mean((pulls - earlier_pulls) ** 2))))
        nodes = shared_nodes(priors, typical, sites, pulls, settings)
        settled = changes[-1] < TOLERANCE

    # A person moves θ through the values for all sites, and through their own environment's. A
    # group's values are taken to move as those for all sites do, which holds on average.
    with_overall = np.insert(inherited, 0, 1, axis=0)
    gains = np.einsum("tjef,ftj->etj", nodes.response, with_overall) / overall_denominators
    gains += np.einsum("tjee->etj", nodes.response[..., 1:]) / denominators
    bound = totals[f"errors {everyone.name}"].bound if plan.epsilon else None
    model = HierModel(
        hierarchy=for_sites(environments=nodes.environments),
        population=nodes.population,
        subgroups=subgroups.measured(by_cell, totals),
        prevalence=prevalence,
        gamma=independent_variance(indicators, nodes.environments) ** -0.5,
        response=NodeInfluence(tally=everyone, bound=bound, gains=gains),
    )
    return model, changes, settled and nodes.converged


def _by_group(counts: IndicatorCounts, cells: CellGrid) -> IndicatorCounts:
    """Return the counts summed over each group's cells, whose variances of noise add up too."""
    group_nodes = np.arange(1, 1 + len(cells.groups))
    in_group = (cells.nodes == group_nodes[:, None, None]).any(axis=2).astype(float)
    cells_in_group = in_group.sum(axis=1).mean()
    return IndicatorCounts(
        labelled=np.tensordot(in_group, counts.labelled, 1),
        positives=np.tensordot(in_group, counts.positives, 1),
        on=np.tensordot(in_group, counts.on, 1),
        positives_on=np.tensordot(in_group, counts.positives_on, 1),
        class_variance=cells_in_group * counts.class_variance,
        variance=cells_in_group * counts.variance,
    )
