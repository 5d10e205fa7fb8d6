"""What the deployment commands share: asking the user, reporting a check, and serving."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_shared.errors import UserError
from fedgrove_shared.service.text import Finding

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]
BoxFolder = Annotated[
    Path, typer.Option("--folder", metavar="BOX", help="The folder that is carried to and fro.")
]


def warn(text: str) -> None:
    typer.echo(text, err=True)


def confirm(question: str, yes: bool) -> None:
    try:
        agreed = yes or typer.confirm(question, err=True)
    except typer.Abort:
        raise UserError("No answer, so nothing was changed. In a script, add --yes.") from None
    if not agreed:
        raise UserError("Nothing was changed.")


def report(findings: Iterable[Finding]) -> None:
    failures = 0
    for finding in findings:
        typer.echo(finding)
        if finding.level == "FAIL":
            failures += 1
    if failures:
        raise UserError(f"{failures} of the checks failed.")


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C or SIGTERM ends the block, and is no error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Stopped. Serving again carries on from here.", err=True)
