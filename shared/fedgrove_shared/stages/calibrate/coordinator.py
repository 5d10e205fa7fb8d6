"""The coordinator's side of calibration: ask one round, and solve `line`'s equations from it."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.quadrature import NODE_WEIGHTS, NODES, intercept_for
from fedgrove_shared.estimation.shrinkage import ROUNDING, shrunk
from fedgrove_shared.estimation.tally import LabelTotals, expected_error
from fedgrove_shared.features.description import Description, TaskMoments
from fedgrove_shared.model.calibration import CASE_MIX_SHARE, Calibration
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.protocol.messages import Federation, Totals
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.stages.calibrate.line import (
    ENVIRONMENT_SD,
    Histogram,
    WithVariance,
    fit_levels,
    fit_slope,
    shrunk_residuals,
)
from fedgrove_shared.stages.calibrate.messages import (
    CASE_MIX_BOUND,
    WEIGHTS,
    Calibrate,
    pooled_name,
    score_grid,
)
from fedgrove_shared.stages.method import Fit
from fedgrove_shared.study.definition import Study

LEVEL_SD = 0.2
"""The guess's level is expected to be out by so many `Likelihood.unit`s."""
CASE_MIX_SD = 0.1
"""An environment's mean score is expected to lie so far from everyone's, in `CASE_MIX_BOUND`."""
SITE_SD = (0.4, 0.12)
"""Sites' intercepts and slopes usually differ by so much. A site's own rows can widen it."""


def run(federation: Federation, description: Description, fit: Fit, part: float) -> Calibration:
    plan = federation.plan
    study = plan.study
    likelihood = study.likelihood
    moments = description.moments(study)
    request, typical = _request(federation, description, fit, part)
    totals = federation.ask(request, part)

    # A method that holds out only some people has its sums scaled up to everyone.
    gain = request.bounds / fit.held_out_share
    sampling = moments.known * moments.variances * (1 / fit.held_out_share - 1)

    def estimate(name: str) -> WithVariance:
        total = totals[name]
        return WithVariance(gain * total.value, gain**2 * total.variance + sampling)

    scores = _histogram(
        totals["scores"], _block_shares(plan, description), request, typical, moments, study
    )
    within = _histogram(totals["scores within"], np.ones(1), request, typical, moments, study)
    guessed = likelihood.mean(request.middle + scores.offsets)
    information = (scores.sizes * likelihood.variance(guessed)).sum(axis=(0, 1))

    # The guess was made to match the opening round's mean, so it shares that round's error.
    prior_sd = np.hypot(
        LEVEL_SD * moments.units * information, _miscounted(description) * request.bounds
    )
    residuals = shrunk_residuals(estimate("level"), prior_sd)
    expected = (scores.sizes * guessed).sum(axis=0)
    sizes = scores.sizes.sum(axis=(0, 1))
    mean = _feasible_means(
        WithVariance(expected.sum(axis=0) + residuals.value, residuals.variance),
        sizes,
        request,
        study,
    )
    log_mean_rate = fit.intercept + fit.spread**2 / 2  # This is everyone's, for normal scores.
    case_mix = likelihood.link(expected.sum(axis=0) / sizes) - log_mean_rate
    for name, family in study.outcomes.items():
        if tally := totals.get(pooled_name(name)):
            tasks = study.task_positions(name)
            events = LabelTotals(
                mean[tasks], sizes[tasks], residuals.variance[tasks], case_mix[tasks]
            )
            mean[tasks] = family.smoothed_means(events, tally)

    slope = fit_slope(
        likelihood,
        request.middle,
        Histogram(within.offsets[:, 0], within.sizes[:, 0]),
        score_grid(study).clip(-1, 1)[:, None],
        mean,
        estimate("slope"),
        moments.dispersion,
        fit.slope_prior_scale,
    )
    by_block = WithVariance(expected, np.zeros(expected.shape))
    if plan.environments:
        block_residuals = estimate("environments")
        by_block = WithVariance(
            expected + block_residuals.value, by_block.variance + block_residuals.variance
        )
    # The blocks are made to add up to the overall total, which has less noise than their sum.
    discrepancy = (mean * sizes - by_block.value.sum(axis=0)) * expected / expected.sum(axis=0)
    levels = fit_levels(
        likelihood,
        scores._replace(offsets=slope.value * scores.offsets),
        by_block._replace(value=by_block.value + discrepancy),
        _expected_shifts(totals, description, request),
        moments.dispersion,
    )

    # The level's sampling error comes from the sites' own rows, so they cannot correct it, and it
    # has no place in their prior (Henderson, 1975). They can correct its noise.
    fitted = likelihood.mean(levels.intercept + slope.value * scores.offsets)
    fitted_information = (scores.sizes * likelihood.variance(fitted)).sum(axis=(0, 1))
    level_variance = residuals.variance / fitted_information**2
    site_variances = [
        (SITE_SD[0] * moments.units) ** 2 + level_variance + levels.shift_variance,
        SITE_SD[1] ** 2 + slope.variance,
    ]
    centre = request.calibration.centre
    intercept = levels.intercept - centre - slope.value * (request.middle - centre)
    return request.calibration.model_copy(
        update={
            "line": np.column_stack([intercept, slope.value]),
            "environment_shifts": levels.shifts,
            "environment_spread": levels.shift_sd * moments.units,
            "site_spread": np.sqrt(np.column_stack(site_variances)),
            "pooled": _pooled(
                request, totals, levels.intercept - request.middle, description, study
            ),
        }
    )


