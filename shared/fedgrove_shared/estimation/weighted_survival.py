"""Cox regression and cumulative incidence on weighted spells, with each row's influence.

A row's weight stands for people whose times are tied, so ties follow Breslow's rule, under which a
weight of 2 is the same as two rows. Influence is the derivative in the weights, as in `weighted`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.estimation.likelihoods import POISSON
from fedgrove_shared.estimation.newton import Expansion
from fedgrove_shared.estimation.spells import Spells

TINY = 1e-100


class RiskSets:
    """These are the distinct times of some events, and the rows that are at risk at each."""

    def __init__(self, spells: Spells, events: Flags) -> None:
        self.events = events
        self.times = np.unique(spells.time[events])
        # A row is at risk at the times after its first `entered`, up to its first `reached`.
        self.entered = np.searchsorted(self.times, spells.entry, side="right")
        self.reached = np.searchsorted(self.times, spells.time, side="right")

    def of_events(self, amounts: Floats) -> Floats:
        """Return for each time the sum of the amounts of the rows whose event is then."""
        sums = np.bincount(self.reached, amounts * self.events, len(self.times) + 1)
        return sums[1:].astype(np.float64)

    def of_those_at_risk(self, amounts: Floats) -> Floats:
        """Return for each time the sum of the amounts of the rows that are at risk then."""
        size = len(self.times) + 1
        leaving = np.bincount(self.reached, amounts, size) - np.bincount(
            self.entered, amounts, size
        )
        return leaving[::-1].cumsum()[::-1][1:].astype(np.float64)

    def at_own_event(self, by_time: Floats) -> Floats:
        """Return for each row the value at the time of its event, or 0 if it has none."""
        padded = np.insert(by_time, 0, 0, axis=0)
        values: Floats = padded[np.where(self.events, self.reached, 0)]
        return values

    def while_at_risk(self, by_time: Floats) -> Floats:
        """Return for each row the sum of the values at the times when it is at risk."""
        running = np.insert(by_time.cumsum(axis=0), 0, 0, axis=0)
        sums: Floats = running[self.reached] - running[self.entered]
        return sums


@dataclass(frozen=True)
class Cox:
    """This is the partial likelihood of one cause, for which any other cause censors.

    At an event time t, let d be the weight of its events, S₀ the sum of w·r over those at risk,
    where r = exp(x·β), and x̄ their mean of x under w·r. The log-likelihood is Σ w·x·β over the
    events, less Σ d·log S₀. Breslow's baseline hazard is dΛ = d ÷ S₀. A row's score is its score
    residual, ∫ (x − x̄)·(dN − r·dΛ) over its time at risk (Therneau and Grambsch, 2000, section
    4.5), where N counts its event.
    """

    x: Floats
    spells: Spells
    weights: Floats
    cause: int = EVENT

    @cached_property
    def sets(self) -> RiskSets:
        return RiskSets(self.spells, self.spells.status == self.cause)

    def start(self) -> Floats:
        return np.zeros(self.x.shape[1])

    def expand(self, parameters: Floats) -> Expansion:
        risks, totals, means, deaths = self._sums(parameters)
        observed = self.weights * self.sets.events
        expected = self.weights * risks * self.sets.while_at_risk(deaths / totals)
        return Expansion(
            value=np.asarray(observed @ np.log(risks) - deaths @ np.log(totals)),
            gradient=observed @ self.x - deaths @ means,
            curvature=(self.x.T * expected) @ self.x - (means.T * deaths) @ means,
        )

    def scores(self, parameters: Floats) -> Floats:
        risks, totals, means, deaths = self._sums(parameters)
        hazards = (deaths / totals)[:, None]
        observed = self.sets.events[:, None] * self.x - self.sets.at_own_event(means)
        expected = self.x * self.sets.while_at_risk(hazards)
        expected -= self.sets.while_at_risk(hazards * means)
        scores: Floats = observed - risks[:, None] * expected
        return scores

    def baseline(
        self, parameters: Floats, influence: Floats, edges: Floats
    ) -> tuple[Floats, Floats]:
        """Return Breslow's hazard in each cell between the `edges`, and rows × cells of influence.

        `influence` is that on β. A row moves dΛ by (dN − r·dΛ) ÷ S₀ − dΛ·x̄·∂β ÷ ∂w.
        """
        risks, totals, means, deaths = self._sums(parameters)
        times = self.sets.times[:, None]
        in_cell = (edges[:-1] < times) & (times <= edges[1:])
        hazards = (deaths / totals)[:, None] * in_cell
        moves = self.sets.at_own_event(in_cell / totals[:, None])
        moves -= risks[:, None] * self.sets.while_at_risk(hazards / totals[:, None])
        moves -= influence @ (means.T @ hazards)
        return hazards.sum(axis=0), moves

    def _sums(self, parameters: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return r for each row, and S₀, x̄ and d for each event time."""
        risks = POISSON.mean(self.x @ parameters).clip(TINY)
        amounts = self.weights * risks
        # Rounding must not leave less at risk than those who have the event.
        totals = np.maximum(self.sets.of_those_at_risk(amounts), self.sets.of_events(amounts))
        means = np.empty((len(totals), self.x.shape[1]))
        for position, column in enumerate(self.x.T):
            means[:, position] = self.sets.of_those_at_risk(amounts * column) / totals
        return risks, totals, means, self.sets.of_events(self.weights)


