"""Approving a plan in two steps: a review, which changes nothing, and then the operator's yes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fedgrove_client.guard.ledger import DEFAULT_COHORT, Ledger
from fedgrove_client.guard.sent_log import now
from fedgrove_client.state import approvals
from fedgrove_client.state.directory import Approval, SiteDirectory
from fedgrove_client.state.drafts import Draft
from fedgrove_client.state.peers import KeyStanding, confirm_keys, standings
from fedgrove_client.tables import spill
from fedgrove_client.tables.findings import Problem, TableError
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.repeats import evidence_of_repeats
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.protocol.enrolment import Proposal
from fedgrove_shared.spelling import fold_name


@dataclass(frozen=True)
class Choices:
    """These are what an operator may choose in approving, beyond the table and its mapping."""

    new_keys: Collection[str] = ()
    """These sites have told the operator that their key has changed."""
    cohort: str | None = None
    model_only: bool = False
    allow_exact: bool = False
    max_rows: int | None = None


@dataclass(frozen=True)
class Review:
    """This is all that an operator is shown before saying yes, and all that the yes covers."""

    approval: Approval
    rows: Rows
    peers: dict[str, KeyStanding]
    vouched: dict[str, str]
    """These are the new keys' fingerprints by name, which approval records as confirmed."""
    other_runs: Ledger | None
    """This is the ledger without this run. A site that only receives the model needs none."""
    repeats: list[str]
    """Each is a sign that some people are in the table more than once."""


class ForbiddenCellsError(UserError):
    """The table has cells that the study does not allow, and that could be taken as blank."""

    def __init__(self, error: TableError) -> None:
        super().__init__(
            f"{error}\nIf the study's ranges or levels leave out real values, then not approving "
            "tells the coordinator that you hold one. --blank-invalid takes such cells as blank."
        )
        self.problems: tuple[Problem, ...] = error.problems


def takes_part(directory: SiteDirectory, proposal: Proposal) -> bool:
    """A site that the plan does not name can only receive its model."""
    return any(site.name == directory.secrets.public.name for site in proposal.sites)


def choices_as_before(directory: SiteDirectory, proposal: Proposal, draft: Draft) -> Choices:
    """Give what was chosen when this run, or else this table, was last approved.

    Otherwise the same people would be charged to two budgets, and a hidden size would show.
    """
    approved = directory.approvals()
    same_table = [approval for approval in approved.values() if approval.table == draft.table]
    own = approved.get(proposal.run)
    model_only = not takes_part(directory, proposal) or bool(own and own.model_only)
    if (earlier := own or next(reversed(same_table), None)) is None:
        return Choices(model_only=model_only)
    is_outgrown = draft.survey is not None and draft.survey.rows > (earlier.row_limit or 0)
    return Choices(
        cohort=None if earlier.cohort == DEFAULT_COHORT else earlier.cohort,
        model_only=model_only,
        max_rows=None if is_outgrown else earlier.row_limit,
    )


def review(
    directory: SiteDirectory,
    proposal: Proposal,
    table: Path,
    mapping: SiteMapping,
    choices: Choices,
) -> Review:
    """Check the plan, the budget and the table, and raise if any of them forbids approval."""
    vouched = {
        site.name: site.fingerprint for site in proposal.sites if site.name in choices.new_keys
    }
    approvals.require_approvable(
        directory, proposal, vouched, model_only=choices.model_only, allow_exact=choices.allow_exact
    )
    approval = Approval(
        proposal=proposal,
        table=table.absolute(),
        mapping=mapping,
        approved=now(),
        cohort=approvals.cohort_for(directory, proposal.run, choices.cohort),
        model_only=choices.model_only,
    )
    other_runs = None if choices.model_only else approvals.require_affordable(directory, approval)
    peers = standings(directory, proposal)
    peers |= dict.fromkeys(vouched.keys() & peers.keys(), KeyStanding.CONFIRMED)
    rows = _read_table(directory, approval)
    approval = approvals.fixed_for(directory, approval, rows, choices.max_rows)
    with spill.inside(directory.folder):
        repeats = [] if choices.model_only else evidence_of_repeats(proposal.study, rows)
    return Review(approval, rows, peers, vouched, other_runs, repeats)


def approve(
    directory: SiteDirectory, reviewed: Review, *, allow_exact: bool, accept_repeats: bool
) -> None:
    """Allow the reviewed run. The plan is checked again, since a review may be hours old."""
    approval = reviewed.approval.model_copy(update={"approved": now()})
    approvals.require_approvable(
        directory,
        approval.proposal,
        reviewed.vouched,
        model_only=approval.model_only,
        allow_exact=allow_exact,
    )
    require_repeats_accepted(reviewed, accept_repeats)
    approvals.grant(directory, approval, reviewed.rows)
    if reviewed.vouched:
        confirm_keys(directory, reviewed.vouched)


def require_repeats_accepted(reviewed: Review, accepted: bool) -> None:
    if reviewed.repeats and not accepted:
        raise UserError(
            "Some people seem to be repeated, so nothing was approved. If you have checked that "
            "they are not, or you accept their weaker guarantee, add --accept-repeats."
        )


def _read_table(directory: SiteDirectory, approval: Approval) -> Rows:
    try:
        return directory.rows_for(approval)
    except TableError as error:
        faulty = {fold_name(problem.column or "") for problem in error.problems if problem.rows}
        group = approval.proposal.study.columns.group or ""
        # To blank a group's cell would only split its unit.
        has_faulty_cells = faulty - {"", fold_name(approval.mapping.columns.get(group, group))}
        if approval.mapping.blank_invalid or not has_faulty_cells:
            raise
        raise ForbiddenCellsError(error) from None
