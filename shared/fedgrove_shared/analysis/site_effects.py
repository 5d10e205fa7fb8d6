"""The effect at each site, for a study with `by_site`.

A site's effect is the pooled one plus a departure δ for each arm but the first. The site's own
intercept and δ are fitted, and every other coefficient is held at its pooled value. With exact sums
δ is the maximum of that likelihood. With noise it is one step from 0, as in Peto's method (Yusuf
and others, 1985): R ÷ V in the arm less that in the first, for the residuals R and variances V.
"""

import numpy as np

from fedgrove_shared.analysis.arms import arm_members
from fedgrove_shared.analysis.exact_effects import Conclusion
from fedgrove_shared.analysis.local_fit import maximised
from fedgrove_shared.analysis.people import NamedRows
from fedgrove_shared.analysis.results import SiteEffect
from fedgrove_shared.analysis.terms import FormulaModel
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.methods.regression.coefficients import SEPARATION_DEVIATION, Status
from fedgrove_shared.methods.regression.equations.glm import CellTerms
from fedgrove_shared.methods.regression.exact import ExactFit
from fedgrove_shared.methods.regression.expansion import from_two_words
from fedgrove_shared.methods.regression.messages import WITH_COUNT, Point
from fedgrove_shared.metrics.wald import Estimates, Wald
from fedgrove_shared.privacy.contribution import Outer, person_sums
from fedgrove_shared.privacy.rowwise import row_sums
from fedgrove_shared.privacy.statistic import Statistic, Total
from fedgrove_shared.stages.site_data import Sample

NAME = "site effects"
WEIGHT = 3
"""This is beside the weights of a regression's step."""
FAINT_PRECISION = 1e-9
"""Every δ has this prior precision, only so that the information can be inverted."""
_LINES = ("δ", "its variance over φ", "its sandwich", "whether there is one", "status")


def exact_statistic(model: FormulaModel) -> Statistic:
    shape = (2, len(_LINES), len(model.analysis.arms) - 1)
    return Statistic("this site's own effect, and its variance", shape, scope="site", among=None)


def exact_departures(
    model: FormulaModel, request: Conclusion, rows: NamedRows, sample: Sample
) -> Floats:
    """Return `_LINES` × later arms. An arm that cannot be compared with the first has zeros."""
    equation = model.equation
    in_arm = arm_members(model, rows.columns)
    people = rows.weights @ in_arm
    lines = np.zeros((len(_LINES), len(people) - 1))
    compared = np.flatnonzero((people[1:] > 0) & (people[0] > 0))
    if not len(compared):
        return lines

    # The pooled score is a column whose coefficient is held at 1.
    score = sample.values @ request.coefficients[1 : 1 + model.width]
    x = np.column_stack([np.ones(len(rows)), score, in_arm[:, 1 + compared]])
    thresholds = request.coefficients[1 + model.width :]
    start = np.r_[request.coefficients[0], 1, np.zeros(len(compared)), thresholds]
    free = np.isin(range(len(start)), 2 + np.arange(len(compared)))
    precisions = np.full(len(compared), FAINT_PRECISION)
    for _ in range(2):
        fitted = maximised(
            equation, sample, x, start, free, precisions, exact_ties=request.exact_ties
        )
        profile = equation.profile(
            sample, x, fitted, site_intercept=True, exact_ties=request.exact_ties
        )
        prior = np.diag(precisions)
        inverse = np.linalg.inv(profile.information[np.ix_(free, free)] + prior)
        is_loose = equation.can_separate & (inverse.diagonal() > SEPARATION_DEVIATION**2)
        if not profile.information[np.ix_(free, free)].any():
            return lines
        if not is_loose.any():
            break
        precisions = np.where(is_loose, SEPARATION_DEVIATION**-2, precisions)

    has_prior = precisions > FAINT_PRECISION
    influences = person_sums(sample.people, profile.gradients[:, free]) @ inverse
    sandwich = np.where(has_prior, inverse.diagonal(), (influences**2).sum(axis=0))
    with_outcome = rows.weights * (equation.observed(sample).labels > 0) @ in_arm
    fewest = with_outcome if equation.can_separate else people
    if equation.likelihood == BERNOULLI and not equation.further_terms:
        fewest = np.minimum(with_outcome, people - with_outcome)
    is_few = np.minimum(people[0], people[1:]) < MIN_COUNT
    is_few |= fewest[0] + fewest[1:] < MIN_COUNT
    statuses = np.select([is_few[compared], has_prior], [Status.TOO_FEW, Status.SEPARATED])
    ones = np.ones(len(compared))
    lines[:, compared] = fitted[free], inverse.diagonal(), sandwich, ones, statuses
    return lines


