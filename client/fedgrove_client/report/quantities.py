"""What a site's report speaks of: each risk, number or rate that its model predicts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.features.description import Description
from fedgrove_shared.metrics.measures.measure import Measure
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.cells import decimals
from fedgrove_shared.study.definition import Study


class Quantity(NamedTuple):
    title: str
    measure: Measure
    question: Measure
    """This is one of the measure's `questions`."""
    columns: tuple[int, ...]
    """It is the sum of these `Study.prediction_columns`."""
    is_main: bool
    """It stands for its outcome, where there is room for only one."""
    digits: int
    """A number or a rate has so many decimals."""
    risk_word: str
    """A probability is called this: a risk, or for a good outcome a chance."""

    @property
    def heading(self) -> str:
        """Return the title with any unit, for a table's row or a figure's panel."""
        if not self.unit:
            return self.title
        is_rate = self.unit.startswith("per ")
        return f"{self.title}, {self.unit}" if is_rate else f"{self.title} ({self.unit})"

    @property
    def name(self) -> str:
        return self.question.name

    @property
    def outcome(self) -> str:
        return self.question.outcome

    @property
    def is_risk(self) -> bool:
        return self.question.is_risk

    @property
    def unit(self) -> str:
        return self.question.unit

    @property
    def is_ranked(self) -> bool:
        """Say whether its measure ranks people by it. Survival is ranked at its last horizon."""
        return self.name == self.measure.questions[-1].name


def quantities(study: Study, description: Description) -> list[Quantity]:
    """An outcome's main one is its last horizon, or the level that splits people most evenly."""
    return [quantity for name in study.outcomes for quantity in _of(name, study, description)]


def _of(outcome: str, study: Study, description: Description) -> Iterator[Quantity]:
    family = study.outcomes[outcome]
    tasks = study.task_positions(outcome)
    measures = [measure for measure in study.measures if measure.outcome == outcome]
    main = measures[np.abs(description.prevalence[tasks[: len(measures)]] - 0.5).argmin()]
    positions = [*map(study.prediction_columns.index, family.prediction_columns(outcome))]
    moments = description.moments(study)
    _, span = study.tasks[tasks[0]].line
    deviation = span * moments.variances[tasks[0]] ** 0.5 / moments.sizes[tasks[0]]
    # A time with no declared unit is known by its column.
    clock = f" ({family.time})" if isinstance(family, SurvivalOutcome) and not family.unit else ""
    for measure in measures:
        for question in measure.questions:
            yield Quantity(
                title=question.title + clock,
                measure=measure,
                question=question,
                columns=tuple(positions[column] for column in question.columns),
                is_main=question.name == main.questions[-1].name,
                digits=decimals((0, 10 * deviation)),
                risk_word=family.risk_word,
            )


def predicted(columns: Floats, asked: list[Quantity]) -> Floats:
    """Return rows × quantities, from the columns that `predict` writes."""
    return np.array([columns[:, quantity.columns].sum(axis=1) for quantity in asked]).T
