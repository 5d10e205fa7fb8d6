"""The coordinator's runs, as files.

Commands reach `serve` only through these files, so control of a run is never on the network.
A run is active while `queue/` holds its name, and finished once its summary exists.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fedgrove_server.aggregation.checkpoints import Checkpoints
from fedgrove_server.state.attendance import Attendance
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.mailbox import Mailbox, Pending
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import VERSION, Proposal
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.protocol.plan import MIN_SITES_IN_SUM, ValidationTarget, WorkflowName
from fedgrove_shared.schema import Schema
from fedgrove_shared.stages.deliver.messages import Finish
from fedgrove_shared.study.definition import Study
from fedgrove_shared.transport.fleet import Decision

if TYPE_CHECKING:
    from fedgrove_shared.synopsis.stored import Synopsis

State = Literal["proposed", "running", "paused", "cancelled", "finished"]

_DECISIONS_FILE = "decisions.json"


class Progress(Schema):
    round: int = 0
    waiting: tuple[str, ...] = ()
    """These are the sites that have not answered this round."""
    lost: tuple[str, ...] = ()
    """These are the waiting sites that are not connected."""
    declined: str = ""
    """These are the refusals, while a run with a deadline keeps asking."""
    problem: str = ""
    """This says why the run paused."""


class _Decided(Schema):
    by_site: dict[str, Decision]


class StoredRun:
    def __init__(self, directory: CoordinatorDirectory, name: str) -> None:
        self.name = name
        self._directory = directory
        self.folder = directory.folder / "runs" / name
        self.results = self.folder / "coordinator"
        self.checkpoints = Checkpoints(self.folder / "checkpoints")
        self.mailbox = Mailbox(self.folder / "mailbox")
        self.attendance = Attendance(self.folder)
        self.plan_file = self.folder / "plan.json"
        self._ticket = queue_of(directory) / name
        self._cancelled = self.folder / "cancelled"

    @cached_property
    def proposal(self) -> Proposal:
        return storage.load(self.plan_file, Proposal)

    @property
    def state(self) -> State:
        # The ticket goes last when a run ends, so it is read first.
        queued = self._ticket.exists()
        if (self.results / "run.json").exists():
            return "finished"
        if queued:
            return "running"
        if self._cancelled.exists():
            return "cancelled"
        return "paused" if self.progress.problem else "proposed"

    @property
    def progress(self) -> Progress:
        path = self.folder / "progress.json"
        return storage.load(path, Progress) if path.exists() else Progress()

    def report(self, progress: Progress) -> None:
        storage.save(self.folder / "progress.json", progress)

    def decisions(self) -> dict[str, Decision]:
        """Return what each site has said of the plan. One that exchanges files says nothing."""
        try:
            return storage.load(self.folder / _DECISIONS_FILE, _Decided).by_site
        except UserError:  # only a copy, which each site's next connection restores
            return {}

    def note_decision(self, site: str, decision: Decision) -> None:
        earlier = self.decisions()
        if earlier.get(site) != decision:
            decided = _Decided(by_site=earlier | {site: decision})
            storage.save(self.folder / _DECISIONS_FILE, decided)

    def require_runnable(self) -> None:
        require_deployable(self.proposal)
        admitted = self._directory.sites()
        gone = {site.name for site in self.proposal.sites if admitted.get(site.name) != site}
        if gone := gone.difference(self.attendance.dropped()):
            raise UserError(
                f"The key of {', '.join(sorted(gone))} was revoked. Go on without it with "
                "`fedgrove coordinator drop`, or propose a new run."
            )

    def drop(self, sites: Collection[str]) -> None:
        plan = self.proposal.plan
        if unknown := sorted(set(sites) - set(plan.sites)):
            raise UserError(
                f"{self.name} has no site {unknown[0]!r}. It has {', '.join(plan.sites)}."
            )
        if self.state == "finished":
            raise UserError(f"Run {self.name} has already finished.")
        self.attendance.drop(sites, plan, delivering=self._delivery() is not None)

    def owed(self) -> list[str]:
        """Return the sites that the finished model has yet to reach."""
        return self.attendance.owed() if self.state == "finished" else []

    def delivery(self) -> Pending:
        if (pending := self._delivery()) is None or self.state != "finished":
            raise UserError(
                f"{self.name} has no model to deliver: it is unfinished, or was not run by this "
                "version's `serve` or `exchange`. A site can fit any coordinator's model with "
                "`fedgrove adapt`."
            )
        return pending

    def _delivery(self) -> Pending | None:
        pending = self.mailbox.pending()
        is_last = pending and Envelope.from_bytes(pending.request).kind == Finish.kind
        return pending if is_last else None

    def enqueue(self) -> None:
        self.require_runnable()
        storage.remove(self._cancelled)
        storage.write_atomically(self._ticket, "", durable=True)

    def dequeue(self) -> None:
        storage.remove(self._ticket)

    def cancel(self) -> None:
        if self.state == "finished":
            raise UserError(f"Run {self.name} has already finished.")
        storage.write_atomically(self._cancelled, "", durable=True)
        self.dequeue()


def queue_of(directory: CoordinatorDirectory) -> Path:
    return directory.folder / "queue"


def all_runs(directory: CoordinatorDirectory) -> list[StoredRun]:
    runs = [
        StoredRun(directory, path.parent.name) for path in directory.folder.glob("runs/*/plan.json")
    ]
    return sorted(runs, key=lambda run: run.proposal.proposed)


def find_run(directory: CoordinatorDirectory, plan: str | Path) -> StoredRun:
    """Find a run by its plan file, or by its name."""
    runs = {run.name: run for run in all_runs(directory)}
    if not Path(plan).is_file():
        if str(plan) not in runs:
            raise UserError(f"{plan} is neither a plan file nor the name of a run.")
        return runs[str(plan)]
    proposal = storage.load_received(Path(plan), Proposal)
    if proposal.run not in runs or runs[proposal.run].proposal.digest() != proposal.digest():
        raise UserError(
            f"{plan} was not proposed from {directory.folder}, or has been edited since."
        )
    return runs[proposal.run]


def synopsis_of(directory: CoordinatorDirectory, run: str) -> "Synopsis":
    """Return the synopsis that a finished run released, given the run's name or its folder."""
    from fedgrove_shared.synopsis.stored import load_synopsis

    return load_synopsis(Path(run) if Path(run).is_dir() else find_run(directory, run).results)


