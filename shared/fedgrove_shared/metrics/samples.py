"""What the figures are functions of: weighted rows, each with a prediction and an outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats, Ints
from fedgrove_shared.estimation.likelihoods import BERNOULLI, Likelihood
from fedgrove_shared.metrics.linearised import Linearised, SamplingDesign
from fedgrove_shared.metrics.precision import is_enough
from fedgrove_shared.small_counts import is_small


class Sample(ABC):
    """Some people's outcomes of one kind, with a model's predictions of them."""

    without_allowance: ClassVar[tuple[str, ...]] = ()
    """These are the keys of the figures about which `unclipped` says nothing."""

    @property
    @abstractmethod
    def people(self) -> Linearised: ...

    @property
    def events(self) -> Linearised | None:
        """Return how many events were seen, for an outcome that has them."""
        return None

    @property
    def cases(self) -> float | None:
        """Return how many people had an event, or an amount other than 0, if that is known."""
        return self.events.value if self.events else None

    @property
    @abstractmethod
    def size(self) -> Linearised:
        """Return what a mean is over: people, or for a count their exposure."""

    @property
    @abstractmethod
    def observed(self) -> Linearised | None:
        """Return the total of the outcome, or None if follow-up ends too soon to tell."""

    @property
    @abstractmethod
    def expected(self) -> Linearised | None:
        """Return the total that the model predicts, or None if it gives no prediction."""

    @property
    @abstractmethod
    def points(self) -> "Points":
        """Return the same people as rows that can be grouped by their prediction."""

    @property
    def yes_or_no(self) -> "Risks | None":
        """Return the same people as the answers to a yes-or-no question, if they are that."""
        return None

    @property
    def is_enough(self) -> bool:
        """Say whether there are enough people for figures that others will read."""
        return is_enough(self.people)

    @property
    def unclipped(self) -> tuple["Sample", ...]:
        """Return the extremes of what it might have been, had no one's error been clipped."""
        return ()


class Correction(NamedTuple):
    """This is the total of the true predictions, less that of the rows which stand for them."""

    value: float = 0.0
    noise: float = 0.0
    """This is the variance of its noise."""


NO_CORRECTION = Correction()


@dataclass(frozen=True, kw_only=True)
class Points(Sample):
    """Rows of a generalised linear model. Each predicts size × mean(score) of its outcome."""

    design: SamplingDesign
    likelihood: Likelihood
    scores: Floats
    """These are on the scale of the likelihood's link."""
    outcomes: Floats
    sizes: Floats
    nonzero: Floats | None = None
    """For a number or a count without noise, this is 1 for a person whose outcome is not 0."""
    strata: Ints | None = None
    """Rows are compared with each other only within a stratum."""
    knots: float = math.inf
    """The scores were counted at so many knots, and show no finer detail."""
    correction: Correction = NO_CORRECTION

    @cached_property
    def means(self) -> Floats:
        return self.likelihood.mean(self.scores)

    @property
    def people(self) -> Linearised:
        return self.size

    @cached_property
    def size(self) -> Linearised:
        return self.design.total(self.sizes)

    @cached_property
    def observed(self) -> Linearised | None:
        return self.design.total(self.outcomes)

    @cached_property
    def expected(self) -> Linearised | None:
        total = self.design.total(self.sizes * self.means)
        value = total.value + self.correction.value
        return replace(total, value=value, outside=self.correction.noise**0.5)

    @property
    def points(self) -> "Points":
        return self

    def among(self, members: Floats) -> "Points":
        """Return the sample in which only the rows with a 1 count."""
        outcomes = self.outcomes * members
        sizes = self.sizes * members
        nonzero = None if self.nonzero is None else self.nonzero * members
        return replace(
            self, outcomes=outcomes, sizes=sizes, nonzero=nonzero, correction=NO_CORRECTION
        )

    def bands(self, count: int) -> Ints:
        """Return each row's place among so many bands of score, which have equal sizes.

        Rows with the same score stay together, so a band may be empty.
        """
        ranks = np.unique(self.scores, return_inverse=True)[1]
        sizes = np.bincount(ranks, self.design.weights * self.sizes)
        places = np.maximum.accumulate(sizes.cumsum() - sizes / 2) / self.size.value
        # Rounding keeps a score that lies on a boundary in the same band, however it was summed.
        bands: Ints = (count * places).round(6).clip(0, count - 1).astype(np.int64)[ranks]
        return bands


@dataclass(frozen=True, kw_only=True)
class Risks(Points):
    """Rows whose outcome is 0 or 1, and whose score is the log-odds of a 1."""

    likelihood: Likelihood = BERNOULLI

    @cached_property
    def events(self) -> Linearised:
        return self.design.total(self.outcomes)

    @property
    def yes_or_no(self) -> "Risks | None":
        return self

    @cached_property
    def is_enough(self) -> bool:
        return is_enough(self.events) and is_enough(self.people - self.events)


@dataclass(frozen=True, kw_only=True)
class Amounts(Sample):
    """A number or a count, as the totals of some terms. Each `Measure` names its own terms."""

    totals: Mapping[str, Linearised]
    rows: Points

    @property
    def people(self) -> Linearised:
        return self.totals["people"]

    @property
    def cases(self) -> float | None:
        rows = self.rows
        return None if rows.nonzero is None else float(rows.design.weights @ rows.nonzero)

    @property
    def is_enough(self) -> bool:
        """If only a few outcomes are not 0, every figure rests on those people, and counts them."""
        return is_enough(self.people) and not is_small(self.cases or 0)

    @property
    def size(self) -> Linearised:
        return self.totals.get("exposure", self.people)

    @property
    def observed(self) -> Linearised:
        return self.totals["expected"] + self.totals["error"]

    @property
    def expected(self) -> Linearised | None:
        return self.totals["expected"]

    @property
    def points(self) -> Points:
        return self.rows
