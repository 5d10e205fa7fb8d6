"""The site's answers in a validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from fedgrove_shared.arrays import Floats
from fedgrove_shared.privacy.contribution import column_sums
from fedgrove_shared.privacy.knots import Knots
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.describe.flow import flow_counts
from fedgrove_shared.stages.describe.site import class_counts, histograms_of
from fedgrove_shared.stages.evaluate.layout import amounts_of
from fedgrove_shared.stages.evaluate.messages import questions_of
from fedgrove_shared.stages.evaluate.site import Predictions, measured, tallied
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import Sample, SiteData
from fedgrove_shared.stages.stage import Contributions, Handlers
from fedgrove_shared.stages.validate.comparison import Paired
from fedgrove_shared.stages.validate.frozen_model import UnderValidation, model_columns
from fedgrove_shared.stages.validate.messages import (
    Ranking,
    SurveyScores,
    Validate,
    error_grids,
    score_grids,
)

Predict = Callable[[SiteData], Floats]
"""This gives the linear predictor, as `SiteData.labelled` × tasks."""


def handlers(model: UnderValidation, predict: Predict) -> Handlers:
    return {
        SurveyScores: partial(survey, model, predict),
        Validate: partial(validate, model, predict),
    }


def shared_predictor(method: SitePart[Any], model: CoordinatorModel, data: SiteData) -> Floats:
    """The site is in the environment under which the study lists it, if the model has that one."""
    listed = (data.site in data.study.environments.get(name, ()) for name in model.environments)
    node = next((position for position, inside in enumerate(listed) if inside), None)
    scorer = method.public(model.parameters.unpack(method.parameters), node)
    values = model_columns(data.labelled.values, data.study, model.study)
    return model.calibration.linear(scorer.scores_by(values, rowwise), node)


def survey(
    model: UnderValidation, predict: Predict, request: SurveyScores, data: SiteData
) -> Contributions:
    study = data.study
    rows = data.labelled
    predictions = Predictions(study, rows, predict(data), model.nuisance)
    by_question = map(predictions.of, questions_of(study))
    scores = [np.where(judged.weights > 0, judged.scores, np.nan) for judged in by_question]
    yield "predictions", histograms_of(rows, scores, score_grids(model))
    yield "classes", class_counts(data)
    yield from flow_counts(data)
    if amounts := amounts_of(study):
        errors = [np.abs(measure.errors(predictions.of(measure))) for measure in amounts]
        yield "errors", histograms_of(rows, errors, error_grids(study))
    if request.exact:
        yield "rows", column_sums(rows.people, np.column_stack([np.ones(len(rows)), rows.weights]))
    if model.against:
        grid = request.score_grid(study, model.against)
        yield "score", histograms_of(rows, [published_scores(model, rows)], [grid])


def validate(
    model: UnderValidation, predict: Predict, request: Validate, data: SiteData
) -> Contributions:
    rows = data.labelled
    predictions = Predictions(data.study, rows, predict(data), model.nuisance, request.row_weight)
    yield from measured(predictions, request.layout, data.has_environments)
    if request.ranking:
        yield from _compared(predictions, published_scores(model, rows), request.ranking)


def published_scores(model: UnderValidation, rows: Sample) -> Floats:
    return rows.values[:, model.study.feature_names.index(str(model.against))]


def _compared(predictions: Predictions, published: Floats, ranking: Ranking) -> Contributions:
    other = ndtri(Knots(ranking.scores).interpolate(published, ranking.places))
    tables = ranking.tables(predictions.study)
    pairs = []
    for question, bins in zip(questions_of(predictions.study), ranking.bins, strict=True):
        rows = predictions.of(question)
        standardised = rows._replace(scores=(rows.scores - bins.middle) / bins.deviation)
        pairs.append(Paired.of(question, standardised, bins.middle, other))
    yield "model", tallied(tables, [paired.model for paired in pairs])
    yield "other", tallied(tables, [paired.other for paired in pairs])
    gaps = [paired.gaps(table.measure) for paired, table in zip(pairs, tables, strict=True)]
    yield "gaps", column_sums(predictions.rows.people, np.stack(gaps, axis=1))
