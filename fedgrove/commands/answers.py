"""`fedgrove predict`, `explain` and `adapt`: using a model once a study has run."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedgrove.commands.options import AsJson, MappingFile, given_mapping
from fedgrove_shared.errors import UserError

app = typer.Typer()

PLOTTED_ROWS = 1000

OwnModel = Annotated[Path, typer.Argument(help="A site's folder, or the model folder in it.")]
Table = Annotated[Path, typer.Argument(help="A table with the study's variables.")]


@app.command(epilog="Example: fedgrove predict run/sites/leeds today.csv --out risks.csv")
def predict(
    model: OwnModel,
    table: Table,
    out: Annotated[Path, typer.Option(help="A new CSV file, or - for standard output.")],
    mapping: MappingFile = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --out if it exists, unless it is an input.")
    ] = False,
    curve: Annotated[
        bool, typer.Option("--curve", help="Give each survival outcome's whole curve.")
    ] = False,
    at: Annotated[
        list[float] | None, typer.Option(help="A further time for survival risks. Repeat for more.")
    ] = None,
) -> None:
    """Give each row of a table its calibrated predictions, from a site's model."""
    import numpy as np

    from fedgrove import progress
    from fedgrove_client.model.files import load_site_model, model_file
    from fedgrove_client.model.site_model import ALL_BLANK
    from fedgrove_client.tables.reader import read_patients
    from fedgrove_shared.files.spreadsheet import write_pieces
    from fedgrove_shared.files.storage import require_free

    fitted = load_site_model(model)
    piped = out == Path("-")
    if curve and at:
        raise UserError("Give --curve for the whole curve, or --at for chosen times, but not both.")
    if not piped:
        stored = model_file(model)
        require_free(out, [table, mapping, stored, stored.with_suffix(".npz")], overwrite)
    with progress.working("Predicting"):
        rows = read_patients(table, fitted.study, given_mapping(mapping), fitted.mapping)
        predictions = fitted.predictions(rows, at or (() if curve else None))
        if piped:
            for piece in predictions:
                typer.echo(piece, nl=False)
        else:
            write_pieces(out.resolve(), predictions)
    for note in fitted.advice:
        typer.echo(note, err=True)
    if blank := int(np.isnan(rows.values).all(axis=1).sum()):
        typer.echo(f"{ALL_BLANK} This table has {blank:,} such.", err=True)
    if not piped:
        typer.echo(f"Predictions for {len(rows):,} rows are in {out}")


