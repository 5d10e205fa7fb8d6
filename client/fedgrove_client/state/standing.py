"""Standing approvals, by which a site approves later plans of one study by itself.

An approval is a message to the coordinator, and costs no budget. If it depended on the rows, a
coordinator could learn a patient's value from it for nothing. So the rows are read and checked only
once, when the operator grants it. Approving a plan then reads no row and copies none: the run is
answered from the standing approval's own copy.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fedgrove_client.guard.account import Grant, RunAccount
from fedgrove_client.guard.sent_log import now
from fedgrove_client.state.approvals import fixed_for, open_approvals, require_approvable
from fedgrove_client.state.budget import has_traces, read_ledger
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.plan_comparison import forbidden_differences
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.budget import MAX_CAP, cost_of, is_within, total_epsilon
from fedgrove_shared.proposals import require_deployable
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.schema import Schema

if TYPE_CHECKING:
    from fedgrove_client.tables.rows import Rows

log = logging.getLogger("fedgrove.site")


class ApprovedPlan(Schema):
    """This is one line of a standing approval's log."""

    run: str
    fingerprint: str
    epsilon: float
    approved: datetime


class StandingApproval(Schema):
    name: str
    basis: Approval
    """Later plans must be like this one's, and get its table, mapping, cohort and row limit."""
    rows: str
    """This is the digest of the rows that were copied when it was granted."""
    epsilon: float
    """The plans that it approves may cost this much in all."""
    until: date
    """This is the last day on which it approves a plan, in UTC."""
    granted: datetime
    ended: datetime | None = None
    plans: tuple[ApprovedPlan, ...] = ()

    @property
    def state(self) -> Literal["in force", "ended", "expired"]:
        if self.ended:
            return "ended"
        return "expired" if now().date() > self.until else "in force"

    def total(self, more: float | None = None) -> float:
        """Return the ε of all its plans, with one more if its ε is given.

        Each plan counts whole, since what a run leaves unspent can depend on the rows.
        """
        return total_epsilon([cost_of(more), *(cost_of(plan.epsilon) for plan in self.plans)])


@dataclass(frozen=True)
class Draft:
    """This is a standing approval that the operator has yet to agree to."""

    standing: StandingApproval
    rows: "Rows"
    repeats: tuple[str, ...]
    """These are the signs that some people are in the table more than once."""


def standing_approvals(directory: SiteDirectory) -> list[StandingApproval]:
    """Return every standing approval that was ever granted, oldest first."""
    loaded = (_load(directory, path.stem) for path in directory.standing_folder.glob("*.json"))
    return sorted(loaded, key=lambda standing: (standing.granted, standing.name))


def in_force(directory: SiteDirectory) -> list[StandingApproval]:
    return [standing for standing in standing_approvals(directory) if standing.state == "in force"]


def draft(
    directory: SiteDirectory, run: str, epsilon: float, until: date, table: Path | None = None
) -> Draft:
    """Read and check the table for a standing approval of plans like this run's. Store nothing.

    Without a `table`, it is the one for which the run was approved, as it is now.
    """
    # Imported here, since pandas takes longer to load than most site commands take to run.
    from fedgrove_client.state.snapshot import digest_of
    from fedgrove_client.tables import spill
    from fedgrove_client.tables.repeats import evidence_of_repeats

    if not 0 < epsilon <= MAX_CAP:
        raise UserError(f"A standing approval's ε is above 0 and at most {MAX_CAP:g}.")
    if until < now().date():
        raise UserError(f"{until} has passed. Give the last day on which plans may be approved.")
    basis = _basis(directory, run)
    if table is not None:
        basis = basis.model_copy(update={"table": table.absolute()})
    rows = directory.rows_for(basis)
    # The coordinator already knows the run's row limit, so it is kept while the table fits it.
    fits = basis.row_limit is not None and len(rows) <= basis.row_limit
    basis = fixed_for(directory, basis, rows, basis.row_limit if fits else None)
    with spill.inside(directory.folder):
        repeats = evidence_of_repeats(basis.proposal.study, rows)
    standing = StandingApproval(
        name=_free_name(directory),
        basis=basis,
        rows=digest_of(rows),
        epsilon=epsilon,
        until=until,
        granted=now(),
    )
    return Draft(standing, rows, tuple(repeats))


def _basis(directory: SiteDirectory, run: str) -> Approval:
    """Return a run's approval, if a standing approval may be granted on it."""
    approval = directory.approval(run)
    require_deployable(approval.proposal)
    if approval.proposal.plan.epsilon is None:
        raise UserError(f"{run} has exact sums. A standing approval is only for plans with noise.")
    if approval.model_only or approval.withdrawn or approval.standing:
        raise UserError(
            f"A standing approval needs a run whose terms you approved yourself, and have not "
            f"withdrawn from. {run} is not one."
        )
    for other in in_force(directory):
        if not forbidden_differences(other.basis.proposal, approval.proposal):
            raise UserError(
                f"{other.name} already covers plans like {run}. To change its ε, its date or its "
                "rows, end it first with `fedgrove site standing end`."
            )
    return approval


def _free_name(directory: SiteDirectory) -> str:
    """Return a name that neither a record nor a run's approval has had."""
    used = {approval.standing for approval in directory.approvals().values()}
    names = (f"standing-{number}" for number in count(1))
    return next(name for name in names if not (name in used or _file(directory, name).exists()))


