"""Survival when everyone is followed from time 0: actuarial labels, and a life table.

An interval's task asks of those who enter it who has the event. Someone censored inside it counts
as the share f of a person that they were followed for, so the mean label is the actuarial estimate

    d ÷ (d + survivors + Σ f)

(Berkson and Gage, 1950). That is right only for a small and steady hazard. A life table on finer
cells gives the true chance by each cell's end, and the `powers` carry the one into the other.
"""

from dataclasses import dataclass

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, COMPETING, EVENT
from fedgrove_shared.estimation.likelihoods import BERNOULLI
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import Scale, Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.cell_smoothing import cell_ratios
from fedgrove_shared.outcomes.family import LOG_ODDS
from fedgrove_shared.outcomes.timing import Timing
from fedgrove_shared.small_counts import STAND_IN, evened, is_small, to_tens


@dataclass(frozen=True)
class FromOrigin(Timing):
    likelihood = BERNOULLI
    unit = LOG_ODDS
    what = "people whose follow-up ended in each way in each span of time"

    def cases_and_controls(self, spells: Spells) -> tuple[Floats, Floats]:
        """A competing event is a control for the whole of its interval, as in Fine and Gray (1999).

        Its own task is among those who do not have the event.
        """
        events = spells.events(self.bounds, EVENT)
        followed = np.where(events, 0, spells.shares(self.bounds))
        if self.causes == 1:
            return events.astype(float), followed
        competing = spells.events(self.bounds, COMPETING)
        cases = np.hstack([events, competing[:, :-1]])
        controls = [np.where(competing, 1, followed), np.where(competing, 0, followed)[:, :-1]]
        return cases.astype(float), np.hstack(controls)

    @property
    def size(self) -> int:
        return (1 + self.causes) * len(self.edges)

    def tally(self, spells: Spells, rows: Scored) -> Tally:
        times = np.where(spells.known, spells.time, np.nan)
        cells, shares = life_table.tally(times, spells.status, self.edges)
        return Tally(cells, shares * rows.weights[:, None])

    def powers(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """Divide the life table's cumulative hazard by the one that the mean label implies.

        A cell in which few are at risk takes its interval's average hazard.
        """
        table = sums.reshape(1 + self.causes, -1)
        if not noise:
            table = self._without_small_counts(table)
        at_risk = np.maximum.accumulate(life_table.at_risk(table)[::-1])[::-1]
        at_risk = at_risk.clip(ROUNDING).reshape(self.shape[1:])
        ended = table[EVENT:, :-1].reshape(self.shape)

        # Half a person is added to each way of ending, so that no chance is 0 or 1.
        in_interval = ended.sum(axis=-1, keepdims=True).clip(0) + 1 / 2
        everyone = np.maximum(at_risk.sum(axis=-1, keepdims=True), in_interval.sum(axis=0)) + 1
        average = in_interval / everyone
        hazards = average * cell_ratios(ended, average * at_risk, noise)
        hazards /= np.maximum(hazards.sum(axis=0) * (1 + 1 / everyone), 1)
        chances = life_table.incidence(hazards.swapaxes(0, 1)).swapaxes(0, 1)

        # Whoever ends in a cell counts in full, and so in each later cell of the interval.
        fitted = hazards * at_risk
        ended_before = (fitted.cumsum(axis=-1) - fitted).sum(axis=0)
        sizes = (at_risk + ended_before).mean(axis=-1, keepdims=True)
        mean_labels = fitted.sum(axis=-1, keepdims=True) / sizes
        return powers_between(chances, mean_labels, scale.spread)

    def _without_small_counts(self, table: Floats) -> Floats:
        """Return an exact life table in which no span of time holds 1 to 9 people."""
        coarse = np.zeros(table.shape)
        for status, counts in enumerate(table[:, :-1]):
            coarse[status, :-1] = np.concatenate(
                [
                    np.full(len(cells), STAND_IN / len(cells))
                    if is_small(cells.sum())
                    else evened(cells)
                    for cells in counts.reshape(self.shape[1:])
                ]
            )
        coarse[CENSORED, -1] = to_tens(table[CENSORED, -1]).clip(MIN_COUNT)
        return coarse


def powers_between(chances: Floats, mean_labels: Floats, deviations: Floats) -> Floats:
    """Return the powers that turn each task's mean label into the chance by each cell's end.

    `chances` is causes × intervals × cells, and `mean_labels` has one cell. For a competing event,
    both are first taken among those who do not have the event. Each is of a mixed crowd, whose
    hazard falls behind a person's own. Under a gamma frailty with variance v, a person's hazard is
    ((1 − chance)^−v − 1) ÷ v (Vaupel, Manton and Stallard, 1979). Here v is s² ÷ (1 + s²), where s
    is the task's entry of `deviations`, the standard deviation of its linear predictor.
    """
    chances = chances.copy()
    mean_labels = mean_labels.copy()
    chances[1:] /= 1 - chances[0, :, -1:]
    mean_labels[1:] /= 1 - mean_labels[0]
    variances = np.resize(deviations, mean_labels.shape) ** 2 + ROUNDING**0.5
    frailty = variances / (1 + variances)

    def hazard(chance: Floats) -> Floats:
        return np.asarray(np.expm1(-frailty * np.log1p(-np.minimum(chance, 1 - ROUNDING))))

    powers: Floats = hazard(chances) / hazard(mean_labels)
    return powers
