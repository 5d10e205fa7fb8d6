"""The difference and the ratio of two risks, where the delta method cannot be trusted.

That method takes each risk to be normal. It fails for a risk so unsure that a normal interval would
pass 0 or 1: a difference can then pass 100 points, and a ratio can be far too sure. The two risks'
logits are then taken to be jointly normal instead, and each interval is between quantiles of the
contrast under that distribution (Mandel, 2013). A fixed grid stands in for his random draws.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import TAIL
from fedgrove_shared.metrics.wald import EPSILON, Estimates

LEVELS = (np.arange(400) + 1 / 2) / 400
"""Each of the grid's two axes has a point at these quantiles."""


class RiskContrasts(NamedTuple):
    """Each array has the estimate, and the ends of its 95% interval."""

    difference: Floats
    ratio: Floats
    p_value: float | None
    """This is of Wald's test that the logits are equal, with which both intervals agree."""


def leaves_its_range(risks: Estimates, arm: int) -> bool:
    """Say whether the normal interval of this arm's risk, or of the first's, passes 0 or 1."""
    ends = np.array([risks.wald(position).interval for position in (arm, 0)])
    return bool(((ends < 0) | (ends > 1)).any())


def risk_contrasts(risks: Estimates, arm: int) -> RiskContrasts:
    """Return the contrasts of this arm's risk with the first's.

    The grid's axes are independent: the gap g between the logits, and the part of the first arm's
    logit f that g does not explain. f has the slope cov(f, g) ÷ var(g) on g.
    """
    values = risks.values.clip(EPSILON, 1 - EPSILON)
    variances = values * (1 - values)
    products = variances[:, None, :, None] * variances[:, None, None, :]
    logits = Estimates(logit(values), risks.covariances / products)
    first = logits.wald(0)
    later = logits.wald(arm)
    gap = logits.wald(arm, less=0)

    covariance = (later.error**2 - first.error**2 - gap.error**2) / 2
    slope = covariance / gap.error**2 if gap.error else 0
    unexplained = np.sqrt(max(first.error**2 - slope * covariance, 0))
    departures = gap.error * stdtrit(gap.freedom, LEVELS)[:, None]
    first_logits = first.value + slope * departures + unexplained * ndtri(LEVELS)
    first_risks = expit(first_logits).clip(EPSILON)
    later_risks = expit(first_logits + gap.value + departures).clip(EPSILON)

    first_risk, later_risk = values.mean(axis=0)[[0, arm]]
    tails = [TAIL, 1 - TAIL]
    return RiskContrasts(
        difference=np.r_[later_risk - first_risk, np.quantile(later_risks - first_risks, tails)],
        ratio=np.r_[later_risk / first_risk, np.quantile(later_risks / first_risks, tails)],
        p_value=gap.p_value,
    )
