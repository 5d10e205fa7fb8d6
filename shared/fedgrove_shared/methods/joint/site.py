"""The site's side of `joint`: its sums, and each person's score had they taken no part.

The package's docstring lists the symbols. `Outer(people, left, right)` stands for Σ left·rightᵀ
over the rows, and tells the privacy gate whose each row is. `messages` gives each sum's bound.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.leave_one_out import deletion_change
from fedgrove_shared.methods.joint import constants, leaf
from fedgrove_shared.methods.joint.messages import GradientRequest, JointModel, Response, Screen
from fedgrove_shared.methods.joint.residuals import SiteRows, kept_mean
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Outer, clip_factors, column_sums, person_sums
from fedgrove_shared.privacy.rowwise import row_dots, rowwise
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.score_moments import self_influence
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.stages.subgroups.licence import SUBGROUPS_FILE, subgroup_table


def step(request: GradientRequest, data: SiteData) -> Contributions:
    """Yield the terms of each statistic. Those that follow the site's mean depend on it."""
    if request.tally:
        yield from request.tally.contributions(data.labelled)
    if request.is_first and "site mean" not in data.summed:
        yield "site mean", _column_totals(request, data)
    rows = SiteRows(request, data)
    if request.asks_for_gram:
        yield "gram", _gram(request, rows, data)
    yield "root", rows.gradient()
    if request.is_first:
        yield from _task_moments(request, rows, data)
        return
    if request.screen:
        yield "pairs", _pairs(request, request.screen, rows, data)
    if len(request.nodes.environments):
        yield "environments", rows.gradient()
    if request.nodes.encoder.subgroups:
        residuals = [members[:, None] * rows.residuals for members in rows.in_subgroups.T]
        yield "population", Outer(data.labelled.people, rows.whitened, np.hstack(residuals))


def _column_totals(request: GradientRequest, data: SiteData) -> Outer:
    """Return the terms of Σ x over everyone, followed by their count in the request's unit."""
    everyone = data.everyone
    terms = np.full((len(everyone), request.nodes.encoder.width + 1), request.count_unit, order="F")
    terms[:, :-1] = request.nodes.encode(everyone.values)
    return Outer(everyone.people, everyone.weights[:, None], terms)


def _gram(request: GradientRequest, rows: SiteRows, data: SiteData) -> Outer:
    """Return the terms of Σ x·xᵀ. Rows with no outcome count too, and so drown more noise."""
    everyone = data.everyone
    x = rows.centred
    if everyone is not data.labelled:
        x = request.nodes.encode(everyone.values, rows.mean)
    if data.study.columns.group:
        x = x * np.sqrt(everyone.weights)[:, None]
    return Outer(everyone.people, x, x)


def _task_moments(request: GradientRequest, rows: SiteRows, data: SiteData) -> Contributions:
    """Yield the first round's sums about the tasks."""
    labelled = data.labelled
    loss = request.loss

    def in_people(label_weights: Floats) -> Floats:
        return np.where(np.isnan(labelled.labels), 0, label_weights / loss.sizes)

    yield "task means", Outer(labelled.people, rows.centred, in_people(rows.label_weights))
    # Under these weights a person counts once, however many rows they have.
    plain_weights = labelled.label_weights(data.study)
    if len(data.study.tasks) > 1:
        errors = plain_weights * loss.errors(labelled.labels, loss.means)
        by_person = person_sums(labelled.people, errors)
        yield "outcomes", Outer(np.arange(len(by_person)), by_person, by_person)
    if data.study.columns.group:
        surplus = in_people(rows.label_weights - plain_weights)
        yield "group sizes", column_sums(labelled.people, surplus)


def _pairs(request: GradientRequest, screen: Screen, rows: SiteRows, data: SiteData) -> Outer:
    """Return the terms of `Screen`'s sum.

    Its residual is the likelihood's. The hinge would make the cases' residuals vary too much.
    """
    factors = rowwise(rows.centred, screen.loadings)
    factors *= clip_factors(np.sqrt(row_dots(factors, factors)), screen.length)[:, None]
    intercept, slope = screen.line
    fitted = data.study.likelihood.mean(intercept + slope * rows.scores)
    errors = rows.label_weights * request.loss.errors(data.labelled.labels, fitted)
    residuals = rowwise(errors, screen.task_weights[:, None])
    return Outer(data.labelled.people, factors, factors * residuals)


