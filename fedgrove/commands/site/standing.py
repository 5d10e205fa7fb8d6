"""Granting, reading and ending standing approvals."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.site.options import Folder, RunName, directory_at, example
from fedgrove.commands.terminal import Yes, confirm
from fedgrove_shared.errors import UserError

app = typer.Typer()
group = typer.Typer(
    help="Let later plans of one study be approved by themselves.",
    epilog="In order: grant, show, end.",
    no_args_is_help=True,
)
app.add_typer(group, name="standing")


@group.command(epilog=example("standing grant ward heart-1 --epsilon 5 --until 2030-12-31"))
def grant(
    folder: Folder,
    run: RunName,
    epsilon: Annotated[
        float, typer.Option("--epsilon", metavar="EPSILON", help="What its plans may cost in all.")
    ],
    until: Annotated[str, typer.Option(metavar="DATE", help="Its last day, as YYYY-MM-DD.")],
    data: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="By default, the table of that run.")
    ] = None,
    accept_repeats: Annotated[
        bool, typer.Option("--accept-repeats", help="Go on, though some people seem to repeat.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Allow later noisy plans that differ from an approved run only in their analyses or model."""
    from fedgrove_client.service.standing_text import standing_terms
    from fedgrove_client.service.table_text import repeats_text, table_text
    from fedgrove_client.state import standing
    from fedgrove_shared.service.text import paragraphs

    try:
        last_day = date.fromisoformat(until)
    except ValueError:
        raise UserError(f"--until takes a date such as 2030-12-31, not {until!r}.") from None
    directory = directory_at(folder)
    draft = standing.draft(directory, run, epsilon, last_day, data)
    basis = draft.standing.basis
    terms = paragraphs([standing_terms(directory, draft.standing)])
    typer.echo(f"{terms}\n\n{table_text(basis, draft.rows)}")
    if draft.repeats:
        typer.echo(f"\n{repeats_text(draft.repeats, basis.proposal.study.columns.group)}")
        # As at approval, repeats need an answer of their own, which --yes does not give.
        if not (accept_repeats or yes):
            confirm("Have you checked that, and do you want to go on?", yes=False)
            accept_repeats = True
    confirm("Grant this standing approval?", yes)
    granted = standing.grant(directory, draft, accept_repeats=accept_repeats)
    typer.echo(f"Granted {granted.name}. `site serve` and `site exchange` now act on it.")


@group.command(epilog=example("standing show ward"))
def show(folder: Folder) -> None:
    """List the standing approvals, what each has approved, and why any plan is not covered."""
    from fedgrove_client.service.standing_text import standing_text

    typer.echo(standing_text(directory_at(folder)))


@group.command(epilog=example("standing end ward standing-1"))
def end(
    folder: Folder,
    name: Annotated[str, typer.Argument(help="As `fedgrove site standing show` names it.")],
) -> None:
    """End a standing approval, so that it approves no more plans."""
    from fedgrove_client.state import standing

    still_open = standing.end(directory_at(folder), name)
    typer.echo(f"Ended {name}.")
    if still_open:
        typer.echo(
            f"These runs keep their approval: {', '.join(still_open)}. To stop one, use "
            "`fedgrove site withdraw`."
        )