def draft(
    directory: CoordinatorDirectory,
    study: Study,
    names: Sequence[str] = (),
    *,
    quorum: int | None = None,
    deadline: float | None = None,
    workflow: WorkflowName = "train",
    frozen: ValidationTarget | None = None,
    synopsis: "Synopsis | None" = None,
) -> Proposal:
    """Make the plan of a new run with these sites, or with all. Nothing is stored."""
    # Imported here, since the methods take longer to load than most commands take to run.
    from fedgrove_server.aggregation.forecast import require_finishable

    admitted = directory.sites()
    if unknown := sorted(set(names) - set(admitted)):
        raise UserError(f"Not admitted: {', '.join(unknown)}.")
    sites = tuple(admitted[name] for name in sorted(set(names or admitted)))
    if len(sites) < MIN_SITES_IN_SUM:
        raise UserError(
            f"A study needs at least two sites, and this plan would have {len(sites)}. "
            "Admit them with `fedgrove coordinator admit`."
        )
    if quorum is not None and not MIN_SITES_IN_SUM <= quorum <= len(sites):
        raise UserError(
            f"The quorum must be from {MIN_SITES_IN_SUM} to the plan's {len(sites)} sites."
        )
    if synopsis:
        from fedgrove_shared.analysis.reuse import study_on

        study = study_on(synopsis, study, [site.name for site in sites])
    letters = unicodedata.normalize("NFKD", study.name.casefold())
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    stem = re.sub("[^a-z0-9]+", "-", unaccented)[:40].strip("-") or "study"
    numbered = (StoredRun(directory, f"{stem}-{number}") for number in count(1))
    run = next(run for run in numbered if not run.folder.exists())
    proposal = Proposal(
        run=run.name,
        version=VERSION,
        proposed=datetime.now(UTC),
        sites=sites,
        study=study,
        quorum=quorum,
        deadline=deadline,
        workflow=workflow,
        frozen=frozen,
        synopsis=synopsis.digest() if synopsis else None,
    )
    if len(proposal.to_bytes()) > storage.MAX_DOCUMENT_BYTES / 2:
        raise UserError("The study, with any model, is too large for the sites to fetch.")
    require_deployable(proposal)
    require_finishable(proposal.plan)
    return proposal


def submit(
    directory: CoordinatorDirectory, proposal: Proposal, synopsis: "Synopsis | None" = None
) -> StoredRun:
    """Offer a drafted plan to its sites. The same proposal, if still open, is not doubled."""
    for earlier in all_runs(directory):
        same = (earlier.proposal.plan.id, earlier.proposal.version) == (proposal.plan.id, VERSION)
        if same and earlier.state not in ("finished", "cancelled"):
            return earlier
    run = StoredRun(directory, proposal.run)
    if run.folder.exists():
        raise UserError(f"Another run has just taken the name {run.name}. Propose this one again.")
    if synopsis:
        synopsis.save(run.folder / "synopsis")
    storage.save(run.plan_file, proposal, durable=True)
    return run
