"""What the operator has decided on each open plan, which is all that the coordinator is told.

A decision is read from the approvals alone. It never follows from the rows, or from a run's fate.
"""

from contextlib import suppress

from fedgrove_client.state.directory import SiteDirectory
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.transport.fleet import Decision, Decisions


def decline(directory: SiteDirectory, run: str) -> None:
    with directory.lock:
        if directory.approval_file(run).exists():
            raise UserError(f"You have approved {run}, so it cannot be declined. Withdraw from it.")
        storage.write_atomically(directory.declined_file(run), "", durable=True)


def decisions(directory: SiteDirectory) -> Decisions:
    by_run: dict[str, Decision] = {}
    for proposal in directory.offers.plans:
        run = proposal.run
        if directory.is_declined(run):
            by_run[run] = "declined"
        elif directory.approval_file(run).exists():
            with suppress(UserError):  # `site status` names a damaged approval
                approval = directory.approval(run)
                if approval.withdrawn:
                    by_run[run] = "withdrawn"
                elif approval.model_only:
                    by_run[run] = "declined"  # since the site sends no sum
                else:
                    by_run[run] = "approved"
    return Decisions(by_run=by_run)
