"""The site's leaf. It is exact, and never enters anything that is sent.

The site first takes its own gradient back out of the shared posterior, which leaves what the other
sites taught it: the cavity of expectation propagation (Minka, 2001). That is the prior for a model
of its own rows, widened by how far sites differ. So no row counts twice, its own rows count without
noise, and where the shared weights are poorly known, it leans on them less.

That model has each task's own likelihood. In the package's symbols, task t's linear predictor is

    borrowed + β₀ + β₁·(x − x̄)ᵀW_t·slope + (x − x̄)ᵀB·β₂.

`borrowed` is the cavity's score on the shared calibration's `public_line`, whose slope is `slope`.
x̄ is the site's mean labelled row. So β₀ moves the intercept, β₁ the calibration slope, and β₂ the
weights in each direction. W_t includes the environment's node. All tasks share one design, in which
a prior variance of 0 keeps each task from the others' W_t.

Each β is normal about 0. Its variance is what the shared model leaves unknown, plus τ² times a
shape for the differences between sites, in the square of `Likelihood.unit`:

| β  | What is unknown                                         | Shape                    |
| -- | ------------------------------------------------------- | ------------------------ |
| β₀ | The calibration's variance, and that from the case mix  | ½                        |
| β₁ | The calibration's variance                              | 0                        |
| β₂ | The cavity's posterior variance, times `slope`²         | `Cavity.departure_shape` |

The calibration's variances, from `spread_in`, hold both the usual differences between sites and the
error of the shared line. The ½ is set by hand, and lets a site whose effects are unusual have an
unusual intercept too. The site's own rows choose one τ for all tasks, about `LEAF_SCALE`.

`stages.leaf.local_glm` weights the rows. Held-out predictions refit β without each of the rows'
`folds` in turn, but keep the cavity and τ.
"""

from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.glm import Prior, principal_axes
from fedgrove_shared.features.description import Description
from fedgrove_shared.methods.joint import constants
from fedgrove_shared.methods.joint.messages import JointModel, Response
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.methods.joint.residuals import SiteRows
from fedgrove_shared.model.calibration import CASE_MIX_SHARE, Calibration
from fedgrove_shared.stages.leaf import local_glm
from fedgrove_shared.stages.method import SiteFit
from fedgrove_shared.stages.site_data import SiteData


class Cavity(NamedTuple):
    """This is what the other sites taught, on the scale of the scores."""

    nodes: Nodes
    basis: Floats
    """This is B, as columns × directions."""
    variances: Floats
    """These are the weights' posterior variances, as tasks × directions."""
    departure_shape: Floats
    """This is tasks × directions. As β₂'s variances, it would add about 1 to a score's variance."""


def personalise(
    model: JointModel,
    calibration: Calibration,
    description: Description,
    data: SiteData,
    took_part: bool,
) -> SiteFit:
    """Return the site's own model. With no labels, that is the shared one."""
    labelled = data.labelled
    environment = data.environment
    cavity = _cavity(model, data, took_part)
    nodes = cavity.nodes
    x = nodes.encode(labelled.values)
    mean_row = x.sum(axis=0) / max(len(x), 1)
    scores = nodes.scores(x, nodes.membership(labelled.values), environment)
    borrowed = calibration.linear(scores, environment)

    intercept, slope = calibration.public_line(environment).T
    shared_weights = nodes.parent(environment) * slope
    directions = np.hstack([shared_weights, cavity.basis])
    design = x @ np.insert(directions, 0, 0, axis=1)
    design[:, 0] = 1
    design[:, 1:] -= mean_row @ directions

    moments = description.moments(data.study)
    prior = _prior(cavity, calibration, environment, mean_row @ shared_weights, moments.units)
    glm = local_glm(design, borrowed, labelled, data.study, moments.dispersion)
    fit = glm.fit(prior, labelled.folds)

    leaf = directions @ fit.weights[:, 1:].T
    line = np.column_stack([intercept + fit.weights[:, 0] - mean_row @ leaf, slope])
    with_leaf = nodes.model_copy(update={"root": nodes.root + leaf / slope})
    return SiteFit(with_leaf.scorer(environment), line, fit.held_out, borrowed)


