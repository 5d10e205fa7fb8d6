"""The coordinator's side of `joint`.

The first round brings the Gram matrix, which serves as every task's curvature, and the gradient at
zero. Each later one brings gradients at the best nodes so far. All are readings of the same
weights, and after each the prior is tuned and the nodes are solved afresh.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.errors import UserError
from fedgrove_shared.features.description import Description, declared_subgroups
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.clipping import plan_clipping
from fedgrove_shared.methods.joint.hierarchy import Hierarchy, working_prevalence
from fedgrove_shared.methods.joint.products import with_products
from fedgrove_shared.methods.joint.settings import Settings
from fedgrove_shared.methods.subgroups.profiles import SubgroupProfiles
from fedgrove_shared.protocol.messages import Federation, parts_for
from fedgrove_shared.stages.calibrate.coordinator import intercept_for
from fedgrove_shared.stages.method import CLOSING_PART, CLOSING_ROUNDS, Fit


def fit(federation: Federation, description: Description, settings: Settings) -> Fit:
    plan, study = federation.plan, federation.plan.study
    rounds = constants.ROUNDS if plan.epsilon else constants.EXACT_ROUNDS
    rounds -= federation.rounds + CLOSING_ROUNDS
    first = 1 + sum(constants.SURVEY_WEIGHTS.values())
    share = federation.remaining * (1 - CLOSING_PART) * rounds / (first + rounds - 1)
    prevalence = working_prevalence(description)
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

    crossed = min(detail, constants.MAX_CROSSED) * (settings.interactions and rounds > 3)
    crossing = crossed > 1 and noise < constants.PRODUCT_NOISE
    weights = [first / 3, first] if crossing else [first]
    parts = parts_for(weights + [1] * (rounds - len(weights)), CLOSING_PART)
    hierarchy = Hierarchy(study, description, settings, encoder, shares, clipping)
    if crossing:
        hierarchy.read(federation.ask(hierarchy.request(), parts.pop(0)))
        encoder = with_products(hierarchy.columns, hierarchy.nodes.root, description, crossed)
        hierarchy = Hierarchy(study, description, settings, encoder, shares, clipping, hierarchy)
    errors = []
    subgroups = SubgroupProfiles.design(study, description)
    tally = subgroups.thrifty_tally(plan, description.prevalence) if encoder.subgroups else None
    for number, part in enumerate(parts, start=1):
        request = hierarchy.request()
        request = request.model_copy(update={"tally": tally if number == len(parts) else None})
        errors.append(hierarchy.read(totals := federation.ask(request, part)))
    subgroups = subgroups.measured(tally, totals) if tally else subgroups

    slope, spread = hierarchy.slope_and_spread()
    model = hierarchy.model().model_copy(update={"subgroups": subgroups})
    return Fit(
        model,
        converged=errors[-1] < 1,
        intercept=intercept_for(study.likelihood, description.prevalence, spread),
        slope=slope,
        spread=spread,
        progress=tuple(errors),
        progress_name="error left, over that allowed",
        chosen={"rank": model.task_factors.shape[1], "products": len(encoder.products)}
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
