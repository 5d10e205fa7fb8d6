"""`site check`: what would keep this site from connecting, or from answering."""

from collections.abc import Iterator
from contextlib import closing

from fedgrove_client.state.approvals import open_approvals
from fedgrove_client.state.budget import sound_account
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.snapshot import load_snapshot
from fedgrove_client.tables import spill
from fedgrove_client.transport.connection import FAILURES, Connection
from fedgrove_client.transport.diagnosis import describe_skew, diagnose
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import VERSION
from fedgrove_shared.service.text import Finding, exposed_keys


def check(directory: SiteDirectory) -> Iterator[Finding]:
    yield from exposed_keys(directory.secrets_file)
    yield from _dial(directory)
    approvals = open_approvals(directory)
    if not approvals:
        yield Finding("note", "No approved run is waiting. See `fedgrove site approve`.")
    yield from (_read_table(directory, approval) for approval in approvals)


def _dial(directory: SiteDirectory) -> Iterator[Finding]:
    invite = directory.invite
    with closing(Connection(directory)) as connection:
        try:
            connection.fetch_plans()
        except FAILURES as error:
            yield Finding("FAIL", diagnose(error, invite))
            return
    yield Finding("ok", f"{invite.address} answers, with a certificate from the invitation's CA.")
    yield Finding("ok", f"{directory.secrets.name} is admitted, and both sides run {VERSION}.")
    skew = describe_skew(connection.signer.clock_lead)
    yield Finding("note", skew) if skew else Finding("ok", "The two clocks agree.")


def _read_table(directory: SiteDirectory, approval: Approval) -> Finding:
    proposal = approval.proposal
    try:
        require_deployable(proposal)
        require_extra(proposal.study.model.method)
        if not approval.model_only:
            sound_account(directory, proposal.run)
        with spill.inside(directory.folder):
            rows = load_snapshot(directory.approved_rows_file(approval), approval.mapping)
    except (UserError, OSError) as error:
        return Finding("FAIL", f"{proposal.run}: {error}")
    return Finding("ok", f"{proposal.run}: {len(rows)} rows of {approval.table} are ready.")
