"""One site's exact log-likelihood, with its own intercept or baseline hazard profiled out.

Its terms depend on each other's rows, so they enter sums only in an exact run.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Likelihood
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.methods.regression.equations import Equation, Observed


class Profile(NamedTuple):
    value: float
    gradients: Floats
    """Rows × terms."""
    curvature: Floats
    centred: Floats
    """Rows × terms, less the site's mean under `variances`, if it has an intercept of its own."""
    variances: Floats


def profile(equation: Equation, x: Floats, seen: Observed, weights: Floats, own: bool) -> Profile:
    """At these weights on rows × terms. `own` gives the site its own intercept."""
    known, likelihood = seen.known, equation.likelihood
    if not known.any() or (own and lacks_a_class(equation, seen)):
        return Profile(0, 0 * x, np.zeros((x.shape[1],) * 2), 0 * x, np.zeros(len(x)))
    if equation.is_cox:
        return _efron(x - x[known].mean(axis=0), seen, weights)
    linear = x @ weights
    if own:
        linear += own_shift(likelihood, linear[known], seen.labels[known])
    mean = likelihood.mean(linear)
    variances, centred = likelihood.variance(mean) * known, x.copy()
    if own:
        centred[:, 1:] -= variances @ x[:, 1:] / max(variances.sum(), 1e-300)
    # As a deviance, it cannot fall when a site is lost between two rounds.
    value = seen.labels * linear - likelihood.cumulant(linear)
    return Profile(
        float(known @ (-((seen.labels - mean) ** 2) / 2 if equation.is_linear else value)),
        centred * ((seen.labels - mean) * known)[:, None],
        centred.T * variances @ centred,
        centred,
        variances,
    )


def lacks_a_class(equation: Equation, seen: Observed) -> bool:
    """A free intercept then fits every row perfectly, and leaves nothing for the weights."""
    labels = seen.labels[seen.known]
    if equation.is_cox:
        return not labels.any()
    return not equation.is_linear and len(np.unique(labels)) < 2


def own_shift(likelihood: Likelihood, linear: Floats, labels: Floats, ridge: float = 0) -> float:
    """The likeliest amount to add to every row's linear predictor."""

    def expand(shift: Floats) -> Expansion:
        mean = likelihood.mean(linear + shift)
        value = labels @ (linear + shift) - likelihood.cumulant(linear + shift).sum()
        curvature = np.full((1, 1), likelihood.variance(mean).sum() + ridge + 1e-30)
        gradient = (labels - mean).sum() - ridge * shift
        return Expansion(value - ridge * shift @ shift / 2, gradient, curvature)

    longest = 2 + np.abs(linear).max(initial=0) / 2
    solution = newton(
        expand,
        np.zeros(1),
        what="A site's intercept",
        tolerance=1e-14,
        solve=lambda curvature, gradient: (gradient / curvature[0]).clip(-longest, longest),
    )
    return float(solution.point[0])


def _efron(x: Floats, seen: Observed, weights: Floats) -> Profile:
    """Cox's partial likelihood with Efron's ties, and its score residuals.

    Of d events at one time, the l-th sees a risk set from which l/d of each has gone (Therneau and
    Grambsch, 2000, sections 3.3 and 4.5). Whoever is censored at that time is still in it,
    and whoever enters at that time is not yet.
    """
    linear = x @ weights
    linear = (linear - linear[seen.known].max()).clip(-600, 0)
    risks, events = np.exp(linear) * seen.known, seen.labels == 1
    moments, deaths = np.unique(seen.times[events], return_counts=True)
    # Rows by the number of event times that they reach. Column 0 of a sum is of the risks alone.
    reached = np.searchsorted(moments, seen.times, side="right")
    terms = risks[:, None] * np.insert(x, 0, 1, axis=1)
    leaving, tied = np.zeros((2, len(moments) + 1, terms.shape[1]))
    np.add.at(leaving, reached, terms)
    np.add.at(tied, reached[events], terms[events])
    entered = np.zeros(len(x), np.int64)
    if seen.entries is not None:  # a row is taken back out of the risk sets up to its entry
        entered = np.searchsorted(moments, seen.entries, side="right")
        np.subtract.at(leaving, entered, terms)
    starts, moment = np.cumsum(deaths) - deaths, np.arange(len(moments)).repeat(deaths)
    gone = ((np.arange(len(moment)) - starts[moment]) / deaths[moment])[:, None]
    at_risk = np.cumsum(leaving[::-1], axis=0)[::-1][moment + 1] - gone * tied[moment + 1]
    # Rounding in that subtraction must not leave less than those who have the event.
    at_risk[:, :1] = np.maximum(at_risk[:, :1], (1 - gone) * tied[moment + 1, :1] / 2)
    means = at_risk / at_risk[:, :1]

    def for_rows(by_event: Floats) -> Floats:
        return np.insert(np.add.reduceat(by_event, starts), 0, 0, axis=0)

    hazards = means / at_risk[:, :1]
    cumulative = np.cumsum(for_rows(hazards), axis=0)
    exposed = cumulative[reached] - cumulative[entered]
    exposed -= events[:, None] * for_rows(hazards * gone)[reached]
    exposed *= risks[:, None]
    observed = events[:, None] * (x - for_rows(means[:, 1:] / deaths[moment, None])[reached])
    return Profile(
        float(linear[events].sum() - np.log(at_risk[:, 0]).sum()),
        observed - exposed[:, :1] * x + exposed[:, 1:],
        x.T * exposed[:, 0] @ x - means[:, 1:].T @ means[:, 1:],
        x - exposed[:, 1:] / exposed[:, :1].clip(1e-300),
        exposed[:, 0],
    )
