"""Starting, stopping and watching runs."""

from typing import Annotated

import typer

from fedgrove.commands.coordinator.options import (
    Detach,
    Folder,
    PlanOrName,
    directory_at,
    example,
)
from fedgrove.commands.terminal import warn
from fedgrove_shared.errors import UserError

app = typer.Typer()

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, or its plan file.")]
SiteName = Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")]


@app.command(epilog=example("run hub plan.json"))
def run(folder: Folder, plan: PlanOrName, detach: Detach = False) -> None:
    """Start a plan's run, or resume it, and wait for the result."""
    from fedgrove.commands.coordinator.run_monitor import follow
    from fedgrove_server.state.runs import find_run

    directory = directory_at(folder)
    stored = find_run(directory, plan)
    if stored.state == "finished":
        typer.echo(
            f"{stored.name} had already finished, so nothing was run. To run the study again, "
            "propose it again.",
            err=True,
        )
    else:
        stored.enqueue()
        if detach:
            typer.echo(f"{stored.name} is under way. See `fedgrove coordinator status`.")
            return
        try:
            follow(directory, stored)
        except KeyboardInterrupt:
            raise UserError(
                f"No longer waiting. {stored.name} goes on until you cancel it."
            ) from None
    typer.echo(
        f"{stored.name}: {len(stored.checkpoints)} rounds. The results are in {stored.results}"
    )


@app.command(epilog=example("resume hub heart-1"))
def resume(folder: Folder, plan: PlanOrName, detach: Detach = False) -> None:
    """Carry on with a paused or cancelled run. It is the same as `run`."""
    run(folder, plan, detach)


@app.command(epilog=example("cancel hub heart-1"))
def cancel(folder: Folder, plan: PlanOrName) -> None:
    """Stop a run. Its finished rounds are kept, in case you resume it."""
    from fedgrove_server.state.runs import find_run

    stored = find_run(directory_at(folder), plan)
    stored.cancel()
    typer.echo(f"Cancelled {stored.name}.")


@app.command(epilog=example("drop hub heart-1 north"))
def drop(folder: Folder, plan: RunName, site: SiteName) -> None:
    """Go on without a site, for the rest of the run. It gets the model if it comes back."""
    from fedgrove_server.service import control
    from fedgrove_server.state.runs import find_run
    from fedgrove_shared.protocol.plan import EXACT_DROP

    stored = find_run(directory_at(folder), plan)
    typer.echo(control.drop(stored, site))
    if stored.proposal.plan.epsilon is None:
        warn(f"{EXACT_DROP} Keep {stored.folder} as private as the records themselves.")


@app.command(epilog=example("deliver hub heart-1 newcomer"))
def deliver(folder: Folder, plan: RunName, site: SiteName) -> None:
    """Give a finished run's model to a site that joined later. It needs no new run."""
    from fedgrove_server.service import control
    from fedgrove_server.state.runs import find_run

    directory = directory_at(folder)
    stored = find_run(directory, plan)
    control.deliver(directory, stored, site)
    typer.echo(
        f"{site} gets the model once it has run `fedgrove site approve --model-only`. If it is "
        f"offline, send it {stored.plan_file} and use `exchange`."
    )


@app.command(epilog=example("status hub --watch"))
def status(
    folder: Folder,
    watch: Annotated[bool, typer.Option("--watch", help="Print each change until Ctrl-C.")] = False,
) -> None:
    """Show each run's round, and whom it is waiting for."""
    import time

    from fedgrove_server.service.status import status_lines

    directory = directory_at(folder)
    shown = list[str]()
    while True:
        lines = list(status_lines(directory))
        for line in lines:
            if line not in shown:
                typer.echo(line)
        if not watch:
            return
        shown = lines
        time.sleep(0.5)
