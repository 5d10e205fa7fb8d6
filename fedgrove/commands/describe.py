"""`fedgrove describe`."""

import typer

from fedgrove.commands.options import (
    MappingFile,
    RunFolder,
    Seed,
    SitesData,
    StudyFile,
    given_sites,
)

app = typer.Typer()


@app.command(epilog="Example: fedgrove describe study.toml patients.csv --out table1")
def describe(
    study: StudyFile,
    data: SitesData,
    out: RunFolder,
    seed: Seed = 0,
    mapping: MappingFile = None,
) -> None:
    """Measure the cohort once, on this machine, for Table 1 and a synopsis to explore."""
    from fedgrove_shared.study_file import load_study
    from fedgrove_simulation import simulate

    loaded = load_study(study)
    sites = given_sites(data, loaded, mapping)
    summary = simulate.describe(loaded, sites, out, seed=seed)
    cost = summary.privacy_in_words
    typer.echo(f"{summary.study}: {len(sites)} sites described in {summary.rounds} rounds, {cost}.")
    titles = {measure.name: measure.title for measure in loaded.measures}
    sizes = summary.sample_size
    if short := [titles[name] for name, size in sizes.items() if size.known < size.needed]:
        typer.echo(f"By the criteria of Riley and others, it is too small for: {'; '.join(short)}.")
    else:
        typer.echo("By the criteria of Riley and others, it is large enough for every outcome.")
    folder = out / "coordinator"
    typer.echo(f"\nReport: {folder / 'report.html'}\nTable 1: {folder / 'table1.csv'}")
    if (folder / "synopsis").exists():
        typer.echo(f"Synopsis: {folder / 'synopsis'}")
