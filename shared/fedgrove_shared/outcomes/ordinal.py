"""An outcome with ordered levels, as cumulative logits: a task for reaching each but the first."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.estimation.tally import Scored
from fedgrove_shared.outcomes.algebra import Algebra, Value
from fedgrove_shared.outcomes.family import Family, Task
from fedgrove_shared.variables import Declared, Ordinal

MIN_GAP = 1e-3
GAP_SHARE = 0.1
"""Each person keeps at least this share of the study's gap between two levels' log-odds."""


class OrdinalOutcome(Ordinal, Family):
    def columns(self, name: str) -> dict[str, Declared]:
        return {name: self}

    def tasks(self, name: str) -> tuple[Task, ...]:
        title = self.label or name
        levels = list(enumerate(zip(self.levels, self.level_words, strict=True)))
        return tuple(
            Task(f"{name}>={level}", name, position, f"{title} ≥ {words}")
            for position, (level, words) in levels[1:]
        )

    def task_labels(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), np.nan, values >= np.arange(1, len(self.levels)))

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{level}" for level in self.levels)

    @property
    def summary(self) -> str:
        return f"{' < '.join(self.levels)}, modelled as reaching at least each level"

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        yield nuisance, (len(self.levels) - 2,)

    def nuisance(self, means: Floats, pooled: Floats, at_site: Scored | None = None) -> Floats:
        """Return the least gap between each task's log-odds and the next one's."""
        return np.maximum(-GAP_SHARE * np.diff(self.likelihood.link(means)), MIN_GAP)

    def formula(
        self, algebra: Algebra[Value], linear: Sequence[Value], nuisance: Floats
    ) -> list[Value]:
        """Return P(level k) = expit(η_k) − expit(η_{k+1}), once the η are put in falling order.

        Tasks are fitted apart, so their curves can cross. The gaps in `nuisance` keep every level
        possible. Where curves cross, each is put midway between the falling curves just below and
        just above them. A model of format 1 has no gaps, and takes the one below.
        """
        if len(nuisance):
            offsets = [0.0, *np.cumsum(nuisance).tolist()]
            raised = [predictor + offset for predictor, offset in zip(linear, offsets, strict=True)]
            below = algebra.running_minimum(raised)
            above = algebra.running_maximum(raised[::-1])[::-1]
            ordered = [
                (low + high) / 2 - offset
                for low, high, offset in zip(below, above, offsets, strict=True)
            ]
        else:
            ordered = algebra.running_minimum(linear)
        at_least = [algebra.expit(predictor) for predictor in ordered]
        between = [reached - passed for reached, passed in pairwise(at_least)]
        return [1 - at_least[0], *between, at_least[-1]]
