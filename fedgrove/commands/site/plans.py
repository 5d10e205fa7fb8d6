"""Reading, approving and withdrawing from plans."""

from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.site.options import (
    Cohort,
    Folder,
    Plan,
    RunName,
    directory_at,
    example,
)
from fedgrove.commands.terminal import Yes, confirm, warn
from fedgrove_shared.errors import UserError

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
    from fedgrove_client.service import approving
    from fedgrove_client.service.budget_text import cost_text
    from fedgrove_client.service.changes import changes
    from fedgrove_client.service.enrolment import find_plan
    from fedgrove_client.service.table_text import repeats_text, table_text
    from fedgrove_client.service.terms import terms
    from fedgrove_client.tables.mapping import load_mapping, mapping_beside

    directory = directory_at(folder)
    proposal = find_plan(directory, plan, warn)
    site_mapping = load_mapping(mapping) if mapping else mapping_beside(data)
    if blank_invalid:
        site_mapping = site_mapping.model_copy(update={"blank_invalid": True})
    choices = approving.Choices(new_key or (), cohort, model_only, allow_exact, max_rows)
    review = approving.review(directory, proposal, data, site_mapping, choices)
    if review.other_runs is None:
        text = f"This site will send no sum in {proposal.run}, and only receive its model."
    else:
        cost = cost_text(review.other_runs, review.approval)
        agreement = terms(proposal, directory.secrets.name, review.peers)
        text = f"{agreement}{changes(directory, proposal)}\n\n{cost}"
    typer.echo(f"{text}\n\n{table_text(review.approval, review.rows)}")
    if review.repeats:
        # Clear evidence of repeated people needs an answer of its own, which --yes does not give.
        typer.echo(f"\n{repeats_text(review.repeats, proposal.study.columns.group)}")
        if yes:
            approving.require_repeats_accepted(review, accept_repeats)
        confirm("Have you checked that, and do you want to go on?", accept_repeats)
    confirm(f"Approve {proposal.run}?", yes)
    approving.approve(directory, review, allow_exact=allow_exact, accept_repeats=True)
    typer.echo(f"Approved {proposal.run}. It will use the rows as they are now.")


@app.command(epilog=example("decline ward heart-1"))
def decline(folder: Folder, run: RunName) -> None:
    """Say no to a plan. The coordinator is told so, and you can still approve it later."""
    from fedgrove_client.service.enrolment import find_plan
    from fedgrove_client.state import decisions

    directory = directory_at(folder)
    proposal = find_plan(directory, run, warn)
    decisions.decline(directory, proposal.run)
    typer.echo(f"Declined {proposal.run}. To approve it after all, give its name to `approve`.")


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
