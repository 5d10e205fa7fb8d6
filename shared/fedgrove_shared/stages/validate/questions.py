"""Every type of outcome as yes-or-no questions, for the figures that need them.

A survival outcome asks whether the event came by each horizon. People are weighted by the inverse
of their chance of being followed so far (Graf and others, 1999), which takes censoring to be
unrelated to risk. A number asks whether it is above the mean prediction.

Under delayed entry no such weights are valid, so those questions have no answers, and their figures
come from `AtRisk` alone.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.life_table import CENSORED, EVENT
from fedgrove_shared.outcomes.measures.at_risk import AtRisk
from fedgrove_shared.outcomes.measures.classification import Classification
from fedgrove_shared.outcomes.measures.follow_up import FollowUp
from fedgrove_shared.outcomes.measures.measure import Measure
from fedgrove_shared.stages.site_data import Sample
from fedgrove_shared.stages.validate.subject import Subject, log_odds
from fedgrove_shared.study.definition import Study

MIN_FOLLOWED = 0.01
MAX_CELLS = 1200
"""Of time, in the life table from which censoring is read."""


class Question(NamedTuple):
    name: str
    title: str
    measure: Measure
    horizon: float = 0.0

    @property
    def is_number(self) -> bool:
        return not isinstance(self.measure, Classification | FollowUp)

    @property
    def has_entry(self) -> bool:
        return isinstance(self.measure, AtRisk)

    def task(self, study: Study) -> int:
        return study.task_positions(self.measure.outcome)[getattr(self.measure, "level", 1) - 1]

    def scores(self, linear: Floats, subject: Subject) -> Floats:
        """Log-odds, or a number's prediction, from rows × tasks."""
        measure, study = self.measure, subject.study
        if not isinstance(measure, FollowUp):
            return linear[:, self.task(study)]
        own, nuisance = study.task_positions(measure.outcome), subject.nuisance[measure.outcome]
        risks = measure.family.risks(linear[:, own], nuisance, np.array([self.horizon]))
        return log_odds(risks[:, 0])

    def answers(self, rows: Sample, study: Study, middle: float, followed: Floats) -> Floats:
        """Rows × 2: how much each counts, up to 1, as a no and as a yes."""
        measure = self.measure
        if self.has_entry:
            raise ValueError("under delayed entry, a horizon is no yes-or-no question")
        if not isinstance(measure, FollowUp):
            labels, cut = rows.labels[:, self.task(study)], middle if self.is_number else 0.5
            return np.column_stack([labels <= cut, labels > cut]).astype(float)
        edges = censoring_edges(measure, len(followed))
        time, status = measure.family.follow_up(
            rows.outcomes[:, study.column_positions(measure.outcome)]
        )
        places, shares = life_table.tally(time, status, edges)
        (ending, cell), last = np.divmod(places, len(edges)), edges.searchsorted(self.horizon) - 1
        weights = shares * (followed[last] / followed[np.minimum(cell, last)]).clip(0, 1)
        yes = (ending == EVENT) & (cell <= last)
        no = ~yes & ((ending != CENSORED) | (cell > last))
        return np.column_stack([(weights * own).sum(axis=1) for own in (no, yes)])


def questions(study: Study) -> list[Question]:
    found = []
    for measure in study.measures:
        if isinstance(measure, FollowUp):
            found += [
                Question(life_table.named(measure.name, t), f"{measure.title} by {t:g}", measure, t)
                for t in measure.horizons
            ]
        else:
            above = ", above the mean prediction" * (not isinstance(measure, Classification))
            found.append(Question(measure.name, measure.title + above, measure))
    return found


def follow_ups(study: Study) -> list[FollowUp]:
    """Those whose questions are weighted for censoring."""
    timed = (measure for measure in study.measures if isinstance(measure, FollowUp))
    return [measure for measure in timed if not isinstance(measure, AtRisk)]


def censoring_cells(measure: FollowUp, *, exact: bool) -> int:
    horizons = len(measure.horizons)
    return MAX_CELLS // horizons * horizons if exact else len(measure.edges(0)) - 1


def censoring_edges(measure: FollowUp, cells: int) -> Floats:
    return life_table.grid(measure.horizons, cells // len(measure.horizons))


def chances_of_following(table: Floats) -> Floats:
    """For each cell of a life table, by the reverse Kaplan-Meier method."""
    at_risk = life_table.at_risk(table).clip(1e-9)
    staying = at_risk / (at_risk + table[CENSORED, :-1]).clip(1e-9)
    chances: Floats = staying.clip(0, 2).cumprod().clip(MIN_FOLLOWED, 1)
    return chances
