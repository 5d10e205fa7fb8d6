"""Answering the coordinator, and seeing how that goes."""

import typer

from fedgrove.commands.browser import ConsolePort, OpenBrowser, run_consoles
from fedgrove.commands.site.options import Folder, directory_at, example
from fedgrove.commands.terminal import BoxFolder, report, until_stopped

app = typer.Typer()


@app.command(epilog=example("console ward"))
def console(folder: Folder, port: ConsolePort = None, browser: OpenBrowser = True) -> None:
    """Join, approve and follow runs in a browser. It also serves, until stopped."""
    with until_stopped():
        from fedgrove.console.site import ROUTES, SiteConsole

        run_consoles([(SiteConsole(folder), ROUTES)], port, browser)


@app.command(epilog=example("check ward"))
def check(folder: Folder) -> None:
    """Check the connection, the certificate, the clock, the version and the tables."""
    from fedgrove_client.service import preflight

    report(preflight.check(directory_at(folder)))


@app.command(epilog=example("serve ward"))
def serve(folder: Folder) -> None:
    """Dial the coordinator and answer approved runs, until stopped. It opens no port."""
    with until_stopped():
        directory = directory_at(folder)
        from fedgrove_client.service import daemon

        daemon.serve(directory)


@app.command(epilog=example("status ward"))
def status(folder: Folder) -> None:
    """List the plans, and how far each has come."""
    from fedgrove_client.state.approvals import status_lines

    typer.echo("\n".join(status_lines(directory_at(folder))))


@app.command(epilog=example("exchange ward --folder box"))
def exchange(folder: Folder, box: BoxFolder) -> None:
    """Answer the request in BOX, say what the reply holds, and leave it there. Needs no network."""
    from fedgrove_client.service import exchange as exchanging

    exchanging.exchange(directory_at(folder), box, typer.echo)
