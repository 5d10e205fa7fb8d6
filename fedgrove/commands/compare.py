"""`fedgrove compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedgrove.commands.options import AsJson, MappingFile, SitesData, StudyFile, given_sites

if TYPE_CHECKING:
    from fedgrove_client.tables.rows import Rows
    from fedgrove_shared.study.definition import Study

app = typer.Typer()

Out = Annotated[Path, typer.Option(help="A new folder for the tables and the plot.")]
Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        "--methods",
        help="A method, ablation or baseline. Repeat it, or use commas. The first is the "
        "reference, and 'all' adds every one that is installed.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Fixes the splits and the noise.")]


@app.command(
    epilog="Example: fedgrove compare study.toml patients.csv --out comparison "
    "--method joint,joint-no-population,hier-pop,feda-pop --train 20"
)
def compare(
    study: StudyFile,
    data: SitesData,
    out: Out,
    methods: Methods = None,
    train: Annotated[
        int, typer.Option(min=1, max=99, help="Percent of each site's labels to train on.")
    ] = 70,
    validation: Annotated[
        int, typer.Option(min=0, max=98, help="Percent to choose thresholds on. The rest test.")
    ] = 15,
    splits: Annotated[
        int | None, typer.Option(min=1, help="Random splits: 5, 3 or 1 by the study's size.")
    ] = None,
    seed: Seed = 0,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Score methods and baselines on the same splits, with paired intervals.

    By default: the study's method, its ablations, logistic, and the linear baselines.
    """
    from fedgrove import progress
    from fedgrove_shared.errors import UserError
    from fedgrove_shared.files import storage
    from fedgrove_simulation.comparison import compare, plots, text
    from fedgrove_simulation.comparison.models import choose_models

    loaded, sites = read_study_and_sites(study, data, mapping)
    names = choose_models(methods or compare.default_models(loaded), loaded)
    planned = compare.plan_splits(loaded, sites, train, validation, splits, seed)
    trials = {}
    failures = {}
    with storage.new_folder(out) as folder:
        with progress.working("Comparing", len(names)) as update:
            for name in names:
                update(description=name)
                try:
                    trials[name] = [
                        compare.run_trial(name, loaded, split, seed + offset)
                        for offset, split in enumerate(planned)
                    ]
                except UserError as error:  # one model's refusal should not lose the others
                    failures[name] = str(error)
                update(advance=1)
        failure = "\n".join(f"{name} did not run: {why}" for name, why in failures.items())
        if not trials:
            raise UserError(failure)
        result = compare.Comparison(trials)
        parts = [
            f"{text.as_text(loaded.name)}: {len(planned)} split(s) of each site's labels, into "
            f"{train}% to train, {validation}% to choose thresholds and "
            f"{100 - train - validation}% to test.\n"
            "AUC and C are within the sites that have 5 test rows with the outcome and 5 without.",
            result.scores_table(),
            f"Paired differences, with 95% intervals:\n\n{result.differences_table()}"
            if len(trials) > 1
            else "",
            text.POOLED_NOTE,
        ]
        facts = {"study": loaded.name, "train": train, "validation": validation, "seed": seed}
        facts |= {"splits": len(planned), "reference": result.reference, "failures": failures}
        plots.plot_comparison(result, loaded.name, folder / "compare.png")
        printed = save_results(folder / "compare", parts, facts, result.rows(), as_json)
    show_results(printed, out, result.not_converged)
    if failures:
        raise UserError(failure)


def read_study_and_sites(
    study: Path, data: Path, mapping: Path | None
) -> "tuple[Study, dict[str, Rows]]":
    from fedgrove_shared.study_file import load_study

    loaded = load_study(study)
    sites = given_sites(data, loaded, mapping)
    return loaded, {name: rows.each_alone(loaded, name) for name, rows in sites.items()}


def save_results(
    stem: Path, parts: list[str], facts: dict[str, Any], rows: list[dict[str, Any]], as_json: bool
) -> str:
    """Write Markdown, CSV and JSON files, and return what to print."""
    from fedgrove_shared.files import storage
    from fedgrove_shared.files.spreadsheet import write_table

    page = "\n\n".join(filter(None, parts))
    fields = {**facts, "results": rows}
    storage.write_atomically(stem.with_suffix(".md"), page + "\n")
    storage.write_json(stem.with_suffix(".json"), fields)
    write_table(stem.with_suffix(".csv"), rows)
    return json.dumps({"format": storage.FORMAT_VERSION, **fields}) if as_json else page


def show_results(printed: str, out: Path, not_converged: list[str]) -> None:
    typer.echo(printed)
    typer.echo(f"\nThe tables and the plot are in {out}", err=True)
    if not_converged:
        message = f"WARNING: {', '.join(not_converged)} did NOT CONVERGE on every split."
        typer.secho(message, err=True, fg="red", bold=True)
