"""`fedgrove check`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fedgrove.commands.options import AsJson, StudyFile, given_mapping

app = typer.Typer()


@app.command(epilog="Example: fedgrove check study.toml patients.xlsx")
def check(
    study: StudyFile,
    table: Annotated[
        Path, typer.Argument(help="One site's table, a pooled table, or a folder of tables.")
    ],
    mapping: Annotated[
        Path | None, typer.Option(help="The table's own names and codes, if not beside it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List every problem that would stop a table from being used in a study."""
    from dataclasses import asdict

    from fedgrove import progress
    from fedgrove_client.results.advice import advice
    from fedgrove_client.tables.findings import Findings, Problem, TableError
    from fedgrove_client.tables.reader import inspect
    from fedgrove_shared.errors import UserError
    from fedgrove_shared.study_file import load_study

    counts: dict[str, dict[str, Any]] = {}
    try:
        loaded = load_study(study)
        with progress.working(f"Reading {table}"):
            sites, findings = inspect(table, loaded, given_mapping(mapping))
    except UserError as error:
        if not as_json:
            raise
        findings = Findings([Problem("", str(error))])
    else:
        counts = {site: {"rows": len(it), "labelled": it.labelled} for site, it in sites.items()}
        findings.warnings += advice(loaded, sites)

    if as_json:
        typer.echo(json.dumps({"ok": not findings.problems, "sites": counts, **asdict(findings)}))
        raise typer.Exit(1 if findings.problems else 0)
    for kind, lines in (("Note", findings.notes), ("Warning", findings.warnings)):
        for line in lines:
            typer.echo(f"{kind}: {line}")
    if findings.problems:
        raise TableError(findings.problems)
    rows, labelled = (sum(own[key] for own in counts.values()) for key in ("rows", "labelled"))
    where = f" at {len(counts)} sites" if len(counts) > 1 else ""
    typer.echo(f"No problems: {rows:,} rows{where}, {labelled:,} with an outcome.")
