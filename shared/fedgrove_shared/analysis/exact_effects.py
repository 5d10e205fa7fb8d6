"""Standardised means from exact sums, with their covariance by the delta method.

For a group of people and an arm, the mean is Σ m·μ ÷ Σ m, where m is a count's exposure and is
otherwise 1. The people are taken as fixed, so it errs only through the fit. Measure each site's
intercept at the site's own centre c, where its error is independent of β's and has the variance
φ ÷ V. The sum then has the slope J = Σ m·V(μ)·(x − c) in β, and D = Σ m·V(μ) in that intercept:

    Var = J·Σ·Jᵀ + Σ_sites φ·D·Dᵀ ÷ V.

Under a sandwich a person moves the intercept by ρ = r ÷ V, and β by I⁻¹·u. The second term is then
Σ ρ²·D·Dᵀ, and the covariance J·I⁻¹·Σ ρ·u·Dᵀ joins it.
"""

from collections.abc import Iterator

import numpy as np

from fedgrove_shared.analysis.arms import (
    arm_members,
    arm_statuses,
    group_members,
    group_titles,
    target_count,
    under_each_arm,
)
from fedgrove_shared.analysis.people import NamedRows
from fedgrove_shared.analysis.results import Arms, GroupEffects
from fedgrove_shared.analysis.terms import FormulaModel
from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.methods.regression.coefficients import Status
from fedgrove_shared.methods.regression.equations.glm import TINY, Profile
from fedgrove_shared.methods.regression.exact import ExactFit
from fedgrove_shared.methods.regression.expansion import from_two_words
from fedgrove_shared.metrics.wald import Estimates
from fedgrove_shared.privacy.contribution import person_sums
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Totals
from fedgrove_shared.schema import Array, Schema
from fedgrove_shared.small_counts import is_small
from fedgrove_shared.stages.site_data import Sample

NEGLIGIBLE = 1e-6
"""A figure can be estimated if no aliased move of 1 in the coefficients changes it by this much."""


class Conclusion(Schema):
    """This asks for the effects at the fitted coefficients."""

    coefficients: Array
    exposure: float
    """Sizes are sent in this unit, and counts in that of their range, so that no sum overflows."""
    exact_ties: bool


def effect_statistics(model: FormulaModel) -> dict[str, Statistic]:
    groups = len(group_titles(model))
    arms = len(model.analysis.arms)
    targets = target_count(model)
    terms = 1 + model.width + model.equation.further_terms
    variances = "the variances of those predictions"
    shapes: dict[str, tuple[str, tuple[int, ...]]] = {
        "sizes": ("people in each subgroup", (groups,)),
        "arms": ("people in each arm and subgroup", (groups, arms)),
        "columns": ("each column under each arm, by subgroup", (groups, arms, model.width)),
    }
    if targets:
        shapes |= {
            "observed": ("outcomes in each arm and subgroup", (groups, targets, arms)),
            "means": ("predictions under each arm, by subgroup", (groups, targets, arms)),
            "slopes": (variances, (groups, targets, arms, terms)),
            "direct": (variances, (groups, targets, arms, arms)),
        }
    if targets and model.equation.uses_sandwich:
        shapes["direct meat"] = variances, (groups, targets, arms, arms)
        shapes["cross meat"] = variances, (groups, targets, arms, terms)
    return {
        name: Statistic(what, (2, *shape), among=None) for name, (what, shape) in shapes.items()
    }


def effect_sums(
    model: FormulaModel, request: Conclusion, rows: NamedRows, sample: Sample
) -> Iterator[tuple[str, Floats]]:
    sizes = model.equation.observed(sample).sizes
    members = group_members(model, rows.columns)
    weighted = members.T * sizes
    in_arm = arm_members(model, rows.columns)
    by_arm = list(under_each_arm(model, rows.columns))
    yield "sizes", weighted.sum(axis=1) / request.exposure
    yield "arms", members.T * rows.weights @ in_arm
    yield "columns", np.stack([weighted @ z for z in by_arm], axis=1) / request.exposure
    if not target_count(model):
        return
    has_outcome = (sample.labels > 0) * rows.weights[:, None]
    yield "observed", np.einsum("ig,it,ia->gta", members, has_outcome, in_arm, optimize=True)

    x = np.insert(sample.values, 0, 1, axis=1)
    has_own_intercept = model.analysis.declared.site_intercepts
    profile = model.equation.profile(
        sample, x, request.coefficients, site_intercept=has_own_intercept, exact_ties=False
    )
    weighted /= model.equation.task.span or 1
    parts = [_arm_sums(model, request.coefficients, profile, sample, weighted, z) for z in by_arm]
    means, slopes, levels = (np.stack(part, axis=2) for part in zip(*parts, strict=True))
    yield "means", means
    yield "slopes", slopes

    # Without an intercept of the site's own, the slopes already hold the one of all sites.
    levels *= has_own_intercept
    information = profile.information[0, 0] + TINY
    products = levels[..., :, None] * levels[..., None, :]
    yield "direct", products / information
    if model.equation.uses_sandwich:
        gradients = person_sums(sample.people, profile.gradients)
        moves = gradients[:, 0] / information
        yield "direct meat", products * (moves @ moves)
        yield (
            "cross meat",
            levels[..., None] * (moves @ gradients) / (model.equation.task.span or 1),
        )


