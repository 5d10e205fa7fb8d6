"""An outcome with ordered levels, as cumulative logits: a task for reaching each but the first."""

import numpy as np

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.outcomes.family import Family, Task
from fedgrove_shared.outcomes.tally import Scored
from fedgrove_shared.variables import Declared, Ordinal

MIN_GAP = 1e-3
GAP_SHARE = 0.1
"""Of the gap between two levels' log-odds in the whole study: the least that any person's keep."""


class OrdinalOutcome(Ordinal, Family):
    def columns(self, name: str) -> dict[str, Declared]:
        return {name: self}

    def tasks(self, name: str) -> tuple[Task, ...]:
        return tuple(
            Task(f"{name}>={level}", name, position, f"{self.label or name} ≥ {level}")
            for position, level in enumerate(self.levels[1:], start=1)
        )

    def labels(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), np.nan, values >= np.arange(1, len(self.levels)))

    def prediction_columns(self, name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{level}" for level in self.levels)

    @property
    def summary(self) -> str:
        return f"{' < '.join(self.levels)}, modelled as reaching at least each level"

    def nuisance_shapes(self, nuisance: Floats) -> Shapes:
        yield nuisance, (len(self.levels) - 2,)

    def nuisance(self, means: Floats, pooled: Floats, own: Scored | None = None) -> Floats:
        """The least gap between each task's log-odds and the next one's."""
        return np.maximum(-GAP_SHARE * np.diff(self.likelihood.link(means)), MIN_GAP)

    def predictions(self, linear: Floats, nuisance: Floats) -> Floats:
        """Tasks are fitted apart, so their curves can cross. The gaps keep every level possible.

        Where they cross, each is put midway between the falling curves just below and just above
        them, which leans neither way. A model of format 1 has no gaps, and takes the one below.
        """
        drops = np.r_[0, np.cumsum(nuisance)]
        ordered = np.minimum.accumulate(linear + drops, axis=1)
        if len(nuisance):
            above = np.maximum.accumulate((linear + drops)[:, ::-1], axis=1)[:, ::-1]
            ordered = (ordered + above) / 2 - drops
        return -np.diff(self.likelihood.mean(ordered), axis=1, prepend=1, append=0) + 0.0
