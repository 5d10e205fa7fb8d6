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
    """Show what is read from a table, or list every problem that would stop its use in a study."""
    from dataclasses import asdict

    from fedgrove import progress
    from fedgrove_client.report.advice import advice
    from fedgrove_client.tables.attrition import attrition
    from fedgrove_client.tables.findings import Findings, Problem, TableError
    from fedgrove_client.tables.reader import inspect
    from fedgrove_client.tables.summary import (
        VariableSummary,
        attrition_lines,
        summarise,
        summary_lines,
    )
    from fedgrove_shared.errors import UserError
    from fedgrove_shared.study_file import load_study

    counts: dict[str, dict[str, Any]] = {}
    variables: dict[str, VariableSummary] = {}
    attritions: dict[str, list[tuple[str, int]]] = {}
    try:
        loaded = load_study(study)
        with progress.working(f"Reading {table}"):
            sites, findings = inspect(table, loaded, given_mapping(mapping))
    except UserError as error:
        if not as_json:
            raise
        findings = Findings([Problem("", str(error))])
    else:
        counts = {
            site: {"rows": len(site_rows), "labelled": site_rows.labelled}
            for site, site_rows in sites.items()
        }
        variables = summarise(loaded, sites)
        attritions = {site: attrition(loaded, rows) for site, rows in sites.items()}
        findings.warnings += advice(loaded, sites)

    if as_json:
        report = {
            "ok": not findings.problems,
            "sites": counts,
            **asdict(findings),
            "variables": {name: asdict(summary) for name, summary in variables.items()},
            "attrition": {
                site: [{"step": words, "left": left} for words, left in steps]
                for site, steps in attritions.items()
            },
        }
        typer.echo(json.dumps(report))
        raise typer.Exit(1 if findings.problems else 0)
    if not findings.problems:
        for table_lines in (summary_lines(variables, len(counts)), attrition_lines(attritions)):
            typer.echo("\n".join([*table_lines, ""]))
    for kind, lines in (("Note", findings.notes), ("Warning", findings.warnings)):
        for line in lines:
            typer.echo(f"{kind}: {line}")
    if findings.problems:
        raise TableError(findings.problems)
    rows = sum(site["rows"] for site in counts.values())
    labelled = sum(site["labelled"] for site in counts.values())
    where = f" at {len(counts)} sites" if len(counts) > 1 else ""
    typer.echo(f"No problems: {rows:,} rows{where}, {labelled:,} with an outcome.")
