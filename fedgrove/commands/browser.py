"""What the commands that open a console share."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedgrove.console.pages import Console, Routes

ConsolePort = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=65535, help="The pages' port. By default, any free one."),
]
OpenBrowser = Annotated[
    bool, typer.Option("--browser/--no-browser", help="Open the address, as well as printing it.")
]


def run_consoles(
    consoles: "Sequence[tuple[Console, list[Routes]]]", port: int | None, browser: bool
) -> None:
    """Print each console's address on a line of its own, and keep them all up until interrupted."""
    from fedgrove.console.listening import listening, opened_in_browser

    with ExitStack() as running:
        for console, routes in consoles:
            address = running.enter_context(listening(console, routes, port or 0))
            running.enter_context(console.running())
            typer.echo(f"The {console.role}'s console for {console.folder} is at:\n{address}")
            if browser:
                running.enter_context(opened_in_browser(address))
        typer.echo("The address is a password: share it with no one. Leave this window open.")
        while True:
            time.sleep(60)  # on Windows, Ctrl-C does not interrupt other kinds of waiting
