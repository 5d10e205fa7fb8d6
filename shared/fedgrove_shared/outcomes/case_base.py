"""An interval's task under delayed entry: its events against its time at risk.

"Of those who enter the interval, who has the event?" has no answer for someone who joins halfway.
So a row counts as d cases and f controls, where d is 1 if it has the event in the interval, and f
is the share of the interval in which it is at risk. Its label is d ÷ (d + f), and its weight d + f.
With a hazard of H over the whole interval, E[d] = H·E[f] however people come and go, so the odds of
a case are H. This is case-base sampling, with all the time at risk as the base.

Risks are made from log(1 + e^η), where η is the linear predictor. So that this is a hazard, η is
the log-odds of the event in one of `MOMENTS` short parts of the interval, and the odds of a case
are `MOMENTS` times as great.
"""

from dataclasses import dataclass

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import Bernoulli

MOMENTS = 200
"""MOMENTS·log(1 + H ÷ MOMENTS) is within 1% of any hazard H up to 4."""
_OFFSET = float(np.log(MOMENTS))


@dataclass(frozen=True)
class CaseBase(Bernoulli):
    """Bernoulli's likelihood, with the offset that the sampling of controls brings."""

    def cumulant(self, linear: Floats) -> Floats:
        return super().cumulant(linear + _OFFSET)

    def mean(self, linear: Floats) -> Floats:
        return super().mean(linear + _OFFSET)

    def link(self, mean: Floats) -> Floats:
        return super().link(mean) - _OFFSET


CASE_BASE = CaseBase()
