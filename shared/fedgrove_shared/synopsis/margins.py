"""What the first round tells of each variable alone, and the grid that then suits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.synopsis.density import Histogram, Mixture, Mixtures
from fedgrove_shared.synopsis.grids import cell_edges, neighbours, with_cells_for
from fedgrove_shared.synopsis.variables import Variable

NO_ONE = 0.1
"""A tail that seems to hold fewer people than this lies beyond the fine part of the grid."""
REACH = np.array([0.25, 0.75, 2.25])
"""The grid goes on past each end by these multiples of that end's distance from the middle, since
the second round can see a tail that the first could not."""
LEAST_VARIANCE = 0.25
"""An exact count is taken to be this uncertain, so that it too has a weight."""


@dataclass(frozen=True)
class Counts:
    """This is one variable's noisy histogram, with the cells that `grids` describes."""

    points: Floats
    cells: Floats
    variance: float

    def by_status(self) -> list[Histogram]:
        rows = self.cells[:-1].reshape(-1, len(self.points))
        return [Histogram(self.points, row, max(self.variance, LEAST_VARIANCE)) for row in rows]


@dataclass(frozen=True)
class Margin:
    """This is a first estimate of one variable's distribution, on the cells that it is given."""

    variable: Variable
    points: Floats
    people: Floats
    """This has a count for each cell. A cell with none is left out of the population."""
    whole: bool
    """Its values are whole numbers."""
    hidden_blanks: tuple[float, float]
    """If no blanks stood clear of the noise, these are the likeliest number and the most."""
    is_faint: bool = False
    """Apart from any ties, the noise hides where a number's values lie."""

    @property
    def known(self) -> Floats:
        """Return the counts as statuses × points, without the blanks."""
        return self.people[:-1].reshape(self.variable.statuses, -1)


def count_everyone(histograms: Sequence[Counts]) -> tuple[float, float]:
    """Return the number of people and its variance. Every histogram adds up to that number."""
    totals = np.array([counts.cells.sum() for counts in histograms])
    precisions = np.array(
        [1 / (len(counts.cells) * max(counts.variance, 1e-9)) for counts in histograms]
    )
    return max(float(np.average(totals, weights=precisions)), 1), float(1 / precisions.sum())


def first_margin(
    variable: Variable,
    counts: Counts,
    people: float,
    people_variance: float,
    *,
    whole: bool,
    size: int,
    comparisons: int,
) -> Margin:
    """Return the margin, with about `size` points if it is a number's."""
    cells = len(counts.cells)
    seen = counts.cells[-1] + (people - counts.cells.sum()) / cells
    blanks, hidden_blanks = _blanks(
        min(seen, people), counts.variance * (1 - 1 / cells), comparisons
    )
    if variable.has_levels:
        # With noise, no level can be known to be empty.
        levels = counts.cells[:-1].clip(counts.variance**0.5 / 2)
        levels[levels < 1e-3] = 0
        return Margin(variable, counts.points, np.r_[levels, blanks], True, hidden_blanks)
    known_variance = people_variance + bool(blanks) * counts.variance
    mixtures = _mixtures(variable, whole, [counts], people - blanks, known_variance)
    points = _points(variable, mixtures, size, whole=whole)
    return Margin(variable, points, _counts_at(points, mixtures, blanks), whole, hidden_blanks)


def _blanks(count: float, variance: float, comparisons: int) -> tuple[float, tuple[float, float]]:
    """Return the blanks, and `Margin.hidden_blanks`.

    They must pass √(`CLEAR`² + 2·log k) standard errors, which for k `comparisons` keeps the chance
    of any false one small, as Bonferroni's rule does.
    """
    error = variance**0.5
    if count > max(error * np.sqrt(CLEAR**2 + 2 * np.log(comparisons)), 1e-3):
        return count, (0, 0)
    likeliest = max(count, 0) if variance else 0
    return 0, (likeliest, likeliest + Z * error)


def refined(margin: Margin, histograms: Sequence[Counts], comparisons: int) -> Margin:
    """Return a number's margin again, from all its histograms. The last is on its own points.

    A count that departs from the mixture by d, which is more than `CLEAR` times its noise σ, keeps
    the share v ÷ (v + σ²) of that, with v = d² − (`CLEAR`·σ)². Favoured digits do so, for example.
    """
    if not margin.people[-1]:
        precisions = [1 / max(counts.variance, LEAST_VARIANCE) for counts in histograms]
        seen = np.average([counts.cells[-1] for counts in histograms], weights=precisions)
        variance = bool(histograms[0].variance) / sum(precisions)
        blanks, hidden_blanks = _blanks(float(seen), variance, comparisons)
        known_share = max(1 - blanks / margin.people.sum(), 0.5)
        people = np.append(known_share * margin.people[:-1], blanks)
        margin = replace(margin, people=people, hidden_blanks=hidden_blanks)
    known = margin.known.sum()
    mixtures = _mixtures(margin.variable, margin.whole, histograms, known, histograms[0].variance)
    people = _counts_at(margin.points, mixtures, margin.people[-1])
    variance = max(histograms[-1].variance, LEAST_VARIANCE)
    departures = histograms[-1].cells[:-1] - people[:-1]
    excess = (departures**2 - CLEAR**2 * variance).clip(0)
    kept = departures * excess / (excess + variance)
    people[:-1] = _none_empty(people[:-1] + kept, margin.points)
    is_faint = all(mixture.is_faint for mixture in mixtures) and bool(histograms[-1].variance)
    return replace(margin, people=people, is_faint=is_faint)


