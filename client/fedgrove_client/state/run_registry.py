"""From a request to the site's part in that run, by way of the site's own approvals alone."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.pacing import paced
from fedgrove_client.guard.sent_log import SENT_FILE, Sent, SentLog
from fedgrove_client.responder import respond
from fedgrove_client.site_run import ClosedRun, Identity, SiteRun
from fedgrove_client.state.approvals import last_request, open_approvals
from fedgrove_client.state.budget import log_of, sound_account
from fedgrove_client.state.delivery import receive
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.snapshot import load_snapshot
from fedgrove_client.state.standing import clear_rows
from fedgrove_client.tables import spill
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.codes import Code, RefusalError
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.service.text import printable
from fedgrove_shared.stages.deliver.messages import Finish

log = logging.getLogger("fedgrove.site")

RUNS_IN_MEMORY = 4
"""With more under way at once, the one asked least lately is read from disk again."""

Stamp = tuple[int, ...]


class RunRegistry:
    def __init__(self, directory: SiteDirectory) -> None:
        self._directory = directory
        secrets = directory.secrets
        self._identity = Identity(secrets.name, secrets.masking_key, secrets.method_secret)
        self._loaded: dict[str, tuple[Stamp, SiteRun]] = {}
        self._finishing: set[str] = set()
        """These runs have been sent a last request, which may have been refused."""

    def prepare(self) -> None:
        """Load the open runs, and mend what a crash may have left."""
        with self._directory.lock, spill.inside(self._directory.folder):
            self._clear_snapshots()
            for approval in open_approvals(self._directory)[-RUNS_IN_MEMORY:]:
                try:
                    self._load(approval)
                except (RefusalError, UserError, OSError) as error:
                    log.warning("%s: %s", approval.proposal.run, error)

    def respond(self, request: bytes) -> Answer:
        with self._directory.lock, spill.inside(self._directory.folder):
            answer = respond(request, self.find_run, self.note_stray)
            with suppress(UserError, OSError):  # the next request tries again
                self._forget_if_finished()
                self._clear_snapshots()
        return answer

    def find_run(self, envelope: Envelope) -> ClosedRun:
        name = envelope.run
        directory = self._directory
        log.info("%s: round %d, %s.", name, envelope.round, printable(envelope.kind[:60]))
        approval = self._approval(name)
        if approval.proposal.plan.id != envelope.plan:
            detail = f"the coordinator's plan for {name} is not the one that you approved"
            raise RefusalError(Code.NOT_APPROVED, detail)
        # A finished run is never kept in memory.
        self._forget_if_finished()
        if name not in self._loaded and last_request(directory, name):
            return ClosedRun(self._identity.name, approval.proposal.plan, log_of(directory, name))
        if approval.model_only and envelope.kind != Finish.kind:
            raise RefusalError(Code.NOT_APPROVED, f"you approved only receiving {name}'s model")
        if envelope.kind == Finish.kind:
            self._finishing.add(name)
        return self._load(approval)

    def _forget_if_finished(self) -> None:
        """Wait until a run has finished, or a coordinator could have its rows loaded at will."""
        for name in sorted(self._finishing):
            if last_request(self._directory, name):
                self._loaded.pop(name, None)
            self._finishing.remove(name)

    def _load(self, approval: Approval) -> SiteRun:
        """Load a run, and read it from disk again if it was approved again."""
        name = approval.proposal.run
        directory = self._directory
        stamp = _stamp(directory.approval_file(name))
        earlier_stamp, run = self._loaded.pop(name, (None, None))
        if run is None or stamp != earlier_stamp:
            if approval.row_limit is None:
                run = self._from_disk(approval)
            else:
                with paced(0) as stopwatch, stopwatch.running():
                    run = self._from_disk(approval)
        self._loaded[name] = stamp, run
        if len(self._loaded) > RUNS_IN_MEMORY:
            del self._loaded[next(iter(self._loaded))]
        return run

    def _from_disk(self, approval: Approval) -> SiteRun:
        name = approval.proposal.run
        directory = self._directory
        account = self._account(approval)
        sent = log_of(directory, name)
        sent.catch_up(account.lines)
        try:
            rows = load_snapshot(directory.approved_rows_file(approval), approval.mapping)
        except UserError as error:
            raise RefusalError(Code.BAD_TABLE, str(error)) from None
        # As in simulation, so that exact sums come out the same.
        threadpool_limits(1, user_api="blas")
        return SiteRun(
            self._identity,
            approval.proposal.plan,
            name,
            rows,
            sent,
            account,
            partial(receive, directory, approval),
            row_limit=approval.row_limit,
        )

    def _account(self, approval: Approval) -> RunAccount:
        try:
            return sound_account(self._directory, approval.proposal.run)
        except UserError as error:
            if approval.model_only:
                return RunAccount(None)
            raise RefusalError(Code.DAMAGED_ACCOUNT, str(error)) from None

    def _clear_snapshots(self) -> None:
        """Delete the copies of the rows of the runs that are over."""
        directory = self._directory
        for path in directory.snapshot_file("any").parent.glob("*"):
            run = path.stem
            if run not in self._loaded and (
                not directory.approval_file(run).exists()
                or directory.approval(run).withdrawn
                or last_request(directory, run)
            ):
                storage.remove(path)
        with suppress(UserError):  # `site standing show` names a damaged record
            clear_rows(directory)

    def note_stray(self, line: Sent, run: str | None) -> None:
        """Log a refusal under its run if that was ever approved, and else in the site's list."""
        directory = self._directory
        folder = (
            directory.results(run)
            if run and directory.approval_file(run).exists()
            else directory.folder
        )
        SentLog(folder / SENT_FILE, durable=True).append(line)

    def _approval(self, run: str) -> Approval:
        if not self._directory.approval_file(run).exists():
            detail = f"you have not approved a run named {run}. See `fedgrove site approve`"
            raise RefusalError(Code.NOT_APPROVED, detail)
        approval = self._directory.approval(run)
        # Where file names ignore case, another spelling must not become a second run.
        if approval.withdrawn or approval.proposal.run != run:
            raise RefusalError(Code.NOT_APPROVED, f"{run} no longer has your approval")
        if approval.is_outdated:
            detail = f"{run} was approved under fedgrove {approval.release}. Have it proposed again"
            raise RefusalError(Code.NOT_APPROVED, detail)
        return approval


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
