"""From one column's exact sums to its figures."""

import math

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.stages.tabulate.messages import Tabulate
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.table import HEADCOUNT, QUANTILES, SUMMARIES, Column, Line
from fedgrove_shared.variables import Number


def column_of(sums: Floats, request: Tabulate, study: Study) -> Column:
    people = round(sums[0])
    figures: dict[Line, float | None] = {HEADCOUNT: people}
    for (name, variable, _), span in request.layout(study):
        blanks = figures[Line(name, "", "missing")] = round(sums[span.start])
        if isinstance(variable, Number):
            known = figures[Line(name, "", "count")] = people - blanks
            summaries = _summaries(sums[span], known, request, name) if known else {}
            figures |= {Line(name, "", key): summaries.get(key) for key in SUMMARIES}
        else:
            counts = zip(variable.levels, sums[span][1:], strict=True)
            figures |= {Line(name, level, "count"): round(count) for level, count in counts}
    return {line: certain(value) for line, value in figures.items()}


def certain(value: float | None) -> Estimate | None:
    return None if value is None else Estimate(value=value, low=value, high=value)


def band_means(sums: Floats, request: Tabulate, name: str) -> tuple[Floats, Floats]:
    """Return how many of one number's values each band holds, and their mean."""
    window = request.windows[name]
    counts, places = np.split(sums[3:], 2)
    counts = np.rint(counts)
    means = window.centre + window.half_width * places / counts.clip(1)
    return counts, means.round(5 - math.floor(math.log10(window.half_width)))


def _summaries(sums: Floats, known: int, request: Tabulate, name: str) -> dict[str, float]:
    """Quartiles lie between order statistics, as in R and pandas. A value is its band's mean."""
    window = request.windows[name]
    z, square = sums[1:3] / known
    summaries = {"mean": window.centre + window.half_width * z}
    if known > 1:
        summaries["sd"] = window.half_width * np.sqrt(max(square - z**2, 0) * known / (known - 1))
    counts, means = band_means(sums, request, name)
    for key, level in QUANTILES.items():
        rank = level * (known - 1)
        ranks = [math.floor(rank), math.ceil(rank)]
        below, above = means[np.searchsorted(counts.cumsum(), ranks, "right")]
        summaries[key] = below + rank % 1 * (above - below)
    return summaries
