"""Working through the parts of a large table on every core. NumPy and Arrow release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa
from threadpoolctl import threadpool_limits

from fedgrove_client.tables import spill

MAX_THREADS = 8

Part = TypeVar("Part")
T = TypeVar("T")


def most_threads() -> int:
    return int(min(pa.cpu_count(), MAX_THREADS))


def in_order(
    work: Callable[[Part], T], parts: Sequence[Part], most: int = MAX_THREADS
) -> Iterator[T]:
    """Map `work` over the parts on at most so many threads, and release each part's pages."""

    def released(part: Part) -> T:
        result = work(part)
        spill.release()
        return result

    if (threads := min(most_threads(), len(parts), most)) < 2:
        yield from map(released, parts)
        return
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(1, user_api="blas"):
        begun = deque[Future[T]]()
        for part in parts:
            begun.append(pool.submit(released, part))
            if len(begun) > threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