@app.command(epilog="Example: fedgrove explain run/sites/leeds today.csv --out why --patient 0042")
def explain(
    model: OwnModel,
    table: Table,
    out: Annotated[Path, typer.Option(help="A new folder for the tables and plots.")],
    patient: Annotated[
        str | None, typer.Option(help="The id for the waterfall plots. By default, the first.")
    ] = None,
    outcome: Annotated[str | None, typer.Option(help="Explain only this outcome.")] = None,
    plots: Annotated[bool, typer.Option(help="Draw plots as well as writing the tables.")] = True,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Show how much each variable raises or lowers each row's predictions, as SHAP values."""
    import numpy as np

    from fedgrove import progress
    from fedgrove_client.explain.tables import scale_of, tasks_of, write_shap_tables
    from fedgrove_client.model.files import load_site_model
    from fedgrove_client.model.site_model import even_sample
    from fedgrove_client.tables.reader import read_patients
    from fedgrove_shared.files.storage import new_folder
    from fedgrove_shared.reporting.titles import title_of

    fitted = load_site_model(model)
    study = fitted.study
    tasks = tasks_of(fitted.study, outcome)
    with new_folder(out) as folder:
        rows = read_patients(table, study, given_mapping(mapping), fitted.mapping)
        chosen = np.array([0]) if patient is None else np.flatnonzero(rows.ids == patient)
        if len(chosen) != 1:
            raise UserError(f"{table} has {len(chosen) or 'no'} rows with the id {patient!r}.")
        keep = np.union1d(even_sample(len(rows), PLOTTED_ROWS - 1), chosen)
        with progress.working("Explaining", total=len(rows)) as update:
            summary = write_shap_tables(
                folder, fitted, rows, tasks, keep, lambda done: update(advance=done)
            )
        if plots:
            from fedgrove_client.explain.plots import write_shap_plots

            drawing = progress.track(tasks, "Drawing")
            place = int(keep.searchsorted(chosen[0]))
            write_shap_plots(folder, study, drawing, summary, rows.take(keep), place)

    importance = {
        study.tasks[task].name: {
            study.feature_names[variable]: summary.importance[variable, task]
            for variable in np.argsort(-summary.importance[:, task], kind="stable")
        }
        for task in tasks
    }
    error = {"largest": summary.largest_error, "mean": summary.mean_error}
    if as_json:
        units = {study.tasks[task].name: study.tasks[task].unit for task in tasks}
        result = {"rows": len(rows), "scale": " and ".join(dict.fromkeys(units.values()))}
        typer.echo(json.dumps(result | {"units": units, "error": error, "importance": importance}))
        return
    typer.echo("Weightiest variables (mean absolute SHAP value):")
    for task, weights in zip(tasks, importance.values(), strict=True):
        top = (f"{title_of(study, name)} {weight:.2f}" for name, weight in [*weights.items()][:3])
        typer.echo(f"  {study.tasks[task].title}, in {scale_of(study, task)}: {', '.join(top)}")
    typer.echo(
        "Explanation error |f(x) - E[f] - sum of SHAP values|: "
        f"mean {summary.mean_error:.1e}, largest {summary.largest_error:.1e}"
    )
    typer.echo(f"Explanations of {len(rows):,} rows are in {out}")


@app.command(epilog="Example: fedgrove adapt run/coordinator/model york.csv --out york")
def adapt(
    model: Annotated[Path, typer.Argument(help="The coordinator's model folder.")],
    table: Annotated[Path, typer.Argument(help="This site's table. It may have no outcomes.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model, predictions and report.")],
    name: Annotated[
        str | None, typer.Option(help="This site's name. By default, that of the table.")
    ] = None,
    environment: Annotated[
        str | None, typer.Option(help="The study's environment that this site belongs to.")
    ] = None,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Fit a study's model to a site that took no part, offline, from few outcomes or none."""
    from fedgrove import progress
    from fedgrove_client.model.files import load_coordinator_model
    from fedgrove_client.report.adaptation import newcomer
    from fedgrove_client.report.folder import write_results
    from fedgrove_client.report.quantities import quantities
    from fedgrove_client.tables.mapping import table_name
    from fedgrove_client.tables.reader import read_rows
    from fedgrove_shared.files.storage import new_folder

    shared = load_coordinator_model(model)
    site = name or table_name(table)
    with new_folder(out) as folder, progress.working("Adapting"):
        rows = read_rows(
            table, shared.study, given_mapping(mapping), outcomes="optional", one_site=True
        )
        data = newcomer(shared, rows, site, environment)
        summary = write_results(folder, site, shared, rows, data, took_part=False)
    if environment and data.environment is None:
        typer.echo(f"The model has no node for {environment}, so none was used.", err=True)
    for note in summary.notes:
        typer.echo(note, err=True)
    if as_json:
        typer.echo(summary.model_dump_json())
        return
    typer.echo(f"Adapted to {summary.rows:,} rows, {summary.labelled:,} with a known outcome.")
    if not summary.labelled:
        typer.echo("With no outcomes from this site, its overall level is assumed typical.")
    for quantity in quantities(shared.study, shared.description):
        first = summary.as_delivered[quantity.name].observed_expected
        second = summary.own_model[quantity.name].observed_expected
        if first and second:
            ratios = f"{first.value:.2f} as delivered, {second.value:.2f} as refitted"
            typer.echo(f"  {quantity.title}: observed / expected is {ratios}")
    typer.echo(f"The model, predictions.csv and report.html are in {out}")
