"""Taking one run from its checkpoints onwards, for `serve` or for `exchange`."""

import logging
import time
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from fedgrove_server.aggregation.federation import SecureFederation, SiteError
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import Progress, StoredRun
from fedgrove_server.study_run import run_study
from fedgrove_server.transport.files import FileTransport, RepliesAwaitedError
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.messages import Request

log = logging.getLogger("fedgrove.coordinator")


class Deadline:
    def __init__(self, run: StoredRun, seconds: float, *, serving: bool) -> None:
        """While `serve` was down no site could answer, so that time does not count."""
        self._run = run
        self._seconds = seconds
        self._since = time.time() if serving else 0.0
        self._round = 0
        self._unheard = set[str]()

    def begin(self, number: int) -> None:
        if number > self._round:
            self._round = number
            self._unheard = set(self._run.proposal.plan.sites)
            self._since = max(self._since, self._run.checkpoints.beginning(number).time)

    def enforce(self, silent: Collection[str]) -> None:
        self._unheard.intersection_update(silent)
        if not self._unheard or time.time() < self._since + self._seconds:
            return
        try:
            self._run.drop(self._unheard)
            names = ", ".join(sorted(self._unheard))
            log.warning(
                "%s: dropped %s, at round %d's deadline.", self._run.name, names, self._round
            )
            self._unheard = set()
        except UserError as error:
            # Or, as sites came back from a wide outage, the last few would be dropped at once.
            self._since = time.time()
            log.warning("%s: the deadline has passed. %s", self._run.name, error)

    def pause_after(self, refusing: Collection[str]) -> float:
        """A refusal is no answer. Return how long to wait before asking again."""
        self._unheard.update(refusing)
        return min(max((time.time() - self._since) / 2, 1), self._seconds / 10)


if TYPE_CHECKING:
    from fedgrove_server.transport.link import Link

log = logging.getLogger("fedgrove.coordinator")


class _CancelledError(Exception):
    pass


class Driver:
    def __init__(
        self, directory: CoordinatorDirectory, run: StoredRun, link: "Link | None" = None
    ) -> None:
        """Without a link, replies come only as files."""
        self._directory = directory
        self._run = run
        self._link = link
        self._progress = Progress()
        self._reported: Progress | None = None
        self._admissions = directory.admissions_stamp()
        self._over = False
        self.cancelled = False
        self._deadline: Deadline | None = None
        self._has_sums = True

    def drive(self) -> None:
        """Until the run finishes, pauses, is cancelled, or needs a file that has not come."""
        name = self._run.name
        try:
            if self._run.state != "finished":
                self._resume()
            log.info("%s: finished. The results are in %s", name, self._run.results)
        except RepliesAwaitedError:
            return
        except _CancelledError:
            log.info("%s: cancelled.", name)
            return
        except Exception as error:
            expected = isinstance(error, UserError | OSError)
            problem = str(error) if expected else f"{error!r}. coordinator.log has the detail."
            log.exception("%s: paused. %s", name, problem, exc_info=not expected)
            self._update(problem=problem)
        self._over = True

    def settle(self) -> None:
        """Write the progress if it changed, and take a run that is over out of the queue."""
        over = self._over
        progress = self._progress
        if progress != self._reported:
            self._run.report(progress)
            self._reported = progress
        if over:
            self._over = False
            self._run.dequeue()

    def _resume(self) -> None:
        run = self._run
        run.require_runnable()
        plan = run.proposal.plan
        done = len(run.checkpoints)
        connected = partial(self._link.transport, run.proposal.sites) if self._link else None
        transport = FileTransport(run.mailbox, self._on_wait, connected)
        if plan.deadline:
            self._deadline = Deadline(run, plan.deadline, serving=self._link is not None)
        log.info("%s: %s.", run.name, f"resuming after round {done}" if done else "starting")
        while True:
            federation = SecureFederation(
                transport, plan, run.name, self._on_round, run.checkpoints, run.attendance.dropped
            )
            try:
                return run_study(federation, run.results)
            except SiteError as error:
                if not (self._deadline and self._link):
                    raise
                self._wait_out(error, self._deadline.pause_after(error.refusals))

    def _wait_out(self, error: SiteError, seconds: float) -> None:
        """A run with a deadline needs no one to resume it, so it asks again by itself."""
        log.warning("%s: %s", self._run.name, error)
        self._update(declined=str(error))
        until = time.monotonic() + seconds
        while self._on_wait(list(error.refusals)) and time.monotonic() < until:
            time.sleep(0.1)

    def _on_round(self, number: int, request: Request) -> None:
        if number == 1:
            # As in simulation. By now the method has loaded its linear algebra libraries.
            threadpool_limits(1, user_api="blas")
        self._has_sums = bool(request.statistics(self._run.proposal.plan))
        if self._deadline:
            self._deadline.begin(number)
        self._update(round=number, waiting=(), lost=(), declined="")

    def _on_wait(self, silent: list[str]) -> list[str]:
        """A site that is left out of the result is no longer waited for, by any transport."""
        if self.cancelled:
            raise _CancelledError
        if (admissions := self._directory.admissions_stamp()) != self._admissions:
            self._admissions = admissions
            self._run.require_runnable()
        if self._deadline:
            self._deadline.enforce(silent)
        if dropped := set(silent).intersection(self._run.attendance.dropped()):
            # Without one of them no sum can be opened, so the others need not be heard out.
            silent = [] if self._has_sums else [site for site in silent if site not in dropped]
        connected = self._link.connected() if self._link else set()
        lost = tuple(site for site in silent if site not in connected)
        self._update(waiting=tuple(silent), lost=lost)
        return silent

    def _update(self, **changes: object) -> None:
        self._progress = self._progress.model_copy(update=changes)
