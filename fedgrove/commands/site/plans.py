"""Reading, approving and withdrawing from plans."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.console import Yes, confirm, warn
from fedgrove.commands.site.options import (
    Cohort,
    Folder,
    Plan,
    RunName,
    directory_at,
    example,
)
from fedgrove_shared.errors import UserError
from fedgrove_shared.spelling import fold_name

if TYPE_CHECKING:
    from fedgrove_client.state.directory import Approval, SiteDirectory
    from fedgrove_client.tables.rows import Rows

app = typer.Typer()


@app.command(epilog=example("show ward > for-the-board.txt"))
def show(folder: Folder, plan: Plan = None) -> None:
    """Print what a plan reads and what it would send, without approving it."""
    from fedgrove_client.service.changes import changes
    from fedgrove_client.service.enrolment import find_plan
    from fedgrove_client.service.terms import terms
    from fedgrove_client.state.peers import standings
    from fedgrove_shared.proposals import require_deployable

    directory = directory_at(folder)
    proposal = find_plan(directory, plan, warn)
    require_deployable(proposal)
    text = terms(proposal, directory.secrets.name, standings(directory, proposal))
    typer.echo(text + changes(directory, proposal))


@app.command(epilog=example("approve ward --data patients.csv"))
def approve(
    folder: Folder,
    data: Annotated[Path, typer.Option(metavar="TABLE", help="This site's table for the study.")],
    plan: Plan = None,
    mapping: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="How the table's names, codes and units differ."),
    ] = None,
    new_key: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another site whose new key you have confirmed with it."),
    ] = None,
    cohort: Cohort = None,
    model_only: Annotated[
        bool, typer.Option("--model-only", help="Send no sum, and only receive the finished model.")
    ] = False,
    allow_exact: Annotated[
        bool, typer.Option("--allow-exact", help="Consent to exact sums, which have no guarantee.")
    ] = False,
    accept_repeats: Annotated[
        bool, typer.Option("--accept-repeats", help="Go on, though some people seem to repeat.")
    ] = False,
    blank_invalid: Annotated[
        bool, typer.Option("--blank-invalid", help="Take cells that the study forbids as blank.")
    ] = False,
    max_rows: Annotated[
        int | None,
        typer.Option(metavar="ROWS", help="The public limit on rows, which sets replies' times."),
    ] = None,
    yes: Yes = False,
) -> None:
    """Read a plan's terms, check the table against it, and allow that one run."""
    from fedgrove_client.guard.sent_log import now
    from fedgrove_client.service.budget_text import cost_text
    from fedgrove_client.service.changes import changes
    from fedgrove_client.service.enrolment import find_plan
    from fedgrove_client.service.table_text import table_text
    from fedgrove_client.service.terms import terms
    from fedgrove_client.state import approvals
    from fedgrove_client.state.directory import Approval
    from fedgrove_client.state.peers import KeyStanding, confirm_keys, standings
    from fedgrove_client.tables.mapping import load_mapping, mapping_beside

    directory = directory_at(folder)
    proposal = find_plan(directory, plan, warn)
    vouched = {
        site.name: site.fingerprint for site in proposal.sites if site.name in (new_key or ())
    }
    approvals.require_approvable(
        directory, proposal, vouched, model_only=model_only, allow_exact=allow_exact
    )
    site_mapping = load_mapping(mapping) if mapping else mapping_beside(data)
    if blank_invalid:
        site_mapping = site_mapping.model_copy(update={"blank_invalid": True})
    approval = Approval(
        proposal=proposal,
        table=data.absolute(),
        mapping=site_mapping,
        approved=now(),
        cohort=approvals.cohort_for(directory, proposal.run, cohort),
        model_only=model_only,
    )
    if model_only:
        text = f"This site will send no sum in {proposal.run}, and only receive its model."
    else:
        cost = cost_text(approvals.require_affordable(directory, approval), approval)
        peers = standings(directory, proposal)
        peers |= dict.fromkeys(vouched.keys() & peers.keys(), KeyStanding.CONFIRMED)
        agreement = terms(proposal, directory.secrets.name, peers)
        text = f"{agreement}{changes(directory, proposal)}\n\n{cost}"
    rows = _read_table(directory, approval)
    approval = approvals.fixed_for(directory, approval, rows, max_rows)
    typer.echo(f"{text}\n\n{table_text(approval, rows)}")
    if not model_only:
        _settle_repeats(directory, approval, rows, accepted=accept_repeats, can_ask=not yes)
    confirm(f"Approve {proposal.run}?", yes)
    approvals.grant(directory, approval, rows)
    if vouched:
        confirm_keys(directory, vouched)
    typer.echo(f"Approved {proposal.run}. It will use the rows as they are now.")


