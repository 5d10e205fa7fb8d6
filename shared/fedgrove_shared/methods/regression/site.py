"""The site's side of the regressions, and each person's score had they taken no part."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.leave_one_out import (
    deletion_change,
    person_influence,
    person_leverage,
)
from fedgrove_shared.methods.regression.coefficients import Regression
from fedgrove_shared.methods.regression.design import terms_of
from fedgrove_shared.methods.regression.equations import equations_of, serving
from fedgrove_shared.methods.regression.expansion import Expand, answer_expand
from fedgrove_shared.methods.regression.messages import Step, Survey
from fedgrove_shared.methods.regression.noisy import terms
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.site_data import SiteData


class _RowTerms(NamedTuple):
    """This is what each row added to one equation."""

    centred: Floats
    """These are rows × columns."""
    gradients: Floats
    slopes: Floats
    """These two are rows × directions: w·r and w·v, times the centred row."""


def held_out(model: Regression, data: SiteData) -> Floats:
    """Return the shared scores after one Newton step away from each person."""
    rows = data.labelled
    scores = model.scorer().scores_by(rows.values, rowwise)
    if model.last_step:
        row_terms = _noisy_terms(model.last_step, data)
    elif data.study.privacy.noise:
        # Exact terms depend on other people's rows, whatever kind of model a coordinator sends.
        return scores
    else:
        row_terms = _exact_terms(model, data)

    x = data.design(model.encoder)
    changes = np.empty((len(rows), len(model.equations)))
    for place, (centred, gradients, slopes) in enumerate(row_terms):
        response = model.equations[place].response[1:]
        influence = person_influence(rows.people, x, gradients, response)
        leverage = person_leverage(rows.people, centred, slopes, response)
        changes[:, place] = deletion_change(influence, leverage)
    if model.mixing is not None:
        changes = rowwise(changes, model.mixing.T)
    return scores - changes[:, serving(equations_of(data.study))]


def site_level(model: Regression, data: SiteData) -> Floats:
    """Return each task's mean score at this site, or 0 if rows are not compared within sites."""
    if model.last_step:
        return terms.site_mean(model.last_step.survey, data) @ model.weights
    if data.study.privacy.noise or not model.site_intercepts:
        return np.zeros(len(model.offsets))
    scores = model.scorer().scores(data.labelled.values)
    return np.asarray(scores.sum(axis=0) / max(len(scores), 1))


def _noisy_terms(step: Step, data: SiteData) -> Iterator[_RowTerms]:
    rows = terms.whitened_rows(step, data)
    for equation, point in zip(equations_of(data.study), step.points, strict=True):
        site = terms.SiteEquation(step, equation, point, data, rows)
        cells = site.cell_terms(corrections=step.number + 1)
        slopes = site.times_centred(cells.variances)
        yield _RowTerms(rows.centred, site.clipped_gradients(cells), slopes)


def _exact_terms(model: Regression, data: SiteData) -> Iterator[_RowTerms]:
    x = terms_of(data, model.encoder)
    for equation, fitted in zip(equations_of(data.study), model.equations, strict=True):
        profile = equation.profile(
            data.labelled,
            x,
            fitted.estimates,
            site_intercept=model.site_intercepts,
            exact_ties=model.exact_ties,
        )
        slopes = profile.centred * profile.variances[:, None]
        yield _RowTerms(profile.centred[:, 1:], profile.gradients, slopes)


SITE = SitePart(
    Regression,
    PairwiseScorer,
    {Expand: answer_expand, Survey: terms.answer_survey, Step: terms.answer_step},
    public=lambda model, environment: model.scorer(),
    held_out=held_out,
    site_level=site_level,
    tables={"coefficients.csv": lambda model, data: model.coefficient_table(data.study, data)},
)
