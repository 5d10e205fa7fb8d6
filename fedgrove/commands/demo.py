"""`fedgrove demo`."""

import shlex
from functools import partial
from itertools import chain, count
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.simulate import warn_not_converged

if TYPE_CHECKING:
    from fedgrove_simulation.demo import Demonstration

FOLDER = "fedgrove-demo"

app = typer.Typer()


@app.command(epilog="Example: fedgrove demo --out demo")
def demo(
    out: Annotated[
        Path | None, typer.Option(help=f"A new folder. By default, a fresh {FOLDER} here.")
    ] = None,
) -> None:
    """Run two synthetic studies, and compare each site alone with the federated model."""
    from fedgrove import progress
    from fedgrove_shared.files import storage
    from fedgrove_simulation.demo import LABELLED, RUN_FOLDER, STUDY_FILE, TABLE_FILE, demonstrate
    from fedgrove_simulation.synthetic import flu_cohort, stroke_cohort

    out = out or _fresh_folder()
    runs = []
    with storage.new_folder(out) as draft:
        for name, cohort in (
            ("flu", flu_cohort),
            ("stroke", partial(stroke_cohort, follow_up=True)),
        ):
            with progress.rounds(f"Synthetic {name}") as on_round:
                runs.append((name, demonstrate(*cohort(), draft / name, on_round)))

    typer.echo(
        f"The data are synthetic. Each site knows the outcomes of {LABELLED:.0%} of its rows. "
        "The AUC is on the rest:\nof a ridge regression fitted at the site alone, "
        "and of the federated model."
    )
    for name, run in runs:
        typer.echo("\n" + _table(f"Synthetic {name}, {run.summary.rounds} rounds", run))
    flu = out / "flu"
    again = [flu / STUDY_FILE, flu / TABLE_FILE, "--out", out / "again"]
    typer.echo(
        f"\nThe files are in {flu} and {out / 'stroke'}.\n"
        f"Open      {flu / RUN_FOLDER / 'coordinator' / 'report.html'}\n"
        f"Then try  fedgrove simulate {shlex.join(map(str, again))}"
    )
    for _, (summary, *_) in runs:
        if not summary.converged:
            warn_not_converged(summary.study)


def _fresh_folder() -> Path:
    names = chain([FOLDER], (f"{FOLDER}-{number}" for number in count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def _table(title: str, run: "Demonstration") -> str:
    results = run.sites
    layout = "{:28} {:>6} {:>9} {:>6} {:>10}".format
    lines = [layout(title, "rows", "labelled", "alone", "federated")]
    lines += [
        layout(f"  {site}", rows, labelled, f"{alone:.3f}", f"{federated:.3f}")
        for site, rows, labelled, alone, federated in results
    ]
    means = fmean(site.alone for site in results), fmean(site.federated for site in results)
    for name, pair in {"mean": means, **run.others}.items():
        lines.append(layout(f"  {name}", "", "", *(f"{value:.3f}" for value in pair)))
    return "\n".join(lines)