def _read_table(directory: "SiteDirectory", approval: "Approval") -> "Rows":
    from fedgrove_client.tables.findings import TableError

    try:
        return directory.rows_for(approval)
    except TableError as error:
        faulty = {fold_name(problem.column or "") for problem in error.problems if problem.rows}
        group = approval.proposal.study.columns.group or ""
        # To blank a group's cell would only split its unit.
        has_faulty_cells = faulty - {"", fold_name(approval.mapping.columns.get(group, group))}
        if approval.mapping.blank_invalid or not has_faulty_cells:
            raise
        raise UserError(
            f"{error}\nIf the study's ranges or levels leave out real values, then not approving "
            "tells the coordinator that you hold one. --blank-invalid takes such cells as blank."
        ) from None


def _settle_repeats(
    directory: "SiteDirectory", approval: "Approval", rows: "Rows", *, accepted: bool, can_ask: bool
) -> None:
    """Clear evidence of repeated people needs an answer of its own, which --yes does not give."""
    from fedgrove_client.service.table_text import repeats_text
    from fedgrove_client.tables import spill
    from fedgrove_client.tables.repeats import evidence_of_repeats

    study = approval.proposal.study
    with spill.inside(directory.folder):
        evidence = evidence_of_repeats(study, rows)
    if not evidence:
        return
    typer.echo(f"\n{repeats_text(evidence, study.columns.group)}")
    if not (accepted or can_ask):
        raise UserError(
            "Some people seem to be repeated, so nothing was approved. If you have checked that "
            "they are not, or you accept their weaker guarantee, add --accept-repeats."
        )
    confirm("Have you checked that, and do you want to go on?", accepted)


@app.command("confirm", epilog=example("confirm ward south 1f0c-77ab-…"))
def confirm_peer(
    folder: Folder,
    name: Annotated[str, typer.Argument(metavar="SITE", help="Another site's name.")],
    fingerprint: Annotated[str, typer.Argument(help="As that site's operator read it to you.")],
) -> None:
    """Record another site's fingerprint, which you had from it and not from the coordinator."""
    from fedgrove_client.state.peers import confirm_keys

    confirm_keys(directory_at(folder), {name: fingerprint})
    typer.echo(f"Recorded. A plan that gives {name} any other key will be refused.")


@app.command(epilog=example("withdraw ward heart-1"))
def withdraw(folder: Folder, run: RunName) -> None:
    """Take an approval back. The site answers nothing more for that run."""
    from fedgrove_client.state import approvals as approving

    approving.withdraw(directory_at(folder), run)
    typer.echo(f"Withdrew from {run}.")


@app.command(epilog=example("budget ward --cap 12"))
def budget(
    folder: Folder,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
    cap: Annotated[
        float | None, typer.Option(metavar="EPSILON", help="Set a cohort's cap. It starts at 10.")
    ] = None,
    cohort: Cohort = None,
) -> None:
    """Show the ε spent so far, by cohort and run."""
    import json

    from fedgrove_client.guard.ledger import DEFAULT_COHORT, cohort_name
    from fedgrove_client.service.budget_text import budget_fields, budget_text
    from fedgrove_client.state.budget import read_ledger, set_cap

    directory = directory_at(folder)
    if cap is not None:
        set_cap(directory, DEFAULT_COHORT if cohort is None else cohort_name(cohort), cap)
    elif cohort is not None:
        raise UserError("--cohort names the cohort whose cap is set, so it needs --cap.")
    ledger = read_ledger(directory)
    typer.echo(json.dumps(budget_fields(ledger), indent=1) if as_json else budget_text(ledger))


@app.command(epilog=example("refit ward heart-1"))
def refit(folder: Folder, run: RunName) -> None:
    """Write a finished run's results, if that failed when its model arrived."""
    from fedgrove_client.state import delivery

    directory = directory_at(folder)
    delivery.refit(directory, directory.approval(run))
    typer.echo(f"The results are in {directory.results(run)}")