def grant(
    directory: SiteDirectory, drafted: Draft, *, accept_repeats: bool = False
) -> StandingApproval:
    """Put a draft in force, and keep the rows that its runs will be answered from."""
    from fedgrove_client.state.snapshot import save_snapshot

    if drafted.repeats and not accept_repeats:
        raise UserError(
            "Some people seem to be repeated, so nothing was granted. If you have checked that "
            "they are not, or you accept their weaker guarantee, add --accept-repeats."
        )
    with directory.lock:
        # The operator may have withdrawn, or granted another, since the draft was made.
        _basis(directory, drafted.standing.basis.proposal.run)
        changes = {"name": _free_name(directory), "granted": now()}
        standing = drafted.standing.model_copy(update=changes)
        save_snapshot(directory.standing_rows_file(standing.name), drafted.rows)
        _record(directory, standing)
    return standing


def end(directory: SiteDirectory, name: str) -> list[str]:
    """End a standing approval. Return its runs that are still open, which keep their approval."""
    with directory.lock:
        if name not in {path.stem for path in directory.standing_folder.glob("*.json")}:
            raise UserError(f"There is no {name!r}. See `fedgrove site standing show`.")
        standing = _load(directory, name)
        if not standing.ended:
            _record(directory, standing.model_copy(update={"ended": now()}))
        clear_rows(directory)
        return [
            approval.proposal.run
            for approval in open_approvals(directory)
            if approval.standing == name
        ]


def objection(
    directory: SiteDirectory, standing: StandingApproval, proposal: Proposal
) -> str | None:
    """Say why a standing approval does not cover a plan, or return None if it does."""
    if standing.state != "in force":
        return f"It has {standing.state}."
    if directory.is_declined(proposal.run):
        return "You have declined the plan."
    if keys := forbidden_differences(standing.basis.proposal, proposal):
        names = ", ".join(key.removeprefix("study.") for key in keys)
        return f"The plan differs from {standing.basis.proposal.run} in: {names}."
    try:
        require_approvable(directory, proposal)
        if has_traces(directory, proposal.run):
            return f"This site has already had a run named {proposal.run}."
        ledger = read_ledger(directory).at_full_cost()
    except (UserError, ValueError) as error:
        return str(error)
    epsilon = proposal.plan.epsilon
    if not is_within(total := standing.total(epsilon), standing.epsilon):
        return f"The plan would take its total to ε = {total:.2f}, past {standing.epsilon:g}."
    cohort = str(standing.basis.cohort)
    if not is_within(total := ledger.total(cohort, epsilon), ledger.cap(cohort)):
        return (
            f"With every run counted whole, the plan would take the cohort {cohort!r} to "
            f"ε = {total:.2f}, past its cap of {ledger.cap(cohort):g}."
        )
    if not directory.standing_rows_file(standing.name).exists():
        return "Its copy of the rows is missing. End it, and grant another."
    return None


def approve_covered(directory: SiteDirectory, proposals: Iterable[Proposal]) -> list[str]:
    """Approve, in order, those of these plans that a standing approval covers. Name their runs."""
    approved = []
    with directory.lock:
        for proposal in proposals:
            for standing in in_force(directory):
                if objection(directory, standing, proposal) is None:
                    _approve(directory, standing, proposal)
                    approved.append(proposal.run)
                    break
    return approved


def _approve(directory: SiteDirectory, standing: StandingApproval, proposal: Proposal) -> None:
    """The log is written first, so that a crash can leave no approval that it does not count."""
    epsilon = proposal.plan.epsilon
    assert epsilon is not None  # `require_approvable` has refused exact sums
    line = ApprovedPlan(
        run=proposal.run, fingerprint=proposal.fingerprint, epsilon=epsilon, approved=now()
    )
    _record(directory, standing.model_copy(update={"plans": (*standing.plans, line)}))
    allowance = Grant(
        proposal=proposal.digest(),
        cohort=str(standing.basis.cohort),
        epsilon=epsilon,
        rows=standing.rows,
    )
    RunAccount.create(directory.ledger_folder / proposal.run, allowance)
    changes = {"proposal": proposal, "approved": line.approved, "standing": standing.name}
    directory.record(standing.basis.model_copy(update=changes))
    log.info("%s: approved by %s, at ε = %.3g.", proposal.run, standing.name, epsilon)


def clear_rows(directory: SiteDirectory) -> None:
    """Delete each copy of the rows that no standing approval in force, and no open run, needs."""
    with directory.lock:
        copies = {path.stem: path for path in directory.standing_rows_file("any").parent.glob("*")}
        lapsed = copies.keys() - {standing.name for standing in in_force(directory)}
        if not lapsed:
            return
        for name in lapsed - {approval.standing for approval in open_approvals(directory)}:
            storage.remove(copies[name])


def _file(directory: SiteDirectory, name: str) -> Path:
    return directory.standing_folder / f"{name}.json"


def _record(directory: SiteDirectory, standing: StandingApproval) -> None:
    storage.save(_file(directory, standing.name), standing, durable=True)


def _load(directory: SiteDirectory, name: str) -> StandingApproval:
    try:
        return storage.load(_file(directory, name), StandingApproval)
    except UserError as error:
        raise UserError(
            f"{error} No plan is approved by itself until you delete it, which ends that standing "
            "approval. Its runs keep their approval, and the ledger keeps what they cost."
        ) from None
