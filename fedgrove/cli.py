"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from fedgrove.commands import (
    analyse,
    answers,
    check,
    compare,
    coordinator,
    demo,
    describe,
    experiment,
    explore,
    export,
    init,
    omop,
    sent,
    simulate,
    site,
    validate,
)
from fedgrove_shared.allocator import reuse_freed_memory
from fedgrove_shared.errors import UserError

app = typer.Typer(
    help="Train one prediction model across sites that cannot pool their records.",
    epilog="Start with: fedgrove demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    demo,
    init,
    check,
    omop,
    describe,
    explore,
    analyse,
    simulate,
    validate,
    answers,
    export,
    compare,
    experiment,
    coordinator,
    site,
    sent,
):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        from fedgrove_shared.protocol.enrolment import VERSION

        typer.echo(f"fedgrove {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            help="Print the version, which a study's parties must share.",
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # Windows gives a file or a pipe its old code page, which lacks most letters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Idle OpenBLAS threads spin for 2 to this power cycles. By default that is a tenth of a second,
    # on cores that the workers need. It is read once, when NumPy loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if {"serve", "console", "--console"}.isdisjoint(sys.argv[2:]):
        gc.set_threshold(500_000)  # a short command makes many objects, and little garbage
        reuse_freed_memory()
    try:
        app(prog_name="fedgrove")
    except UserError as error:
        sys.exit(f"fedgrove: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"fedgrove: {error.filename}: {error.strerror}.")
    finally:
        gc.freeze()  # the process is ending, so a last collection would only cost time
