"""What the tables of results are made of."""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Z, wilson
from fedgrove_shared.metrics.wald import Wald

Line = dict[str, str | float | None]
"""This is one row of a table of results."""


def curve_intervals(risks: Floats, errors: Floats, at_risk: Floats) -> Floats:
    """Return times × 3 of a curve's risk since its first time, and the ends of its interval."""
    fewest = np.minimum.accumulate(at_risk)
    intervals = np.zeros((len(risks), 3))
    for point in range(1, len(risks)):
        risk = risks[point]
        if Z * errors[point] < risk:
            intervals[point] = Wald(risk, errors[point]).risks
        else:
            # With so few events the logarithm means little, and with none the error is 0.
            _, high = wilson(risk, fewest[point])
            intervals[point] = risk, 0, min(max(high, risk + Z * errors[point]), 1)
    return intervals
