"""Changing a run's sites, for the commands and the console alike."""

from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.proposals import require_deployable


def drop(run: StoredRun, site: str) -> str:
    """Go on without a site, resume the run if that had paused it, and say how many are left."""
    require_deployable(run.proposal)
    run.drop([site])
    if run.state == "paused":
        run.enqueue()
    plan = run.proposal.plan
    left = len(plan.members(run.attendance.dropped()))
    return f"{run.name} goes on without {site}. {left} of its {len(plan.sites)} sites are left."


def deliver(directory: CoordinatorDirectory, run: StoredRun, site: str) -> None:
    """Owe a finished run's model to a site, which gets it once it has approved receiving it."""
    run.delivery()
    if site not in directory.sites():
        raise UserError(f"Not admitted: {site}.")
    run.attendance.note(site, owed=True)
