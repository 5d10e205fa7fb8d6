"""Random-effects meta-analysis, as Debray and others (2017) apply it to a model's performance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logit, ndtr, stdtrit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR, ROUNDING
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.follow_up import NO_ONE
from fedgrove_shared.metrics.intervals import TAIL, Estimate
from fedgrove_shared.metrics.linearised import Linearised, Ratio, Variance
from fedgrove_shared.metrics.samples import Sample

MIN_STUDIES = 3
MAX_STEPS = 100
LEVELS = (np.arange(100) + 1 / 2) / 100
"""The confidence distribution of τ² is taken at these quantiles."""


class RandomEffects(NamedTuple):
    mean: float
    variance: float
    """This is the variance of `mean`."""
    between: float
    """This is τ², the variance of the true values."""
    margin: float
    prediction_margin: float
    """This is for the true value in a new study."""
    plausible_between: Floats
    """These are the quantiles `LEVELS` of the confidence distribution of τ²."""


def random_effects(values: Floats, variances: Floats) -> RandomEffects:
    """τ² is Paule and Mandel's. The interval is Knapp and Hartung's, never the narrower for it.

    With weights w = 1 ÷ (variance + τ²), Q(τ²) = Σ w·(value − mean)² is chi-square on one fewer
    degrees of freedom than there are studies. Paule and Mandel set it to its mean. Setting it to
    each of its quantiles gives a distribution for τ², over which a new study's normal distribution
    is averaged, after Nagashima, Noma and Furukawa (2019). So the prediction interval stays wide
    where the studies are too rough to show whether they differ.
    """
    from scipy.optimize import brentq  # slow to load, and few runs need it

    count = len(values)
    between = float(_between_for(np.array([count - 1]), values, variances)[0])
    weights = 1 / (variances + between)
    mean = float(np.average(values, weights=weights))
    variance = float(1 / weights.sum())
    margin = stdtrit(count - 1, 1 - TAIL) * variance**0.5

    plausible = _between_for(chdtri(count - 1, LEVELS), values, variances)
    of_the_mean = 1 / (1 / (variances + plausible[:, None])).sum(axis=1)
    deviations = np.sqrt(plausible + of_the_mean)

    def above(arm: float) -> float:
        return float(ndtr(-arm / deviations).mean() - TAIL)

    prediction_margin = max(brentq(above, 0, 2 * deviations.max()), margin)
    return RandomEffects(mean, variance, between, margin, prediction_margin, plausible)


def shrunk_estimates(
    values: Floats, variances: Floats, fit: RandomEffects
) -> tuple[Floats, Floats]:
    """Return each study's empirical Bayes estimate, and its mean squared error.

    Given τ², a study with the value y and the variance v has the factor B = τ² ÷ (τ² + v). Its true
    value then has the mean μ + B·(y − μ) and the variance B·v + (1 − B)²·var(μ), where μ is the
    weighted mean (Morris, 1983). The estimate is that mean at the fitted τ². Its error is averaged
    over the plausible τ², or it would be far too small whenever the fitted one is 0.
    """

    def posterior(between: float) -> tuple[Floats, Floats]:
        weights = 1 / (variances + between)
        mean = np.average(values, weights=weights)
        factors = between * weights
        variance = factors * variances + (1 - factors) ** 2 / weights.sum()
        return mean + factors * (values - mean), variance

    estimates, _ = posterior(fit.between)
    squared_errors = [
        variance + (mean - estimates) ** 2
        for mean, variance in map(posterior, fit.plausible_between)
    ]
    return estimates, np.mean(squared_errors, axis=0)


def _between_for(targets: Floats, values: Floats, variances: Floats) -> Floats:
    """Return, for each target, the τ² at which Q equals it, or 0 if Q(0) is not above it.

    Q has the derivative −Σ w²·(value − mean)². Its reciprocal is concave and nearly straight, so
    Newton's method on 1 ÷ Q rises from 0 to the root in a few steps, and never passes it.
    """
    between = np.zeros(len(targets))
    for _ in range(MAX_STEPS):
        weights = 1 / (variances + between[:, None])
        means = weights @ values / weights.sum(axis=1)
        squares = weights * (values - means[:, None]) ** 2
        q = squares.sum(axis=1)
        short = q > targets * (1 + ROUNDING)
        if not short.any():
            break
        slopes = (weights * squares).sum(axis=1)
        between[short] += (q * (q / targets - 1))[short] / slopes[short]
    return between


class Pooled(NamedTuple):
    summary: Estimate
    new_site: Estimate
    """This is the 95% prediction interval."""
    sites: int
    """So many sites are in it."""


def pooled(figure: Figure, whole: Sample, sites: Sequence[Sample]) -> Pooled | None:
    """Return the summary of a figure over its `site_values`, or None under three sites."""
    observed = site_values(figure, whole, sites).values()
    if len(observed) < MIN_STUDIES:
        return None
    values = np.array([site.value for site in observed])
    variances = np.array([site.variance.total for site in observed])
    fit = random_effects(values, variances)
    summary, new_site = (
        _interval(fit.mean, margin, figure.limits) for margin in (fit.margin, fit.prediction_margin)
    )
    return Pooled(summary, new_site, len(values))


class SiteValue(NamedTuple):
    value: float
    variance: Variance


def site_values(figure: Figure, whole: Sample, sites: Sequence[Sample]) -> dict[int, SiteValue]:
    """Return a figure at every site that defines it, however few its events, by position.

    Leaving out the sites with few events would leave out those whose outcomes were good. And
    weights that depend on a site's own result would favour some results over others. So each
    site's variance is that which it would have if its true value were the overall one.
    """
    overall = figure.definition(whole)
    if not (overall and figure.estimate(overall) and overall.variance.sampling):
        return {}
    if not isinstance(overall, Ratio):
        return _slopes(figure, sites) if figure.key == "slope" else {}
    values = {}
    for position, site in enumerate(sites):
        ratio = figure.definition(site)
        share = site.people.value / whole.people.value
        if not isinstance(ratio, Ratio) or share <= NO_ONE:
            continue
        excess = ratio.numerator - overall.value * ratio.denominator
        denominator = _denominator_for(excess, ratio.denominator)
        if figure.is_over_pairs and ratio.denominator.noise:
            denominator = overall.denominator.value * share * _share_of_events(site, whole)
        if denominator <= NO_ONE:
            continue
        information = denominator / overall.denominator.value
        if figure.is_over_pairs:  # pairs grow as events times people, and information as events
            information /= share
        variance = Variance(overall.variance.sampling / information, excess.noise / denominator**2)
        values[position] = SiteValue(overall.value + excess.value / denominator, variance)
    return values


def _denominator_for(excess: Linearised, denominator: Linearised) -> float:
    """Return the denominator D by which a site's excess X is divided, and the site is weighted.

    D and X share some noise, so among small sites those whose noise lowered X would count for more.
    D − X·cov(D, X) ÷ var(X), over the noise alone, is independent of the noise in X. It serves only
    where noise hides D, since elsewhere it would shrink a true excess.
    """
    if not (excess.noise and denominator.noise):
        return denominator.value
    covariance = ((denominator + excess).noise - (denominator - excess).noise) / 4
    independent = denominator - covariance / excess.noise * excess
    is_hidden = independent.value < CLEAR * denominator.noise**0.5
    return independent.value if is_hidden else denominator.value


def _slopes(figure: Figure, sites: Sequence[Sample]) -> dict[int, SiteValue]:
    """Return the calibration slope that is fitted at each site, by position.

    From a few events such a fit is far from normal, so only the sites that have enough are pooled.
    """
    values = {}
    for position, site in enumerate(sites):
        fitted = figure.definition(site) if site.is_enough else None
        if fitted and math.isfinite(fitted.value) and fitted.variance.total > 0:
            values[position] = SiteValue(fitted.value, fitted.variance)
    return values


def _share_of_events(site: Sample, whole: Sample) -> float:
    """Return the share that the model expects at the site.

    A noisy count of pairs moves with the concordance that it divides, and so cannot weight it.
    """
    if site.expected and whole.expected:
        return site.expected.value / whole.expected.value
    return site.people.value / whole.people.value


def _interval(mean: float, margin: float, limits: tuple[float, float]) -> Estimate:
    """It is even on the scale on which the figure is nearest to normal between sites: the logit of
    a concordance, and the logarithm of a ratio (Snell and others, 2018)."""
    least, most = limits
    if least == -math.inf or not least < mean < most:
        return Estimate.within(mean, mean - margin, mean + margin, limits)
    arms = np.array([-margin, margin])
    if most == 1:
        low, high = expit(logit(mean) + arms / (mean * (1 - mean)))
    else:
        low, high = mean * np.exp((arms / mean).clip(max=-np.log(NO_ONE)))
    return Estimate(value=mean, low=low, high=high)
