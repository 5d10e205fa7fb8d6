"""`fedgrove simulate`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def simulate(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    data: Annotated[
        Path, typer.Argument(help="One table with a site column, or a folder with a table a site.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the run.")],
    method: Annotated[str | None, typer.Option(help="In place of the study's own.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the sites' secrets, and so the noise.")] = 0,
) -> None:
    """Run a whole study on this machine."""
    from fedgrove_client.table import read_sites
    from fedgrove_shared.study_file import load_study
    from fedgrove_simulation.simulate import simulate

    loaded = load_study(study)
    loaded = loaded.with_method(method) if method else loaded
    summary = simulate(loaded, read_sites(data, loaded), out, seed=seed)
    typer.echo(f"{len(summary.sites)} sites, {summary.rounds} rounds. The run is in {out}")
