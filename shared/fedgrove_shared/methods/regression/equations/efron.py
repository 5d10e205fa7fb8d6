"""Cox's partial likelihood at one site, with Efron's rule for ties, and its score residuals.

Of d events at one time, the l-th sees a risk set from which l ÷ d of each of them has gone. With
S₀ and S₁ the sums of e^η and e^η·x over that set, the log-likelihood is Σ (η − log S₀) over the
events, and the gradient is Σ (x − S₁ ÷ S₀) (Therneau and Grambsch, 2000, sections 3.3 and 4.5).
Whoever is censored at that time is still in the set, and whoever enters at that time is not yet.
"""

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.methods.regression.equations.glm import TINY, Profile

LOWEST_LOG_RISK = -600
"""Below this, a relative risk would soon round to 0, and leave a risk set empty."""


def efron_profile(x: Floats, spells: Spells, events: Flags, coefficients: Floats) -> Profile:
    """Return the profile of rows × terms of x, of which those in `events` end in the event."""
    linear = x @ coefficients
    linear = (linear - linear[spells.known].max()).clip(LOWEST_LOG_RISK, 0)
    risks = np.exp(linear) * spells.known
    event_times, ties = np.unique(spells.time[events], return_counts=True)

    # A row is at risk at the event times after its first `entered`, up to its first `reached`.
    entered = np.searchsorted(event_times, spells.entry, side="right")
    reached = np.searchsorted(event_times, spells.time, side="right")

    # Column 0 of each of these sums is S₀, and the others are S₁.
    terms = risks[:, None] * np.insert(x, 0, 1, axis=1)
    leaving = np.zeros((len(event_times) + 1, terms.shape[1]))
    np.add.at(leaving, reached, terms)
    np.subtract.at(leaving, entered, terms)
    tied = np.zeros(leaving.shape)
    np.add.at(tied, reached[events], terms[events])

    # From here on, there is a line for each event.
    firsts = np.cumsum(ties) - ties
    time_of = np.arange(len(event_times)).repeat(ties)
    gone = ((np.arange(len(time_of)) - firsts[time_of]) / ties[time_of])[:, None]
    at_risk = np.cumsum(leaving[::-1], axis=0)[::-1][time_of + 1] - gone * tied[time_of + 1]
    # Rounding in those subtractions must not leave less than those who have the event.
    at_risk[:, :1] = np.maximum(at_risk[:, :1], (1 - gone) * tied[time_of + 1, :1] / 2)
    means = at_risk / at_risk[:, :1]
    hazards = means / at_risk[:, :1]

    def by_time(by_event: Floats) -> Floats:
        return np.insert(np.add.reduceat(by_event, firsts), 0, 0, axis=0)

    # Column 0 is each row's expected events, and the others weight the mean rows by them.
    cumulative = np.cumsum(by_time(hazards), axis=0)
    expected = cumulative[reached] - cumulative[entered]
    expected -= events[:, None] * by_time(hazards * gone)[reached]
    expected *= risks[:, None]
    observed = events[:, None] * (x - by_time(means[:, 1:] / ties[time_of, None])[reached])
    return Profile(
        log_likelihood=float(linear[events].sum() - np.log(at_risk[:, 0]).sum()),
        gradients=observed - expected[:, :1] * x + expected[:, 1:],
        information=x.T * expected[:, 0] @ x - means[:, 1:].T @ means[:, 1:],
        centred=x - expected[:, 1:] / (expected[:, :1] + TINY),
        variances=expected[:, 0],
    )
