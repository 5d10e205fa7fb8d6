"""What a site's report speaks of: each risk or number that its model predicts."""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.features.description import Description
from fedgrove_shared.outcomes.measures.follow_up import FollowUp
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.reporting.cells import decimals
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.validate.questions import (
    MIN_FOLLOWED,
    Question,
    censoring_cells,
    censoring_edges,
    chances_of_following,
    questions,
)
from fedgrove_shared.study.definition import Study


class Quantity(NamedTuple):
    name: str
    title: str
    outcome: str
    question: Question
    columns: tuple[int, ...]
    """Of `Study.prediction_columns`: those whose sum it is."""
    measure: int
    """The position of the measure that says how well people are ranked by it."""
    is_main: bool = True
    """Whether it stands for its outcome, where there is room for only one."""
    is_risk: bool = True
    unit: str = ""
    digits: int = 0
    """A number's decimals."""

    @property
    def is_ranked(self) -> bool:
        """Whether its measure ranks people by it. A time to an event is ranked at one horizon."""
        return self.is_main or not self.question.horizon


def quantities(study: Study, description: Description) -> list[Quantity]:
    """An outcome's main one is its last horizon, or the level that splits people most evenly."""
    return [_quantity(question, study, description) for question in questions(study)]


def _quantity(question: Question, study: Study, description: Description) -> Quantity:
    measure, family = question.measure, study.outcomes[name := question.measure.outcome]
    own = (*map(study.prediction_columns.index, family.prediction_columns(name)),)
    place = [one.name for one in study.measures].index(measure.name)
    found = Quantity(question.name, measure.title, name, question, own[:1], place)
    if isinstance(family, SurvivalOutcome):
        return found._replace(
            title=f"{question.title} ({family.time})",
            columns=(own[family.horizons.index(question.horizon)],),
            is_main=bool(question.horizon == family.horizons[-1]),
        )
    if isinstance(family, NumberOutcome):
        spread = description.moments(study).dispersion[question.task(study)] ** 0.5 * np.ptp(
            family.range
        )
        digits = decimals((0, 10 * spread))
        return found._replace(is_risk=False, unit=family.unit or "", digits=digits)
    tasks = study.task_positions(name)
    level, shares = tasks.index(question.task(study)), description.prevalence[tasks]
    is_main = level == int(np.abs(shares - 0.5).argmin())
    return found._replace(columns=own[level - len(tasks) :], is_main=is_main)


def predicted(columns: Floats, asked: list[Quantity]) -> Floats:
    """Rows × quantities, from the columns that `predict` writes."""
    return np.array([sum(columns[:, one] for one in own.columns) for own in asked]).T


def observed(rows: Sample, study: Study, asked: list[Quantity]) -> tuple[Floats, Floats]:
    """Rows × quantities: what happened, or NaN, and how much that counts.

    Someone whose follow-up ended before a horizon counts for nothing there, and those who were
    followed stand in for them. Under delayed entry no one counts: see `checks.terms_at_risk`.
    """
    values, weights = np.ones((2, len(rows), len(asked)))
    for place, own in enumerate(asked):
        question, measure = own.question, own.question.measure
        outcomes = rows.outcomes[:, study.column_positions(own.outcome)]
        if not isinstance(measure, FollowUp):
            values[:, place] = (
                rows.labels[:, question.task(study)] if own.is_risk else outcomes[:, 0]
            )
            continue
        time, status = measure.family.follow_up(outcomes)
        if question.has_entry:
            happened = (status == life_table.EVENT) & (time <= question.horizon)
            values[:, place] = np.where(np.isnan(time), np.nan, happened)
            weights[:, place] = 0
            continue
        edges = censoring_edges(measure, censoring_cells(measure, exact=True))
        cells, shares = life_table.tally(time, status, edges)
        table = np.bincount(cells.ravel(), (shares * rows.weights[:, None]).ravel(), 3 * len(edges))
        followed = chances_of_following(table.reshape(3, -1).astype(float))
        no, yes = question.answers(rows, study, 0, followed).T
        values[:, place] = np.where(np.isnan(time), np.nan, yes > 0)
        weights[:, place] = (no + yes) * (
            followed[edges.searchsorted(question.horizon) - 1] > MIN_FOLLOWED
        )
    return values, weights
