"""What the operator's own commands ask of the coordinator: to be admitted, and for its plans."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fedgrove_client.state.decisions import decisions
from fedgrove_client.state.directory import REQUEST_FILE, SiteDirectory
from fedgrove_client.state.peers import tidied_fingerprint
from fedgrove_client.transport.connection import FAILURES, Connection
from fedgrove_client.transport.diagnosis import diagnose, is_outage
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.protocol.enrolment import Invite, Proposal


def apply(directory: SiteDirectory) -> str:
    """Ask to be admitted, and say how that stands. A coordinator who is away is no error."""
    name = directory.secrets.name
    with closing(Connection(directory)) as connection:
        try:
            return f"{name} {'is' if connection.apply() else 'has asked to be'} admitted."
        except FAILURES as error:
            cause = diagnose(error, connection.invite)
            if not is_outage(error):
                raise UserError(f"{directory.folder} is made, but asking failed. {cause}") from None
    return (
        f"The coordinator has not had the request yet. {cause}\n`fedgrove site serve` asks again. "
        f"With no network, send {directory.folder / REQUEST_FILE} instead."
    )


def renew(directory: SiteDirectory, invite: Invite, fingerprint: str) -> None:
    """Take a new invitation, if it has the fingerprint that the coordinator has read out."""
    if tidied_fingerprint(fingerprint) != invite.fingerprint:
        raise UserError(
            "That invitation has another fingerprint, so nothing was changed. Check what you "
            "typed. If it is right, the file did not come from your coordinator."
        )
    directory.accept(invite)


def catch_up(directory: SiteDirectory) -> None:
    """Fetch the open plans and tell the operator's decisions now, as `serve` does when idle."""
    with closing(Connection(directory)) as connection:
        try:
            connection.fetch_plans()
            connection.tell(decisions(directory))
        except FAILURES as error:
            raise UserError(diagnose(error, connection.invite)) from None


def find_plan(directory: SiteDirectory, plan: str | None, warn: Callable[[str], None]) -> Proposal:
    """Find a plan in its file, by its run's name, or as the only one that awaits approval."""
    if plan and (Path(plan).is_file() or Path(plan).suffix):
        return storage.load_received(Path(plan), Proposal)
    if plan and (approval := directory.approvals().get(plan)):
        return approval.proposal
    with closing(Connection(directory)) as connection:
        try:
            connection.fetch_plans()
        except FAILURES as error:
            warn(f"{diagnose(error, connection.invite)} Only plans fetched earlier are at hand.")
    offered = {proposal.run: proposal for proposal in directory.offers.plans}
    if plan in offered:
        return offered[plan]
    waiting = directory.unapproved()
    if not plan and len(waiting) == 1:
        return waiting[min(waiting)]
    if waiting:
        raise UserError(f"Name one of the plans that await approval: {', '.join(waiting)}.")
    raise UserError("No plan awaits approval at this site. If you were sent one, name its file.")
