"""Which plans a site may approve, and where each approved one stands."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from fedgrove_client.guard.account import Grant, RunAccount
from fedgrove_client.guard.ledger import DEFAULT_COHORT, Ledger, cohort_name
from fedgrove_client.guard.pacing import row_limit_for
from fedgrove_client.guard.sent_log import finishing_request, now
from fedgrove_client.state.budget import has_traces, log_of, read_ledger, sound_account
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.peers import KeyStanding, standings
from fedgrove_shared.errors import UserError
from fedgrove_shared.extras import require_extra
from fedgrove_shared.files import storage
from fedgrove_shared.limits import MAX_ROWS
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.service.process import is_served
from fedgrove_shared.study.size import declared_terms, fewest_for_exact_sums
from fedgrove_shared.workflows import WORKFLOWS

if TYPE_CHECKING:
    from fedgrove_client.tables.rows import Rows


def require_approvable(
    directory: SiteDirectory,
    proposal: Proposal,
    new_keys: Collection[str] = (),
    *,
    model_only: bool = False,
    allow_exact: bool = False,
) -> None:
    """`new_keys` names the peers whose change of key the operator has confirmed with them."""
    require_deployable(proposal)
    require_extra(proposal.study.model.method)
    if model_only and not WORKFLOWS[proposal.workflow].fits_model:
        raise UserError(f"{proposal.run} trains no model, so there is none to receive.")
    ours = directory.secrets.public
    listed = {site.name: site for site in proposal.sites}
    if ours.name not in listed and not model_only:
        raise UserError(
            f"This site, {ours.name}, is not in the plan. To receive its finished model and send "
            "nothing, add --model-only."
        )
    if listed.get(ours.name) != ours and not model_only:
        raise UserError(
            f"The plan gives {ours.name} a key that is not this site's own. Do not take part: "
            "tell the coordinator and the other sites."
        )
    peers = standings(directory, proposal)
    changed = {name for name, standing in peers.items() if standing is KeyStanding.CHANGED}
    if unconfirmed := sorted(changed.difference(new_keys)):
        raise UserError(
            f"The key of {', '.join(unconfirmed)} is not the one that you last confirmed or "
            "approved. Whoever holds your peers' keys can unmask your sums. Ask that site for its "
            "fingerprint directly, compare it with `fedgrove site show`, and only then approve "
            "with --new-key NAME."
        )
    if proposal.plan.epsilon is None and not (allow_exact or model_only):
        raise UserError(
            f"{proposal.run} sets noise = false, so its sums are exact and have no privacy "
            "guarantee. Nothing was approved. Read its terms with `fedgrove site show`, and if "
            "your ethics approval covers that, approve with --allow-exact."
        )
    earlier = directory.approvals().get(proposal.run)
    if earlier and earlier.proposal.digest() != proposal.digest():
        raise UserError(
            f"You approved another plan under the name {proposal.run}. Ask for a new proposal."
        )
    if last_request(directory, proposal.run):
        raise UserError(f"{proposal.run} has finished here, and an approval is for one run.")


def cohort_for(directory: SiteDirectory, run: str, named: str | None) -> str:
    """A run that is approved again stays in its cohort, unless another is named."""
    if named is not None:
        return cohort_name(named)
    earlier = directory.approvals().get(run)
    return (earlier and earlier.cohort) or DEFAULT_COHORT


def require_affordable(directory: SiteDirectory, approval: Approval) -> Ledger:
    """Return the ledger of the other runs."""
    others = read_ledger(directory).without(approval.proposal.run)
    others.require_room(str(approval.cohort), approval.proposal.plan.epsilon)
    return others


def fixed_for(
    directory: SiteDirectory, approval: Approval, rows: "Rows", max_rows: int | None
) -> Approval:
    """Add to an approval what the table settles: how its cells are read, and the row limit."""
    plan = approval.proposal.plan
    if max_rows is not None and not len(rows) <= max_rows <= MAX_ROWS:
        raise UserError(f"--max-rows must be from the table's {len(rows):,} rows to {MAX_ROWS:,}.")
    row_limit = None
    if plan.epsilon or approval.model_only:
        row_limit = max_rows or row_limit_for(len(rows), directory.secrets.method_secret)
    else:
        _require_enough_for_exact_sums(approval, rows)
    return approval.model_copy(update={"mapping": rows.mapping, "row_limit": row_limit})


def _require_enough_for_exact_sums(approval: Approval, rows: "Rows") -> None:
    """If this site may be dropped, its own sums can be read. Otherwise only all sites' can."""
    plan = approval.proposal.plan
    if not WORKFLOWS[plan.workflow].sums_gradients or plan.min_members == len(plan.sites):
        return
    people = len(set(rows.persons(plan.study)[rows.has_outcome]))
    if 0 < people < (fewest := fewest_for_exact_sums(plan.study)):
        raise UserError(
            f"This plan's quorum would let the coordinator read this site's own exact sums. A "
            f"model of {declared_terms(plan.study)} terms then needs {fewest} people with an "
            f"outcome here, and there are {people}. Ask for a plan with a quorum of all its sites."
        )


