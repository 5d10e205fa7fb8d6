"""An invented person, who is made from the encoder. That is public, and so is no one's record."""

import math
from collections.abc import Sequence

import numpy as np

from fedgrove_shared.features.encoder import Column, Encoder
from fedgrove_shared.variables import Feature, Number


def typical_values(
    features: Sequence[Feature], encoder: Encoder, deviations: float = 0
) -> list[float]:
    """Return a value for each of the encoder's `features`, as a model holds it.

    Columns are centred on the federation's mean. So a level is the one whose columns are nearest
    to 0, and a number is a round one, so many standard `deviations` above where its line is 0. A
    number with no line takes its middle knot, or else the middle of its range.
    """
    columns: list[list[Column]] = [[] for _ in features]
    for column in encoder.columns:
        columns[column.variable].append(column)
    return [
        _typical(feature, its_columns, deviations)
        for feature, its_columns in zip(features, columns, strict=True)
    ]


def _typical(feature: Feature, columns: list[Column], deviations: float) -> float:
    if not isinstance(feature, Number):
        sizes = np.zeros(len(feature.levels))
        for column in columns:
            sizes += np.interp(range(len(sizes)), column.knots, column.heights) ** 2
        return int(np.argmin(sizes))
    low, high = feature.range
    shaped = [column for column in columns if column.role != "missing"]
    if shaped and (line := shaped[0]).role == "linear":
        value = float(np.interp(deviations * line.spread, line.heights, line.knots))
        deviation = line.spread * (line.knots[-1] - line.knots[0]) or high - low
        # The last digit kept is worth no more than half a standard deviation.
        value = round(value, -math.floor(math.log10(deviation / 2)))
    else:
        middle = np.median(shaped[0].knots) if shaped else (low + high) / 2
        value = float(f"{middle:.3g}")
    return min(max(value, low), high)
