"""Cox's partial likelihood at one site, with Efron's rule for ties, and its score residuals.

Of d events at one time, the l-th sees a risk set from which l ÷ d of each of them has gone. With
S₀ and S₁ the sums of e^η and e^η·x over that set, the log-likelihood is Σ (η − log S₀) over the
events, and the gradient is Σ (x − S₁ ÷ S₀) (Therneau and Grambsch, 2000, sections 3.3 and 4.5).
Whoever is censored at that time is still in the set, and whoever enters at that time is not yet.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Flags, Floats, Ints
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.methods.regression.equations.glm import TINY, Profile

LOWEST_LOG_RISK = -600
"""Below this, a relative risk would soon round to 0, and leave a risk set empty."""


class RiskSets(NamedTuple):
    """A row is at risk at the event times after its first `entered`, up to its first `reached`."""

    entered: Ints
    reached: Ints
    ties: Ints
    """This is the number of events at each of those times."""

    @classmethod
    def of(cls, spells: Spells, events: Flags) -> "RiskSets":
        event_times, ties = np.unique(spells.time[events], return_counts=True)
        entered = np.searchsorted(event_times, spells.entry, side="right")
        reached = np.searchsorted(event_times, spells.time, side="right")
        return cls(entered, reached, ties)

    def totals(self, by_row: Floats) -> Floats:
        """Return times × columns: the sums of rows × columns over each risk set."""
        leaving = np.zeros((len(self.ties) + 1, by_row.shape[1]))
        np.add.at(leaving, self.reached, by_row)
        np.subtract.at(leaving, self.entered, by_row)
        return np.cumsum(leaving[::-1], axis=0)[::-1][1:]

    def while_at_risk(self, by_time: Floats) -> Floats:
        """Return rows × columns: the sums of times × columns over each row's times at risk."""
        cumulative = np.insert(np.cumsum(by_time, axis=0), 0, 0, axis=0)
        sums: Floats = cumulative[self.reached] - cumulative[self.entered]
        return sums


def relative_log_risks(x: Floats, spells: Spells, coefficients: Floats) -> Floats:
    """Return each row's η less the greatest, so that no risk overflows."""
    linear = x @ coefficients
    relative: Floats = (linear - linear[spells.known].max()).clip(LOWEST_LOG_RISK, 0)
    return relative


def efron_profile(x: Floats, spells: Spells, events: Flags, coefficients: Floats) -> Profile:
    """Return the profile of rows × terms of x, of which those in `events` end in the event."""
    linear = relative_log_risks(x, spells, coefficients)
    risks = np.exp(linear) * spells.known
    sets = RiskSets.of(spells, events)
    _, reached, ties = sets

    # Column 0 of each of these sums is S₀, and the others are S₁.
    terms = risks[:, None] * np.insert(x, 0, 1, axis=1)
    tied = np.zeros((len(ties) + 1, terms.shape[1]))
    np.add.at(tied, reached[events], terms[events])

    # From here on, there is a line for each event.
    firsts = np.cumsum(ties) - ties
    time_of = np.arange(len(ties)).repeat(ties)
    gone = ((np.arange(len(time_of)) - firsts[time_of]) / ties[time_of])[:, None]
    at_risk = sets.totals(terms)[time_of] - gone * tied[time_of + 1]
    # Rounding in those subtractions must not leave less than those who have the event.
    at_risk[:, :1] = np.maximum(at_risk[:, :1], (1 - gone) * tied[time_of + 1, :1] / 2)
    means = at_risk / at_risk[:, :1]
    hazards = means / at_risk[:, :1]

    def by_time(by_event: Floats) -> Floats:
        return np.insert(np.add.reduceat(by_event, firsts), 0, 0, axis=0)

    # Column 0 is each row's expected events, and the others weight the mean rows by them.
    expected = sets.while_at_risk(np.add.reduceat(hazards, firsts))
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