def _miscounted(description: Description) -> Floats:
    """Return, for each task, by about how many people the opening round's total may be out.

    A number's mean comes from its histogram, whose noise can hide a whole thin tail.
    """
    people = np.full(len(description.classes), description.class_noise)
    for position, histogram in description.numbers.items():
        people[position] = np.hypot(description.class_noise, histogram.hidden)
    return people


def _request(
    federation: Federation, description: Description, fit: Fit, part: float
) -> tuple[Calibrate, Floats]:
    """Return the request at the method's guess, and the mean that its linear predictor should have.

    Both take that predictor to be normal. `middle` is then its mean under the weights V(μ), about
    which the intercept and the slope are uncorrelated.
    """
    plan = federation.plan
    likelihood = plan.study.likelihood
    moments = description.moments(plan.study)
    tasks = len(moments.means)
    spread = np.maximum(fit.spread, ROUNDING**0.25 * moments.units)
    typical = intercept_for(likelihood, moments.means, spread)
    linear = typical + NODES[:, None] * spread
    weights = NODE_WEIGHTS[:, None] * likelihood.variance(likelihood.mean(linear))

    centre = likelihood.link(moments.means)
    guess = Calibration(
        centre=centre,
        guess=np.column_stack([fit.intercept - centre, fit.slope]),
        line=np.tile([0.0, 1.0], (tasks, 1)),
        environment_shifts=np.zeros((len(plan.environments), tasks)),
        environment_spread=ENVIRONMENT_SD * moments.units,
        site_spread=np.tile(SITE_SD, (tasks, 1)),
    )
    share = part * federation.remaining * WEIGHTS["level"] / sum(WEIGHTS.values())
    noise = plan.mechanism.variance(Statistic("", (), tasks**0.5), share) ** 0.5
    request = Calibrate(
        parameters=fit.parameters.pack(),
        calibration=guess,
        bounds=description.residual_bounds(plan.study, noise),
        sizes=moments.sizes,
        middle=np.average(linear, axis=0, weights=weights),
        spread=spread,
        error=expected_error(moments.dispersion, spread),
    )
    return request, typical


def _expected_shifts(totals: Totals, description: Description, request: Calibrate) -> Floats:
    """Return environments × tasks: what each one's case mix suggests of its shift.

    A method that compares people within sites has no evidence that a site whose people score higher
    has more outcomes. So a part of each environment's mean score is expected to be taken back.
    """
    if not (total := totals.get("case mix")):
        return np.zeros((0, len(request.spread)))
    people = np.array([labelled for _, labelled in description.environment_rows])[:, None].clip(1)
    means = shrunk(total.value[:-1] / people, total.variance / people**2, CASE_MIX_SD)
    shifts: Floats = -CASE_MIX_SHARE * CASE_MIX_BOUND * request.spread * means
    return shifts


def _block_shares(plan: Plan, description: Description) -> Floats:
    """Return the share of the labelled people in each environment, and then at the other sites."""
    listed = np.array([labelled for _, labelled in description.environment_rows])
    people = np.append(listed, description.labelled - listed.sum()).clip(1)
    shares: Floats = people / people.sum()
    return shares


def _histogram(
    total: Total,
    block_shares: Floats,
    request: Calibrate,
    typical: Floats,
    moments: TaskMoments,
    study: Study,
) -> Histogram:
    """Return points × blocks × tasks, drawn towards the normal curve as far as the noise warrants.

    A count is expected to depart from that curve by half of the geometric mean of its own height
    and the average one, so that the tails may be heavier without being made of noise.
    """
    counts = np.moveaxis(total.value.reshape(len(block_shares), len(typical), -1), -1, 0)
    offsets = score_grid(study)[:, None, None] * request.spread
    density = np.exp(-(((request.middle + offsets - typical) / request.spread) ** 2) / 2)
    normal = density / density.sum(axis=0) * block_shares[:, None] * moments.known
    prior_sd = np.sqrt(normal * normal.mean(axis=0)) + ROUNDING
    if total.variance:
        departures = shrunk((counts - normal) / prior_sd, total.variance / prior_sd**2, 1 / 2)
        counts = normal + prior_sd * departures
    counts = counts.clip(0) + ROUNDING**0.5 * normal
    return Histogram(offsets, counts * moments.known * moments.sizes / counts.sum(axis=(0, 1)))


def _feasible_means(cases: WithVariance, sizes: Floats, request: Calibrate, study: Study) -> Floats:
    """Return Σ m·y ÷ Σ m, held half a person and half an error inside the range of a mean."""
    lowest = study.likelihood.feasible(np.full(len(sizes), -np.inf))
    highest = study.likelihood.feasible(np.full(len(sizes), np.inf))
    margin = np.minimum((np.sqrt(cases.variance) + request.bounds) / sizes, highest - lowest) / 2
    means: Floats = (cases.value / sizes).clip(lowest + margin, highest - margin)
    return means


def _pooled(
    request: Calibrate, totals: Totals, shifts: Floats, description: Description, study: Study
) -> dict[str, Floats]:
    """Return `Calibration.pooled`, given how far calibration moved each task's `middle`."""
    pooled = {}
    for name, family in study.outcomes.items():
        if tally := totals.get(pooled_name(name)):
            tasks = study.task_positions(name)
            nuisance = family.pooled(
                tally.value, tally.variance, request.scale(tasks), shifts[tasks]
            )
            pooled[name] = family.restricted(nuisance, description.observed[tasks])
    return pooled