def _arm_sums(
    model: FormulaModel,
    coefficients: Floats,
    profile: Profile,
    sample: Sample,
    weighted: Floats,
    z: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return groups × targets of Σ m·μ, the same × terms of J, and groups × targets of D."""
    equation = model.equation
    linear = coefficients[0] + profile.shift + z @ coefficients[1 : 1 + model.width]
    means = equation.likelihood.mean(linear[:, None] + equation.thresholds(coefficients))
    variances = equation.likelihood.variance(means)
    if not profile.information[0, 0]:  # an infinite intercept fits every row, whatever its arm
        means = sample.labels
        variances = np.zeros(means.shape)
    levels = weighted @ variances
    slopes = np.zeros((*levels.shape, len(coefficients)))
    slopes[:, :, 0] = levels
    for target, of_target in enumerate(variances.T):
        slopes[:, target, 1 : 1 + model.width] = weighted * of_target @ z
        if target:
            slopes[:, target, model.width + target] = levels[:, target]
    return weighted @ means, slopes - levels[..., None] * profile.centre, levels


def effects_of(
    model: FormulaModel, request: Conclusion, fit: ExactFit, statuses: Ints, totals: Totals
) -> list[GroupEffects]:
    """Return one imputation's effects. `statuses` are those of the design's coefficients."""
    sums = {name: from_two_words(totals[name].value) for name in effect_statistics(model)}
    origin, span = model.equation.task.line
    of_arms = arm_statuses(model, statuses)
    effects = []
    for group, title in enumerate(group_titles(model)):
        size = max(sums["sizes"][group], TINY**0.25)
        people = sums["arms"][group]
        slopes = np.pad(sums["columns"][group] / size, ((0, 0), (1, model.equation.further_terms)))
        slopes -= slopes[0]
        linear = Estimates.of(fit.estimates, fit.covariance, fit.least_covariance).mapped(slopes)
        is_fixed = (np.abs(slopes @ fit.relations) < NEGLIGIBLE).all(axis=1) & (people > 0)
        judged = np.select([is_small(people), ~is_fixed], [Status.TOO_FEW, Status.ALIASED], of_arms)

        means = []
        scale = span * (model.equation.task.span or 1) / (size * request.exposure)
        for target in range(target_count(model)):
            parts = {name: total[group, target] for name, total in sums.items() if name in _MEANS}
            estimates = _summed_means(model, fit, parts).mapped(scale * np.eye(len(people)), origin)
            is_few = _is_few(model, parts["observed"], people)
            means.append(Arms(estimates, np.where(is_few, Status.TOO_FEW, judged)))
        linear = linear.mapped(span * np.eye(len(people)))
        effects.append(GroupEffects(title, means, Arms(linear, judged)))
    return effects


_MEANS = ("observed", "means", "slopes", "direct", "direct meat", "cross meat")


def _summed_means(model: FormulaModel, fit: ExactFit, sums: dict[str, Floats]) -> Estimates:
    """Return Σ m·μ under each arm, for one group and one target."""
    slopes = sums["slopes"]
    direct = fit.dispersion * sums["direct"]
    least = slopes @ fit.least_covariance @ slopes.T + model.equation.errors_at_least(direct)
    if model.equation.uses_sandwich:
        cross = slopes @ fit.response @ sums["cross meat"].T * (model.equation.task.span or 1)
        direct = fit.sandwich_factor * (sums["direct meat"] + cross + cross.T)
    return Estimates.of(sums["means"], slopes @ fit.covariance @ slopes.T + direct, least)


def _is_few(model: FormulaModel, observed: Floats, people: Floats) -> Flags:
    """Say of each arm whether its mean, times its people, would tell a count of 1 to 9."""
    if model.equation.likelihood == BERNOULLI:
        return is_small(observed) | is_small(people - observed)
    return is_small(observed)
