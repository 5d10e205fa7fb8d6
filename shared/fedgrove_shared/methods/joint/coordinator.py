"""The coordinator's side of `joint`.

The first round brings the Gram matrix, which serves as every task's curvature, and the gradient at
zero. Each later one brings gradients at the best nodes so far. All are readings of the same
weights, and after each the prior is tuned and the nodes are solved afresh. Halfway, products of two
variables are screened, and those that pass become columns.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.features.description import Description, declared_subgroups
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.clipping import plan_clipping
from fedgrove_shared.methods.joint.hierarchy import Hierarchy, gram_weight
from fedgrove_shared.methods.joint.loss import working_prevalence
from fedgrove_shared.methods.joint.settings import Settings
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles


def fit(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    plan, study = federation.plan, federation.plan.study
    rounds = allowance.rounds
    moments = description.moments(study)
    first = 1 + gram_weight(description) + sum(constants.SURVEY_WEIGHTS.values())
    share = federation.remaining * allowance.part * rounds / (first + rounds - 1)
    prevalence = working_prevalence(description, moments)
    information = description.known * prevalence * (1 - prevalence)
    detail = int(np.sqrt(information.max() / constants.EVENTS_FOR_A_CURVE))
    encoder = design_encoder(study, description, curves=detail + constants.MIN_CURVES)
    if all(column.spread < 1e-6 for column in encoder.columns):
        raise UserError(f"No variable of {study.name} varies among enough records to learn from.")

    # The noise in the gradients, over its sampling variance, says what else can be estimated.
    length = float(np.linalg.norm(scaled_columns(encoder).spreads))
    clipping = plan_clipping(plan.mechanism, share, prevalence, description.known, length)
    noise = clipping.noise
    shares = _node_shares(federation, description, encoder, settings, noise)
    if not len(shares["population"]):
        encoder = Encoder(columns=encoder.columns)

    enough = (
        rounds > 2
        and description.labelled > constants.PEOPLE_TO_SCREEN * noise
        and information.max() > constants.INFORMATION_TO_SCREEN
    )
    screen_round = (rounds + 1) // 2 if settings.interactions and enough else None
    numbers = range(1, rounds + 1)
    weights = [
        first if n == 1 else 1 + (n == screen_round) * constants.SCREEN_WEIGHT for n in numbers
    ]
    sample = min(constants.ENOUGH_INFORMATION / np.median(information), 1)
    hierarchy = Hierarchy(study, description, settings, encoder, shares, clipping)
    subgroups = SubgroupProfiles.design(study, description)
    tally = subgroups.thrifty_tally(plan, moments.means) if encoder.subgroups else None
    errors: list[float] = []
    for number, part in zip(numbers, allowance.parts(weights), strict=True):
        screening = hierarchy.screening(errors[-1]) if number == screen_round else None
        request = hierarchy.request().model_copy(
            update={
                "screen": screening and screening.screen,
                "tally": tally if number == rounds else None,
            }
        )
        totals = federation.ask(request, part, sample if number <= rounds * 3 // 4 else 1)
        errors.append(hierarchy.read(totals))
        if screening:
            hierarchy.widen(screening.with_products(totals["pairs"]))
    subgroups = subgroups.measured(tally, totals) if tally else subgroups

    slope, spread = hierarchy.slope_and_spread()
    model = hierarchy.model().model_copy(update={"subgroups": subgroups})
    return Fit(
        model,
        converged=errors[-1] < 1,
        intercept=intercept_for(study.likelihood, moments.means, spread),
        slope=slope,
        spread=spread,
        progress=tuple(errors),
        progress_name="error left, over that allowed",
        chosen={"rank": model.task_factors.shape[1], "products": len(model.nodes.encoder.products)}
        | {f"{name} spread": spread for name, spread in hierarchy.spreads.items()},
    )


def _node_shares(
    federation: Federation,
    description: Description,
    encoder: Encoder,
    settings: Settings,
    noise: float,
) -> dict[str, Floats]:
    """Each node's share of the labelled people, at each level that the budget can estimate."""
    plan, labelled = federation.plan, max(description.labelled, 1)
    sizes = dict(zip(declared_subgroups(plan.study), description.subgroups, strict=True))
    listed = np.array([own for _, own in description.environment_rows]).clip(1)
    others = sum(plan.environment_of(site) is None for site in plan.sites) / len(plan.sites)
    rest = max(labelled - listed.sum(), labelled * others / 2) * (others > 0)
    levels = {
        "environments": np.r_[listed, rest] / (listed.sum() + rest or 1),
        "population": np.array([sizes[group][1] for group in encoder.subgroups]) / labelled,
    }
    wanted = {
        "environments": settings.environments and len(listed),
        "population": settings.population,
    }
    for name, shares in levels.items():
        # A person in several subgroups is counted for each, and the largest nodes matter most.
        signal = (shares**2 * (1 - shares)).sum() / max(shares.sum(), 1) ** 2
        if not (wanted[name] and noise / constants.NODE_WEIGHT < constants.NODE_NOISE * signal * 2):
            levels[name] = shares[:0]
    return {name: np.minimum(shares, 0.99) for name, shares in levels.items()}
