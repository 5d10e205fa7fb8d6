"""A numeric outcome: one task under the identity link, on a scale on which its range is 0 to 1."""

from collections.abc import Sequence
from typing import ClassVar

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.likelihoods import GAUSSIAN, Likelihood
from fedgrove_shared.estimation.tally import Scale, Scored, Tally
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.metrics.measures.number import Errors
from fedgrove_shared.outcomes import prediction_interval
from fedgrove_shared.outcomes.algebra import Algebra, Value
from fedgrove_shared.outcomes.family import Family, PooledSums, Task
from fedgrove_shared.privacy.knots import require_rising
from fedgrove_shared.variables import Declared, Number


class NumberOutcome(Number, Family):
    likelihood: ClassVar[Likelihood] = GAUSSIAN

    def columns(self, name: str) -> dict[str, Declared]:
        return {name: self}

    def tasks(self, name: str) -> tuple[Task, ...]:
        low, high = self.range
        title = self.label or name
        line = (low, high - low)
        return (Task(name, name, 1, title, GAUSSIAN, unit="own units", line=line, span=1),)

    def task_labels(self, values: Floats) -> Floats:
        low, high = self.range
        return (values - low) / (high - low)

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return name, f"{name}_low", f"{name}_high"

    @property
    def summary(self) -> str:
        return "a number from {:g} to {:g}, with a 90% prediction interval".format(*self.range)

    def measures(self, name: str) -> tuple[Measure, ...]:
        return (Errors(name, name, self.label or name, (0,), self, self.range, self.unit or ""),)

    @property
    def pooled_sums(self) -> PooledSums:
        what = "people in each band of error, and how errors grow with the score"
        return PooledSums(what, prediction_interval.SIZE)

    def pooled_tally(self, rows: Scored, scale: Scale) -> Tally:
        return prediction_interval.tally(*self._flat(rows), scale)

    def pooled(self, sums: Floats, noise: float, scale: Scale, shift: Floats) -> Floats:
        return prediction_interval.shared_arms(sums, noise, scale, shift)

    def pooled_shapes(self, pooled: Floats) -> Shapes:
        return self.nuisance_shapes(pooled)

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        yield nuisance, prediction_interval.ARMS_SHAPE
        require_rising(nuisance[0])

    def nuisance(self, means: Floats, pooled: Floats, at_site: Scored | None = None) -> Floats:
        """Return the arms of the prediction interval."""
        return prediction_interval.at_site(pooled, *self._flat(at_site)) if at_site else pooled

    def printing_scale(self, nuisance: Floats) -> float:
        """Return the interval's mean width, since values may fill little of the declared range."""
        low, high = self.range
        _, below, above = nuisance
        return float((high - low) * (above - below).mean())

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        low, high = self.range
        shares = prediction_interval.mean_and_ends(algebra, linear[0], nuisance)
        return [(1 - share) * low + share * high for share in shares]

    def _flat(self, rows: Scored) -> tuple[Floats, Floats, Floats]:
        return self.task_labels(rows.values)[:, 0], rows.linear[:, 0], rows.weights
