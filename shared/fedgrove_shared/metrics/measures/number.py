"""A number: R², the size of its errors, and how often its interval holds the truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import GAUSSIAN, Likelihood
from fedgrove_shared.estimation.shrinkage import CLEAR
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.metrics.accuracy import COVERAGE, R2, RMSE, WIDTH, total_squares
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.calibration import BIAS, NUMBER_SLOPE, OBSERVED_EXPECTED, OBSERVED_MEAN
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.intervals import Z
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.amount import TAIL_INDEX, Amount
from fedgrove_shared.metrics.measures.measure import Bar, Plots, Predicted, Predicts, joined
from fedgrove_shared.metrics.precision import MAX_NOISE
from fedgrove_shared.metrics.samples import Amounts, Points, Sample
from fedgrove_shared.privacy.knots import Knots

BARS = 17
"""The histogram of errors runs between the two error limits. Its end bars hold all beyond them."""
BAR_GAIN = 0.2


class Clipped(NamedTuple):
    """This is the most that clipping is thought to have taken from two totals."""

    errors: float
    squares: float


@dataclass(frozen=True, kw_only=True)
class Numbers(Amounts):
    is_ratio_scale: bool
    """Observed ÷ expected has a meaning only for a number that cannot be negative."""
    bars: tuple[Bar, ...] = ()
    clipped: Clipped | None = None

    @property
    def expected(self) -> Linearised | None:
        return super().expected if self.is_ratio_scale else None

    @property
    def unclipped(self) -> tuple[Sample, ...]:
        """Return it with the clipped tail put back above the predictions, and then below them."""
        if self.clipped is None:
            return ()
        errors = self.totals["error"]
        squares = self.totals["error²"]
        extremes = []
        for shift in (self.clipped.errors, -self.clipped.errors):
            restored = {
                "error": errors.mapped(errors.value + shift, 1),
                "error²": squares.mapped(squares.value + self.clipped.squares, 1),
            }
            extremes.append(replace(self, totals={**self.totals, **restored}, clipped=None))
        return tuple(extremes)


@dataclass(frozen=True)
class Errors(Amount):
    """Its scores are the predicted means, in the outcome's own units."""

    family: Predicts
    range: tuple[float, float]
    declared_unit: str

    figures: ClassVar[tuple[Figure, ...]] = (
        R2,
        RMSE,
        BIAS,
        OBSERVED_EXPECTED,
        NUMBER_SLOPE,
        COVERAGE,
        WIDTH,
    )
    observed: ClassVar[Figure] = OBSERVED_MEAN
    in_the_large: ClassVar[Figure] = BIAS
    accuracy: ClassVar[Figure] = R2
    likelihood: ClassVar[Likelihood] = GAUSSIAN
    template: ClassVar[str] = "errors.html"
    what: ClassVar[str] = (
        "predictions of each number, their errors, and people outside the interval"
    )

    @property
    def unit(self) -> str:
        return self.declared_unit

    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        return self.family.predictions(linear, nuisance)[:, 0]

    def score_range(self, nuisance: Floats) -> tuple[float, float]:
        """Return the span of the interval's knots, which cover the training rows, and twice as much
        again on either side."""
        first, last = self.range[0] + np.ptp(self.range) * nuisance[0, [0, -1]]
        return first - 2 * (last - first), last + 2 * (last - first)

    def error_limit(self, seen: float, deviation: float, people: float, noise: float) -> float:
        """Squares make more of a tail, so past 2.5 standard deviations the limit goes three times
        as far as what was seen. It is shorter if the sum of squares, whose noise is about
        2·noise·limit², can then be told to a sixth, and the usual limit is still kept."""
        ample = 3 * deviation + 3 * max(seen - 2.5 * deviation, 0)
        affordable = deviation * math.sqrt(people / (2 * 6 * noise)) if noise else math.inf
        is_usable = affordable > super().error_limit(seen, deviation, people, noise)
        return min(ample, affordable) if is_usable else ample

    def terms(self, rows: Predicted, errors: Floats, middle: float) -> dict[str, Floats]:
        _, low, high = self.family.predictions(rows.linear, rows.nuisance).T
        outcomes = rows.values[:, 0]
        centred = np.where(rows.weights > 0, rows.scores - middle, 0)
        return {
            "people": np.ones(len(errors)),
            "score": centred,
            "score²": centred**2,
            "error": errors,
            "score × error": centred * errors,
            "error²": errors**2,
            "outside": ((outcomes < low) | (outcomes > high)).astype(float),
            "width": high - low,
        }

    def units(self, bins: Bins) -> dict[str, float]:
        deviation = bins.deviation
        limit = bins.error_limit
        return {
            "people": 1 / 0.2,
            "score": deviation / 0.08,
            "score²": deviation * deviation / 0.05,
            "error": limit / 0.25,
            "score × error": deviation * limit / 0.45,
            "error²": limit * limit / 0.5,
            "outside": 1 / 0.3,
            "width": limit / 0.1,
        }

    def sample(self, totals: dict[str, Linearised], rows: Points, middle: float) -> Numbers:
        totals = totals | {"expected": totals["score"] + middle * totals["people"]}
        return Numbers(totals=totals, rows=rows, is_ratio_scale=self.range[0] >= 0)

    def size(self, bins: Bins) -> int:
        return super().size(bins) + BARS

    def tally(self, rows: Predicted, bins: Bins) -> Tally:
        bars = _bars_of(self.errors(rows), bins.error_limit)
        histogram = Tally(bars[:, None], BAR_GAIN * rows.weights[:, None])
        return joined((super().tally(rows, bins), super().size(bins)), (histogram, BARS))

    def from_rows(self, rows: Predicted) -> Amounts:
        errors = self.errors(rows)
        limit = 4 * math.sqrt(rows.weights @ errors**2 / max(rows.weights.sum(), 1)) or 1.0
        counts = np.bincount(_bars_of(errors, limit), rows.weights, BARS).astype(float)
        return _with_bars(super().from_rows(rows), counts, 0, limit)

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> Amounts:
        sample = super().from_sums(sums[:-BARS], noise, bins, nuisance)
        assert isinstance(sample, Numbers)
        counts = sums[-BARS:] / BAR_GAIN
        count_noise = noise / BAR_GAIN**2
        if not bins.is_exact:
            clipped = _clipped(sample, counts, count_noise, bins.error_limit)
            sample = replace(sample, clipped=clipped)
        return _with_bars(sample, counts, count_noise, bins.error_limit)

    def error_scale(self, sample: Sample, predicted: float) -> float:
        assert isinstance(sample, Amounts)
        return math.sqrt(max(total_squares(sample).value, 0) / sample.people.value)

    def plots(self, sample: Sample, groups: Sequence[Points]) -> Plots:
        assert isinstance(sample, Numbers)
        return Plots(residuals=sample.bars)


