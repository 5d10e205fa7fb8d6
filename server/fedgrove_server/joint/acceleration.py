"""Anderson acceleration: the blend of recent rounds from which the next step is shortest.

The loss is quadratic, so a blend of points has the same blend of their gradients. That recovers
what the rough Hessian misses without another round.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgrove_server.joint.state import Blocks
from fedgrove_server.joint.surrogate import Surrogate
from fedgrove_shared.records import Floats

DAMPING = 1e-3


class Visit(NamedTuple):
    at: Blocks
    gradient: Blocks


def blend(visits: Sequence[Visit], surrogate: Surrogate) -> Visit:
    """Each model gets its own blend."""
    if len(visits) == 1:
        return visits[0]
    steps = [surrogate.length(surrogate.solve(*visit).weights.minus(visit.at)) for visit in visits]
    lengths = np.stack(steps, axis=1)
    inner = lengths @ lengths.mT
    inner += (DAMPING * inner + 1e-30) * np.eye(len(visits))
    weights = np.linalg.solve(inner, np.ones(len(visits)))
    weights /= weights.sum(axis=1, keepdims=True)
    return Visit(*(_combine(weights, blocks) for blocks in zip(*visits, strict=True)))


def _combine(weights: Floats, blocks: Sequence[Blocks]) -> Blocks:
    parts = zip(*blocks, strict=True)
    return Blocks(*(np.einsum("mk,km...->m...", weights, np.array(part)) for part in parts))
