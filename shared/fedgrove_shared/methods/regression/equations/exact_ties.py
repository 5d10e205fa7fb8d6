"""Cox's partial likelihood at one site, summed over every order that tied events could have had.

At one time, let D be those who have the event, and S the sum of e^η over those who outlast it. With
sᵢ = ηᵢ − log S, the chance that all of D fail before any of the others is

    L = ∫ exp f(a) da,    f(a) = Σ_D g(a + sᵢ) + a − eᵃ,    g(u) = log(1 − exp(−eᵘ))

(Kalbfleisch and Prentice, 1973; DeLong, Guirguis and So, 1994). Efron's rule approximates this, and
both are Cox's own term where D is one person. Write E and cov for moments over a, under the density
exp f ÷ L. Let zᵢ be xᵢ less the mean of those who outlast D, and C their covariance, both under the
weights e^η. Then log L has the gradient and information

    U = E Σ g′·z,    I = E Σ (g′·C − g″·z·zᵀ) − cov(Σ g′·z).
"""

import numpy as np
from scipy.special import exprel, logsumexp

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.methods.regression.equations.efron import RiskSets, relative_log_risks
from fedgrove_shared.methods.regression.equations.glm import TINY, Profile

STEP = 0.5
NODES = np.arange(-24, 9, STEP)
"""The trapezoid rule takes these points, in standard deviations from the mode of f. They reach
furthest to the left, where f may fall only in a straight line."""
BISECTIONS = 16
CERTAIN = 5.0
"""Beyond this u, g and its derivatives are 0 to within rounding."""


def exact_profile(x: Floats, spells: Spells, events: Flags, coefficients: Floats) -> Profile:
    """Return the profile of rows × terms of x, of which those in `events` end in the event."""
    linear = relative_log_risks(x, spells, coefficients)
    risks = np.exp(linear) * spells.known
    sets = RiskSets.of(spells, events)
    outlasting = sets._replace(reached=sets.reached - events)

    # Events that no one outlasts could have come in any order, and so say nothing.
    is_outlasted = outlasting.totals(spells.known[:, None].astype(float))[:, 0] > 0
    cases = np.flatnonzero(events)
    cases = cases[is_outlasted[sets.reached[cases] - 1]]
    if not len(cases):
        return Profile.empty(x)
    cases = cases[np.argsort(sets.reached[cases], kind="stable")]
    times, firsts, time_of = np.unique(
        sets.reached[cases] - 1, return_index=True, return_inverse=True
    )

    sums = outlasting.totals(risks[:, None] * np.insert(x, 0, 1, axis=1))[times]
    # Rounding in the sums must not leave less than one person.
    totals = sums[:, 0].clip(risks[spells.known].min())
    means = sums[:, 1:] / totals[:, None]
    z = x[cases] - means[time_of]
    relative = linear[cases] - np.log(totals[time_of])

    levels, log_weights = _quadrature(relative, firsts, time_of)
    log_likelihoods = logsumexp(log_weights, axis=0)
    slopes = np.zeros(len(cases))
    curvatures = np.zeros(len(cases))
    information = np.zeros((x.shape[1], x.shape[1]))
    for level, share in zip(levels, np.exp(log_weights - log_likelihoods), strict=True):
        slope, curvature = _derivatives(level[time_of] + relative)
        slopes += share[time_of] * slope
        curvatures += share[time_of] * curvature
        gradient = np.add.reduceat(slope[:, None] * z, firsts)
        information -= gradient.T * share @ gradient
    gradient = np.add.reduceat(slopes[:, None] * z, firsts)
    information += gradient.T @ gradient + z.T * curvatures @ z

    # Those who outlast a time share out its Σ g′, as their expected events. Each row is compared
    # with the mean row under the curvatures, which makes its gradient its influence on the fit.
    expected_at = np.add.reduceat(slopes, firsts)
    curvature_at = expected_at + np.add.reduceat(curvatures, firsts) + TINY
    centres = means + np.add.reduceat(curvatures[:, None] * z, firsts) / curvature_at[:, None]
    hazards = np.zeros((len(sets.ties), 1 + x.shape[1]))
    hazards[times] = (expected_at / totals)[:, None] * np.insert(centres, 0, 1, axis=1)
    expected = risks[:, None] * outlasting.while_at_risk(hazards)
    information += x.T * expected[:, 0] @ x - means.T * expected_at @ means

    gradients = expected[:, 1:] - expected[:, :1] * x
    gradients[cases] += slopes[:, None] * (x[cases] - centres[time_of])
    expected[cases] += curvatures[:, None] * np.insert(centres, 0, 1, axis=1)[time_of]
    return Profile(
        log_likelihood=float(log_likelihoods.sum()),
        gradients=gradients,
        information=information,
        centred=x - expected[:, 1:] / (expected[:, :1] + TINY),
        variances=expected[:, 0],
    )


def _quadrature(relative: Floats, firsts: Ints, time_of: Ints) -> tuple[Floats, Floats]:
    """Return nodes × times of a, and of the logarithm of its weight in L.

    `relative` holds each sᵢ in order of time. f is concave, and 0 < g′ < 1, so its mode lies
    between 0 and log(1 + the number of events).
    """
    low = np.zeros(len(firsts))
    high = np.log1p(np.bincount(time_of))
    for _ in range(BISECTIONS):
        mode = (low + high) / 2
        slopes, curvatures = _derivatives(mode[time_of] + relative)
        is_rising = np.add.reduceat(slopes, firsts) + 1 > np.exp(mode)
        low = np.where(is_rising, mode, low)
        high = np.where(is_rising, high, mode)
    deviations = 1 / np.sqrt(np.add.reduceat(curvatures, firsts) + np.exp(mode))
    levels = mode + NODES[:, None] * deviations
    failing = [np.add.reduceat(_log_chance(level[time_of] + relative), firsts) for level in levels]
    return levels, np.array(failing) + levels - np.exp(levels) + np.log(STEP * deviations)


def _log_chance(log_hazards: Floats) -> Floats:
    """Return g."""
    held = log_hazards.clip(max=CERTAIN)
    log_chances: Floats = held + np.log(exprel(-np.exp(held)))
    return log_chances


def _derivatives(log_hazards: Floats) -> tuple[Floats, Floats]:
    """Return g′ = h ÷ (eʰ − 1) and −g″ = g′·(g′ + h − 1), where h is the hazard."""
    hazards = np.exp(log_hazards.clip(max=CERTAIN))
    slopes = 1 / exprel(hazards)
    return slopes, slopes * (slopes + hazards - 1).clip(0)
