"""What a site's pages share: its folder, its plans, and what needs the operator's attention."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from starlette.exceptions import HTTPException

from fedgrove.console.pages import Alert, Console
from fedgrove.console.remembering import Remembered, stamp_of
from fedgrove.console.serving import serve_site
from fedgrove_client.guard.ledger import Ledger
from fedgrove_client.guard.sent_log import SENT_FILE, Sent
from fedgrove_client.service.approving import Choices, Review
from fedgrove_client.service.plans import PlanStatus, plan_statuses
from fedgrove_client.state import standing
from fedgrove_client.state.budget import CAPS_FILE, read_ledger
from fedgrove_client.state.contact import Contact
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.drafts import Draft, Drafts
from fedgrove_client.tables import spill
from fedgrove_client.tables.summary import VariableSummary
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.transport.fleet import Offers


class ShownDirectory(SiteDirectory):
    """This is a site's folder as its pages read it, which is each file once."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._offers = Remembered[Offers]()
        self._approvals = Remembered[Approval]()
        self._logs = Remembered[list[Sent]]()
        self._ledgers = Remembered[Ledger]()

    @property
    def offers(self) -> Offers:
        return self._offers.of_file(self.offers_file, lambda: SiteDirectory(self.folder).offers)

    def approval(self, run: str) -> Approval:
        return self._approvals.of_file(self.approval_file(run), partial(super().approval, run))

    def sent_in(self, run: str) -> list[Sent]:
        return self._logs.of_file(self.results(run) / SENT_FILE, partial(super().sent_in, run))

    def ledger(self) -> Ledger:
        """Give the ledger, read again whenever an approval, an account, a log or a cap changes."""
        accounts = [*self.ledger_folder.glob("*")]
        logs = (self.results(account.name) / SENT_FILE for account in accounts)
        sources = [self.folder / CAPS_FILE, *self.folder.glob("approved/*"), *accounts, *logs]
        stamp = [stamp_of(path) for path in sources]
        return self._ledgers.under("ledger", tuple(stamp), partial(read_ledger, self))


@dataclass
class Check:
    """This is what checking a table found. It holds the very rows that a yes would approve."""

    draft: Draft
    choices: Choices
    review: Review | None = None
    refusal: UserError | None = None
    variables: dict[str, VariableSummary] = field(default_factory=dict)
    attrition: list[tuple[str, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    token: str = field(default_factory=partial(secrets.token_hex, 8))
    """A form names the check that it showed, so that a stale tab approves nothing else."""


class SiteConsole(Console):
    role = "site"
    menu: ClassVar = {
        "/": "Plans",
        "/peers": "Other sites",
        "/budget": "Budget",
        "/sent": "What has left",
        "/tables": "Tables",
        "/connection": "Connection",
    }

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, serve_site)
        self.checks: dict[str, Check] = {}
        self.standing_drafts: dict[str, tuple[str, standing.Draft]] = {}
        """By run, each has its token, and the standing approval that awaits the operator's yes."""

    def is_set_up(self) -> bool:
        return SiteDirectory.is_at(self.folder)

    @property
    def name(self) -> str:
        return self.shown.secrets.name

    @property
    def directory(self) -> SiteDirectory:
        """Give the folder for an action, which reads each file afresh."""
        return SiteDirectory(self.folder)

    @cached_property
    def shown(self) -> ShownDirectory:
        return ShownDirectory(self.folder)

    @property
    def drafts(self) -> Drafts:
        return Drafts(self.shown)

    @contextmanager
    def running(self) -> Iterator[None]:
        # Jobs overlap, so the scratch folder is set for them all, and none restores the system's.
        with spill.inside(self.folder), super().running():
            yield

    def plans(self) -> dict[str, PlanStatus]:
        return plan_statuses(self.shown)

    def plan(self, run: str) -> PlanStatus:
        """Give a plan for a page to show."""
        if (status := self.plans().get(run)) is None:
            raise HTTPException(404)
        return status

    def proposal(self, run: str) -> Proposal:
        """Give a plan for an action to work on."""
        if (status := self.plans().get(run)) is None:
            raise UserError(f"The coordinator no longer offers {run}, so nothing was changed.")
        return status.proposal

    def contact(self) -> Contact:
        contact = Contact.last_written(self.shown)
        return contact if self.serving.is_served or contact.state == "revoked" else Contact()

    def alerts(self) -> Iterator[Alert]:
        if not self.settings.by_files:
            yield from self._connection_alerts()
        for run, status in self.plans().items():
            page = f"/runs/{run}"
            if status.stage == "waiting":
                yield Alert("caution", "A plan is waiting", f"{run} needs your decision.", page)
            elif status.stage == "refused":
                yield Alert("bad", "A run has stopped", f"This site could not answer {run}.", page)
            elif status.stage == "unwritten":
                yield Alert("bad", "Results are missing", f"Those of {run} were not written.", page)

    def _connection_alerts(self) -> Iterator[Alert]:
        contact = self.contact()
        if self.serving.problem:
            yield Alert("bad", "Not serving", self.serving.problem, "/connection")
        elif contact.state in ("lost", "revoked"):
            yield Alert("bad", "Not connected", contact.cause, "/connection")
