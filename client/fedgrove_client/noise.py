"""A site's share of the noise in a sum.

Lasting noise depends only on the site's secret, its rows, the study and who else is in it, so no
number of rounds or identical runs averages it away. Fresh noise also depends on the request.
"""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedgrove_shared.messages import Release, Request
from fedgrove_shared.plan import Plan
from fedgrove_shared.records import Floats, Ints, Words
from fedgrove_shared.secure_sum import derive_key


def noise_identity(plan: Plan, fingerprints: Words) -> str:
    """Runs with the same identity draw the same lasting noise."""
    definition = plan.study.model_dump(include={"features", "population", "outcomes"})
    for variable in (*definition["features"].values(), *definition["outcomes"].values()):
        del variable["label"], variable["missing"]
    facts = json.dumps([definition, plan.sites, plan.environments], sort_keys=True)
    return hashlib.sha256(facts.encode() + np.sort(fingerprints).tobytes()).hexdigest()


class Noise:
    def __init__(self, secret: bytes, identity: str, environment: int | None) -> None:
        self._key = derive_key(secret, b"noise " + identity.encode())
        self._environment = environment

    def total(
        self,
        request: Request[Any],
        request_digest: str,
        field: str,
        release: Release,
        shape: tuple[int, ...],
    ) -> Floats:
        """Noise of the size that `release` asks of the whole sum. A site adds a part of it."""
        noise = release.fresh * self._generator("fresh", request_digest, field).normal(size=shape)
        for position, draw in enumerate(release.lasting):
            shared = {axis % len(shape) for axis in draw.shared_axes}
            own = [1 if axis in shared else length for axis, length in enumerate(shape)]
            # Last axis slowest, so that columns added in a later round leave earlier draws alone.
            generator = self._generator("lasting", request.kind, field, position)
            noise += draw.size * generator.normal(size=own[::-1]).T
        if release.curvature and noise.size:
            point = np.broadcast_to(request.point(field, self._environment), shape)
            noise += release.curvature * self._times_random_matrix(request.kind, field, point)
        return noise * release.one_record

    def _times_random_matrix(self, kind: str, field: str, point: Floats) -> Floats:
        """The Hessian's noise: one matrix for every task, fold and node, and one for each.

        Drawing each its own would cost more than the answer, so each takes the common matrix with
        rows and columns turned by secret amounts.
        """
        width, generator = point.shape[-1], self._generator("curvature", kind, field)
        matrix, points = generator.standard_normal((width, width)), point.reshape(-1, width)
        inward, outward = generator.integers(min(1, width - 1), width, size=(2, len(points)))
        own = _turned(_turned(points, inward) @ matrix, outward)
        noise: Floats = (points @ matrix + own).reshape(point.shape)
        return noise

    def _generator(self, *purpose: str | int) -> np.random.Generator:
        seed = hashlib.blake2b(json.dumps(purpose).encode(), key=self._key, digest_size=32)
        return np.random.default_rng(int.from_bytes(seed.digest()))


def _turned(rows: Floats, amounts: Ints) -> Floats:
    windows = sliding_window_view(np.hstack([rows, rows]), rows.shape[1], axis=1)
    turned: Floats = windows[np.arange(len(rows)), amounts]
    return turned
