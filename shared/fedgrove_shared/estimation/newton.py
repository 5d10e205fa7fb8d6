"""The one Newton solver (Nocedal and Wright, 2006, chapter 3).

It maximises concave functions, many at once: every array's leading axes are separate problems. A
step that lowers a function is halved. It stops when every Newton decrement, the squared length of
a step in standard errors, is below the tolerance. If it runs out of steps, it says so.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats

log = logging.getLogger("fedgrove")

ROUNDING = 1e-9
"""A value may seem to fall by this share of itself, and the step still stand."""
FORCING = 0.1
"""Of the gradient: what a step by conjugate gradients may leave for the next."""


class Expansion(NamedTuple):
    value: Floats
    gradient: Floats
    """… × parameters."""
    curvature: Floats
    """… × parameters × parameters: minus the Hessian, or any positive-definite guess at it. With
    a `solve` of one's own, whatever that needs."""


class Solution(NamedTuple):
    point: Floats
    """One step beyond `at`."""
    at: Floats
    expansion: Expansion
    """The last one taken, at `at`."""
    converged: bool
    decrements: tuple[float, ...]
    """The largest, after each expansion."""


def newton(
    expand: Callable[[Floats], Expansion],
    start: Floats,
    *,
    what: str,
    tolerance: float,
    max_steps: int = 100,
    solve: Callable[[Floats, Floats], Floats] | None = None,
) -> Solution:
    """`solve` finds a step from a curvature and a gradient, where a dense solve will not do."""
    at, here, decrements = start, expand(start), []
    length = np.ones(np.shape(here.value))
    while True:
        step = (solve or _dense)(here.curvature, here.gradient)
        decrements.append(float((step * here.gradient).sum(axis=-1).max(initial=0)))
        if decrements[-1] < tolerance:
            return Solution(at + step, at, here, True, tuple(decrements))
        if len(decrements) == max_steps:
            log.warning("%s did not converge in %d Newton steps.", what, max_steps)
            return Solution(at, at, here, False, tuple(decrements))
        trial = at + length[..., None] * step
        there = expand(trial)
        better = there.value >= here.value - ROUNDING * np.abs(here.value)
        at, length = _where(better, trial, at), np.where(better, 1.0, length / 2)
        here = Expansion(*(_where(better, *pair) for pair in zip(there, here, strict=True)))


def conjugate_gradients(
    times: Callable[[Floats], Floats], gradient: Floats, diagonal: Floats
) -> Floats:
    """A Newton step from products with the curvature, preconditioned by its diagonal.

    This is Nocedal and Wright's algorithm 5.3, cut short as in their section 7.1.
    """

    def dot(first: Floats, second: Floats) -> Floats:
        return np.asarray(np.vecdot(first, second))[..., None]

    step, residual, direction = np.zeros(gradient.shape), gradient, gradient / diagonal
    size = dot(residual, direction)
    enough = FORCING**2 * size.max(initial=0)
    for _ in range(gradient.shape[-1]):
        if size.max(initial=0) <= enough:
            break
        moved = times(direction)
        length = size / (dot(direction, moved) + 1e-300)
        step, residual = step + length * direction, residual - length * moved
        scaled, earlier = residual / diagonal, size
        size = dot(residual, scaled)
        direction = scaled + size / (earlier + 1e-300) * direction
    return step


def _dense(curvature: Floats, gradient: Floats) -> Floats:
    return np.linalg.solve(curvature, gradient[..., None])[..., 0].astype(np.float64, copy=False)


def _where(chosen: np.ndarray, new: Floats, old: Floats) -> Floats:
    if np.all(chosen):
        return new
    return np.where(np.reshape(chosen, chosen.shape + (1,) * (new.ndim - chosen.ndim)), new, old)