def people_at_risk(spells: Spells, weights: Floats, times: Floats) -> Floats:
    """Return the weight that has entered by each time, and has not left before it.

    `weights` is rows, or rows × any number.
    """
    is_at_risk = (spells.entry <= times[:, None]) & (times[:, None] <= spells.time)
    return (is_at_risk.astype(weights.dtype) @ weights).astype(np.float64)


def aalen_johansen(spells: Spells, weights: Floats, times: Floats) -> tuple[Floats, Floats]:
    """Return the event's cumulative incidence F at each time, and rows × times of influence.

    With no competing event it is one less the Kaplan-Meier curve. At each time of an event, let n
    be at risk, of whom the share h has the event and g has either kind. Then F = Σ S₋·h, where S₋
    is the product of 1 − g at earlier times (Aalen and Johansen, 1978). A row at risk moves h by
    (dN − h) ÷ n, and g likewise, and so moves F(t) by Σ S₋·∂h − (F(t) − F)·∂g ÷ (1 − g).
    """
    sets = RiskSets(spells, spells.status != CENSORED)
    is_event = spells.status == EVENT
    ended = sets.of_events(weights)
    at_risk = np.maximum(sets.of_those_at_risk(weights), ended)
    hazard = sets.of_events(weights * is_event) / at_risk
    either = ended / at_risk
    surviving = np.insert(np.cumprod(1 - either), 0, 1)[:-1]
    incidence = np.cumsum(surviving * hazard)
    risks = np.insert(incidence, 0, 0)[np.searchsorted(sets.times, times, side="right")]

    # Each of these is event times × times.
    counted = (sets.times[:, None] <= times) / at_risk[:, None]
    direct = surviving[:, None] * counted
    later = (risks - incidence[:, None]) / (1 - either[:, None]).clip(TINY) * counted
    influence = is_event[:, None] * sets.at_own_event(direct) - sets.at_own_event(later)
    influence -= sets.while_at_risk(hazard[:, None] * direct - either[:, None] * later)
    return risks, influence


def incidence_from_hazards(hazards: Floats) -> tuple[Floats, Floats]:
    """Return the first cause's incidence F by the end of each cell, and its slopes.

    `hazards` is causes × rows × cells of cumulative hazard, and causes keep their proportions
    within a cell. With a the first cause's hazard there, H their sum, S₋ the chance of no event
    before, and φ = (1 − e^−H) ÷ H, the cell adds S₋·a·φ to F, which is rows × cells. The slopes
    have the shape of `hazards`. Less F at some later time, they are its derivatives in them.
    """
    total = hazards.sum(axis=0).clip(TINY)
    surviving = np.exp(total - total.cumsum(axis=1))
    mean_survival = -np.expm1(-total) / total
    incidence = np.cumsum(surviving * hazards[0] * mean_survival, axis=1)
    common = incidence + surviving * hazards[0] / total * (np.exp(-total) - mean_survival)
    slopes = np.repeat(common[None], len(hazards), axis=0)
    slopes[0] += surviving * mean_survival
    return incidence, slopes