def _prior(
    cavity: Cavity,
    calibration: Calibration,
    environment: int | None,
    case_mix: Floats,
    units: Floats,
) -> Prior:
    """Return the prior of β₀, β₁ and β₂.

    `case_mix` is how far the site's mean row moves each task's linear predictor. Effects are
    learned within sites, so the site's true intercept may not move as far. `CASE_MIX_SHARE` times
    that move is the standard deviation that is allowed for this.
    """
    tasks = len(units)
    _, slope = calibration.public_line(environment).T
    intercept_deviations, slope_deviations = calibration.spread_in(environment).T
    unknown = [
        intercept_deviations**2 + (CASE_MIX_SHARE * case_mix) ** 2,
        np.diag(slope_deviations**2),
        cavity.variances * slope[:, None] ** 2,
    ]
    shape = [np.full(tasks, 1 / 2), np.zeros((tasks, tasks)), cavity.departure_shape]
    return Prior(
        np.column_stack(unknown), np.column_stack(shape) * units[:, None] ** 2, constants.LEAF_SCALE
    )


def _cavity(model: JointModel, data: SiteData, took_part: bool) -> Cavity:
    """Return the shared posterior, without the site's own terms if it took part."""
    response = model.response
    if response is None:
        return _cavity_without_posterior(model, data)
    nodes = model.nodes
    shrinkage = response.gains * response.eigenvalues[:, None]
    if took_part:
        nodes, shrinkage = _without_site(model, response, data)

    by_factor = 1 - shrinkage[0]
    if len(nodes.environments):
        node = 1 + nodes.environment_node(data.environment)
        by_factor = by_factor + response.prior_variances[node, :, None] * (1 - shrinkage[node])
    variances = model.task_factors**2 @ by_factor.T

    # Half of the shape is H in the directions, the diagonal of B⁻¹·H·B⁻ᵀ, where B⁻¹ = BᵀD⁻¹ and
    # D = B·Bᵀ. The other half follows the posterior variance, since sites also differ in how they
    # divide an effect among columns that go together. The equal mix is set by hand.
    root_variances = (response.basis**2).sum(axis=1)
    by_column = model.leaf_shape / root_variances**2 @ response.basis**2
    by_posterior = variances / (variances @ response.eigenvalues)[:, None]
    return Cavity(nodes, response.basis, variances, (by_column + by_posterior) / 2)


def _cavity_without_posterior(model: JointModel, data: SiteData) -> Cavity:
    """Return the nodes as if they were known exactly, with directions from the site's own rows."""
    x = model.nodes.encode(data.labelled.values)
    centred = x - x.sum(axis=0) / max(len(x), 1)
    deviations = np.sqrt(model.leaf_shape)
    basis = deviations[:, None] * principal_axes(centred * deviations)
    shape = (len(model.task_factors), basis.shape[1])
    return Cavity(model.nodes, basis, np.zeros(shape), np.ones(shape))


def _without_site(model: JointModel, response: Response, data: SiteData) -> tuple[Nodes, Floats]:
    """Return the nodes and their shrinkage factors, had the site taken no part.

    Take one entry of a node, with the shrinkage factor ψ. The site's leverage h on it is ψ times
    the site's share of the information in its direction. Without the site, the entry moves back by
    its response to the site's gradient, over 1 − h. Its shrinkage factor becomes (ψ − h) ÷ (1 − h).
    """
    nodes = model.nodes
    rows = SiteRows(response.step, data)
    by_factor = rows.clipped_residuals(response.bound) @ response.projector
    in_directions = rows.centred @ response.basis
    squares = in_directions**2

    shrinkage = response.gains * response.eigenvalues[:, None]
    total = response.people * response.eigenvalues
    moves = np.zeros((len(shrinkage), *nodes.root.shape))
    for node, members, gradient_weight in rows.memberships(response):
        site_shares = gradient_weight * (members * rows.row_weights) @ squares / total
        leverages = shrinkage[node] * site_shares.clip(0, constants.MAX_SITE_SHARE)[:, None]
        gradient = gradient_weight * (in_directions.T @ (members[:, None] * by_factor))
        entries = response.gains[node] * gradient / (1 - leverages)
        moves[node] = response.basis @ entries @ model.task_factors.T
        shrinkage[node] = (shrinkage[node] - leverages) / (1 - leverages)

    of_environments, of_population = np.split(moves[1:], [len(nodes.environments)])
    moved = {
        "root": nodes.root - moves[0],
        "environments": nodes.environments - of_environments,
        "population": nodes.population - of_population * nodes.population_columns[..., None],
    }
    return nodes.model_copy(update=moved), shrinkage
