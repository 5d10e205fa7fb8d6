"""The coordinator's side of `joint`: how the budget is divided, the rounds, and the result."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.disclosure.products import with_coarse_gram, with_coarse_outcomes
from fedgrove_shared.errors import UserError
from fedgrove_shared.estimation.quadrature import intercept_for
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.design import design_encoder
from fedgrove_shared.features.encoder import Encoder
from fedgrove_shared.features.scaling import scaled_columns
from fedgrove_shared.methods.joint import constants, hierarchy, interactions
from fedgrove_shared.methods.joint.clipping import plan_clipping
from fedgrove_shared.methods.joint.hierarchy import Hierarchy, Setup
from fedgrove_shared.methods.joint.levels import (
    environment_level,
    population_level,
    reason_not_to_fit,
)
from fedgrove_shared.methods.joint.loss import Loss
from fedgrove_shared.methods.joint.messages import JointModel, Response
from fedgrove_shared.methods.joint.posterior import diagonal_in
from fedgrove_shared.methods.joint.settings import Settings
from fedgrove_shared.protocol.messages import Federation
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.method import Allowance, Fit
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles


def fit(
    federation: Federation, description: Description, settings: Settings, allowance: Allowance
) -> Fit:
    """Fit the root and the nodes, or raise `UserError` if they do not converge."""
    plan = federation.plan
    rounds = max(allowance.rounds, 2)
    # The first round has twice the weight of another, and gives about half of that to other sums.
    # This rough share of the gradients only sets ν. `parts` divides the budget that is spent.
    budget_share = federation.remaining * allowance.part * rounds / (rounds + 1)
    state, reasons = _initial_state(plan, description, settings, budget_share)

    screen_round = (rounds + 1) // 2 if _should_screen(state, rounds) else None
    numbers = range(1, rounds + 1)
    weights = {1: 2, screen_round: 1 + constants.SCREEN_WEIGHT}
    parts = allowance.parts([weights.get(number, 1) for number in numbers])
    typical_information = np.median(state.observation_model.information)
    early_sample = min(constants.ENOUGH_INFORMATION / typical_information, 1)
    subgroups = SubgroupProfiles.design(plan.study, description)
    errors = []
    for number, part in zip(numbers, parts, strict=True):
        screening = None
        if number == screen_round:
            intercept, slope, _ = _calibration_guess(state)
            line = np.array([intercept, slope])
            screening = interactions.plan_screening(state, description, line)
        tally = None
        if number == rounds and "population" in state.levels:
            tally = subgroups.thrifty_tally(plan, state.setup.loss.means)
        extras = {"screen": screening.screen if screening else None, "tally": tally}
        request = hierarchy.request(state).model_copy(update=extras)

        is_early = number <= constants.EARLY_PART * rounds
        totals = federation.ask(request, part, early_sample if is_early else 1)
        totals = with_coarse_gram(totals, description, state.nodes.encoder, state.nodes.scales)
        totals = with_coarse_outcomes(totals, description, plan.study, request.loss.residual_scales)
        state = hierarchy.update(state, totals)
        errors.append(state.error)
        if screening and _has_settled(state):
            state = interactions.with_products(state, screening, totals["pairs"])
        if tally:
            subgroups = subgroups.measured(tally, totals)

    # Without an ε the sums are exact and cost no budget, so a fit may take as many rounds again.
    while not plan.epsilon and state.error >= 1 and len(errors) < 2 * rounds:
        totals = federation.ask(hierarchy.request(state), 0)
        state = hierarchy.update(state, totals)
        errors.append(state.error)
    if not state.error < 1:
        raise UserError(
            f"The fit of {plan.study.name} did not converge in {len(errors)} rounds, so there is "
            "no model. Look for a feature that gives an outcome away, or an outcome whose range "
            "is far wider than its values. Mend that in the study file, and run it again."
        )

    intercept, slope, deviation = _calibration_guess(state)
    return Fit(
        _model(state, request.bound if plan.epsilon else None, subgroups),
        converged=True,
        intercept=intercept,
        slope=slope,
        spread=deviation,
        progress=tuple(errors[1:]),  # The first round has no earlier ranking to differ from.
        progress_name="error left, over that allowed",
        chosen=_choices(state, reasons),
    )


def _initial_state(
    plan: Plan, description: Description, settings: Settings, budget_share: float
) -> tuple[Hierarchy, dict[str, str | None]]:
    """Return the state before any round, and for each level any reason not to fit it."""
    study = plan.study
    moments = description.moments(study)
    loss = Loss.at_zero(study.likelihood, moments)
    information = moments.known * loss.information
    curves = 2 + int(np.sqrt(information.max() / constants.EVENTS_FOR_A_CURVE))
    encoder = design_encoder(study, description, curves=curves)
    if all(column.spread**2 < ROUNDING for column in encoder.columns):
        raise UserError(f"No variable of {study.name} varies among enough records to learn from.")

    row_length = float(np.linalg.norm(scaled_columns(encoder).deviations))
    clipping = plan_clipping(
        plan.mechanism,
        budget_share,
        loss,
        kurtoses=moments.kurtoses,
        people=moments.known,
        row_length=row_length,
    )

    levels = {
        "environments": environment_level(plan, description),
        "population": population_level(plan, description, encoder.subgroups),
    }
    reasons = {
        name: reason_not_to_fit(level, getattr(settings, name), clipping.noise_ratio)
        for name, level in levels.items()
    }
    fitted_levels = {name: level for name, level in levels.items() if reasons[name] is None}
    if "population" not in fitted_levels:
        encoder = Encoder(columns=encoder.columns)

    loss = loss.model_copy(update={"score_gains": clipping.score_gains})
    # The count shares a bound with the row, which this lengthens by only 12%.
    count_unit = row_length / 2
    setup = Setup(study, settings, loss, moments.kurtoses, clipping, description.rows, count_unit)
    labelled = max(description.labelled, 1)
    columns = scaled_columns(encoder)
    return hierarchy.initial(setup, columns, fitted_levels, moments.known, labelled), reasons


def _should_screen(state: Hierarchy, rounds: int) -> bool:
    """Say whether products are likely to be found, with a round left in which to fit them."""
    return bool(
        state.setup.settings.interactions
        and rounds > 2
        and state.labelled > constants.PEOPLE_TO_SCREEN * state.setup.clipping.noise_ratio
    )


def _has_settled(state: Hierarchy) -> bool:
    """Say whether the whole of the last step, and not only its error, was within what is allowed.

    If not, G is a poor Hessian. It would be far poorer for products, whose tails are heavier, and
    the rounds that are left could not make up for that.
    """
    return state.error < constants.HESSIAN_ERROR


def _calibration_guess(state: Hierarchy) -> tuple[Floats, Floats, Floats]:
    """Return each task's intercept and slope from score to linear predictor, and its deviation.

    The score explains the part π(1 − π)·var(η) of the variance of a yes or no. If scores are normal
    within each class, the log-odds are η ÷ (1 − that part) plus a constant, as for Fisher's
    discriminant. The hinge already stretches the scores, so only the first-order factor, 1 + that
    part, is used. It is 1 for a rate, and hardly more for a number.
    """
    loss = state.setup.loss
    gram = state.observation_model.gram
    variances = diagonal_in(state.nodes.root, gram)
    for name, level in state.levels.items():
        variances = variances + level.shares @ diagonal_in(getattr(state.nodes, name), gram)
    explained = np.minimum(loss.class_balance * loss.units**2 * variances, 1)
    slope = loss.units * (1 + explained)
    deviation = slope * np.sqrt(variances)
    mean_linear = intercept_for(state.setup.study.likelihood, loss.means, deviation)
    return mean_linear - slope * state.mean_scores, slope, deviation


def _model(state: Hierarchy, bound: float | None, subgroups: SubgroupProfiles) -> JointModel:
    """Return what the sites receive. `bound` is `Response.bound`."""
    root = state.posteriors["root"]
    shares = [np.ones(1)]
    gains = [root.gains[None]]
    prior_variances = [root.prior_variances[None]]
    for name, level in state.levels.items():
        posterior = state.posteriors[name]
        shares.append(level.shares)
        gains.append(posterior.gains)
        prior_variances.append(np.tile(posterior.prior_variances, (len(level.shares), 1)))
    response = Response(
        step=hierarchy.request(state),
        bound=bound,
        basis=root.spectrum.basis,
        eigenvalues=root.spectrum.eigenvalues,
        people=state.labelled,
        projector=root.spectrum.projector / state.observation_model.clipped_information[:, None],
        gains=np.concatenate(gains),
        shares=np.concatenate(shares),
        prior_variances=np.concatenate(prior_variances),
    )
    leaf_variances = state.departure_variances
    return JointModel(
        nodes=state.nodes,
        task_factors=root.spectrum.factors,
        leaf_shape=leaf_variances / (leaf_variances @ state.columns.deviations**2),
        response=response,
        subgroups=subgroups,
    )


def _choices(state: Hierarchy, reasons: dict[str, str | None]) -> dict[str, int | float | str]:
    """Return `Fit.chosen`, which says which levels were fitted and why."""
    choices: dict[str, int | float | str] = {
        "rank": state.posteriors["root"].spectrum.factors.shape[1],
        "products": len(state.nodes.encoder.products),
    }
    for name, reason in reasons.items():
        title = "environment nodes" if name == "environments" else "population nodes"
        if reason:
            choices[title] = f"Not fitted: {reason}."
        else:
            choices[title] = "Fitted: enough people have an outcome to estimate them."
            choices[f"{name} spread"] = state.posteriors[name].scale
    choices["site leaves"] = "Fitted by each site that has outcomes, and kept there."
    return choices
