"""Objective (1) of the population-aware hierarchy, for each task alone:

    Σ_sites [log Σ_k exp θ_k − Σ_j (f_j + λ) θ_j] + β Σ_edges ‖θ_child − θ_parent‖²
                                                  + α Σ_(root, groups) ‖θ − prior‖²

f is a site's positive predictive value of each indicator. The last term is the data-centred prior,
without which there is no minimum. A site's parent is its environment, an environment's parents
are all the population groups, and their parent is the root. With no groups it is the root itself.

Every θ is tasks × indicators.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp, softmax

from fedgrove_shared.arrays import Floats
from fedgrove_shared.estimation.newton import Expansion, newton
from fedgrove_shared.methods.hier.settings import Settings

TOLERANCE = 1e-12
MAX_STEPS = 300


class SharedNodes(NamedTuple):
    population: Floats
    """This holds the root's θ, and then each group's."""
    environments: Floats
    response: Floats
    """This is roughly the derivative of each environment's θ by all the priors together, and then
    by each environment's f. It is tasks × indicators × environments × (1 + environments)."""
    converged: bool


def leaf(parent: Floats, predictive: Floats, settings: Settings) -> Floats:
    """Return the θ that minimises a site's own term and its edge to the `parent`."""
    linear = predictive + settings.smoothing + 2 * settings.coupling * parent
    nodes, _ = _minimise(np.array([[settings.coupling]]), linear[None], np.ones(1))
    theta: Floats = nodes[0]
    return theta


def shared_nodes(
    priors: Floats, typical: Floats, sites: Floats, corrections: Floats, settings: Settings
) -> SharedNodes:
    """Return the minimum of the objective if every site had its environment's `typical` f.

    `priors` has an entry for the root and for each group. The next three have one for each
    environment: its f, its number of sites, and a correction c, which adds −c·θ to the objective.
    With corrections that were measured at the result, the result minimises the true objective.
    """
    # The nodes are the root, the groups, the environments, and a leaf for each environment.
    top = len(priors)
    count = len(sites)
    environments = top + np.arange(count)
    leaves = top + count + np.arange(count)
    leaf_weights = sites.clip(1e-12)  # One leaf stands for all of an environment's sites.

    edges = np.zeros((top + 2 * count, top + 2 * count))
    edges[0, 1:top] = 1
    parents = slice(1, top) if top > 1 else slice(0, 1)
    edges[parents, environments] = 1
    edges[environments, leaves] = leaf_weights
    edges += edges.T
    laplacian = np.diag(edges.sum(axis=0)) - edges
    quadratic = settings.coupling * laplacian
    quadratic[range(top), range(top)] += settings.prior_weight
    at_leaves = leaf_weights[:, None, None] * (typical + settings.smoothing)
    linear = np.concatenate([2 * settings.prior_weight * priors, corrections, at_leaves])
    theta, converged = _minimise(quadratic, linear, np.r_[np.zeros(top + count), leaf_weights])

    # This is how θ would move if the objective were only its quadratic and linear parts.
    inverse = np.linalg.inv(2 * quadratic)
    with_priors = 2 * settings.prior_weight * inverse[:, :top].sum(axis=1)
    linear_response = np.c_[with_priors, leaf_weights * inverse[:, leaves]]
    # Woodbury's identity then adds the diagonal of the Hessian of the leaves' log Σ exp θ.
    shares = np.moveaxis(softmax(theta[leaves], axis=-1), 0, -1)
    leaf_hessian = (leaf_weights * shares * (1 - shares))[..., None]
    correction = np.linalg.solve(
        np.eye(count) + leaf_hessian * inverse[np.ix_(leaves, leaves)],
        leaf_hessian * linear_response[leaves],
    )
    response = linear_response[environments] - inverse[np.ix_(environments, leaves)] @ correction
    return SharedNodes(theta[:top], theta[environments], response, converged)


def _minimise(quadratic: Floats, linear: Floats, weights: Floats) -> tuple[Floats, bool]:
    """Minimise θᵀ·Q·θ − linear·θ + Σ_nodes weight·log Σ exp θ. Return θ, and if it converged.

    θ and `linear` are nodes × tasks × indicators, and Q is the `quadratic`, of nodes × nodes. The
    Hessian is 2Q + weight·(diag(s) − s·sᵀ), where s = softmax θ. Conjugate gradients find each
    Newton step, with 2Q as the preconditioner (Nocedal and Wright, 2006, section 7.1).
    """
    weights = weights[:, None, None]
    inverse = np.linalg.inv(2 * quadratic)
    indicators = linear.shape[-1]

    def across_nodes(matrix: NDArray[Any], flat: NDArray[Any]) -> Floats:
        return np.ravel(matrix @ flat.reshape(len(matrix), -1))

    # θ is measured from the minimum under even shares, so that a large λ costs no digits.
    start = across_nodes(inverse, linear - weights / indicators).reshape(linear.shape)
    centred_start = start - start.mean(axis=-1, keepdims=True)

    def expand(flat: Floats) -> Expansion:
        move = flat.reshape(linear.shape)
        quadratic_gradient = across_nodes(2 * quadratic, flat)
        shares = softmax(centred_start + move, axis=-1)
        losses = logsumexp(centred_start + move, axis=-1, keepdims=True)
        losses -= move.mean(axis=-1, keepdims=True)
        value = -flat @ quadratic_gradient / 2 - (weights * losses).sum()
        gradient = (weights * (1 / indicators - shares)).ravel() - quadratic_gradient
        return Expansion(value, gradient, shares)

    def solve(shares: Floats, gradient: Floats) -> Floats:
        def times_hessian(flat: NDArray[Any]) -> Floats:
            vector = flat.reshape(linear.shape)
            softmax_part = shares * (vector - (shares * vector).sum(axis=-1, keepdims=True))
            return across_nodes(2 * quadratic, flat) + np.ravel(weights * softmax_part)

        def precondition(flat: NDArray[Any]) -> Floats:
            return across_nodes(inverse, flat)

        shape = (linear.size, linear.size)
        hessian = LinearOperator(shape, times_hessian, dtype=np.float64)
        preconditioner = LinearOperator(shape, precondition, dtype=np.float64)
        step: Floats = cg(hessian, gradient, rtol=1e-4, M=preconditioner)[0]
        return step

    solution = newton(
        expand,
        np.zeros(linear.size),
        what="The hierarchy",
        tolerance=TOLERANCE,
        solve=solve,
        max_steps=MAX_STEPS,
    )
    return start + solution.point.reshape(linear.shape), solution.converged
