"""Logistic regression by Newton's method on summed gradients and curvature."""

from typing import Annotated

import numpy as np
from scipy.special import expit, logit

from fedgrove_shared.description import Description
from fedgrove_shared.encoder import Encoder
from fedgrove_shared.encoder_design import design_encoder
from fedgrove_shared.messages import Federation, Release, Request, Shapes, Sums
from fedgrove_shared.method import Fit, Parameters, SitePart
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Array, Record
from fedgrove_shared.scorer import PairwiseScorer
from fedgrove_shared.site_data import FOLDS, SiteData


class Settings(Record):
    ridge: float = 10.0


class Coefficients(Parameters):
    encoder: Encoder
    weights: Array
    """Models × tasks × (1 + columns). Model 0 uses every row; model k + 1 leaves out fold k."""


class NewtonSums(Sums):
    gradient: Annotated[Array, Release("prediction errors, weighted by each column")]
    curvature: Annotated[Array, Release("products of each pair of columns")]


class NewtonStep(Request[NewtonSums]):
    kind = "newton"
    purpose = "Improve the coefficients of the logistic model."
    answer_type = NewtonSums
    limit = 10

    at: Coefficients

    def shapes(self, plan: Plan) -> Shapes:
        _, tasks, width = self.at.weights.shape
        return {"gradient": self.at.weights.shape, "curvature": (tasks, width, width)}


def fit(federation: Federation, description: Description, settings: Settings) -> Fit:
    encoder = design_encoder(federation.plan.study, description, splines=False)
    tasks = len(description.classes)
    weights = np.zeros((FOLDS + 1, tasks, encoder.width + 1))
    weights[..., 0] = logit(description.prevalence)
    ridge, steps = np.r_[0, np.full(encoder.width, settings.ridge)], []
    for _ in range(6):
        at = Coefficients(held_out_folds=tuple(range(FOLDS)), encoder=encoder, weights=weights)
        sums = federation.ask(NewtonStep(at=at))
        values, vectors = np.linalg.eigh(sums.curvature / 4)
        curvature = vectors * (values.clip(0) + 1)[:, None] @ vectors.mT + np.diag(ridge)
        step = np.linalg.solve(curvature, (sums.gradient - ridge * weights)[..., None])[..., 0]
        weights = weights + step
        steps.append(float(np.abs(step).max()))
    return Fit(at, True, np.zeros(tasks), np.ones(tasks), tuple(steps), "largest step", {})


def _newton_sums(request: NewtonStep, data: SiteData) -> NewtonSums:
    x = np.insert(data.design(request.at.encoder), 0, 1.0, axis=1)
    labels, folds = data.labelled.labels.T, data.labelled.folds
    used = (folds != np.arange(-1, FOLDS)[:, None, None]) & ~np.isnan(labels)
    risk = expit(request.at.weights @ x.T)
    variance = (risk * (1 - risk) * used)[0]
    return NewtonSums(
        gradient=np.where(used, labels - risk, 0) @ x, curvature=4 * variance[:, None] * x.T @ x
    )


def _scorer(fitted: Coefficients, data: SiteData, fold: int | None) -> PairwiseScorer:
    weights = fitted.weights[0 if fold is None else fold + 1].T
    encoder = fitted.encoder.model_copy(update={"subgroups": ()})
    none = np.zeros((0, encoder.width, weights.shape[1]))
    return PairwiseScorer(
        encoder=encoder, offset=weights[0], weights=weights[1:], subgroup_weights=none
    )


SITE = SitePart(Coefficients, PairwiseScorer, {NewtonStep: _newton_sums}, _scorer)
