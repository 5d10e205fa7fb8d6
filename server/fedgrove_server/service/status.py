"""How the coordinator's sites and runs stand, read from the files that `serve` keeps."""

from collections.abc import Iterator
from typing import Self, get_args

from pydantic import Field

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import Progress, StoredRun, all_runs
from fedgrove_shared.files import storage
from fedgrove_shared.schema import Schema
from fedgrove_shared.service.process import is_served
from fedgrove_shared.transport.fleet import Decision

_PRESENCE_FILE = "presence.json"


class Presence(Schema):
    connected: tuple[str, ...] = ()
    problems: dict[str, str] = Field(default_factory=dict)
    """This says why an admitted site was turned away."""

    @classmethod
    def load(cls, directory: CoordinatorDirectory) -> Self:
        return cls.last_written(directory) if is_served(directory.folder) else cls()

    @classmethod
    def last_written(cls, directory: CoordinatorDirectory) -> Self:
        """Return what `serve` last wrote, which is true only while it runs."""
        path = directory.folder / _PRESENCE_FILE
        return storage.load(path, cls) if path.exists() else cls()

    def save(self, directory: CoordinatorDirectory) -> None:
        storage.save(directory.folder / _PRESENCE_FILE, self)


def site_lines(directory: CoordinatorDirectory) -> Iterator[str]:
    presence = Presence.load(directory)
    admissions = directory.admissions()
    applicants = directory.applicants.waiting()
    everyone = [*(entry.site for entry in admissions), *applicants]
    width = max((len(site.name) for site in everyone), default=0)
    for entry in admissions:
        name = entry.site.name
        state = "connected" if name in presence.connected else "not connected"
        state = presence.problems.get(name, state)
        if entry.revoked:
            state = f"revoked on {entry.revoked:%Y-%m-%d}"
        yield f"{name:<{width}}  {entry.site.fingerprint}  {state}"
    for site in applicants:
        yield f"{site.name:<{width}}  {site.fingerprint}  asks to be admitted"


def status_lines(directory: CoordinatorDirectory) -> Iterator[str]:
    served = is_served(directory.folder)
    sites = directory.sites()
    if served:
        absent = sorted(set(sites) - set(Presence.load(directory).connected))
        count = f"{len(sites) - len(absent)} of {len(sites)} sites connected"
        missing = f" Not connected: {', '.join(absent)}." if absent else ""
        yield f"Serving {directory.invite.address}: {count}.{missing}"
    else:
        yield "Not serving. Start `fedgrove coordinator serve`."
    if asking := [site.name for site in directory.applicants.waiting()]:
        yield f"Asking to be admitted: {', '.join(asking)}. See `fedgrove coordinator admit`."
    for run in all_runs(directory):
        yield f"{run.name}: {describe(run, served)}"
        if run.state in ("proposed", "paused"):
            yield from _decision_lines(run)
        if dropped := run.attendance.dropped():
            yield f"  Dropped: {', '.join(dropped)}."
        if owed := run.owed():
            yield f"  The model has yet to reach: {', '.join(owed)}."


def _decision_lines(run: StoredRun) -> Iterator[str]:
    decisions = run.decisions()
    for decision in get_args(Decision):
        if sites := sorted(site for site, said in decisions.items() if said == decision):
            yield f"  {decision.capitalize()} by: {', '.join(sites)}."


def describe(run: StoredRun, served: bool) -> str:
    match run.state:
        case "proposed":
            return f"proposed to {len(run.proposal.sites)} sites, and not started."
        case "finished":
            return f"finished. The results are in {run.results}"
        case "cancelled":
            return f"cancelled after {len(run.checkpoints)} rounds."
        case "paused":
            return f"paused after {len(run.checkpoints)} rounds. {run.progress.problem}"
        case "running" if not served:
            commands = "`fedgrove coordinator serve` or `exchange`"
            return f"waiting for {commands}, after {len(run.checkpoints)} rounds."
        case "running":
            return describe_round(run.progress)


def describe_round(progress: Progress) -> str:
    if not progress.round or progress.problem:
        return "starting."
    if not progress.waiting:
        return f"round {progress.round}, computing."
    sites = (
        f"{site} (not connected)" if site in progress.lost else site for site in progress.waiting
    )
    return f"round {progress.round}, waiting for {', '.join(sites)}. {progress.declined}".strip()
