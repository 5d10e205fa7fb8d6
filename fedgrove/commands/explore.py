"""`fedgrove explore`, `synthesise` and `forecast`, which need only a synopsis."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

SynopsisFolder = Annotated[
    Path, typer.Argument(help="The folder `coordinator/synopsis` that `describe` wrote.")
]


@app.command(
    epilog='Example: fedgrove explore table1/coordinator/synopsis "dead ~ aspirin + age" --out fit'
)
def explore(
    synopsis: SynopsisFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the results.")],
    formula: Annotated[
        str | None, typer.Argument(help="A regression, in quotes. Without one, Table 1 is given.")
    ] = None,
    effect: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A yes or no, or a category, whose levels to compare."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What splits Table 1, the curves or the effect."),
    ] = None,
) -> None:
    """Read Table 1, a regression, effects or survival curves from a synopsis, at no cost."""
    from fedgrove_server.explore import exploration, wording
    from fedgrove_server.explore.page import write_answer
    from fedgrove_shared.reporting.page import REPORT_FILE
    from fedgrove_shared.synopsis.stored import load_synopsis

    answer = exploration.explore(load_synopsis(synopsis), formula, effect, by)
    write_answer(out, answer)
    typer.echo("\n".join(wording.summary(answer)))
    typer.echo(f"\nReport: {out / REPORT_FILE}\nBeside it: {', '.join(answer.tables)}")


@app.command(epilog="Example: fedgrove synthesise table1/coordinator/synopsis --out made-up.csv")
def synthesise(
    synopsis: SynopsisFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    rows: Annotated[
        int | None, typer.Option(help="How many people. The default is as many as the study has.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes which people are drawn.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier file.")
    ] = False,
) -> None:
    """Write made-up people from a synopsis, to rehearse an analysis in any other program."""
    from fedgrove_server.synthesis.table import require_csv, synthetic_table
    from fedgrove_shared.files.spreadsheet import write_csv
    from fedgrove_shared.synopsis.stored import load_synopsis

    require_csv(out, overwrite)
    table = synthetic_table(load_synopsis(synopsis), rows, seed)
    write_csv(out, table.columns)
    typer.echo(f"{table.rows:,} made-up people are in {out}")
    typer.echo("\n".join([*table.notes, *table.warnings]))


@app.command(epilog="Example: fedgrove forecast table1/coordinator/synopsis planned.toml")
def forecast(
    synopsis: SynopsisFolder,
    study: Annotated[
        Path | None, typer.Argument(help="The planned study, if it is not the synopsis's own.")
    ] = None,
    rehearsals: Annotated[int, typer.Option(help="How many times to rehearse.")] = 5,
    seed: Annotated[int, typer.Option(help="Fixes the made-up people and the noise.")] = 0,
) -> None:
    """Find what noise will cost a training run, by rehearsing it on made-up people."""
    from fedgrove_shared.study_file import load_study
    from fedgrove_shared.synopsis.stored import load_synopsis
    from fedgrove_simulation import forecast as rehearsal

    planned = load_study(study) if study else None
    typer.echo(rehearsal.forecast(load_synopsis(synopsis), planned, rehearsals, seed).summary())
