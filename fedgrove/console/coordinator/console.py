"""What the coordinator's pages share: its folder, its runs, and what needs attention."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from starlette.exceptions import HTTPException

from fedgrove.console.forms import Form
from fedgrove.console.pages import Alert, Console
from fedgrove.console.remembering import Remembered, stamp_of
from fedgrove.console.serving import serve_coordinator
from fedgrove_client.tables.findings import some
from fedgrove_server.service.overview import RunOverview
from fedgrove_server.service.preflight import certificate_findings
from fedgrove_server.service.spending import Spending
from fedgrove_server.service.status import Presence
from fedgrove_server.state.directory import Admission, CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.service.text import Line
from fedgrove_shared.synopsis.stored import Synopsis


class ShownDirectory(CoordinatorDirectory):
    """This is the coordinator's folder as its pages read it, which is each key and plan once."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._admissions = Remembered[list[Admission]]()
        self._runs = Remembered[StoredRun]()

    def admissions(self) -> list[Admission]:
        return self._admissions.under("all", self.admissions_stamp(), super().admissions)

    def runs(self) -> list[StoredRun]:
        """Give the runs, newest first. Each keeps its plan once it has read it."""
        runs = [
            self._runs.under(path, stamp_of(path), partial(StoredRun, self, path.parent.name))
            for path in self.folder.glob("runs/*/plan.json")
        ]
        return sorted(runs, key=lambda run: run.proposal.proposed, reverse=True)


@dataclass(frozen=True)
class Preview:
    """This is a plan that awaits the coordinator's yes, with what it would cost."""

    proposal: Proposal
    form: Form
    """These choices made it, and fill the form again if the coordinator goes back."""
    noise: list[Line]
    spending: dict[str, Spending]
    remarks: list[str]
    synopsis: Synopsis | None
    widenings: list[str]
    """These lines say how much the noise will widen each analysis's intervals."""
    token: str = field(default_factory=partial(secrets.token_hex, 8))


class CoordinatorConsole(Console):
    role = "coordinator"
    menu: ClassVar = {
        "/": "Runs",
        "/sites": "Sites",
        "/study": "Propose a study",
        "/connection": "Connection",
    }

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, serve_coordinator)
        self.preview: Preview | None = None

    def is_set_up(self) -> bool:
        return CoordinatorDirectory.is_at(self.folder)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def directory(self) -> CoordinatorDirectory:
        """Give the folder for an action, which reads each file afresh."""
        return CoordinatorDirectory(self.folder)

    @cached_property
    def shown(self) -> ShownDirectory:
        return ShownDirectory(self.folder)

    def presence(self) -> Presence:
        return Presence.last_written(self.shown) if self.serving.is_served else Presence()

    def overviews(self) -> dict[str, RunOverview]:
        presence = self.presence()
        return {run.name: RunOverview(run, presence) for run in self.shown.runs()}

    def overview(self, name: str) -> RunOverview:
        """Give a run for a page to show."""
        for run in self.shown.runs():
            if run.name == name:
                return RunOverview(run, self.presence())
        raise HTTPException(404)

    def run(self, name: str) -> StoredRun:
        """Give a run for an action to work on."""
        if name not in {run.name for run in self.shown.runs()}:
            raise UserError(f"There is no run {name!r}.")
        return StoredRun(self.directory, name)

    def alerts(self) -> Iterator[Alert]:
        if self.serving.problem:
            yield Alert("bad", "Sites cannot connect", self.serving.problem, "/connection")
        for finding in certificate_findings(self.shown):
            if finding.level != "ok":
                yield Alert("bad", "The certificate needs attention", finding.text, "/connection")
        if asking := [site.name for site in self.shown.applicants.waiting()]:
            yield Alert("caution", "Asking to be admitted", f"{some(asking, 5)}.", "/sites")
        for overview in self.overviews().values():
            yield from self._run_alerts(overview)

    def _run_alerts(self, overview: RunOverview) -> Iterator[Alert]:
        name = overview.run.name
        page = f"/runs/{name}"
        if overview.state == "paused":
            yield Alert("bad", f"{name} has paused", "It needs you to resume it.", page)
        elif overview.state == "running" and overview.progress.lost:
            sites = some(overview.progress.lost, 5)
            yield Alert("caution", f"{name} is held up", f"It waits for {sites}.", page)
        elif overview.state == "proposed" and overview.refusing:
            sites = some(overview.refusing, 5)
            yield Alert(
                "caution", f"{name} was declined", f"It lacks the approval of {sites}.", page
            )
        elif overview.state == "proposed" and not overview.yet_to_approve:
            yield Alert("caution", f"{name} can start", "Every site has approved it.", page)
