"""A number: R², the size and spread of its errors, and how often its interval holds the truth.

Predictions and errors are summed in units of their expected spreads. With noise, a person whose
prediction or error is beyond about four of those counts for less.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.tally import Scored, Tally
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes import prediction_interval
from fedgrove_shared.outcomes.measures.measure import (
    CALIBRATION_GROUPS,
    MAX_NOISE,
    CalibrationPoint,
    Frame,
    Headlines,
    Measure,
    Performance,
    least_count,
    merged,
    mutual_training,
)

EDGES = np.linspace(-4.25, 4.25, 18)
"""Of the histogram of errors. Its end bars hold all beyond them."""
MAX_SCORE_NOISE = 0.12
"""The standard deviation of the noise in an R² that is still shown."""
MAX_BAR_NOISE = 0.012
"""The same for a bar of the histogram, as a share of the people."""
RANKS = 20
"""For `pairs`, people are put in so many bands of the outcome."""

# What each sum is multiplied by. They share a person's bound by how much each needs precision.
# Larger gains would mean less noise, but clipping skewed outcomes' tails would then lower R².
_BY_BAND = np.array([0.4, 0.08, 0.12, 0.5])
"""In each band of the prediction z: people, z, the error e, and those outside their interval."""
_OVERALL = np.array([0.05, 0.18, 0.05, 0.05])
"""z², z·e, e², and the interval's width."""
_IN_BAR = 0.3


class Bar(NamedTuple):
    low: float
    high: float
    share: float


@dataclass(frozen=True, kw_only=True)
class NumberPerformance(Performance):
    """All but `score`, `coverage` and the ratios are in the outcome's own units."""

    rmse: Estimate | None = None
    bias: Estimate | None = None
    """The mean of observed less predicted."""
    observed_expected: Estimate | None = None
    """The ratio of the means, for a number that cannot be negative."""
    coverage: Estimate | None = None
    width: Estimate | None = None
    calibration: tuple[CalibrationPoint, ...] = ()
    residuals: tuple[Bar, ...] = ()

    def headlines(self) -> Headlines:
        names = ("rmse", "bias", "observed_expected", "slope", "coverage", "width")
        return {self.measure.name: {"r2": self.score} | {key: getattr(self, key) for key in names}}


class _Sums(NamedTuple):
    bands: Floats
    """Bands × `_BY_BAND`."""
    totals: Floats
    """`_BY_BAND` over all bands, and then `_OVERALL`."""
    noises: Floats
    """The variance in each of those."""
    bars: Floats
    kurtosis: float

    @classmethod
    def of(cls, sums: Floats, noise: float) -> "_Sums":
        bars, overall, bands = np.split(sums, np.cumsum([len(EDGES) - 1, len(_OVERALL)]))
        bands, bars = bands.reshape(-1, len(_BY_BAND)) / _BY_BAND, bars / _IN_BAR
        clear = np.where(bars > 3 * noise**0.5 / _IN_BAR, bars, 0) + 1e-9
        squares = ((EDGES[:-1] + EDGES[1:]) / 2) ** 2
        kurtosis = clear.sum() * (clear @ squares**2) / (clear @ squares) ** 2
        return cls(
            bands,
            np.r_[bands.sum(axis=0), overall / _OVERALL],
            noise * np.r_[len(bands) / _BY_BAND**2, 1 / _OVERALL**2],
            bars,
            float(np.clip(kurtosis, 3, 30)),
        )

    def through(self, figure: Callable[[Floats], Floats]) -> tuple[float, float]:
        """A function of `totals`, and the variance that their noise gives it."""
        steps = np.diag(np.sqrt(self.noises)) / 1000
        value = figure(self.totals)
        return float(value), float(
            ((figure(self.totals[:, None] + steps) - value) ** 2).sum() * 1e6
        )