def held_out(model: JointModel, data: SiteData) -> Floats:
    """Return the shared scores, less the nodes' response to each person's own clipped gradient.

    By `Response`, a row's gradient x·rᵀ moves the scores of a row x′ by

        (sensitivities ⊙ rᵀ·`projector`)·Nᵀ,    sensitivity_q = Σ_j (ψ_jq ÷ λ_j)·(Bᵀx)_j·(Bᵀx′)_j.

    Here x′ is the same row before it was centred on its site. Each node that the row is in adds
    its own sensitivities, times 1 ÷ f − 1. The fit has already moved towards the person and
    lessened r, so `deletion_change` divides that move by 1 − h. In task t the leverage is

        h = i_t·Σ_q sensitivity_q·`projector`_tq·N_tq.

    The response uses the task's mean curvature i, so the leverage does too. The result is one step
    towards the fit without the person, with G and the priors held. It would be exact for a linear
    smoother (Hastie and Tibshirani, 1990).
    """
    response = _response_of(model)
    rows = SiteRows(response.step, data)
    by_factor = rowwise(rows.clipped_residuals(response.bound), response.projector)

    stride = _direction_stride(response)
    directions = slice(stride // 2, None, stride)
    # A gradient is of the centred row, but the shared model scores the row as it is.
    centred = rowwise(rows.centred, response.basis[:, directions])
    uncentred = centred + rows.mean @ response.basis[:, directions]
    squares = uncentred * centred

    nodes = [*rows.memberships(response)]
    node_gains = [
        stride * gradient_weight * response.gains[node, directions]
        for node, _, gradient_weight in nodes
    ]
    as_if_inside = np.hsplit(rowwise(squares, np.hstack(node_gains)), len(nodes))

    sensitivities = np.zeros(by_factor.shape, order="F")
    influences = np.zeros(by_factor.shape, order="F")
    for node, gains, of_any_row in zip(nodes, node_gains, as_if_inside, strict=True):
        in_node = node.members[:, None]
        node_sensitivities = in_node * of_any_row
        sensitivities += node_sensitivities
        if data.study.columns.group:  # A person's rows also move one another's scores.
            influences += in_node * self_influence(
                data.labelled.people, uncentred, centred, in_node * by_factor, gains
            )
        else:
            influences += node_sensitivities * by_factor

    factors = model.task_factors
    by_task = rowwise(sensitivities, (response.projector * factors).T)
    leverages = by_task * response.step.loss.information
    return rows.uncentred_scores - deletion_change(rowwise(influences, factors.T), leverages)


def _direction_stride(response: Response) -> int:
    """Return the gap between the directions that are summed to estimate a person's leverage.

    With many people a leverage is slight, and a rough one will do. At least √d directions are used.
    """
    width = len(response.basis)
    return int(np.clip(response.people / (constants.PEOPLE_PER_COLUMN * width), 1, np.sqrt(width)))


def site_level(model: JointModel, data: SiteData) -> Floats:
    """Return each task's score at the site's noisy mean."""
    return kept_mean(_response_of(model).step, data) @ model.nodes.parent(data.environment)


def _response_of(model: JointModel) -> Response:
    if model.response is None:
        raise ValueError("this model was not fitted by a run")
    return model.response


SITE = SitePart(
    JointModel,
    PairwiseScorer,
    {GradientRequest: step},
    public=lambda model, environment: model.nodes.scorer(environment),
    held_out=held_out,
    personalise=leaf.personalise,
    site_level=site_level,
    tables={SUBGROUPS_FILE: lambda model, data: subgroup_table(model.subgroups, data)},
    # Each person's terms depend on their rows alone, so even exact sums may be taken in parts.
    exact_sums_over_people=True,
)
