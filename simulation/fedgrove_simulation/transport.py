"""The simulation's transports: to sites in this process, or in a worker process for each core.

A site stays with its worker from the first round to its report, so only requests and replies
travel. It draws from its own seed, and totals are sums of integers, so the results are the same
however the sites are shared. A pool would not do: it cannot say which process takes a task.
"""

import gc
import multiprocessing
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NamedTuple, Self, TypeVar

import loky
import pyarrow
from threadpoolctl import threadpool_limits

from fedgrove_shared.allocator import reuse_freed_memory
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.transport import Answer
from fedgrove_simulation.sites import LastStep, SimulatedSites


class InProcessTransport:
    def __init__(self, respond: Callable[[str, bytes], Answer]) -> None:
        self._respond = respond

    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        return ((site, self._respond(site, request)) for site in sites)


FORKS = sys.platform == "linux"
"""A fork starts at once and shares the rows, but is safe only there. Elsewhere loky starts a fresh
Python, which unlike that of `multiprocessing` does not run the user's script again."""
SITE_AS_ROWS = 2000
"""What a site costs whatever its size is about what so many rows do."""
ROWS_FOR_A_WORKER = 10_000 if FORKS else 25_000
"""With less to do, it would not repay its start."""
MAX_COPIED_ROWS = 1_000_000
"""Without a fork, workers need a copy of the rows. Larger sites use the cores through threads."""

T = TypeVar("T")


def shares(sizes: Mapping[str, int]) -> list[list[str]]:
    """Return the sites of each worker. The largest goes first, to the least busy (Graham, 1969)."""
    costs = Counter({site: size + SITE_AS_ROWS for site, size in sizes.items()})
    # A worker of someone else's pool may have no children.
    barred = multiprocessing.current_process().daemon
    too_large = not FORKS and sum(sizes.values()) > MAX_COPIED_ROWS
    cores = 1 if barred or too_large else loky.cpu_count()
    count = max(min(cores, len(costs), costs.total() // ROWS_FOR_A_WORKER), 1)
    loads = [0] * count
    sites = [list[str]() for _ in range(count)]
    for site, cost in costs.most_common():
        least = loads.index(min(loads))
        loads[least] += cost
        sites[least].append(site)
    return sites


class _Job(NamedTuple):
    sites: SimulatedSites
    last_step: LastStep[Any]
    share: float
    """The worker has this share of the rows, and so may use this share of the threads."""


class Workers(Generic[T]):
    """They live as long as the `with` block."""

    def __init__(self, shared_out: Sequence[SimulatedSites], last_step: LastStep[T]) -> None:
        rows = max(sum(sites.row_count for sites in shared_out), 1)
        self._jobs = [_Job(sites, last_step, sites.row_count / rows) for sites in shared_out]
        self._pipes: dict[Any, SimulatedSites] = {}

    def __enter__(self) -> Self:
        context: Any = multiprocessing.get_context("fork" if FORKS else "loky")
        with ExitStack() as ending, _noticing_losses():
            for job in self._jobs:
                ours, theirs = context.Pipe()
                self._pipes[ending.enter_context(ours)] = job.sites
                arguments = theirs, ours, job if FORKS else None
                process = context.Process(target=_work, args=arguments, daemon=True)
                process.start()
                theirs.close()
                ending.callback(process.join)
                ending.callback(process.terminate)
            if not FORKS:  # only now, so that the workers load their libraries side by side
                for pipe, job in zip(self._pipes, self._jobs, strict=True):
                    pipe.send(job)
            self._ending = ending.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._ending.close()

    def exchange(self, request: bytes, sites: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        owed = Counter[Any]()
        with _noticing_losses():
            for pipe, held in self._pipes.items():
                asked = [site for site in sites if site in held]
                pipe.send((request, asked))
                owed[pipe] = len(asked)
        return _received(owed)

    def results(self) -> dict[str, T]:
        """Return the result of each site's last step, which its worker began on delivery."""
        with _noticing_losses():
            for pipe in self._pipes:
                pipe.send(None)
        each = _received(Counter(self._pipes.keys()))
        return {site: result for of_worker in each for site, result in of_worker.items()}


def _received(owed: Counter[Any]) -> Iterator[Any]:
    """Yield so many messages from each pipe, as they come."""
    while waiting := +owed:
        ready: list[Any] = wait(waiting)
        for pipe in ready:
            owed[pipe] -= 1
            with _noticing_losses():
                message = pipe.recv()
            if isinstance(message, Exception):
                raise message
            yield message


@contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise UserError("A worker process was killed, perhaps for lack of memory.") from None


def _work(pipe: Connection, parents_end: Connection, job: _Job | None) -> None:
    parents_end.close()  # or the pipe would stay open, and the worker alive, after a killed parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # whatever handler a fork inherited
    gc.freeze()  # a collection would copy every page that a fork shares
    reuse_freed_memory()
    with suppress(EOFError, ConnectionError):
        sites, last_step, share = job or pipe.recv()
        pyarrow.set_cpu_count(max(round(share * pyarrow.cpu_count()), 1))
        threadpool_limits(1, user_api="blas")
        while not sites.deliveries and (order := pipe.recv()):
            request, asked = order
            for site in asked:
                pipe.send((site, sites.respond(site, request)))
        try:
            pipe.send(sites.finish(last_step))
        except Exception as error:  # noqa: BLE001  (the parent raises it)
            error.add_note(traceback.format_exc())
            pipe.send(error)
        while True:  # an open pipe tells the parent that nothing went wrong
            pipe.recv()