@dataclass(frozen=True)
class Errors(Measure):
    range: tuple[float, float]

    template: ClassVar[str] = "errors.html"
    score_name: ClassVar[str] = "R²"
    score_key: ClassVar[str] = "r2"
    accuracy_key: ClassVar[str] = "r2"
    chance: ClassVar[float] = 0.0
    what: ClassVar[str] = (
        "predictions of each number, their errors, and people outside the interval"
    )

    def size(self, knots: int) -> int:
        return len(EDGES) - 1 + len(_OVERALL) + len(_BY_BAND) * min(knots, CALIBRATION_GROUPS)

    def tally(self, rows: Scored, frame: Frame) -> Tally:
        (start, end), (middle, spread, error) = self.range, _scale(frame)
        truth = (rows.values[:, 0] - start) / (end - start)
        mean, low, high = prediction_interval.limits(rows.linear[:, 0], frame.nuisance).T
        z, e = np.nan_to_num((mean - middle) / spread), np.nan_to_num((truth - mean) / error)
        bands, ones = min(frame.knots, CALIBRATION_GROUPS), np.ones(len(z))
        band = np.minimum((ndtr(z) * bands).astype(np.int64), bands - 1)
        cells = np.tile(len(EDGES) - 2 + np.arange(1 + len(_OVERALL) + len(_BY_BAND)), (len(z), 1))
        cells[:, 0] = np.searchsorted(EDGES[1:-1], e)
        cells[:, -len(_BY_BAND) :] += len(_BY_BAND) * band[:, None]
        outside, width = (truth < low) | (truth > high), np.nan_to_num((high - low) / error)
        amounts = np.column_stack([ones, z**2, z * e, e**2, width, ones, z, e, outside])
        weights = rows.weights * ~np.isnan(truth + mean)
        return Tally(cells, amounts * np.r_[_IN_BAR, _OVERALL, _BY_BAND] * weights[:, None])

    def pairs(self, values: Floats) -> Floats:
        known = values[~np.isnan(values)]
        cuts = np.quantile(known, np.arange(RANKS) / RANKS, method="lower") if len(known) else known
        starts = np.unique(cuts)[:, None]
        higher = (starts < values.T) & (np.r_[starts[1:], [[np.inf]]] >= values.T)
        return np.array([starts >= values.T, higher], float)

    def ranking(self, linear: Floats, nuisance: Floats) -> Floats:
        return linear[:, 0]

    def score(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        """Sampling error is that of a ratio of two means, with errors apart from predictions."""
        found, (_, spread, error) = _Sums.of(sums, noise), _scale(frame)

        def variances(totals: Floats) -> Floats:
            """Of the outcome, of the errors about 0, and of the predictions."""
            _, z, e, _, zz, ze, ee, _ = totals / totals[0]
            squares = spread**2 * zz + 2 * spread * error * ze + error**2 * ee
            whole = squares - (spread * z + error * e) ** 2
            return np.array([whole, error**2 * ee, spread**2 * np.abs(zz - z**2)])

        if (people := found.totals[0]) < least_count(found.noises[0]):
            return None
        whole, errors, explained = variances(found.totals)
        if min(whole, errors) <= 1e-9 * error**2:
            return None
        value, added = found.through(lambda own: 1 - variances(own)[1] / variances(own)[0])
        if added > MAX_SCORE_NOISE**2:
            return None
        explained /= whole
        sampling = (4 * (1 - value) + 2 * explained) * explained + (found.kurtosis - 1) * value**2
        sampling *= (1 - value) ** 2 / people * mutual_training(people * max(value, 0))
        return Estimate.around(value, abs(sampling) + added, low=-np.inf)

    def slope(self, sums: Floats, noise: float, frame: Frame) -> Estimate | None:
        return self.performance(sums, noise, frame).slope

    def performance(self, sums: Floats, noise: float, frame: Frame) -> NumberPerformance:
        found, (start, end) = _Sums.of(sums, noise), self.range
        middle, spread, error = (own * (end - start) for own in _scale(frame))
        if (people := found.totals[0]) < least_count(found.noises[0]):
            return NumberPerformance(measure=self, records=people)

        def mean_of(place: int, variance: float, unit: float, *limits: float) -> Estimate:
            value, added = found.through(lambda own: own[place] / own[0])
            return Estimate.around(unit * value, unit**2 * (variance / people + added), *limits)

        _, z, _, missed, zz, _, ee, width = found.totals / people
        ee, missed = max(ee, 1e-12), np.clip(people * missed + 2, 2, people + 2) / (people + 4)
        squares = mean_of(6, (found.kurtosis - 1) * ee**2, error**2, 0, np.inf)
        outside, score = mean_of(3, missed * (1 - missed), 1, 0, 1), self.score(sums, noise, frame)
        slope = None
        if zz - z**2 > found.noises[4] ** 0.5 / people / MAX_NOISE + 1e-6:
            tilt, added = found.through(
                lambda own: (own[5] - own[1] * own[2] / own[0]) / (own[4] - own[1] ** 2 / own[0])
            )
            variance = (error / spread) ** 2 * (ee / people / (zz - z**2) + added)
            slope = Estimate.around(1 + tilt * error / spread, variance, -np.inf, np.inf)

        points, bands = [], np.column_stack([found.bands, np.full(len(found.bands), noise)])
        for size, places, errors, _, own in merged(
            bands, lambda band: bool(band[0] >= least_count(band[-1] / _BY_BAND[2] ** 2))
        ):
            predicted = float(np.clip(start + middle + spread * places / size, start, end))
            variance = error**2 * (ee / size + own / (_BY_BAND[2] * size) ** 2)
            observed = Estimate.around(predicted + error * errors / size, variance, start, end)
            points.append(CalibrationPoint(predicted, observed))

        bias, ratio = mean_of(2, ee, error, -np.inf, np.inf), None
        if start >= 0 and (expected := start + middle + spread * z) > 0:
            ratio = Estimate(**{key: max(1 + own / expected, 0) for key, own in bias})

        bar_noise = noise**0.5 / _IN_BAR
        shares = np.where(found.bars > 2 * bar_noise, found.bars / people, 0)
        bars = zip(error * EDGES[:-1], error * EDGES[1:], shares, strict=True)
        return NumberPerformance(
            measure=self,
            records=people,
            score=score,
            rmse=Estimate(**{key: own**0.5 for key, own in squares}) if squares.low else None,
            bias=bias,
            observed_expected=ratio,
            slope=slope,
            coverage=Estimate(value=1 - outside.value, low=1 - outside.high, high=1 - outside.low),
            width=mean_of(7, (width / 4) ** 2, error, 0, end - start),
            calibration=tuple(points),
            residuals=tuple(Bar(*bar) for bar in bars)
            if bar_noise < MAX_BAR_NOISE * people
            else (),
        )


def _scale(frame: Frame) -> tuple[float, float, float]:
    """The expected middle and spread of the predictions, and the spread of their errors."""
    return frame.middle[0], frame.spread[0], prediction_interval.typical_error(frame.nuisance)
