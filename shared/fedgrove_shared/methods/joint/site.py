"""The site's side of `joint`: its gradients, and each person's score had they taken no part.

All of this can enter a sum. So a row is centred on the site's noisy mean, never its exact one, and
nothing here knows the leaf.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.methods.joint import leaf
from fedgrove_shared.methods.joint.constants import PEOPLE_PER_COLUMN
from fedgrove_shared.methods.joint.messages import JointModel, Step
from fedgrove_shared.methods.joint.terms import Terms, site_mean
from fedgrove_shared.model.scorer import PairwiseScorer
from fedgrove_shared.privacy.contribution import Outer, column_sums, person_sums
from fedgrove_shared.privacy.rowwise import rowwise
from fedgrove_shared.stages.method import SitePart
from fedgrove_shared.stages.score_moments import self_influence
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.stages.stage import Contributions
from fedgrove_shared.stages.subgroups.licence import SUBGROUPS_FILE, subgroup_table


def step(request: Step, data: SiteData) -> Contributions:
    rows = data.labelled
    if request.tally:
        yield from request.tally.contributions(rows)
    if request.survey and "site mean" not in data.summed:
        yield "site mean", _site_total(request, data)
    terms = Terms(request, data)
    if request.gram_weight:
        yield "gram", _gram(request, terms, data)
    yield "root", Outer(rows.people, terms.whitened, terms.residuals)
    if request.survey:
        if rows.labels.shape[1] > 1:
            errors = np.nan_to_num(request.loss.scaled(rows.labels) - request.loss.prevalence)
            yield "outcomes", _products(errors, data)
        if data.study.columns.group:
            yield "worth", column_sums(rows.people, (terms.weights - rows.weights)[:, None])
        return
    if screen := request.screen:
        sizes = rows.label_weights(data.study, terms.weights) / terms.weights[:, None]
        factors, errors = screen.terms(
            terms.centred, terms.scores, rows.labels, sizes, data.study.likelihood
        )
        yield "pairs", Outer(rows.people, factors, factors * (errors * terms.weights[:, None]))
    if len(request.nodes.environments):
        yield "environments", Outer(rows.people, terms.whitened, terms.residuals)
    if request.nodes.encoder.subgroups:
        by_group = terms.inside[:, :, None] * terms.residuals[:, None]
        width = terms.inside.shape[1] * terms.residuals.shape[1]
        yield "population", Outer(rows.people, terms.whitened, by_group.reshape(len(rows), width))


def _products(errors: Floats, data: SiteData) -> Outer:
    """Of each pair of tasks' errors. Under delayed entry a person's rows are added up first."""
    rows = data.labelled
    if any(family.has_entry for family in data.study.outcomes.values()):
        whole = person_sums(rows.people, errors * rows.label_weights(data.study))
        return Outer(np.arange(len(whole)), whole, whole)
    weighted = errors * np.sqrt(rows.weights)[:, None]
    return Outer(rows.people, weighted, weighted)


def _site_total(request: Step, data: SiteData) -> Outer:
    everyone, nodes = data.everyone, request.nodes
    heads = np.full((nodes.encoder.width + 1, len(everyone)), request.head).T
    heads[:, :-1] = nodes.encode(everyone.values)
    return Outer(everyone.people, everyone.weights[:, None], heads)


def _gram(request: Step, terms: Terms, data: SiteData) -> Outer:
    """Rows with no outcome count too: they drown more of the noise."""
    everyone = data.everyone
    x = (
        terms.centred
        if everyone is data.labelled
        else request.nodes.encode(everyone.values, terms.mean)
    )
    if data.study.columns.group:
        x = x * np.sqrt(everyone.weights)[:, None]
    return Outer(everyone.people, x, x)


def held_out(model: JointModel, data: SiteData) -> Floats:
    """The shared scores, less the response to each person's own clipped term.

    For a linear smoother that is leave-one-out exactly (Hastie and Tibshirani, 1990, section 3.4).
    """
    response, rows, factors = model.response, data.labelled, model.task_factors
    if response is None:
        raise ValueError("this model was not fitted by a run")
    terms = Terms(response.step, data, response.bound)
    own, width = rowwise(terms.clipped, response.projector), len(response.basis)
    # A slight leverage is measured well enough along a sample of the directions.
    stride = int(np.clip(response.people / (PEOPLE_PER_COLUMN * width), 1, np.sqrt(width)))
    basis = response.basis[:, stride // 2 :: stride]
    turned = rowwise(terms.centred, basis)
    placed = turned + terms.mean @ basis
    shift, leverage, overlap = np.zeros(own.shape), np.zeros(own.shape), placed * turned
    for node, members, reach in terms.memberships(response):
        gain = stride * response.gains[node, stride // 2 :: stride]
        weight = (members * reach)[:, None]
        leverage += weight * rowwise(overlap, gain)
        if data.study.columns.group:
            shift += members[:, None] * self_influence(
                rows.people, placed, turned, own * weight, gain
            )
    if not data.study.columns.group:
        shift = leverage * own
    # The fit has already moved towards the person, which made their residual smaller.
    fitted = rowwise(leverage, (response.projector * factors).T) * response.step.loss.variances
    scores: Floats = terms.public_scores - rowwise(shift, factors.T) / (1 - fitted.clip(0, 0.5))
    return scores


def site_level(model: JointModel, data: SiteData) -> Floats:
    if model.response is None:
        raise ValueError("this model was not fitted by a run")
    return site_mean(model.response.step, data) @ model.nodes.parent(data.environment)


SITE = SitePart(
    JointModel,
    PairwiseScorer,
    {Step: step},
    public=lambda model, environment: model.nodes.scorer(environment),
    held_out=held_out,
    personalise=leaf.personalise,
    site_level=site_level,
    tables={SUBGROUPS_FILE: lambda model, data: subgroup_table(model.subgroups, data)},
    exact_sums_over_people=True,
)
