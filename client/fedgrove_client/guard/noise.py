"""Where a site's noise comes from."""

from collections.abc import Callable
from time import perf_counter, sleep

import numpy as np

from fedgrove_shared.arrays import Ints

LEAST_SECONDS = 0.002
"""A large draw takes longer than a small one (Jin and others, 2022). Over few draws that would
show, so they take this long."""

Sampler = Callable[[float, int], Ints]
"""This draws so many independent integers of mean 0, with this standard deviation."""


def discrete_gaussian(deviation: float, count: int) -> Ints:
    """Draw with OpenDP's exact sampler (Canonne, Kamath and Steinke, 2020). It takes no seed."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    add_noise = measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), deviation)
    start = perf_counter()
    noise = np.array(add_noise([0] * count), np.int64)
    sleep(max(start + LEAST_SECONDS - perf_counter(), 0))
    return noise


def seeded(seed: int) -> Sampler:
    """Return a seeded sampler, which is for simulation alone."""
    random = np.random.default_rng(seed)
    return lambda deviation, count: np.rint(random.normal(0, deviation, count)).astype(np.int64)
