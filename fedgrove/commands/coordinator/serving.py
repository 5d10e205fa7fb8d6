"""Reaching the sites."""

import typer

from fedgrove.commands.browser import ConsolePort, OpenBrowser, run_consoles
from fedgrove.commands.coordinator.options import Folder, Listen, PlanOrName, directory_at, example
from fedgrove.commands.terminal import BoxFolder, report, until_stopped

app = typer.Typer()

REPLIES_DUE = 3


@app.command(epilog=example("console hub"))
def console(folder: Folder, port: ConsolePort = None, browser: OpenBrowser = True) -> None:
    """Admit sites, propose and follow runs in a browser. It also serves, until stopped."""
    with until_stopped():
        from fedgrove.console.coordinator import ROUTES, CoordinatorConsole

        run_consoles([(CoordinatorConsole(folder), ROUTES)], port, browser)


@app.command(epilog=example("check hub"))
def check(folder: Folder, listen: Listen = None) -> None:
    """Check the certificate, the address, the sites and the open plans."""
    from fedgrove_server.service import preflight

    report(preflight.check(directory_at(folder), listen))


@app.command(epilog=example("serve hub"))
def serve(folder: Folder, listen: Listen = None) -> None:
    """Listen for sites and drive runs, until stopped. Unfinished runs resume."""
    with until_stopped():
        directory = directory_at(folder)
        from fedgrove_server.service import daemon

        daemon.serve(directory, listen)


@app.command(epilog=example("exchange hub plan.json --folder box"))
def exchange(folder: Folder, plan: PlanOrName, box: BoxFolder) -> None:
    """Take replies from BOX, and leave the next request there. Exits 3 while replies are due."""
    from fedgrove.commands.coordinator.run_monitor import require_finished
    from fedgrove_server.service import exchange as exchanging
    from fedgrove_server.state.runs import find_run

    directory = directory_at(folder)
    run = find_run(directory, plan)
    if sites := exchanging.exchange(directory, run, box, typer.echo):
        typer.echo(f"{run.name}: round {run.progress.round} waits for {', '.join(sites)}.")
        typer.echo(f"Take each its request from {box}, for `fedgrove site exchange`.")
        raise typer.Exit(REPLIES_DUE)
    require_finished(run)
    typer.echo(f"{run.name}: {len(run.checkpoints)} rounds. The results are in {run.results}")
