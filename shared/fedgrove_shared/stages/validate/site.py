"""The site's answers in a validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation import life_table
from fedgrove_shared.estimation.tally import Tally
from fedgrove_shared.privacy.contribution import Cells, column_sums
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.describe.site import class_counts, histograms_of
from fedgrove_shared.stages.evaluate.site import measured
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.stages.validate.messages import (
    Survey,
    Validate,
    horizons_of,
    prediction_grids,
    risks_of,
)
from fedgrove_shared.stages.validate.net_benefit import THRESHOLDS, between_thresholds
from fedgrove_shared.stages.validate.questions import (
    Question,
    censoring_cells,
    censoring_edges,
    follow_ups,
    questions,
)
from fedgrove_shared.stages.validate.subject import Subject, as_predicted, model_columns

Predict = Callable[[SiteData], Floats]
"""`SiteData.labelled` × tasks of the linear predictor."""


def handlers(subject: Subject, predict: Predict) -> Handlers:
    linear = partial(frozen_scores, subject, predict)
    return {Survey: partial(survey, subject, linear), Validate: partial(validate, subject, linear)}


def frozen_scores(subject: Subject, predict: Predict, data: SiteData) -> Floats:
    return as_predicted(predict(data), subject)


def shared_predictor(method: SitePart[Any], model: CoordinatorModel, data: SiteData) -> Floats:
    """In the environment under which the study lists the site, if the model has that one."""
    listed = (data.site in data.study.environments.get(name, ()) for name in model.environments)
    node = next((position for position, inside in enumerate(listed) if inside), None)
    scorer = method.public(model.parameters.unpack(method.parameters), node)
    values = model_columns(data.labelled.values, data.study, model.study)
    return model.calibration.linear(scorer.scores_by(values, rowwise), node)


def survey(subject: Subject, predict: Predict, request: Survey, data: SiteData) -> Contributions:
    study, rows, linear = data.study, data.labelled, predict(data)
    columns = [*linear.T, *(question.scores(linear, subject) for question in horizons_of(study))]
    yield "predictions", histograms_of(rows, columns, prediction_grids(subject))
    yield "classes", class_counts(data)
    yield from flow_counts(data)
    for measure in follow_ups(study):
        edges = censoring_edges(measure, censoring_cells(measure, exact=request.exact))
        ends = measure.family.follow_up(rows.scored(study, measure.outcome, linear).values)
        cells, shares = life_table.tally(*ends, edges)
        weighted, size = shares * rows.weights[:, None], request.table_size(measure)
        yield f"follow-up of {measure.name}", Cells(rows.people, cells, weighted, size)
    if subject.against:
        grid = request.score_grid(study, subject.against)
        yield "score", histograms_of(rows, [_published(subject, rows)], [grid])


def validate(
    subject: Subject, predict: Predict, request: Validate, data: SiteData
) -> Contributions:
    study, rows, linear = data.study, data.labelled, predict(data)
    yield from measured(linear, request.yardstick, data)
    weights = np.ones(len(rows)) if request.exact else rows.weights

    def answers(question: Question) -> Floats:
        followed = np.array(request.followed.get(question.measure.name, ()))
        middle = request.binning(question).middle
        return question.answers(rows, study, middle, followed) * weights[:, None]

    if counted := request.counted(study):
        tallies = [request.binning(q).tally(q.scores(linear, subject), answers(q)) for q in counted]
        yield "risks", _side_by_side(rows, tallies, 2 * request.knots)
    if risks := risks_of(study):
        tallies = [between_thresholds(own.scores(linear, subject), answers(own)) for own in risks]
        yield "decisions", _side_by_side(rows, tallies, 2 * (len(THRESHOLDS) + 1))
    if request.exact:
        yield "rows", column_sums(rows.people, np.column_stack([weights, rows.weights]))
    if ranking := request.ranking:
        published = _published(subject, rows)
        places = Knots(ranking.scores).interpolate(published, ranking.places)
        tallies = []
        gaps = []
        for question in questions(study):
            binning, scores = request.binning(question), question.scores(linear, subject)
            paired = answers(question) * ~np.isnan(published + scores)[:, None]
            tallies.append(binning.tally(scores, paired))
            tallies.append(request.binning(None).tally(ndtri(places), paired))
            gap = np.nan_to_num(ndtr((scores - binning.middle) / binning.spread) - places)
            gaps.append(paired[:, :, None] * np.column_stack([gap, gap**2])[:, None])
        yield "paired", _side_by_side(rows, tallies, 2 * request.knots)
        yield "gaps", column_sums(rows.people, np.stack(gaps, axis=1))


def _published(subject: Subject, rows: Sample) -> Floats:
    return rows.values[:, subject.study.feature_names.index(str(subject.against))]


def _side_by_side(rows: Sample, tallies: list[Tally], size: int) -> Cells:
    cells = np.hstack([own.cells + size * place for place, own in enumerate(tallies)])
    amounts = np.hstack([own.amounts for own in tallies])
    return Cells(rows.people, cells, amounts, size * len(tallies))
