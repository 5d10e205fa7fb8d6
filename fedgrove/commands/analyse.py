"""`fedgrove analyse`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.options import (
    MappingFile,
    RunFolder,
    Seed,
    SitesData,
    StudyFile,
    given_sites,
)

if TYPE_CHECKING:
    from fedgrove_shared.protocol.plan import Plan
    from fedgrove_shared.synopsis.stored import Synopsis

app = typer.Typer()


@app.command(epilog="Example: fedgrove analyse study.toml patients.csv --out paper")
def analyse(
    study: StudyFile,
    data: SitesData,
    out: RunFolder,
    synopsis: Annotated[
        Path | None,
        typer.Option(help="Start from this earlier synopsis. The run then costs ε = 1 by default."),
    ] = None,
    seed: Seed = 0,
    mapping: MappingFile = None,
) -> None:
    """Run all of the study's analyses on this machine, as the sites would under one approval."""
    from fedgrove_shared.study_file import load_study
    from fedgrove_shared.synopsis.stored import load_synopsis
    from fedgrove_shared.workflows.analyse import require_analysable
    from fedgrove_simulation import simulate

    loaded = load_study(study)
    require_analysable(loaded)
    earlier = load_synopsis(synopsis) if synopsis else None
    sites = given_sites(data, loaded, mapping)
    plan = simulate.protocol_plan(loaded, sites, earlier, seed)
    if earlier:
        print_widenings(plan, earlier)
    summary = simulate.analyse(plan, sites, out, earlier, seed)
    cost = summary.privacy_in_words
    typer.echo(
        f"{summary.study}: {len(sites)} sites analysed in {summary.rounds} rounds, {cost}.\n"
    )
    for name, finding in summary.findings.items():
        typer.echo(f"{name}: {finding}")
    folder = out / "coordinator"
    typer.echo(f"\nReport: {folder / 'report.html'}\nCoefficients: {folder / 'coefficients.csv'}")


def print_widenings(plan: "Plan", synopsis: "Synopsis") -> None:
    from fedgrove_simulation.protocol_forecast import shortfalls, widening_lines, widenings

    by_analysis = widenings(plan, synopsis)
    typer.echo("\n".join(widening_lines(by_analysis)))
    for warning in shortfalls(plan, by_analysis):
        typer.echo(f"Warning: {warning}", err=True)
