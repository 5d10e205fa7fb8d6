"""A validation's rounds: where the predictions lie, and then how well they do."""

from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.outcomes.measures.binning import FINE_KNOTS, Binning
from fedgrove_shared.outcomes.measures.follow_up import FollowUp
from fedgrove_shared.outcomes.number import NumberOutcome
from fedgrove_shared.outcomes.prediction_interval import typical_error
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.stages.describe.grids import survey_grid
from fedgrove_shared.stages.describe.messages import class_statistic
from fedgrove_shared.stages.evaluate.messages import Yardstick
from fedgrove_shared.stages.validate.net_benefit import THRESHOLDS
from fedgrove_shared.stages.validate.questions import (
    MAX_CELLS,
    Question,
    censoring_cells,
    follow_ups,
    questions,
)
from fedgrove_shared.stages.validate.subject import Subject
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

LOG_ODDS = np.linspace(-12, 8, 65)
ERRORS = np.linspace(-6, 6, len(LOG_ODDS))
"""For a number's predictions: typical errors, about the model's own middle."""


def horizons_of(study: Study) -> list[Question]:
    return [question for question in risks_of(study) if question.horizon]


def risks_of(study: Study) -> list[Question]:
    answered = (question for question in questions(study) if not question.has_entry)
    return [question for question in answered if not question.is_number]


def prediction_grids(subject: Subject) -> list[Floats]:
    """For each task's linear predictor, and then the log-odds by each horizon."""
    study, nuisance = subject.study, subject.nuisance
    return [
        nuisance[task.outcome][0].mean() + ERRORS * typical_error(nuisance[task.outcome])
        if isinstance(study.outcomes[task.outcome], NumberOutcome)
        else LOG_ODDS
        for task in study.tasks
    ] + [LOG_ODDS] * len(horizons_of(study))


class Survey(Request):
    kind = "survey"
    purpose = "Count the people in bands of the frozen model's predictions, and by outcome."

    exact: bool

    def score_grid(self, study: Study, against: str) -> Floats:
        return survey_grid(*getattr(study.features[against], "range", (0, 1)), exact=self.exact)

    def table_size(self, measure: FollowUp) -> int:
        return (1 + len(measure.family.causes)) * (1 + censoring_cells(measure, exact=self.exact))

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study = plan.study
        count = len(study.tasks) + len(horizons_of(study))
        what, size = "people in each band of each prediction", count * (len(LOG_ODDS) + 1)
        statistics = {
            "predictions": Statistic(what, (size,), count**0.5, 12),
            "classes": class_statistic(study, 2),
            **flow_statistics(study),
        }
        for measure in follow_ups(study):
            what = f"people by when and how follow-up ended, for {measure.name}"
            size = self.table_size(measure)
            statistics[f"follow-up of {measure.name}"] = Statistic(what, (size,), 1, 4)
        if against := plan.frozen and plan.frozen.against:
            size = len(self.score_grid(study, against)) + 1
            statistics["score"] = Statistic("people in each band of the other score", (size,), 1, 4)
        return statistics


class Ranking(Schema):
    """A rising map from a published score to about its place among everyone's, from 0 to 1."""

    scores: Rising
    places: tuple[FiniteFloat, ...]

    @model_validator(mode="after")
    def _each_score_has_a_place(self) -> Self:
        if len(self.scores) != len(self.places):
            raise ValueError("each of a ranking's scores must have a place")
        return self


class Validate(Request):
    kind = "validate"
    purpose = "Measure the frozen model, as it stands, and compare it with any other score named."

    yardstick: Yardstick
    exact: bool
    """Count rows and not people for each question, at knots so fine that nothing is lost."""
    scales: dict[str, tuple[FiniteFloat, FiniteFloat]]
    """By question: the middle and spread of its scores."""
    followed: dict[str, tuple[FiniteFloat, ...]]
    """By survival outcome: the chance of being followed into each cell of time."""
    ranking: Ranking | None

    @property
    def knots(self) -> int:
        return FINE_KNOTS if self.exact else self.yardstick.knots

    def binning(self, question: Question | None) -> Binning:
        """With None, for the published score."""
        middle, spread = self.scales[question.name] if question else (0, 1)
        return Binning(middle, spread, self.knots)

    def counted(self, study: Study) -> list[Question]:
        """Those for which the yardstick has no counts, or none so fine."""
        return risks_of(study) if self.exact else horizons_of(study)

    def shapes(self, sizes: Dimensions) -> Shapes:
        return self.yardstick.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study, statistics = plan.study, self.yardstick.statistics(plan)
        if any(len(own) > MAX_CELLS for own in self.followed.values()):
            raise ValueError("there are too many cells of time")
        if count := len(self.counted(study)):
            what = "people without and with the event in each band of risk"
            statistics["risks"] = Statistic(what, (count, 2, self.knots), count**0.5, 3)
        if count := len(risks_of(study)):
            what = "people by outcome between some fixed risks"
            shape = count, 2, len(THRESHOLDS) + 1
            statistics["decisions"] = Statistic(what, shape, count**0.5, 2)
        if self.exact:
            statistics["rows"] = Statistic("rows and people with an outcome", (2,), 2**0.5)
        if self.ranking:
            count = len(questions(study))
            what = "people without and with each outcome in each band of the two scores"
            statistics["paired"] = Statistic(what, (count, 2, 2, self.knots), (2 * count) ** 0.5, 5)
            what = "differences between people's places by the two scores"
            statistics["gaps"] = Statistic(what, (count, 2, 2), (2 * count) ** 0.5, 1)
        return statistics
