"""A count: observed and expected events, their rates, and the Poisson deviance explained.

No interval takes the counts to be Poisson. Each rests on the errors that were seen, and so allows
for overdispersion.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
from scipy.special import kl_div

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.likelihoods import POISSON, Likelihood
from fedgrove_shared.limits import MAX_EXPOSURE, MIN_EXPOSURE
from fedgrove_shared.metrics.accuracy import DEVIANCE_EXPLAINED
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.metrics.calibration import (
    EXPECTED_RATE,
    OBSERVED_EXPECTED,
    OBSERVED_RATE,
    RATE_SLOPE,
)
from fedgrove_shared.metrics.figure import Figure
from fedgrove_shared.metrics.linearised import Linearised
from fedgrove_shared.metrics.measures.amount import TAIL_INDEX, Amount
from fedgrove_shared.metrics.measures.measure import Predicted
from fedgrove_shared.metrics.precision import is_enough
from fedgrove_shared.metrics.samples import Amounts, Points, Sample


class Exposed(Protocol):
    """A count outcome provides these."""

    @property
    def per_exposure(self) -> str: ...

    def label_sizes(self, values: Floats) -> Floats: ...


@dataclass(frozen=True, kw_only=True)
class Events(Amounts):
    error_limit: float | None = None
    """With noise, each error was clipped to this."""

    without_allowance: ClassVar[tuple[str, ...]] = (DEVIANCE_EXPLAINED.key, RATE_SLOPE.key)

    @property
    def events(self) -> Linearised:
        return self.observed

    @property
    def is_enough(self) -> bool:
        return super().is_enough and is_enough(self.events)

    @property
    def unclipped(self) -> tuple[Sample, ...]:
        """Return it with the most events put back that the limit L is thought to have cut.

        Counts are skewed upwards, so clipping loses events. The m people at the limit have squared
        errors of m·L², which are among those that exceed Poisson's variance. Under a Pareto tail of
        index α, each of them lost L ÷ (α − 1) events.
        """
        if self.error_limit is None:
            return ()
        errors = self.totals["error"]
        beyond_poisson = errors.variance.sampling - self.observed.value
        at_limit = max(beyond_poisson, 0) / self.error_limit**2
        lost = at_limit * self.error_limit / (TAIL_INDEX - 1)
        restored = {**self.totals, "error": errors.mapped(errors.value + lost, 1)}
        return (replace(self, totals=restored, error_limit=None),)


@dataclass(frozen=True)
class Rates(Amount):
    """Its scores are the logarithms of the predicted rates."""

    family: Exposed

    figures: ClassVar[tuple[Figure, ...]] = (
        DEVIANCE_EXPLAINED,
        OBSERVED_RATE,
        EXPECTED_RATE,
        OBSERVED_EXPECTED,
        RATE_SLOPE,
    )
    observed: ClassVar[Figure] = OBSERVED_RATE
    accuracy: ClassVar[Figure] = DEVIANCE_EXPLAINED
    likelihood: ClassVar[Likelihood] = POISSON
    template: ClassVar[str] = "rates.html"
    what: ClassVar[str] = "exposure, and observed and expected events, in each band of rate"

    @property
    def unit(self) -> str:
        return self.family.per_exposure

    def sizes(self, values: Floats) -> Floats:
        return self.family.label_sizes(values)[:, 0]

    def is_known(self, values: Floats) -> Flags:
        return super().is_known(values) & (self.sizes(values) > 0)

    def scores(self, linear: Floats, nuisance: Floats) -> Floats:
        return linear[:, 0]

    def score_range(self, nuisance: Floats) -> tuple[float, float]:
        """Return the log rates of one event in the longest and in the shortest exposure."""
        return -np.log(MAX_EXPOSURE), -np.log(MIN_EXPOSURE)

    def terms(self, rows: Predicted, errors: Floats, middle: float) -> dict[str, Floats]:
        """`gain` is the deviance of the reference rate exp(middle), less that of the model."""
        exposures = np.where(rows.weights > 0, self.sizes(rows.values), 0)
        expected = exposures * POISSON.mean(rows.scores)
        centred = rows.scores - middle
        counts = (expected + errors).clip(0)
        surplus = expected - exposures * POISSON.mean(np.array(middle))
        return {
            "people": np.ones(len(errors)),
            "exposure": exposures,
            "expected": expected,
            "score × expected": centred * expected,
            "score² × expected": centred**2 * expected,
            "error": errors,
            "score × error": centred * errors,
            "deviance": 2 * kl_div(counts, expected),
            "gain": 2 * (counts * centred - surplus),
        }

    def units(self, bins: Bins) -> dict[str, float]:
        limit = bins.error_limit
        deviation = bins.deviation
        typical = bins.exposure * float(POISSON.mean(np.array(bins.middle)))
        return {
            "people": 1 / 0.2,
            "exposure": bins.exposure / 0.1,
            "expected": (typical + limit) / 0.5,
            "score × expected": deviation * (typical + limit) / 0.2,
            "score² × expected": deviation * deviation * (typical + limit) / 0.15,
            "error": limit / 0.4,
            "score × error": deviation * limit / 0.3,
            "deviance": 2 * float(kl_div(typical + limit, typical)) / 0.4,
            "gain": 2 * deviation * limit / 0.3,
        }

    def sample(self, totals: dict[str, Linearised], rows: Points, middle: float) -> Events:
        reference = float(POISSON.mean(np.array(middle))) * totals["exposure"]
        return Events(totals=totals | {"reference": reference}, rows=rows)

    def from_sums(self, sums: Floats, noise: float, bins: Bins, nuisance: Floats) -> Amounts:
        sample = super().from_sums(sums, noise, bins, nuisance)
        assert isinstance(sample, Events)
        return sample if bins.is_exact else replace(sample, error_limit=bins.error_limit)

    def error_scale(self, sample: Sample, predicted: float) -> float:
        return predicted
