"""A count of events: one task under the log link, with the exposure as an offset.

With count k and exposure t, the label is the rate k ÷ t and its size is t. The log-likelihood
t·(η·k ÷ t − exp η) is then that of Poisson regression with the offset log t (McCullagh and Nelder,
1989, section 6.2).
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from fedgrove_shared.amounts import singular
from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.likelihoods import MAX_LOG_MEAN, POISSON, Likelihood
from fedgrove_shared.limits import MAX_EXPOSURE, MIN_EXPOSURE
from fedgrove_shared.metrics.measures.count import Rates
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.outcomes.algebra import Algebra, Value
from fedgrove_shared.outcomes.family import Contradiction, Family, Task
from fedgrove_shared.schema import added_key
from fedgrove_shared.variables import Declared, Number


class CountOutcome(Number, Family):
    """How many times something happened, such as visits or falls."""

    type: Literal["count"]  # type: ignore[assignment]
    range: tuple[FiniteFloat, FiniteFloat]
    """The lowest and highest plausible counts. The lowest is usually 0, and never less."""
    exposure: str | None = None
    """The column with the time at risk, or whatever else a count grows in proportion to. A
    prediction is then the rate for one unit of it. A row with no exposure and no count is
    unlabelled."""
    exposure_unit: str | None = added_key(None)
    """The unit of `exposure`, such as "years". Reports then give rates "per year"."""

    likelihood: ClassVar[Likelihood] = POISSON

    @model_validator(mode="after")
    def _is_never_negative(self) -> Self:
        if self.range[0] < 0:
            raise ValueError("a count cannot be negative, so start its range at 0")
        return self

    @model_validator(mode="after")
    def _unit_has_an_exposure(self) -> Self:
        if self.exposure_unit is not None and self.exposure is None:
            raise ValueError("exposure_unit is the unit of exposure, so name that column too")
        return self

    @property
    def per_exposure(self) -> str:
        """Return what a rate is over, such as "per year". A column named `years` says so too."""
        if self.exposure is None:
            return "per record"
        if self.exposure_unit or singular(self.exposure) != self.exposure:
            return f"per {singular(self.exposure_unit or self.exposure)}"
        return f"per unit of exposure ({self.exposure})"

    @property
    def exposure_words(self) -> str:
        """Return "exposure (years)". With no unit, it names the column."""
        return f"exposure ({self.exposure_unit or self.exposure})"

    def columns(self, name: str) -> dict[str, Declared]:
        if self.exposure == name:
            raise ValueError(f"[outcomes] {name}: exposure needs a column of its own")
        of_the_outcome = {"type", "exposure", "exposure_unit", "good"}
        count = Number(type="number", **self.model_dump(exclude=of_the_outcome))
        if self.exposure is None:
            return {name: count}
        exposure = Number(
            type="number", range=(0, MAX_EXPOSURE), missing=self.missing, unit=self.exposure_unit
        )
        return {name: count, self.exposure: exposure}

    def contradictions(self, name: str, values: Floats) -> Iterator[Contradiction]:
        counts = values[:, 0]
        message = 'is not a whole number. For a rate or a measurement, use type = "number"'
        yield Contradiction(name, counts % 1 > 0, message)
        if self.exposure is not None:
            exposures = values[:, 1]
            message = f"is blank, but {name} has a count"
            yield Contradiction(self.exposure, np.isnan(exposures) & ~np.isnan(counts), message)
            message = f"is 0 or nearly so, but {name} records an event"
            yield Contradiction(self.exposure, (exposures < MIN_EXPOSURE) & (counts > 0), message)

    def tasks(self, name: str) -> tuple[Task, ...]:
        task = Task(
            name=name,
            outcome=name,
            level=1,
            title=self.label or name,
            likelihood=POISSON,
            unit="log rate",
            span=self.range[1],
            has_exposure=self.exposure is not None,
        )
        return (task,)

    def task_labels(self, values: Floats) -> Floats:
        exposures = self.label_sizes(values)
        return values[:, :1] / np.where(exposures > 0, exposures, np.nan)

    def label_sizes(self, values: Floats) -> Floats:
        if self.exposure is None:
            return super().label_sizes(values)
        exposures = values[:, 1:]
        return np.where(exposures >= MIN_EXPOSURE, exposures, 0)

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return (name,)

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        return [algebra.exp(algebra.at_most(linear[0], MAX_LOG_MEAN))]

    @property
    def summary(self) -> str:
        if self.exposure is None:
            return "a count, modelled by the log of its mean"
        return f"a count, modelled by the log of its rate {self.per_exposure}"

    def measures(self, name: str) -> tuple[Measure, ...]:
        return (Rates(name, name, self.label or name, (0,), self),)
