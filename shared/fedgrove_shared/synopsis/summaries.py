"""One variable's lines of Table 1, from the people at each of its values.

The counts come with draws of their error. A figure's interval is from its change under those draws,
to first order.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import MAX_LOG_MEAN
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.metrics.intervals import Estimate, Z
from fedgrove_shared.small_counts import nearest_tens
from fedgrove_shared.synopsis.grids import cell_edges
from fedgrove_shared.synopsis.table import QUANTILES, SUMMARIES, Column, Line, Tabulated
from fedgrove_shared.variables import Number

MAX_STRETCH = 3
"""A tail that the noise hides is taken to lie up to so many times as far out as it was put."""

Tidy = Callable[[Floats], Floats]
"""This turns values that were read from between points into ones that the variable could have."""


class Frequencies(NamedTuple):
    values: Floats
    """These rise. A variable with levels has all their positions."""
    people: Floats
    """This has a count for each value, and a last one for blanks."""
    errors: Floats
    """This is those counts × draws of their error."""


def count_of(people: Floats, errors: Floats, noisiest: float = 0) -> Estimate:
    """Return the total m of some counts, given counts × draws of their error.

    A fit works with log m, so its standard error s shrinks with m, and would make a count that was
    put near 0 seem certain. The upper end is therefore m·exp(Z·s ÷ m), but no further above m than
    Z times the standard error of the `noisiest` count of its kind.
    """
    total = float(people.sum())
    error = _mean_square(errors.sum(axis=0)) ** 0.5
    most = total + Z * max(error, noisiest)
    if total:
        most = min(most, total * np.exp(min(Z * error / total, MAX_LOG_MEAN)))
    return Estimate(value=total, low=max(total - Z * error, 0), high=most)


def noisiest_of(errors: Floats) -> float:
    """Return the greatest standard error among some counts, given counts × draws."""
    return float(np.sqrt(np.mean(errors**2, axis=1).max(initial=0)))


def lines_of(
    tabulated: Tabulated,
    frequencies: Frequencies,
    tidy: Tidy,
    noisiest: float = 0,
    *,
    with_moments: bool = True,
) -> Column:
    name, variable, _ = tabulated
    values, people, errors = frequencies
    blanks = count_of(people[-1:], errors[-1:], noisiest * bool(people[-1]))
    column: Column = {Line(name, "", "missing"): blanks}
    if not isinstance(variable, Number):
        for place, level in enumerate(variable.levels):
            column[Line(name, level, "count")] = count_of(
                people[[place]], errors[[place]], noisiest
            )
        return column
    known = column[Line(name, "", "count")] = count_of(people[:-1], errors[:-1])
    summaries: dict[str, Estimate] = {}
    if known.low > 1:
        shares = people[:-1] / known.value
        share_errors = (errors[:-1] - np.outer(shares, errors[:-1].sum(axis=0))) / known.value
        if with_moments:
            summaries |= _moments(values, shares, share_errors, variable, noisiest / known.value)
        summaries |= _quantiles(values, shares, share_errors, tidy)
    keys = SUMMARIES if with_moments else QUANTILES
    return column | {Line(name, "", key): summaries.get(key) for key in keys}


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
    values: Floats, shares: Floats, errors: Floats, variable: Number, unseen: float
) -> Iterator[tuple[str, Estimate]]:
    """The noise hides where the outermost `unseen` share of people lie, at each end.

    So the move that a figure would make if either tail were stretched counts as a standard error.
    A value at the distance d from the median, on a side where the range ends at the distance r, is
    stretched to √(d·r). A skewed number thus has most allowance where its range leaves most room.
    """
    running = np.r_[0, shares.cumsum()]
    tails = np.array([np.diff(running.clip(max=unseen)), np.diff(running.clip(1 - unseen))])
    middle = np.interp(0.5, running, cell_edges(values))
    distances = values - middle
    rooms = np.where(distances > 0, variable.range[1], variable.range[0]) - middle
    stretches = np.sqrt(np.abs(rooms) / np.abs(distances).clip(1e-100)).clip(1, MAX_STRETCH)
    stretched = middle + stretches * distances

    def estimate(terms: Floats, stretched_terms: Floats, low: float, high: float) -> Estimate:
        moves = tails @ (stretched_terms - terms)
        variance = _mean_square(terms @ errors) + float(moves @ moves)
        return Estimate.around(float(shares @ terms), variance, low, high)

    mean = estimate(values, stretched, *variable.range)
    yield "mean", mean
    variance = estimate((values - mean.value) ** 2, (stretched - mean.value) ** 2, 0, np.inf)
    # Rounding values to points that are h apart can move the variance by h² ÷ 4.
    rounding = float(shares @ np.diff(cell_edges(values)) ** 2) / 4
    low = max(variance.low - rounding, 0)
    high = variance.high + rounding
    yield "sd", Estimate(value=variance.value**0.5, low=low**0.5, high=high**0.5)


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
