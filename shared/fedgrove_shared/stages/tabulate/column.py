"""From one column's sums to its figures. An interval allows for the noise, and not for sampling."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.metrics.precision import least_count
from fedgrove_shared.stages.tabulate.messages import (
    IN_BAND,
    IN_HEADCOUNT,
    IN_MEAN,
    IN_SQUARE,
    Tabulate,
    Window,
)
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

QUANTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


class Line(NamedTuple):
    variable: str
    level: str
    statistic: str


HEADCOUNT = Line("(records)", "", "count")
Column = dict[Line, Estimate | None]
"""A figure is None if it is hidden, or would be mostly noise."""


def column_of(sums: Floats, noise: float, request: Tabulate, study: Study) -> Column:
    """`noise` is the variance in each sum."""
    people, count_noise = sums[0] / IN_HEADCOUNT, noise / IN_HEADCOUNT**2
    column: Column = {HEADCOUNT: _count(people, count_noise)}
    for (name, variable, _), span in request.layout(study):
        blanks, own = sums[span.start], sums[span][1:]
        known = people - blanks
        column[Line(name, "", "missing")] = _count(blanks, noise)
        if not isinstance(variable, Number):
            for level, count in zip(variable.levels, own, strict=True):
                column[Line(name, level, "count")] = _count(count, noise)
            continue
        column[Line(name, "", "count")] = _count(known, noise + count_noise)
        found: dict[str, Estimate] = {}
        if known >= (least_count(noise + count_noise) if noise else 0.5):
            window = request.windows[name]
            found |= _moments(own[:2], noise, known, noise + count_noise, window)
            found |= (
                _exact_quantiles(*band_means(sums[span], request, name))
                if request.exact
                else _quantiles(
                    own[2:] / IN_BAND, noise / IN_BAND**2, known, noise + count_noise, window
                )
            )
        column |= {Line(name, "", key): found.get(key) for key in ("mean", "sd", *QUANTILES)}
    return column


def _count(value: float, variance: float) -> Estimate:
    found = Estimate.around(value, variance, 0, np.inf)
    return Estimate(**{key: round(own) for key, own in found})


def _moments(
    sums: Floats, noise: float, known: float, count_noise: float, window: Window
) -> Iterator[tuple[str, Estimate]]:
    """By the delta method. `count_noise` is the variance of `known`."""
    gains = np.array([IN_MEAN, IN_SQUARE])
    (z, square), (z_noise, square_noise) = sums / gains / known, noise / (gains * known) ** 2
    count_noise /= known**2
    mean = Estimate.around(z, z_noise + z**2 * count_noise, -np.inf, np.inf)
    yield "mean", Estimate(**{key: window.centre + window.reach * own for key, own in mean})
    if known > 1.5:
        added = square_noise / 4 + 4 * z**2 * z_noise + (2 * z**2 - square / 2) ** 2 * count_noise
        variance = Estimate.around((square + 1) / 2 - z**2, added, 0, np.inf)
        unit = window.reach * (known / (known - 1)) ** 0.5
        yield "sd", Estimate(**{key: unit * own**0.5 for key, own in variance})


def band_means(sums: Floats, request: Tabulate, name: str) -> tuple[Floats, Floats]:
    """From one number's exact sums: how many values each band holds, and their mean."""
    window = request.windows[name]
    bands, places = np.split(sums[3:], 2)
    counts = np.rint(bands / IN_BAND)
    means = window.centre + window.reach * places / counts.clip(1)
    return counts, means.round(5 - math.floor(math.log10(window.reach)))


def _exact_quantiles(counts: Floats, means: Floats) -> Iterator[tuple[str, Estimate]]:
    """Between order statistics, as in R and pandas, with each value taken at its band's mean."""
    for name, level in QUANTILES.items():
        rank = level * (counts.sum() - 1)
        below, above = means[np.searchsorted(counts.cumsum(), [rank // 1, -(-rank // 1)], "right")]
        yield name, Estimate.around(below + rank % 1 * (above - below), 0, -np.inf, np.inf)


def _quantiles(
    counts: Floats, noise: float, known: float, count_noise: float, window: Window
) -> Iterator[tuple[str, Estimate]]:
    """An interval takes in every band that may hold the quantile (Woodruff, 1952)."""
    edges, bands = window.edges(len(counts) - 2), len(counts)
    below = np.r_[0, (counts + (known - counts.sum()) / bands).cumsum()] / known
    passed = np.arange(bands + 1) / bands
    for name, level in QUANTILES.items():
        variance = noise * bands * passed * (1 - passed) + count_noise * (passed - level) ** 2
        margin = Z * np.sqrt(variance) / known
        value = np.interp(level, np.sort(below), edges)
        low = edges[below + margin < level].max(initial=edges[0])
        high = edges[below - margin > level].min(initial=edges[-1])
        yield name, Estimate(value=value, low=min(low, value), high=max(high, value))