def _bars_of(errors: Floats, limit: float) -> Ints:
    return Knots(np.linspace(-1, 1, BARS + 1)[1:-1]).locate(errors / limit)


def _clipped(sample: Numbers, counts: Floats, noise: float, limit: float) -> Clipped | None:
    """Return the most that the `limit` L took from the errors, or None if they are bell-shaped.

    `counts` are the histogram's bars, each with this variance of `noise`. The m people at the limit
    are too few to count through that noise, so m is bounded in two ways. They are in the two end
    bars. And their squares, m·L², are among those that exceed a normal curve's, where that curve
    is as tall as the tallest bar. Under a Pareto tail of index α, each of them lost L ÷ (α − 1) of
    their error and 2L² ÷ (α − 2) of its square.
    """
    people = sample.people.value
    if not (people > 0 and counts.max() > 0):
        return None
    tallest_share = min(counts.max() / people, 1)
    half_bar = limit / BARS
    bell_deviation = half_bar / ndtri((1 + tallest_share) / 2)
    beyond_bell = sample.totals["error²"].value - people * bell_deviation**2
    in_end_bars = max(counts[0] + counts[-1], 0) + Z * math.sqrt(2 * noise)
    at_limit = min(beyond_bell / limit**2, in_end_bars)
    if at_limit <= 0:
        return None
    return Clipped(
        errors=at_limit * limit / (TAIL_INDEX - 1),
        squares=at_limit * 2 * limit**2 / (TAIL_INDEX - 2),
    )


def _with_bars(sample: Amounts, counts: Floats, noise: float, limit: float) -> Amounts:
    """A histogram is drawn only if a bar of the mean height is not mostly noise."""
    assert isinstance(sample, Numbers)
    people = sample.people.value
    if math.sqrt(noise) >= MAX_NOISE * people / BARS:
        return sample
    shares = np.where(counts > CLEAR * math.sqrt(noise), counts / people, 0)
    edges = np.linspace(-limit, limit, BARS + 1).tolist()
    return replace(sample, bars=tuple(map(Bar, edges[:-1], edges[1:], shares.tolist())))
