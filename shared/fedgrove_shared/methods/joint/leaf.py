"""The site's leaf. It is exact, and never enters anything that is sent.

The site first takes its own gradient back out of the shared posterior, which leaves what the other
sites taught it: the cavity of expectation propagation (Minka, 2001). That is the prior for a model
of its own rows, widened by how far sites differ. So no row counts twice, its own rows count without
noise, and where the shared weights are poorly known, it leans on them less.
"""

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.glm import Prior, principal_axes
from fedgrove_shared.features.description import Description
from fedgrove_shared.features.encoder import membership
from fedgrove_shared.methods.joint.constants import LEAF_SCALE
from fedgrove_shared.methods.joint.messages import JointModel, Response
from fedgrove_shared.methods.joint.nodes import Nodes
from fedgrove_shared.methods.joint.terms import Terms
from fedgrove_shared.model.calibration import CASE_MIX_DOUBT, Calibration
from fedgrove_shared.stages.leaf import local_glm
from fedgrove_shared.stages.method import SiteFit
from fedgrove_shared.stages.site_data import SiteData

SHARE_ROWS = 4000
"""Enough to measure a site's share of the curvature."""
MAX_SHARE = 0.95
"""Of a direction's curvature that is taken to be one site's. The total is only known roughly."""


def personalise(
    model: JointModel,
    calibration: Calibration,
    description: Description,
    data: SiteData,
    took_part: bool,
) -> SiteFit:
    nodes, rows, environment = model.nodes, data.labelled, data.environment
    response = model.response
    terms = Terms(response.step, data, response.bound) if response and took_part else None
    x = terms.centred + terms.mean if terms else nodes.encode(rows.values)
    centre = x.sum(axis=0) / max(len(x), 1)
    if response:
        nodes, doubt = _cavity(model, response, terms, data)
        del terms
        basis, prior = response.basis, (response.basis**2).sum(axis=1)
        # Sites also differ in how they divide an effect among columns that go together.
        shape = (
            model.leaf_shape / prior**2 @ basis**2 + (doubt / (response.curvature @ doubt)).T
        ) / 2
    else:
        roots = np.sqrt(model.leaf_shape)
        basis = roots[:, None] * principal_axes((x - centre) * roots)
        doubt = np.zeros((basis.shape[1], nodes.root.shape[1]))
        shape = 1 + doubt.T
    inside = membership(nodes.encoder.subgroups, rows.values)
    borrowed = calibration.linear(nodes.scores(x, inside.astype(float), environment), environment)
    line, spread = calibration.public_line(environment), calibration.spread_in(environment)

    # The leaf has an intercept, a slope on each task's shared score, and a weight for each of the
    # posterior's directions. All are on the scale of the linear predictor.
    slopes = nodes.parent(environment) * line[:, 1]
    directions = np.hstack([slopes, basis])
    # Effects are learned within sites, so a site's case mix may not shift its risks as they say.
    level = spread[:, 0] ** 2 + (CASE_MIX_DOUBT * centre @ slopes) ** 2
    known = np.column_stack([level, np.diag(spread[:, 1] ** 2), (doubt * line[:, 1] ** 2).T])
    shape = np.column_stack([np.ones(len(level)) / 2, np.zeros((len(level),) * 2), shape])
    design = x @ np.insert(directions, 0, 0, axis=1)
    design -= np.r_[-1, centre @ directions]
    moments = description.moments(data.study)
    fit = local_glm(design, borrowed, rows, data.study, moments.dispersion).fit(
        Prior(known, shape * moments.units[:, None] ** 2, LEAF_SCALE), rows.folds
    )

    leaf = directions @ fit.weights[:, 1:].T
    line[:, 0] += fit.weights[:, 0] - centre @ leaf
    scorer = nodes.model_copy(update={"root": nodes.root + leaf / line[:, 1]}).scorer(environment)
    return SiteFit(scorer, line, fit.held_out, borrowed)


def _cavity(
    model: JointModel, response: Response, terms: Terms | None, data: SiteData
) -> tuple[Nodes, Floats]:
    """The nodes without the site's own terms, and directions × tasks of their variance here."""
    nodes, basis, factors = model.nodes, response.basis, model.task_factors
    stack = np.concatenate([nodes.root[None], nodes.environments, nodes.population])
    environments, trust = len(nodes.environments), response.gains * response.curvature[:, None]
    if terms is not None:
        own, weights = terms.clipped @ response.projector, terms.weights / response.people
        stride = max(len(own) // SHARE_ROWS, 1)
        squares = stride * (terms.centred[::stride] @ basis) ** 2 * weights[::stride, None]
        for node, members, reach in terms.memberships(response):
            share = members[::stride] @ squares / (response.curvature * response.shares[node])
            taken = trust[node] * (reach * share).clip(0, MAX_SHARE)[:, None]
            pull = response.gains[node] * (
                basis.T @ (terms.centred.T @ (own * (reach * members)[:, None]))
            )
            stack[node] -= basis @ (pull / (1 - taken)) @ factors.T * _free(nodes, node)[:, None]
            trust[node] = (trust[node] - taken) / (1 - taken)
    doubt = 1 - trust[0]
    if environments:
        node = environments if data.environment is None else 1 + data.environment
        doubt = doubt + response.variances[node, :, None] * (1 - trust[node])
    root, *rest = np.split(stack, [1, 1 + environments])
    moved = nodes.model_copy(
        update={"root": root[0], "environments": rest[0], "population": rest[1]}
    )
    return moved, doubt @ (factors**2).T


def _free(nodes: Nodes, node: int) -> Floats:
    subgroup = node - 1 - len(nodes.environments)
    return nodes.population_columns[subgroup] if subgroup >= 0 else np.ones(len(nodes.root))
