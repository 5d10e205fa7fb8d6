"""A yes-or-no question's figures, from the people without and with the outcome at each knot.

Each is a smooth function of the counts, so its variance from sampling and from noise follows from
what one person at each score adds to it. Riley and others (2024) define the figures.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from fedgrove_shared.arrays import Floats
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.outcomes.measures.binning import Binning
from fedgrove_shared.outcomes.measures.measure import least_count
from fedgrove_shared.outcomes.measures.slope import calibration_slope

OUTCOMES = np.array([[0.0], [1.0]])
"""The label of each row of the counts."""


class Auc(NamedTuple):
    value: float
    sampling: float
    noise: float
    """Both are variances."""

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
            "brier": self.brier(),
        }

    def mean_of(self, values: Floats) -> tuple[float, float]:
        """Of a value for each class and score, with that mean's variance."""
        values = np.broadcast_to(values, self.people.shape)
        mean = float((self.people * values).sum() / self.sizes.sum())
        return mean, sum(self._variances((values - mean) / self.sizes.sum()))

    def auc(self) -> Auc:
        """Sampling error is that of DeLong, DeLong and Clarke-Pearson (1988)."""
        shares = self.people / self.sizes[:, None]
        below = shares.cumsum(axis=1) - shares / 2
        value = float(shares[1] @ below[0])
        influence = (np.array([1 - below[1], below[0]]) - value) / self.sizes[:, None]
        sampling, noise = self._variances(influence)
        return Auc(value, max(sampling, (1 / self.sizes**2).sum()), noise)

    def brier(self) -> Estimate:
        return Estimate.around(*self.mean_of((OUTCOMES - self.risks) ** 2))

    def observed_expected(self) -> Estimate:
        observed = self.mean_of(OUTCOMES)[0]
        expected = max(self.mean_of(self.risks)[0], self.risks[0], 1e-12)
        ratio = observed / expected
        return Estimate.of_ratio(ratio, self.mean_of((OUTCOMES - ratio * self.risks) / expected)[1])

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
