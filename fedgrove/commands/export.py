"""`fedgrove export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


class Format(StrEnum):
    HTML = "html"
    SQL = "sql"
    PMML = "pmml"


@app.command(
    epilog="Example: fedgrove export run/sites/leeds --format sql --out risk.sql --keep id"
)
def export(
    model: Annotated[Path, typer.Argument(help="A site's model folder, or the coordinator's.")],
    file_format: Annotated[
        Format,
        typer.Option("--format", help="A calculator for one patient, one query, or PMML 4.4."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    environment: Annotated[
        str | None, typer.Option(help="For the coordinator's model: where it will be used.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="For SQL: a column to give beside the predictions."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier files.")] = False,
) -> None:
    """Write a model as a calculator, SQL or PMML, with made-up patients to test it on."""
    from fedgrove_client.export.files import write_export

    written = write_export(
        model, out, file_format, environment=environment, keep=keep or (), overwrite=overwrite
    )
    typer.echo(written.notice)
    typer.echo(f"The model is in {written.model}")
    typer.echo(
        f"Made-up patients, with the figures that it must give them, are in {written.patients}"
    )
