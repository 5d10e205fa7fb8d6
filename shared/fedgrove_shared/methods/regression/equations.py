"""The equations of a study: one for each task, or for a time to an event one for each cause."""

from typing import NamedTuple, cast

import numpy as np

from fedgrove_shared.arrays import Flags, Floats
from fedgrove_shared.estimation.life_table import COMPETING, EVENT
from fedgrove_shared.estimation.likelihoods import GAUSSIAN, POISSON, Likelihood
from fedgrove_shared.estimation.spells import Spells
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.study.definition import Study


class Observed(NamedTuple):
    """For each of a sample's rows, with 0 where the outcome is not known."""

    known: Flags
    labels: Floats
    times: Floats
    entries: Floats | None = None
    """Under delayed entry, a row is at risk only after this time."""


class Equation(NamedTuple):
    name: str
    outcome: str
    tasks: list[int]
    """The positions of those that its score serves."""
    likelihood: Likelihood
    cause: int = 0
    """0 for the event, and 1 for a competing one."""
    horizon: float = 0
    """The outcome's last."""
    has_entry: bool = False

    @property
    def is_cox(self) -> bool:
        return self.likelihood == POISSON

    @property
    def is_linear(self) -> bool:
        return self.likelihood == GAUSSIAN

    def observed(self, rows: Sample, study: Study) -> Observed:
        """Any other cause ends follow-up, as censoring does (Prentice and others, 1978)."""
        labels, times = rows.labels[:, self.tasks[0]], np.zeros(len(rows))
        if isinstance(outcome := study.outcomes[self.outcome], SurvivalOutcome):
            times, status = outcome.follow_up(
                rows.outcomes[:, study.column_positions(self.outcome)]
            )
            labels = (status == (EVENT, COMPETING)[self.cause]) * 1.0
        known = ~np.isnan(labels + times)
        entries = self.spells(rows, study).entry if self.has_entry else None
        return Observed(known, np.where(known, labels, 0), np.where(known, times, 0), entries)

    def spells(self, rows: Sample, study: Study) -> Spells:
        """Of an equation with delayed entry."""
        outcome = cast(SurvivalOutcome, study.outcomes[self.outcome])
        return outcome.spells(rows.outcomes[:, study.column_positions(self.outcome)])


def equations_of(study: Study) -> list[Equation]:
    found: dict[str, Equation] = {}
    for position, task in enumerate(study.tasks):
        new = Equation(task.name, task.outcome, [], task.likelihood)
        if isinstance(outcome := study.outcomes[task.outcome], SurvivalOutcome):
            name = f"{task.outcome}_competing" if task.series else task.outcome
            horizon = outcome.horizons[-1]
            new = Equation(name, task.outcome, [], POISSON, task.series, horizon, outcome.has_entry)
        found.setdefault(new.name, new).tasks.append(position)
    return list(found.values())


def serving(equations: list[Equation]) -> list[int]:
    """For each task, the position of the equation whose score it uses."""
    places = {task: place for place, one in enumerate(equations) for task in one.tasks}
    return [places[task] for task in sorted(places)]
