"""One variable's lines of Table 1, from the people at each of its values.

The counts come with draws of their error. A figure's interval is from its change under those draws,
to first order.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.synopsis.grids import cell_edges
from fedgrove_shared.synopsis.table import QUANTILES, SUMMARIES, Column, Line, Tabulated
from fedgrove_shared.variables import Number

Tidy = Callable[[Floats], Floats]
"""This turns values that were read from between points into ones that the variable could have."""


class Frequencies(NamedTuple):
    values: Floats
    """These rise. A variable with levels has all their positions."""
    people: Floats
    """This has a count for each value, and a last one for blanks."""
    errors: Floats
    """This is those counts × draws of their error."""


def count_of(people: Floats, errors: Floats) -> Estimate:
    """Return the total of some counts, given counts × draws of their error."""
    return Estimate.around(float(people.sum()), _mean_square(errors.sum(axis=0)), 0, np.inf)


def lines_of(tabulated: Tabulated, frequencies: Frequencies, tidy: Tidy) -> Column:
    name, variable, _ = tabulated
    values, people, errors = frequencies
    column: Column = {Line(name, "", "missing"): count_of(people[-1:], errors[-1:])}
    if not isinstance(variable, Number):
        for place, level in enumerate(variable.levels):
            column[Line(name, level, "count")] = count_of(people[[place]], errors[[place]])
        return column
    known = column[Line(name, "", "count")] = count_of(people[:-1], errors[:-1])
    summaries: dict[str, Estimate] = {}
    if known.low > 1:
        shares = people[:-1] / known.value
        share_errors = (errors[:-1] - np.outer(shares, errors[:-1].sum(axis=0))) / known.value
        summaries |= _moments(values, shares, share_errors, variable)
        summaries |= _quantiles(values, shares, share_errors, tidy)
    return column | {Line(name, "", key): summaries.get(key) for key in SUMMARIES}


def in_tens(column: Column) -> Column:
    """Round the counts, and hide any that may be small, with the summaries of so few."""
    rounded = dict(column)
    for line, figure in column.items():
        if figure is None or line.statistic in SUMMARIES:
            continue
        tens = float(nearest_tens(figure.value))
        rounded[line] = Estimate(value=tens, low=tens - MIN_COUNT, high=tens + MIN_COUNT)
        if round(figure.value) < MIN_COUNT:
            summaries = [line._replace(statistic=key) for key in SUMMARIES]
            hidden = [line, *summaries] if line.statistic == "count" else [line]
            rounded |= {other: None for other in hidden if other in column}
    return rounded


def _moments(
    values: Floats, shares: Floats, errors: Floats, variable: Number
) -> Iterator[tuple[str, Estimate]]:
    mean = float(shares @ values)
    yield "mean", Estimate.around(mean, _mean_square((values - mean) @ errors), *variable.range)
    squares = (values - mean) ** 2
    variance = Estimate.around(float(shares @ squares), _mean_square(squares @ errors), 0, np.inf)
    # Dividing a value between two points that are h apart adds up to h² ÷ 4 to the variance.
    added = float(shares @ np.diff(cell_edges(values)) ** 2) / 4
    low = max(variance.low - added, 0)
    yield "sd", Estimate(value=variance.value**0.5, low=low**0.5, high=variance.high**0.5)


def _quantiles(
    values: Floats, shares: Floats, errors: Floats, tidy: Tidy
) -> Iterator[tuple[str, Estimate]]:
    """An interval is that of the share below the quantile, read off the curve (Woodruff, 1952).

    It is widened by a quarter of the quantile's cell, within which the curve is only a guess.
    """
    edges = cell_edges(values)
    below = np.r_[0, shares.cumsum()]
    variances = np.r_[0, np.mean(errors.cumsum(axis=0) ** 2, axis=1)]
    for name, level in QUANTILES.items():
        cell = min(int(np.searchsorted(below, level)) - 1, len(values) - 1)
        margin = Z * np.sqrt(variances[cell : cell + 2].max())
        ends = np.interp([level, level - margin, level + margin], below, edges)
        ends += np.array([0, -1, 1]) * (edges[cell + 1] - edges[cell]) / 4
        value, low, high = tidy(ends.clip(values[0], values[-1])).tolist()
        yield name, Estimate(value=value, low=min(low, value), high=max(high, value))


def _mean_square(draws: Floats) -> float:
    return float(np.mean(draws**2))
