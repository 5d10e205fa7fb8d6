"""`fedgrove validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.options import Against, MappingFile, Seed, given_mapping

if TYPE_CHECKING:
    from fedgrove_shared.metrics.intervals import Estimate

FIGURES = {
    "c": "C",
    "r2": "R²",
    "deviance_explained": "deviance explained",
    "auc": "AUC",
    "observed_expected": "O/E",
    "slope": "slope",
}

app = typer.Typer()


@app.command(epilog="Example: fedgrove validate run/coordinator/model 2025.csv --out check")
def validate(
    model: Annotated[Path, typer.Argument(help="A site's model, or the coordinator's.")],
    data: Annotated[
        Path,
        typer.Argument(help="That site's table, or else several sites' data."),
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the results.")],
    against: Against = None,
    study: Annotated[
        Path | None,
        typer.Option(help="In place of the model's own, as for another cohort, score or ε."),
    ] = None,
    seed: Seed = 0,
    mapping: MappingFile = None,
) -> None:
    """Test a frozen model on new patients, before any recalibration."""
    from fedgrove_client.model.files import load_either_model
    from fedgrove_shared.reporting.findings import clearly_reversed
    from fedgrove_shared.reporting.titles import title_in_sentence
    from fedgrove_shared.study_file import load_study
    from fedgrove_simulation import validation

    frozen = load_either_model(model)
    replacement = load_study(study) if study else None
    summary = validation.validate(
        frozen,
        data,
        out,
        study=replacement,
        against=against,
        mapping=given_mapping(mapping),
        seed=seed,
    )
    typer.echo(f"{summary.study}: the frozen model, with 95% intervals.")
    worded = replacement or frozen.study
    measures = (part for measure in worded.measures for part in (measure, *measure.horizons))
    titles = {measure.name: measure.title for measure in measures}
    score = against and title_in_sentence(worded, against)
    backwards = clearly_reversed(summary.comparison)
    for name, performance in summary.performance.items():
        shown = [
            f"{title} {_text(performance[key])}"
            for key, title in FIGURES.items()
            if key in performance
        ]
        if comparison := summary.comparison.get(name):
            other = f"{score}, which runs the other way," if name in backwards else score
            shown.append(f"AUC less that of {other} {_text(comparison.difference)}")
        typer.echo(f"  {titles[name]}: {', '.join(shown)}")
    typer.echo(f"\nReport: {out / 'report.html'}\nFigures: {out / 'validation.json'}")


def _text(estimate: "Estimate | None") -> str:
    return (
        f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
        if estimate
        else "(not given)"
    )