def _mixtures(
    variable: Variable, whole: bool, histograms: Sequence[Counts], known: float, variance: float
) -> list[Mixture]:
    """Return one for each status. The total of those with a value helps only if there is one."""
    variance = max(variance, LEAST_VARIANCE) if variable.statuses == 1 else np.inf
    bells = _bells_for(replace(variable, name="", owner=""), whole)
    by_status = zip(*(counts.by_status() for counts in histograms), strict=True)
    return [bells.fit(of_status, known, variance) for of_status in by_status]


@lru_cache(maxsize=4)
def _bells_for(variable: Variable, whole: bool) -> Mixtures:
    return Mixtures(variable, whole=whole)


def _counts_at(points: Floats, mixtures: list[Mixture], blanks: float) -> Floats:
    counts = np.concatenate([mixture.at(points) for mixture in mixtures])
    return np.hstack([_none_empty(counts, points), blanks])


def _none_empty(counts: Floats, points: Floats) -> Floats:
    """Keep a few people at every point, so that the later sums can still put more there.

    A point that is z standard deviations from the mean keeps `NO_ONE` ÷ z², so that however far out
    it lies, it adds next to nothing to the variance.
    """
    values = np.resize(points, len(counts))
    weights = counts.clip(1e-9)
    squares = (values - np.average(values, weights=weights)) ** 2
    z_squared = squares / max(np.average(squares, weights=weights), 1e-300)
    return counts.clip(NO_ONE / z_squared.clip(1, 1e6))


def _points(variable: Variable, mixtures: list[Mixture], size: int, *, whole: bool) -> Floats:
    """Return a grid that is fine both where people are many and where the tail is long.

    Half its points are at even quantiles. The others are spaced by the density's cube root, which
    makes the mean squared error of rounding least (Panter and Dite, 1951). A point mass takes no
    part in that, and gets a cell of its own.
    """
    values = mixtures[0].values
    people = sum(mixture.people for mixture in mixtures) + np.zeros(len(values))
    ties = np.unique(np.concatenate([mixture.ties for mixture in mixtures]))
    is_inside = (people.cumsum() > NO_ONE) & (people[::-1].cumsum()[::-1] > NO_ONE)
    people = np.where(np.isin(values, ties) | ~is_inside, 0, people)
    points = values[people > 0]
    if len(points) > size or (np.diff(points) > 1).any() or not whole:
        edges = cell_edges(values)
        cube_roots = np.cbrt(people * np.diff(edges) ** 2)
        measure = people / max(people.sum(), 1e-300) + cube_roots / max(cube_roots.sum(), 1e-300)
        first, last = np.flatnonzero(measure)[[0, -1]] if measure.any() else (0, len(values) - 1)
        running = np.r_[0, measure[first : last + 1].cumsum()]
        points = np.interp(np.linspace(0, running[-1], size), running, edges[first : last + 2])
        points = points.round() if whole else _plain(points)
    if len(points) > 1:
        points = _extended(points, variable, whole=whole)
    if variable.kind == "follow-up":
        ties = np.union1d(ties, variable.cuts)
    else:
        below = [neighbours(cut, variable, whole=whole)[0] for cut in variable.cuts]
        points = np.r_[points, below, np.ceil(variable.cuts) if whole else variable.cuts]
    points = with_cells_for(ties, points, variable, whole=whole)
    return points if len(points) > 1 else np.array(variable.range)


def _extended(points: Floats, variable: Variable, *, whole: bool) -> Floats:
    ends = points[[0, -1]]
    beyond = ends + np.outer(REACH, ends - np.median(points))
    beyond = beyond.round() if whole else np.column_stack([_plain(side) for side in beyond.T])
    return np.union1d(points, beyond.clip(*variable.range))


def _plain(points: Floats) -> Floats:
    """Round each point to a power of ten that is at most a fifth of the local step."""
    units = 10 ** np.floor(np.log10(np.abs(np.gradient(points)).clip(1e-300) / 5))
    rounded: Floats = (points / units).round() * units
    return rounded
