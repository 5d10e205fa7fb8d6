"""The budget over several runs, as a site enforces it and as the coordinator forecasts it.

Runs compose by adding μ². That stays valid when each run's budget is chosen in the light of the
last, so long as the sum never passes a cap (Smith and Thakurta, 2022, "Fully adaptive composition
for Gaussian differential privacy").
"""

import math
from collections.abc import Iterable

from fedgrove_shared.privacy.accountant import epsilon_of, mu_of

DEFAULT_CAP = 10.0
MAX_CAP = 200.0
_ROUNDING = 1e-9


def cost_of(epsilon: float | None) -> float:
    """Return the μ² of a run with this ε. A run with exact sums has none to count."""
    return mu_of(epsilon) ** 2 if epsilon else 0.0


def total_epsilon(costs: Iterable[float]) -> float:
    """Return the ε of several runs together, from the μ² of each."""
    return epsilon_of(math.sqrt(math.fsum(costs)))


def is_within(total: float, cap: float) -> bool:
    """Tell whether a total ε is at most a cap, but for the rounding of converting it."""
    return total <= cap + _ROUNDING
