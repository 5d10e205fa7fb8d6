"""A validation's rounds: where the predictions lie, and then how well they do."""

from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from fedgrove_shared.arrays import Floats, Shapes
from fedgrove_shared.metrics.bins import Bins
from fedgrove_shared.privacy.knots import Rising
from fedgrove_shared.privacy.statistic import Statistic
from fedgrove_shared.protocol.messages import Request
from fedgrove_shared.protocol.plan import Plan
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.describe.flow import flow_statistics
from fedgrove_shared.stages.describe.grids import survey_grid
from fedgrove_shared.stages.describe.messages import class_statistic
from fedgrove_shared.stages.evaluate.layout import amounts_of
from fedgrove_shared.stages.evaluate.messages import (
    SumsLayout,
    SumsTable,
    as_counted,
    questions_of,
    statistic_of,
    tables_of,
)
from fedgrove_shared.stages.validate.comparison import GAPS_BOUND
from fedgrove_shared.stages.validate.frozen_model import UnderValidation
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.dimensions import Dimensions

SCORE_POINTS = 129
ERROR_SIZES = 2 ** np.arange(-30, 1, 0.5)
"""The size of an error is counted at these shares of its outcome's declared range."""


def score_grids(model: UnderValidation) -> list[Floats]:
    """Return the points at which each question's scores are counted."""
    return [
        np.linspace(*question.score_range(model.nuisance[question.outcome]), SCORE_POINTS)
        for question in questions_of(model.study)
    ]


def error_grids(study: Study) -> list[Floats]:
    tasks = (study.tasks[study.task_positions(measure.outcome)[0]] for measure in amounts_of(study))
    return [ERROR_SIZES * (task.span or 1) * task.line[1] for task in tasks]


class SurveyScores(Request):
    kind = "survey"
    purpose = "Count the people in bands of the frozen model's predictions, and by outcome."

    exact: bool

    def score_grid(self, study: Study, against: str) -> Floats:
        return survey_grid(*getattr(study.features[against], "range", (0, 1)), exact=self.exact)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        study = plan.study
        count = len(questions_of(study))
        what = "people in each band of each prediction"
        statistics = {
            "predictions": Statistic(what, (count * (SCORE_POINTS + 1),), count**0.5, 12),
            "classes": class_statistic(study, 2),
            **flow_statistics(study),
        }
        if count := len(amounts_of(study)):
            what = "people in each band of error"
            statistics["errors"] = Statistic(what, (count * (len(ERROR_SIZES) + 1),), count**0.5, 8)
        if self.exact:
            statistics["rows"] = Statistic("rows and people with an outcome", (2,), 2**0.5)
        if against := plan.frozen and plan.frozen.against:
            size = len(self.score_grid(study, against)) + 1
            statistics["score"] = Statistic("people in each band of the other score", (size,), 1, 4)
        return statistics


class Ranking(Schema):
    """A rising map from a published score to about its place among everyone's, from 0 to 1."""

    scores: Rising
    places: tuple[FiniteFloat, ...]
    bins: tuple[Bins, ...] = Field(min_length=1)
    """These are the model's, for each question."""

    @model_validator(mode="after")
    def _each_score_has_a_place(self) -> Self:
        if len(self.scores) != len(self.places):
            raise ValueError("each of a ranking's scores must have a place")
        return self

    def tables(self, study: Study) -> list[SumsTable]:
        """Return one for each question, in which either score is counted once standardised."""
        standard = [bins.model_copy(update={"middle": 0, "deviation": 1}) for bins in self.bins]
        return tables_of([question.as_question for question in questions_of(study)], standard)


class Validate(Request):
    kind = "validate"
    purpose = "Measure the frozen model, as it stands, and compare it with any other score named."

    layout: SumsLayout
    row_weight: float | None = Field(None, gt=0, le=1)
    """With exact sums every row counts alike, and their weights add up to about the people."""
    ranking: Ranking | None = None

    def shapes(self, sizes: Dimensions) -> Shapes:
        return self.layout.shapes(sizes)

    def statistics(self, plan: Plan) -> dict[str, Statistic]:
        statistics = self.layout.statistics(plan)
        if self.ranking:
            tables = self.ranking.tables(plan.study)
            statistics["model"] = statistic_of(tables, ", among those with the other score", 2.5)
            statistics["other"] = statistic_of(tables, ", by the other score", 2.5)
            what = "differences between people's places by the two scores"
            bound = GAPS_BOUND * len(tables) ** 0.5
            statistics["gaps"] = Statistic(what, (len(tables), 2, 3), bound, 1)
        return as_counted(statistics)
