"""A frozen model's figures for a yes-or-no question, from its counts.

Each is a smooth function of the counts, so its variance from sampling and from noise follows from
what one person at each score adds to it. Riley and others (2024) define the figures.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.limits import MIN_COUNT
from fedgrove_shared.numerics.intervals import Estimate
from fedgrove_shared.outcomes.measures.measure import least_count
from fedgrove_shared.outcomes.measures.slope import calibration_slope
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.validate.binning import THRESHOLDS, Binning

_YES = np.array([[0.0], [1.0]])


class NetBenefit(Schema):
    """Of treating those at or above a risk (Vickers and Elkin, 2006), for each person."""

    threshold: float
    model: Estimate
    treat_all: float


class Comparison(Schema):
    """AUCs, among the people who have both scores."""

    model: Estimate
    other: Estimate
    difference: Estimate


class _Auc(NamedTuple):
    value: float
    sampling: float
    noise: float

    @property
    def estimate(self) -> Estimate:
        return Estimate.around(self.value, self.sampling + self.noise)


@dataclass(frozen=True)
class Counted:
    counts: Floats
    """2 × knots: those without, and those with, the outcome."""
    noise: float
    """The variance in each count."""
    binning: Binning

    @cached_property
    def people(self) -> Floats:
        return self.binning.people(self.counts)

    @cached_property
    def sizes(self) -> Floats:
        sizes: Floats = self.counts.sum(axis=1)
        return sizes

    @cached_property
    def risks(self) -> Floats:
        risks: Floats = expit(self.binning.middle + self.binning.spread * self.binning.deviates)
        return risks

    @property
    def is_enough(self) -> bool:
        return bool(self.sizes.min() + 1e-4 >= least_count(self.noise * self.binning.knots))

    def headlines(self) -> dict[str, Estimate | None]:
        if not self.is_enough:
            return dict.fromkeys(("auc", "observed_expected", "slope", "brier"))
        return {
            "auc": self.auc().estimate,
            "observed_expected": self.observed_expected(),
            "slope": self.slope(),
            "brier": Estimate.around(*self.mean_of((_YES - self.risks) ** 2)),
        }

    def mean_of(self, values: Floats) -> tuple[float, float]:
        """Of a value for each class and score, with that mean's variance."""
        values = np.broadcast_to(values, self.people.shape)
        mean = float((self.people * values).sum() / self.sizes.sum())
        return mean, sum(self._variances((values - mean) / self.sizes.sum()))

    def auc(self) -> _Auc:
        """Sampling error is DeLong's."""
        shares = self.people / self.sizes[:, None]
        below = shares.cumsum(axis=1) - shares / 2
        value = float(shares[1] @ below[0])
        influence = (np.array([1 - below[1], below[0]]) - value) / self.sizes[:, None]
        sampling, noise = self._variances(influence)
        return _Auc(value, max(sampling, (1 / self.sizes**2).sum()), noise)

    def observed_expected(self) -> Estimate:
        """The interval is even about its logarithm."""
        observed, expected = self.mean_of(_YES)[0], max(self.mean_of(self.risks)[0], 1e-12)
        variance = self.mean_of(_YES / observed - self.risks / expected)[1]
        found = Estimate.around(np.log(observed / expected), variance, -50, 50)
        return Estimate(**{key: np.exp(own) for key, own in found})

    def slope(self) -> Estimate | None:
        found = calibration_slope(self.people, self.binning.deviates, self.binning.spread)
        return found and found.estimate(found.sampling + self._variances(found.influence)[1])

    def place_variances(self) -> Floats:
        """In each class, of a person's place from 0 to 1."""
        shares, places = self.people / self.sizes[:, None], ndtr(self.binning.deviates)
        variances: Floats = (shares @ places**2 - (shares @ places) ** 2).clip(1e-12)
        return variances

    def _variances(self, influence: Floats) -> tuple[float, float]:
        sampling = max((self.people * influence**2).sum(), 0)
        return sampling, self.noise * (self.binning.at_knots(influence) ** 2).sum()


def net_benefits(counts: Floats, noise: float) -> Iterator[NetBenefit]:
    """From 2 × the bands that `THRESHOLDS` cut, at each with enough people on either side."""
    if counts.sum(axis=1).min() + 1e-4 < least_count(noise * counts.shape[1]):
        return
    people, sizes = counts.sum(), counts.sum(axis=0)
    for place, threshold in enumerate(THRESHOLDS):
        treated = np.arange(len(sizes)) > place
        if min(sizes @ treated, sizes @ ~treated) >= max(MIN_COUNT, 3 * noise**0.5):
            worth = _YES - (1 - _YES) * threshold / (1 - threshold)
            value = (counts * worth * treated).sum() / people
            variance = ((counts.clip(0) + noise) * (worth * treated - value) ** 2).sum() / people**2
            model, everyone = Estimate.around(value, variance, -np.inf), (counts * worth).sum()
            yield NetBenefit(threshold=threshold, model=model, treat_all=everyone / people)


def compared(model: Counted, other: Counted, gaps: Floats, noise: float) -> Comparison | None:
    """Paired, as by Hanley and McNeil (1983), through the scores' correlation within each class.

    `gaps` has each class's sums of the difference between a person's two places, and of its square.
    """
    if not (model.is_enough and other.is_enough):
        return None
    sizes, first, second = (model.sizes + other.sizes) / 2, model.auc(), other.auc()
    apart = (gaps[:, 1] + noise**0.5) / sizes - (gaps[:, 0] / sizes) ** 2
    ours, theirs = model.place_variances(), other.place_variances()
    within = ((ours + theirs - apart) / 2 / np.sqrt(ours * theirs)).clip(-1, 1)
    covariance = np.average(within, weights=1 / sizes) * (first.sampling * second.sampling) ** 0.5
    variance = (
        max(first.sampling + second.sampling - 2 * covariance, 0) + first.noise + second.noise
    )
    difference = Estimate.around(first.value - second.value, variance, -1, 1)
    return Comparison(model=first.estimate, other=second.estimate, difference=difference)
