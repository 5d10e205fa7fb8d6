"""Every plan that a site knows of, and how each stands."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedgrove_client.guard.sent_log import Sent, finishing_request
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import Proposal

Stage = Literal[
    "waiting",
    "declined",
    "approved",
    "running",
    "refused",
    "finished",
    "unwritten",
    "withdrawn",
    "outdated",
]

_RECEIVED_FOLDER = "received"


@dataclass(frozen=True)
class PlanStatus:
    proposal: Proposal
    stage: Stage
    approval: Approval | None = None
    last_sent: Sent | None = None
    is_offered: bool = True
    """The coordinator stops offering a run once it has finished or is cancelled."""

    @property
    def is_open(self) -> bool:
        """Tell whether the site still answers for this run."""
        return self.stage in ("approved", "running", "refused")

    @property
    def can_be_approved(self) -> bool:
        return self.stage not in ("finished", "unwritten", "outdated")


def plan_statuses(directory: SiteDirectory) -> dict[str, PlanStatus]:
    """Give the plans by their runs' names, newest first."""
    offered = _received(directory) | {plan.run: plan for plan in directory.offers.plans}
    statuses = {
        run: PlanStatus(proposal, "declined" if directory.is_declined(run) else "waiting")
        for run, proposal in offered.items()
    }
    for run, approval in directory.approvals().items():
        sent = directory.sent_in(run)
        stage = _stage(directory, approval, sent)
        last_sent = sent[-1] if sent else None
        statuses[run] = PlanStatus(approval.proposal, stage, approval, last_sent, run in offered)
    return dict(sorted(statuses.items(), key=lambda item: -item[1].proposal.proposed.timestamp()))


def receive_plan(directory: SiteDirectory, file: Path) -> Proposal:
    """Keep a plan that came as a file, so that it waits like one that was fetched."""
    proposal = storage.load_received(file, Proposal)
    require_deployable(proposal)
    known = plan_statuses(directory).get(proposal.run)
    if known and known.proposal.digest() != proposal.digest():
        raise UserError(f"Another plan has the name {proposal.run}. Ask for a new proposal.")
    storage.save(directory.folder / _RECEIVED_FOLDER / f"{proposal.run}.json", proposal)
    return proposal


def _received(directory: SiteDirectory) -> dict[str, Proposal]:
    plans = {}
    for path in directory.folder.glob(f"{_RECEIVED_FOLDER}/*.json"):
        if not directory.approval_file(path.stem).exists():
            with suppress(UserError):  # only a copy, so its file can be given again
                plans[path.stem] = storage.load(path, Proposal)
    return plans


def _stage(directory: SiteDirectory, approval: Approval, sent: list[Sent]) -> Stage:
    if finishing_request(sent):
        return "unwritten" if directory.unwritten(approval.proposal.run) else "finished"
    if approval.withdrawn:
        return "withdrawn"
    if approval.is_outdated:
        return "outdated"
    # A refusal from before the approval is what that approval has mended.
    if sent and sent[-1].refusal and sent[-1].time > approval.approved:
        return "refused"
    return "running" if any(not line.refusal for line in sent) else "approved"
