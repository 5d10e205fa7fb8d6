"""Whether acting on the risks would pay: net benefit (Vickers and Elkin, 2006)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.metrics.precision import is_clear
from fedgrove_shared.metrics.samples import Risks
from fedgrove_shared.small_counts import SLACK

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""A validation gives the net benefit of acting at these risks."""
THRESHOLD_SCORES = logit(np.array(THRESHOLDS))


class Decision(NamedTuple):
    """This is the benefit, for each person, of treating all whose risk reaches the threshold."""

    threshold: float
    model: Estimate
    prevalence: float
    treated: tuple[float, float]
    """These are the people treated, without and with the outcome. They are never written."""

    @property
    def treat_all(self) -> float:
        return self.prevalence - (1 - self.prevalence) * self.threshold / (1 - self.threshold)


def decision_at(risks: Risks, threshold: float, cut: float) -> Decision:
    """The net benefit is (true positives − false positives × the threshold's odds) ÷ people.

    `cut` is the threshold's log-odds.
    """
    is_treated = risks.scores >= cut
    rightly = risks.design.total(risks.outcomes * is_treated)
    wrongly = risks.design.total((1 - risks.outcomes) * is_treated)
    benefit = (rightly - threshold / (1 - threshold) * wrongly) / risks.people
    estimate = Estimate.around(benefit.value, benefit.variance.total, -math.inf, 1)
    prevalence = risks.events.value / risks.people.value
    return Decision(threshold, estimate, prevalence, (wrongly.value, rightly.value))


def net_benefits(risks: Risks) -> tuple[Decision, ...]:
    """Return the decision at each of the `THRESHOLDS` that has enough people on either side."""
    return tuple(
        decision_at(risks, threshold, cut)
        for threshold, cut in zip(THRESHOLDS, THRESHOLD_SCORES, strict=True)
        if _divides(risks, cut)
    )


def decision_curve(risks: Risks, cuts: Floats) -> tuple[Decision, ...]:
    return tuple(decision_at(risks, float(expit(cut)), cut) for cut in cuts)


def even_cuts(risks: Risks, bands: int) -> Floats:
    """Return the scores that divide the people evenly, and leave enough on either side."""
    order = np.argsort(risks.scores)
    starts = np.flatnonzero(np.diff(risks.bands(bands)[order])) + 1
    cuts = risks.scores[order][starts]
    return np.array([cut for cut in cuts if expit(cut) < 1 and _divides(risks, cut)])


def _divides(risks: Risks, cut: float) -> bool:
    above = risks.design.total(risks.sizes * (risks.scores >= cut))
    sides = above, risks.people - above
    return all(side.value + SLACK >= MIN_COUNT and is_clear(side) for side in sides)