def grant(directory: SiteDirectory, approval: Approval, rows: "Rows") -> None:
    """Reserve the run's budget, and keep the rows that it will be answered from."""
    # Imported here, since pandas takes longer to load than most site commands take to run.
    from fedgrove_client.state.snapshot import digest_of, save_snapshot

    proposal = approval.proposal
    run = approval.proposal.run
    allowance = Grant(
        proposal=proposal.digest(),
        cohort=str(approval.cohort),
        epsilon=proposal.plan.epsilon,
        rows=digest_of(rows),
    )
    with directory.lock:
        if approval.model_only:
            fresh = not has_traces(directory, run)
        else:
            fresh = not _has_begun(directory, run, allowance)
            require_affordable(directory, approval)
        if fresh:
            RunAccount.create(directory.ledger_folder / run, allowance)
        save_snapshot(directory.snapshot_file(run), rows)
        directory.record(approval)


def _has_begun(directory: SiteDirectory, run: str, allowance: Grant) -> bool:
    """A run that has begun keeps its account, so it must go on as it began."""
    if not has_traces(directory, run):
        return False
    account = sound_account(directory, run)
    if not (account.lines and (earlier := account.allowance)):
        return False
    if earlier.proposal != allowance.proposal:
        raise UserError(f"The ledger has another plan named {run}. Ask for a new proposal.")
    if earlier.cohort != allowance.cohort:
        raise UserError(f"{run} has begun, in the cohort {earlier.cohort!r}, so it stays there.")
    if earlier.rows != allowance.rows:
        raise UserError(
            f"{run} has begun, from rows that differ from this table's, so nothing was changed. "
            "To approve it again, give the table as it was. To receive only the model, and fit it "
            "to this table, add --model-only."
        )
    return True


def withdraw(directory: SiteDirectory, run: str) -> None:
    with directory.lock:
        # The record stays, since it holds the peers' keys and what was agreed.
        directory.record(directory.approval(run).model_copy(update={"withdrawn": now()}))
        storage.remove(directory.snapshot_file(run))
        with suppress(UserError):  # `site budget` names a damaged account
            if lines := sound_account(directory, run).lines:
                log_of(directory, run).catch_up(lines)


def open_approvals(directory: SiteDirectory) -> list[Approval]:
    """Give the approvals whose run may still ask for something."""
    return [
        approval
        for run, approval in directory.approvals().items()
        if not (approval.withdrawn or approval.is_outdated or last_request(directory, run))
    ]


def last_request(directory: SiteDirectory, run: str) -> str | None:
    return finishing_request(directory.sent_in(run))


def status_lines(directory: SiteDirectory) -> Iterator[str]:
    ours = directory.secrets.public
    address = directory.invite.address
    serving = "serving" if is_served(directory.folder) else "not serving"
    yield f"{ours.name} ({ours.fingerprint}) is {serving}. Its coordinator is {address}."
    for run, approval in directory.approvals().items():
        sent = directory.sent_in(run)
        if last_request(directory, run):
            state = ending(directory, run)
        elif approval.withdrawn:
            state = f"withdrawn on {approval.withdrawn:%Y-%m-%d}."
        elif approval.is_outdated:
            state = f"left unfinished under fedgrove {approval.release}. It must be proposed again."
        elif approval.model_only:
            state = "waiting for the finished model."
        elif not sent:
            state = f"approved for {approval.table}, and not started."
        elif sent[-1].refusal:
            state = f"round {sent[-1].round}, {sent[-1].refusal}. {sent[-1].purpose}"
        else:
            state = f"answered round {sent[-1].round} at {sent[-1].time:%Y-%m-%d %H:%M} UTC."
        origin = f" (by {approval.standing})" if approval.standing else ""
        yield f"{run}{origin}: {state}"
    for run in directory.unapproved():
        yield f"{run}: awaits your approval. See `fedgrove site approve`."
    for proposal in directory.offers.plans:
        if directory.is_declined(proposal.run):
            yield f"{proposal.run}: declined."


def ending(directory: SiteDirectory, run: str) -> str:
    return directory.unwritten(run) or f"finished. The results are in {directory.results(run)}"
