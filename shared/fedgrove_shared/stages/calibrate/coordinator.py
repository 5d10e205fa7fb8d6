"""The shared calibration line and the environments' shifts, from one round of errors.

The method's guess is the prior. Each sum is a noisy reading of how far that guess is out, with a
curvature that follows from taking the scores as normal.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.disclosure import life_tables
from fedgrove_shared.estimation.quadrature import NODE_WEIGHTS, NODES, intercept_for
from fedgrove_shared.estimation.shrinkage import likeliest_scale, shrunk
from fedgrove_shared.estimation.tally import expected_error
from fedgrove_shared.features.description import Description
from fedgrove_shared.model.calibration import CASE_MIX_DOUBT, Calibration
from fedgrove_shared.outcomes.gompertz import smoothed_hazards
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.stages.calibrate.messages import REACH, Calibrate, pooled_name
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study

LEVEL_DOUBT = 0.2
COMMON_SLOPE_DOUBT, OWN_SLOPE_DOUBT = 0.15, 0.08
"""How far a guess's slope is expected to be out: for all tasks alike, and for each one."""
ENVIRONMENT_SPREAD = 0.3
SITE_SPREAD = (0.4, 0.12)
"""How far sites' intercepts and slopes usually differ. Each site's own rows can widen it."""


def run(federation: Federation, description: Description, fit: Fit, part: float) -> Calibration:
    plan = federation.plan
    moments = description.moments(plan.study)
    likelihood, units, mean = plan.study.likelihood, moments.units, moments.means
    centre, tasks = likelihood.link(mean), len(mean)
    spread = np.maximum(fit.spread, 1e-3 * units)
    typical = intercept_for(likelihood, mean, spread)
    linear = typical + NODES[:, None] * spread
    variance = NODE_WEIGHTS[:, None] * likelihood.variance(likelihood.mean(linear))
    middle = (variance * linear).sum(axis=0) / variance.sum(axis=0)
    gains = units / moments.dispersion
    first = Calibration(
        centre=centre,
        guess=np.column_stack([fit.intercept - centre, fit.slope]),
        line=np.tile([0.0, 1.0], (tasks, 1)),
        environment_shifts=np.zeros((len(plan.environments), tasks)),
        environment_spread=ENVIRONMENT_SPREAD * units,
        site_spread=np.outer(np.ones(tasks), SITE_SPREAD),
    )
    request = Calibrate(
        parameters=fit.parameters.pack(),
        calibration=first,
        gains=gains,
        middle=middle,
        reach=REACH * spread,
        error=expected_error(moments.dispersion, spread),
    )
    totals, people = federation.ask(request, part), description.known * fit.held_out_share
    variance *= people * gains

    leverage = ((linear - middle) / request.reach).clip(-1, 1)
    response = (variance * leverage * (linear - middle)).sum(axis=0)
    errors = (units * (variance * leverage**2).sum(axis=0) + totals["slope"].variance) / response**2
    prior = COMMON_SLOPE_DOUBT**2 + OWN_SLOPE_DOUBT**2 * np.eye(tasks)
    prior *= fit.slope_doubt**2
    gain = prior @ np.linalg.inv(prior + np.diag(errors))
    slope = (1 + gain @ (totals["slope"].value / response)).clip(0.05)
    slope_doubt = np.diag(prior - gain @ prior)

    # The first round counted the same outcomes, so only the two noises and the guess are in doubt.
    response = variance.sum(axis=0) * units
    doubt = LEVEL_DOUBT**2 + (description.class_noise * gains * fit.held_out_share / response) ** 2
    errors = totals["level"].variance / response**2 + (1 - fit.held_out_share) / response
    surplus = totals["level"].value / (people * gains) * doubt / (doubt + errors)
    target = (mean + surplus).clip(mean / 4, 1 - (1 - mean) / 4)
    target = _along_trends(target, description, plan.study, totals)
    a = intercept_for(likelihood, target, slope * spread) - centre - slope * (typical - centre)
    level_doubt = doubt * errors / (doubt + errors) + 1 / response

    shifts, environment_spread = first.environment_shifts, ENVIRONMENT_SPREAD
    if plan.environments:
        total, sizes = totals["environments"], np.array(description.environment_rows)[:, 1:]
        shares = sizes.clip(1) / max(description.labelled, sizes.clip(1).sum())
        own = shares * response
        information = own**2 / (own + total.variance)
        surpluses, scores = total.value[:-1].swapaxes(0, 1)
        # Effects are learned within sites, so only some of a difference in case mix is expected to
        # show in the outcomes. The rest is the prior's guess at the shift.
        counts = shares * people
        case_mix = shrunk(scores / counts, total.variance / counts**2, 0.1) * request.reach / units
        expected = -CASE_MIX_DOUBT * case_mix
        estimates = (surpluses - shares * totals["level"].value) / own - expected
        environment_spread = likeliest_scale(
            information, information * estimates, ENVIRONMENT_SPREAD, tasks**-0.5
        )
        variances = environment_spread**2 + expected**2
        trust = information / (information + 1 / variances)
        shifts = (expected + trust * estimates).clip(-3, 3) * units
        level_doubt += (variances * (1 - trust)).mean(axis=0)
    site_spread = np.sqrt(np.square(SITE_SPREAD) + np.column_stack([level_doubt, slope_doubt]))
    pooled = request.pooled(plan.study, totals, np.column_stack([a, slope]))
    if not plan.epsilon:
        pooled = life_tables.coarsened(pooled, plan.study)
    return first.model_copy(
        update={
            "pooled": pooled,
            "line": np.column_stack([a, slope]),
            "environment_shifts": shifts,
            "environment_spread": environment_spread * units,
            "site_spread": site_spread * np.column_stack([units, np.ones(tasks)]),
        }
    )


def _along_trends(means: Floats, description: Description, study: Study, totals: Totals) -> Floats:
    """The tasks' mean labels. Under delayed entry their odds are hazards, which are smoothed."""
    means = means.copy()
    noise = description.class_noise**2
    for name, family in study.outcomes.items():
        if not (isinstance(family, SurvivalOutcome) and family.has_entry):
            continue
        tally = totals[pooled_name(name)]
        start = family.baseline.start(tally.value, tally.variance)
        positions = study.task_positions(name)
        intervals = len(family.ends)
        for tasks in filter(None, (positions[:intervals], positions[intervals:])):
            controls = 1 - means[tasks]
            at_risk = description.known[tasks] * controls
            ends = family.ends[: len(tasks)]
            hazards = smoothed_hazards(means[tasks] / controls, at_risk, ends, start, noise)
            means[tasks] = hazards / (1 + hazards)
    return means
