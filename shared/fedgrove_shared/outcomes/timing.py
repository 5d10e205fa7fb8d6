"""How a survival outcome's follow-up becomes labels, and then a course of risk over time.

`FromOrigin` and `DelayedEntry` are the two ways. Both end in the *powers* of `incidence`, which a
site then adjusts to its own rows in the same way.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.estimation.likelihoods import BERNOULLI, Likelihood
from fedgrove_shared.estimation.shrinkage import ROUNDING
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.estimation.tally import LabelTotals, Scale, Scored, Tally
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.outcomes.cell_smoothing import HAZARD_SD, smoothed_ratios
from fedgrove_shared.privacy.statistic import Total

CELLS = 10
"""Each interval is cut into so many cells."""


@dataclass(frozen=True)
class Timing(ABC):
    edges: Floats
    """These are 0 and then the ends of all the cells."""
    causes: int

    likelihood: ClassVar[Likelihood]
    unit: ClassVar[str]
    """This names the scale of a task's linear predictor."""
    moments: ClassVar[int] = 1
    """A task is of one of so many equal parts of its interval."""
    what: ClassVar[str]
    """These words tell an ethics board what `tally` sums."""
    weight: ClassVar[float] = 1
    """This multiplies the budget of those sums."""

    @property
    def bounds(self) -> Floats:
        """Return 0 and then the ends of the intervals."""
        return self.edges[::CELLS]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return that of the powers: causes × intervals × cells."""
        return self.causes, len(self.bounds) - 1, CELLS

    @abstractmethod
    def cases_and_controls(self, spells: Spells) -> tuple[Floats, Floats]:
        """Return both as rows × tasks. A label is the cases' share, and its size is their sum."""

    def row_weights(self, spells: Spells, people: Ints, shared: Floats) -> Floats:
        """Return how much each row counts. By default a person's rows have the `shared` weights."""
        return shared

    @property
    @abstractmethod
    def size(self) -> int:
        """Return how many sums a `tally` has."""

    @abstractmethod
    def tally(self, spells: Spells, rows: Scored) -> Tally:
        """Return what each row adds to the sums from which the shared powers are made."""

    @abstractmethod
    def powers(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        """Return the shared powers from all sites' `tally`, with this variance in each sum.

        Each task's linear predictor lay as `scale` says, and has since moved by `shift`.
        """

    def smoothed_means(self, events: LabelTotals, tally: Total) -> Floats:
        """Return the mean labels to calibrate to. By default they are left as they are."""
        return events.means

    def at_site(self, powers: Floats, spells: Spells, rows: Scored) -> Floats:
        """Return the powers for a site's own model, with the shared ones as their prior.

        Each cell's hazard is multiplied by the site's observed over its expected events, which is
        shrunk towards 1. That is Breslow's estimator, so it is right however censoring depends
        on the predictors. A cell in which no one here is at risk keeps the other sites' course.
        """
        powers = self._extended(powers, spells, rows)
        steps = np.diff(powers[0], prepend=0)
        observed = np.zeros(steps.shape)
        expected = np.zeros(steps.shape)
        exposed = spells.exposed(self.edges)
        for interval, step in enumerate(steps):
            edges = self.edges[interval * CELLS :][: CELLS + 1]
            here = (spells.entry < edges[-1]) & (edges[0] < spells.time)
            here &= ~np.isnan(rows.linear[:, interval])
            inside = Spells(*(part[here] for part in exposed))
            weights = rows.weights[here]
            hazards = BERNOULLI.cumulant(rows.linear[here, interval, None]) * step
            observed[interval] = weights @ inside.events(edges, EVENT)
            expected[interval] = weights @ (
                -np.expm1(-hazards) * _risk_sets(inside, weights, edges)
            )
        ratios = smoothed_ratios(observed, expected, 0, HAZARD_SD)
        return np.concatenate([(steps * ratios).cumsum(axis=-1)[None], powers[1:]])

    def _extended(self, powers: Floats, spells: Spells, rows: Scored) -> Floats:
        """Give a steady hazard to the last intervals, if noise hid follow-up that this site has."""
        at_risk = rows.weights @ spells.shares(self.bounds)
        last_here = np.flatnonzero(at_risk >= MIN_COUNT).max(initial=-1)
        last_shared = np.flatnonzero(powers[0, :, -1]).max(initial=-1)
        extended = powers.copy()
        extended[:, last_shared + 1 : last_here + 1] = (
            self.moments * np.arange(1, CELLS + 1) / CELLS
        )
        return extended


def _risk_sets(spells: Spells, weights: Floats, edges: Floats) -> Floats:
    """Return rows × cells: how much of each row is in the risk set of the cumulative incidence.

    After a competing event in cell k, a row stays in cell j with the weight Gⱼ ÷ Gₖ, where G is the
    number at risk over the product-limit estimate of having had neither event (Geskus, 2011).
    """
    shares = spells.shares(edges)
    competing = spells.events(edges, COMPETING)
    if not competing.any():
        return shares
    at_risk = weights @ shares + ROUNDING
    ended = weights @ (competing | spells.events(edges, EVENT))
    surviving = np.cumprod(np.r_[1, 1 - ended / at_risk][:-1].clip(ROUNDING))
    observable = at_risk / surviving
    kept: Floats = shares + competing @ np.triu(observable / observable[:, None], 1)
    return kept
