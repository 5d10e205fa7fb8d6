"""A figure is one estimand: its definition on a sample, and the rule for its interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from fedgrove_shared.metrics.intervals import TAIL, Estimate, Z, wilson
from fedgrove_shared.metrics.linearised import Linearised, Ratio
from fedgrove_shared.metrics.precision import is_clear

ROUNDING = 1e-20
"""A variance below this is what arithmetic leaves of 0."""
FREE_WEIGHTS = 10
"""A model's fit to chance is taken to be that of so many unpenalised weights."""

Arms = Callable[[float, float, float], tuple[float, float]]
"""From a value, its sampling variance and its `trials`, this gives how far the 95% interval
reaches below and above the value."""


def normal_arms(value: float, variance: float, trials: float) -> tuple[float, float]:
    arm = Z * math.sqrt(variance)
    return arm, arm


def student_arms(value: float, variance: float, trials: float) -> tuple[float, float]:
    """Return those of Student's interval for the mean of so many people."""
    freedom = max(trials - 1, 1)
    arm = float(stdtrit(freedom, 1 - TAIL)) * math.sqrt(variance * (freedom + 1) / freedom)
    return arm, arm


def share_arms(value: float, variance: float, trials: float) -> tuple[float, float]:
    """Return Wilson's, for the number of trials in which a share would have this variance."""
    share = min(max(value, 0), 1)
    binomial = share * (1 - share)
    if min(variance, binomial**2) > ROUNDING:
        trials = binomial / variance
    low, high = wilson(share, max(trials, 1))
    return share - low, high - share


def ratio_arms(value: float, variance: float, trials: float) -> tuple[float, float]:
    """Return those of the score interval for a value whose variance grows in proportion to it.

    With variance = step × value, the ends solve (end − value)² = Z²·step·end. A count of events
    over a denominator has step = 1 ÷ denominator, which is used where there are no events.
    """
    value = max(value, 0)
    step = variance / value if min(variance, value**2) > ROUNDING else 1 / trials
    margin = Z * math.sqrt(step * value + (Z * step / 2) ** 2)
    return margin - Z**2 * step / 2, margin + Z**2 * step / 2


def mutual_training(gain: float, variance: float) -> float:
    """Return the factor on the variance of a held-out score, which is `gain` above chance.

    Each person helps to train the models that score the others. That doubles the variance for a
    model that has learnt only noise, and matters less as its signal outgrows its free weights.
    """
    signal = max(gain, 0) ** 2 / max(variance, ROUNDING)
    return 1 + 1 / (1 + signal / FREE_WEIGHTS)


@dataclass(frozen=True)
class Figure:
    key: str
    """This names it in the JSON files."""
    name: str
    definition: Callable[[Any], Linearised | None]
    """This is a function of a `Sample`. It gives None where the sample does not define it."""
    arms: Arms = normal_arms
    limits: tuple[float, float] = (-math.inf, math.inf)
    chance: float | None = None
    """For a score, this is its value for a model that knows nothing."""
    ideal: float | None = None
    """For a figure of calibration, this is its value for a model that is right."""
    is_over_pairs: bool = False
    shown_as: Callable[[float], float] = float
    """This rising function is applied last, to the value and to both ends."""

    def of(self, sample: Any, *, held_out: bool = False) -> Estimate | None:
        return self.estimate(self.definition(sample), held_out=held_out)

    def estimate(
        self,
        statistic: Linearised | None,
        *,
        held_out: bool = False,
        overall: Linearised | None = None,
    ) -> Estimate | None:
        """Return the statistic with its interval, in which sampling and noise add in squares.

        `held_out` says that each person was scored by a model trained on the others. `overall` is
        then the same statistic for all of them, if its `shortfall` is to be made good.
        """
        if statistic is None or not math.isfinite(statistic.value):
            return None
        if isinstance(statistic, Ratio) and not is_clear(statistic.denominator):
            return None
        value = statistic.value
        sampling, noise = statistic.variance
        if held_out and self.chance is not None:
            sampling *= mutual_training(value - self.chance, sampling)
        arms = self.arms(value, sampling, statistic.trials)
        below, above = (math.sqrt(arm**2 + Z**2 * noise) for arm in arms)
        raised = value + self.shortfall(overall) if held_out and overall else value
        least, most = self.limits
        ends = (min(max(end, least), most) for end in (raised, value - below, raised + above))
        value, low, high = map(self.shown_as, ends)
        return Estimate(value=value, low=low, high=high)

    def shortfall(self, statistic: Linearised) -> float:
        """Return how far a held-out concordance lies below chance, less the noise's share of that.

        Leaving a person out moves their score away from their own outcome. Where the model has
        learnt next to nothing, that move decides the order of pairs, and the concordance falls far
        below its true value. So, as in Efron and Tibshirani's (1997) .632+ rule, it is taken to be
        no worse than chance. The interval keeps its low end, in case the model really is worse.
        """
        if not self.is_over_pairs or self.chance is None or not statistic.value < self.chance:
            return 0.0
        variance = statistic.variance
        noise_share = variance.noise / variance.total if variance.noise else 0.0
        return (self.chance - statistic.value) * (1 - noise_share)
