"""The fewest people with whom to develop a prediction model (Riley and others, 2020).

Effects must need shrinking by no more than a tenth, R² must be flattered by no more than 0.05 of
its maximum, and the overall risk, or a number's residual spread, must be known closely.
"""

import math
from itertools import count

from scipy.special import xlogy

from fedgrove_shared.metrics.intervals import Z

SHRINKAGE = 0.9
OPTIMISM = 0.05
MARGIN = 0.05
EXPLAINED = 0.15
"""With no earlier model, they advise assuming this share of the most that R² can be."""
FOR_RESIDUAL_DEVIATION = 234
"""So many degrees of freedom give it to within a tenth."""


def for_risk(
    parameters: int, risk: float, explained: float = EXPLAINED, *, timed: bool = False
) -> int:
    """`risk` is events per person. With `timed` they are times to an event."""
    null = xlogy(risk, risk) + (-risk if timed else xlogy(1 - risk, 1 - risk))
    most = -math.expm1(2 * null)
    shrinkage = max(SHRINKAGE, explained / (explained + OPTIMISM))
    for_effects = parameters / ((shrinkage - 1) * math.log1p(-explained * most / shrinkage))
    return math.ceil(max(for_effects, (Z / MARGIN) ** 2 * risk * (1 - risk)))


def for_number(parameters: int, explained: float = EXPLAINED) -> int:
    def shrinkage(people: int) -> float:
        apparent = (explained * (people - parameters - 1) + parameters) / (people - 1)
        return 1 + (parameters - 2) / (people * math.log1p(-apparent))

    for_optimism = math.ceil(1 + parameters * (1 - explained) / OPTIMISM)
    least = max(for_optimism, FOR_RESIDUAL_DEVIATION + parameters)
    return next(people for people in count(least) if shrinkage(people) >= SHRINKAGE)