def exact_site_effects(
    model: FormulaModel,
    sites: dict[str, int],
    imputations: list[tuple[ExactFit, Estimates, Total]],
) -> list[SiteEffect]:
    """Return the effects at these sites, each given with its place among the total's blocks.

    Each imputation has its fit, the pooled mean of xᵀβ under each arm, and its total.
    """
    equation = model.equation
    _, span = equation.task.line
    effects = []
    for site, block in sites.items():
        for arm in range(1, len(model.analysis.arms)):
            each = []
            statuses = []
            for fit, pooled, total in imputations:
                lines = from_two_words(total.value[block])[:, arm - 1]
                departure, variance, sandwich, is_compared, status = lines
                usual = np.full((1, 1), fit.dispersion * variance * span**2)
                own = np.full((1, 1), fit.sandwich_factor * sandwich * span**2)
                value = pooled.wald(arm, less=0).value + span * departure
                covariance = own if equation.uses_sandwich else usual
                least = equation.errors_at_least(usual)
                each.append(Estimates.of(np.array([value]), covariance, least))
                statuses.append(round(status) if round(is_compared) else Status.ALIASED)
            if Status.ALIASED in statuses:
                effects.append(SiteEffect(site, arm, None, Status.ALIASED))
            else:
                estimate = Estimates.over_imputations(each).wald(0)
                effects.append(SiteEffect(site, arm, estimate, Status(max(statuses))))
    return effects


def noisy_statistic(model: FormulaModel, point: Point) -> Statistic:
    what = "observed less predicted outcomes in each arm at this site, and their variance"
    shape = (len(model.analysis.arms), 2)
    return Statistic(what, shape, WITH_COUNT * point.residual_bound, WEIGHT, "site")


def noisy_sums(model: FormulaModel, point: Point, rows: NamedRows, terms: CellTerms) -> Outer:
    variances = row_sums(terms.variances) * point.variance_scales[-1]
    both = np.column_stack([row_sums(terms.residuals), variances])
    return Outer(rows.people, arm_members(model, rows.columns), both)


def noisy_site_effects(
    model: FormulaModel,
    sites: dict[str, int],
    point: Point,
    contrasts: Floats,
    dispersion: float,
    total: Total,
) -> list[SiteEffect]:
    """Return the effects. `contrasts` are the later arms' pooled ones, at the point."""
    _, span = model.equation.task.line
    scale = point.variance_scales[-1]
    variance_noise = np.sqrt(total.variance) / scale
    effects = []
    for site, block in sites.items():
        residuals, scaled_variances = total.value[block].T
        variances = scaled_variances / scale
        is_clear = variances > CLEAR * variance_noise
        variances = variances.clip(variance_noise)
        steps = residuals / variances
        errors = dispersion / variances
        errors += (total.variance + (steps * variance_noise) ** 2) / variances**2
        for arm, contrast in enumerate(contrasts, start=1):
            if not (is_clear[0] and is_clear[arm]):
                effects.append(SiteEffect(site, arm, None, Status.TOO_NOISY))
                continue
            value = span * (contrast + steps[arm] - steps[0])
            error = span * np.sqrt(errors[0] + errors[arm])
            effects.append(SiteEffect(site, arm, Wald(value, error), Status.ESTIMATED))
    return effects
