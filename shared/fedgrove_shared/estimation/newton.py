"""The one Newton solver (Nocedal and Wright, 2006, chapter 3).

It maximises concave functions, many at once: every array's leading axes are separate problems. A
step that lowers a function is halved. It stops when every Newton decrement, the squared length of
a step in standard errors, is below the tolerance. If it runs out of steps, it says so.
"""

import logging
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from fedgrove_shared.arrays import Floats
from fedgrove_shared.dialogue import conducted

log = logging.getLogger("fedgrove")

ROUNDING = 1e-9
"""A value may seem to fall by this share of itself, and the step still stand."""
FORCING = 0.1
"""A step by conjugate gradients may leave this part of the gradient for the next step."""


class Expansion(NamedTuple):
    """This is a function's value at a point, with its first two derivatives there."""

    value: Floats
    gradient: Floats
    """This is … × parameters."""
    curvature: Floats
    """This is minus the Hessian, or any positive-definite guess at it, as … × parameters ×
    parameters. If the caller gives a `solve`, it is whatever that needs."""


class Solution(NamedTuple):
    """This is where `newton` stopped, and how it came there."""

    point: Floats
    """This is one step beyond `at` if the solver converged, and otherwise `at` itself."""
    at: Floats
    expansion: Expansion
    """This is the expansion at `at`, the last point that was accepted."""
    converged: bool
    decrements: tuple[float, ...]
    """These hold the largest of the problems' decrements after each expansion."""


def newton(
    expand: Callable[[Floats], Expansion],
    start: Floats,
    *,
    what: str,
    tolerance: float,
    max_steps: int = 100,
    solve: Callable[[Floats, Floats], Floats] | None = None,
) -> Solution:
    """Return the maximum of the functions that `expand` describes, searching from `start`.

    `what` names the problem in the warning that is logged if the steps run out. `solve` finds a
    step from a curvature and a gradient, where a dense solve will not do.
    """
    steps = newton_steps(start, what=what, tolerance=tolerance, max_steps=max_steps, solve=solve)
    return conducted(steps, expand)


def newton_steps(
    start: Floats,
    *,
    what: str,
    tolerance: float,
    max_steps: int,
    solve: Callable[[Floats, Floats], Floats] | None,
) -> Generator[Floats, Expansion, Solution]:
    """Do as `newton` does, but yield each point and wait to be sent its expansion."""
    at = start
    here = yield start
    decrements = []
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
        there = yield trial
        better = there.value >= here.value - ROUNDING * np.abs(here.value)
        at = _where(better, trial, at)
        length = np.where(better, 1.0, length / 2)
        here = Expansion(*(_where(better, *pair) for pair in zip(there, here, strict=True)))


def conjugate_gradients(
    times: Callable[[Floats], Floats], gradient: Floats, diagonal: Floats
) -> Floats:
    """Return a Newton step from products with the curvature, preconditioned by its `diagonal`.

    This is Nocedal and Wright's algorithm 5.3, cut short as in their section 7.1.
    """

    def dot(first: Floats, second: Floats) -> Floats:
        return np.asarray(np.vecdot(first, second))[..., None]

    step = np.zeros(gradient.shape)
    residual = gradient
    direction = gradient / diagonal
    size = dot(residual, direction)
    enough = FORCING**2 * size.max(initial=0)
    for _ in range(gradient.shape[-1]):
        if size.max(initial=0) <= enough:
            break
        moved = times(direction)
        length = size / (dot(direction, moved) + 1e-300)
        step = step + length * direction
        residual = residual - length * moved
        scaled = residual / diagonal
        earlier = size
        size = dot(residual, scaled)
        direction = scaled + size / (earlier + 1e-300) * direction
    return step


def _dense(curvature: Floats, gradient: Floats) -> Floats:
    return np.linalg.solve(curvature, gradient[..., None])[..., 0].astype(np.float64, copy=False)


def _where(chosen: np.ndarray, new: Floats, old: Floats) -> Floats:
    if np.all(chosen):
        return new
    return np.where(np.reshape(chosen, chosen.shape + (1,) * (new.ndim - chosen.ndim)), new, old)
