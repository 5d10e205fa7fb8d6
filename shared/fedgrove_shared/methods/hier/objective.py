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
    """The root, then each group."""
    environments: Floats
    response: Floats
    """Tasks × indicators × environments × (1 + environments): roughly, how θ moves with all the
    priors together, and with each environment's f."""
    converged: bool


def leaf(parent: Floats, predictive: Floats, settings: Settings) -> Floats:
    """The best θ of a site with these predictive values."""
    linear = predictive + settings.smoothing + 2 * settings.coupling * parent
    theta: Floats = _minimise(np.array([[settings.coupling]]), linear[None], np.ones(1))[0][0]
    return theta


def shared_nodes(
    priors: Floats, typical: Floats, sites: Floats, corrections: Floats, settings: Settings
) -> SharedNodes:
    """The minimum if every site had its environment's typical f, but for a further pull.

    `priors` is for the root and each group. The next three are for each environment.
    With corrections measured at the result, the result is the minimum of the true objective.
    """
    top, count = len(priors), len(sites)
    environments, leaves = top + np.arange(count), top + count + np.arange(count)
    edges = np.zeros((top + 2 * count,) * 2)
    edges[0, 1:top] = 1
    edges[min(1, top - 1) : top, environments] = 1
    # One leaf stands for all of an environment's sites.
    edges[environments, leaves] = weights = sites.clip(1e-12)
    edges += edges.T
    quadratic = settings.coupling * (np.diag(edges.sum(axis=0)) - edges)
    quadratic[range(top), range(top)] += settings.prior_weight
    at_leaves = weights[:, None, None] * (typical + settings.smoothing)
    linear = np.concatenate([2 * settings.prior_weight * priors, corrections, at_leaves])
    theta, converged = _minimise(quadratic, linear, np.r_[np.zeros(top + count), weights])
    inverse = np.linalg.inv(2 * quadratic)
    free = np.c_[2 * settings.prior_weight * inverse[:, :top].sum(1), weights * inverse[:, leaves]]
    # By Woodbury's identity, with the diagonal of the leaves' curvature.
    shares = np.moveaxis(softmax(theta[leaves], axis=-1), 0, -1)
    stiffness = (weights * shares * (1 - shares))[..., None]
    held = np.linalg.solve(
        np.eye(count) + stiffness * inverse[np.ix_(leaves, leaves)], stiffness * free[leaves]
    )
    response = free[environments] - inverse[np.ix_(environments, leaves)] @ held
    return SharedNodes(theta[:top], theta[environments], response, converged)


def _minimise(quadratic: Floats, linear: Floats, weights: Floats) -> tuple[Floats, bool]:
    """θᵀ·quadratic·θ − linear·θ + Σ_nodes weights·log Σ exp θ, over nodes × tasks × indicators.

    Conjugate gradients find each Newton step, with the quadratic as preconditioner.
    """
    weights, inverse = weights[:, None, None], np.linalg.inv(2 * quadratic)

    def across_nodes(matrix: NDArray[Any], flat: NDArray[Any]) -> Floats:
        return np.ravel(matrix @ flat.reshape(len(matrix), -1))

    # Measured from the minimum under even shares, so that a large λ costs no digits.
    start = across_nodes(inverse, linear - weights / linear.shape[-1]).reshape(linear.shape)
    level = start - start.mean(axis=-1, keepdims=True)

    def expand(flat: Floats) -> Expansion:
        move, pull = flat.reshape(linear.shape), across_nodes(2 * quadratic, flat)
        shares = softmax(level + move, axis=-1)
        losses = logsumexp(level + move, axis=-1, keepdims=True) - move.mean(-1, keepdims=True)
        gradient = (weights * (1 / linear.shape[-1] - shares)).ravel() - pull
        return Expansion(-flat @ pull / 2 - (weights * losses).sum(), gradient, shares)

    def solve(shares: Floats, gradient: Floats) -> Floats:
        def curve(flat: NDArray[Any]) -> Floats:
            v = flat.reshape(linear.shape)
            spread = shares * (v - (shares * v).sum(axis=-1, keepdims=True))
            return across_nodes(2 * quadratic, flat) + np.ravel(weights * spread)

        hessian, guide = (
            LinearOperator((linear.size,) * 2, product, dtype=np.float64)
            for product in (curve, lambda flat: across_nodes(inverse, flat))
        )
        step: Floats = cg(hessian, gradient, rtol=1e-4, M=guide)[0]
        return step

    found = newton(
        expand,
        np.zeros(linear.size),
        what="The hierarchy",
        tolerance=TOLERANCE,
        solve=solve,
        max_steps=MAX_STEPS,
    )
    return start + found.point.reshape(linear.shape), found.converged
