"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import importlib
import pkgutil
import sys

import typer

from fedgrove import commands
from fedgrove_shared.errors import UserError

app = typer.Typer(
    help="Train one prediction model across sites that cannot pool their records.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    try:
        app(prog_name="fedgrove")
    except UserError as error:
        sys.exit(f"fedgrove: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"fedgrove: {error.filename}: {error.strerror}.")
