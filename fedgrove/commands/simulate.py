"""`fedgrove simulate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.options import (
    AsJson,
    MappingFile,
    RunFolder,
    Seed,
    SitesData,
    StudyFile,
    given_sites,
)

if TYPE_CHECKING:
    from fedgrove_server.run_files import RunSummary
    from fedgrove_shared.study.definition import Study

TASKS_SHOWN = 12

app = typer.Typer()


@app.command(epilog="Example: fedgrove simulate study.toml patients.csv --out run")
def simulate(
    study: StudyFile,
    data: SitesData,
    out: RunFolder,
    method: Annotated[str | None, typer.Option(help="In place of the study's own.")] = None,
    seed: Seed = 0,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a whole study on this machine."""
    from fedgrove import progress
    from fedgrove_shared.extras import require_extra
    from fedgrove_shared.files import storage
    from fedgrove_shared.methods import settings_of
    from fedgrove_shared.study_file import load_study

    loaded = load_study(study)
    loaded = loaded.with_method(method) if method else loaded
    settings_of(loaded)
    require_extra(loaded.model.method)
    sites = given_sites(data, loaded, mapping)

    from fedgrove_simulation.simulate import simulate

    with progress.rounds(loaded.name) as on_round:
        summary = simulate(loaded, sites, out, seed=seed, on_round=on_round)
    warnings = _far_sites(out, summary)
    if unfitted := [task.title for task in loaded.tasks if task.name in summary.unfitted]:
        warnings.append(
            f"too few records to fit {'; '.join(unfitted)}. Those predictions are rough, "
            "and mean nothing if no site records the outcome."
        )
    if as_json:
        fields = {"format": storage.FORMAT_VERSION, **summary.model_dump(mode="json")}
        typer.echo(json.dumps({**fields, "out": str(out), "warnings": warnings}))
    else:
        rows = sum(map(len, sites.values()))
        labelled = sum(rows.labelled for rows in sites.values())
        typer.echo(
            f"{summary.study}: {summary.method} across {len(sites)} sites, in {summary.rounds} "
            f"rounds. {rows:,} rows, {labelled:,} with an outcome.\n\n"
            f"{_performance(summary, loaded)}\n\n"
            f"Report: {out / 'coordinator' / 'report.html'}\n"
            f"Each site's predictions, model and report: {out / 'sites'}"
        )
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if not summary.converged:
        warn_not_converged(summary.study)


def warn_not_converged(study: str) -> None:
    message = (
        f"WARNING: {study} did NOT CONVERGE. Do not rely on its predictions. "
        "The report shows how far the fit got."
    )
    typer.secho(message, err=True, fg="red", bold=True)


def _far_sites(out: Path, summary: "RunSummary") -> list[str]:
    """What each site's own report says about its table."""
    from fedgrove_client.report.folder import SUMMARY_FILE
    from fedgrove_client.tables.findings import some
    from fedgrove_shared.files.storage import path_name, read_json

    sites: dict[str, list[str]] = {}
    for site in summary.sites:
        for note in read_json(out / "sites" / path_name(site) / SUMMARY_FILE)["notes"]:
            sites.setdefault(note, []).append(repr(site))
    return [f"site{'s' if len(at) > 1 else ''} {some(at, 3)}, {note}" for note, at in sites.items()]


def _performance(summary: "RunSummary", study: "Study") -> str:
    width = max(len(measure.title) for measure in study.measures[:TASKS_SHOWN])
    lacking = "too noisy to tell" if summary.noise else "too few records"
    lines = ["The shared model, with each person scored as if absent from training (95% interval):"]
    for measure in study.measures[:TASKS_SHOWN]:
        score = getattr(summary.performance[measure.name], measure.score_key)
        shown = f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f})" if score else lacking
        lines.append(f"  {measure.title:{width}}  {measure.score_name:3}  {shown}")
    if (rest := len(study.measures) - TASKS_SHOWN) > 0:
        lines.append(f"  and {rest} more in the report")
    return "\n".join(lines)
