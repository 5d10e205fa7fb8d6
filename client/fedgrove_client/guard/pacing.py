"""Holding a reply back, so that the time it takes tells nothing of the rows.

Work on the real rows is given an allowance, which comes from timing the same work on made-up rows
at the site's public limit. The reply waits until the allowance is used up. If the work overruns, it
waits until the allowance has been doubled often enough, so that only the number of doublings shows.
This is the predictive mitigation of Askarov, Zhang and Myers (2010).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, sleep

from fedgrove_shared.privacy.secure_aggregation import derive_key

MARGIN = 2.0
"""The real rows are allowed this many times as long as the made-up rows took."""
LEAST_SECONDS = 0.02
"""No allowance is shorter, since the system's own pauses would often overrun it."""
LEAST_ROW_LIMIT = 1024


def row_limit_for(rows: int, secret: bytes) -> int:
    """Return the public limit that a site gets unless its operator names one: a power of two.

    The rows are first raised by a share of up to a quarter, which the site's secret fixes. So no
    one else knows the size at which one more person would double the limit.
    """
    share = int.from_bytes(derive_key(secret, b"row limit")[:4]) / 2**32 / 4
    return max(LEAST_ROW_LIMIT, 1 << math.floor(rows * (1 + share)).bit_length())


class Stopwatch:
    """It adds up the time spent in its `running` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds += perf_counter() - start


def release_time(worked: float, rehearsed: float) -> float:
    """With A the allowance, the least of A, 2A, 4A, … that is not below the time worked."""
    allowance = max(MARGIN * rehearsed, LEAST_SECONDS)
    doublings = math.ceil(math.log2(max(worked / allowance, 1)))
    return math.ldexp(allowance, doublings)


@contextmanager
def paced(rehearsed: float) -> Iterator[Stopwatch]:
    """Yield a stopwatch for the work on real rows, and then wait, even if that work has failed."""
    stopwatch = Stopwatch()
    try:
        yield stopwatch
    except Exception:
        _wait(stopwatch.seconds, rehearsed)
        raise
    _wait(stopwatch.seconds, rehearsed)


def _wait(worked: float, rehearsed: float) -> None:
    sleep(max(release_time(worked, rehearsed) - worked, 0))
