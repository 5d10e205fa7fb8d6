"""A number's distribution from noisy histograms, as a mixture of a few bells and ties.

A bell is a normal density in the value, its cube root or its logarithm, so that a skewed number has
a tail of the right kind. A tie is a point mass. The mixture is chosen from a fixed list of them by
forward selection under non-negative least squares. A part is added while it lowers χ² by more than
2·log(list's length), which noise alone seldom does (Foster and George, 1994). So the noise in empty
cells far out puts no one there, where a few people would swamp the mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fedgrove_shared.arrays import Floats
from fedgrove_shared.synopsis.grids import (
    binning_matrix,
    cell_edges,
    least_magnitude,
    likely_ties,
    survey_points,
)
from fedgrove_shared.synopsis.variables import Variable

SUBDIVISIONS = 8
"""Densities are held on so many points for each step of the first round."""
WIDTHS = np.geomspace(1, 128, 15)
"""These are the bells' standard deviations, in those points."""
MAX_PARTS = 12
SUBNORMAL = 1e-30


class Histogram(NamedTuple):
    """These are the noisy counts at some points, for one status."""

    points: Floats
    counts: Floats
    variance: float


class Mixtures:
    """This holds the bells and ties from which one variable's distribution is made."""

    def __init__(self, variable: Variable, *, whole: bool) -> None:
        values = _subdivided(variable)
        self.ties = likely_ties(variable)
        is_beside_tie = np.isclose(values[:, None], self.ties, 1e-6, least_magnitude(variable) / 99)
        values = np.r_[values[~is_beside_tie.any(axis=1)], self.ties]
        self.values = np.unique((values.round() if whole else values).clip(*variable.range))
        """A distribution is the number of people at each of these."""
        scales = (
            self.values,
            np.cbrt(self.values),
            np.arcsinh(self.values / least_magnitude(variable)),
        )
        point_masses = np.equal.outer(self.ties, self.values)
        bells = [_bells(scale, width) for scale in scales for width in WIDTHS]
        self._parts = np.vstack([point_masses, *bells], dtype=np.float32)

    def fit(self, histograms: Sequence[Histogram], total: float, variance: float) -> "Mixture":
        """Return the mixture, given also a count of everyone in it, which has this `variance`.

        If no bell stands clear of the noise, a few people are spread over every magnitude. A number
        whose other values are hidden would otherwise pass for a constant.
        """
        binning = [
            binning_matrix(points, self.values) / noise**0.5 for points, _, noise in histograms
        ]
        binning.append(np.full((len(self.values), 1), variance**-0.5))
        design = (self._parts @ np.hstack(binning, dtype=np.float32)).astype(np.float64)
        scaled = [counts / noise**0.5 for _, counts, noise in histograms]
        observed = np.r_[*scaled, total / variance**0.5]
        # The total shows that people are missing, but not where, so it may not choose a part.
        chosen = _forward_selection(design[:, :-1], observed[:-1])
        people = np.zeros(len(self.values))
        if chosen:
            people += scipy.optimize.nnls(design[chosen].T, observed)[0] @ self._parts[chosen]
        ties = self.ties[[part for part in chosen if part < len(self.ties)]]
        is_faint = len(ties) == len(chosen)
        if is_faint:
            unexplained = total - people.sum() if np.isfinite(variance) else 0
            noise = min(noise for *_, noise in histograms) ** 0.5
            people += max(unexplained, noise) / len(people)
        return Mixture(self.values, people, ties, is_faint)


class Mixture(NamedTuple):
    values: Floats
    people: Floats
    """So many have each of the values."""
    ties: Floats
    """These values have a point mass."""
    is_faint: bool
    """Apart from the ties, the noise hides where the values lie."""

    def at(self, points: Floats) -> Floats:
        """Return the counts that linear binning would give at these points."""
        counts: Floats = self.people @ binning_matrix(points, self.values)
        return counts


def is_unresolved(variable: Variable, points: Floats, people: Floats) -> bool:
    """Say whether these people's values vary by less than the narrowest bell.

    Years do so in a range from 0 to 9999. The margin is then far too wide, so scores are alike.
    """
    mean = np.average(points, weights=people)
    deviation = np.sqrt(np.average((points - mean) ** 2, weights=people))
    values = _subdivided(variable)
    return bool(deviation < np.interp(mean, values, np.gradient(values)))


def _subdivided(variable: Variable) -> Floats:
    survey = survey_points(variable)
    places = np.arange((len(survey) - 1) * SUBDIVISIONS + 1) / SUBDIVISIONS
    values: Floats = np.interp(places, np.arange(len(survey)), survey)
    return values


def _bells(scale: Floats, width: float) -> Floats:
    """Return bells × values of shares, given each value's place on the scale."""
    spans = np.diff(cell_edges(scale))
    centres = np.arange(0, len(scale), max(round(width / 2), 1 + (len(scale) > 100)))
    deviations = width * np.gradient(scale)[centres, None]
    z = ((scale - scale[centres, None]) / deviations).clip(-12, 12).astype(np.float32)
    densities = np.exp(-(z**2) / 2)
    densities[densities < SUBNORMAL] = 0
    shares: Floats = densities * spans
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _forward_selection(design: Floats, observed: Floats) -> list[int]:
    """Return the chosen rows of `design`, which is parts × observations of unit variance."""
    threshold = 2 * np.log(len(design))
    chosen: list[int] = []
    misfit = float(observed @ observed)
    while len(chosen) < MAX_PARTS:
        trial = [*chosen, int(_gains(design, observed, chosen).argmax())]
        # The earlier parts were chosen to explain the new one's people too, so each is tried anew.
        for _ in trial[1:] * 2:
            trial = [*trial[1:], int(_gains(design, observed, trial[1:]).argmax())]
        sizes, distance = scipy.optimize.nnls(design[trial].T, observed)
        if distance**2 > misfit - threshold:
            break
        chosen = [part for part, size in zip(trial, sizes, strict=True) if size > 0]
        misfit = distance**2
    return chosen


def _gains(design: Floats, observed: Floats, chosen: list[int]) -> Floats:
    """Return the square root of the fall in χ² that each part would bring, with its size's sign."""
    basis = np.linalg.qr(design[chosen].T).Q
    residual = observed - basis @ (observed @ basis)
    squares = np.vecdot(design, design)
    explained = design @ basis
    left = squares - np.vecdot(explained, explained)
    gains: Floats = design @ residual / np.sqrt(left.clip(1e-9 * squares))
    return gains
