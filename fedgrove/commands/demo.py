"""`fedgrove demo`."""

import shlex
from functools import partial
from itertools import chain, count
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from fedgrove.commands.browser import OpenBrowser, run_consoles
from fedgrove.commands.simulate import warn_not_converged
from fedgrove.commands.terminal import until_stopped

if TYPE_CHECKING:
    from fedgrove.console.pages import Console, Routes
    from fedgrove_simulation.demo import Demonstration

FOLDER = "fedgrove-demo"

app = typer.Typer()


@app.command(epilog="Example: fedgrove demo --out demo")
def demo(
    out: Annotated[
        Path | None, typer.Option(help=f"A new folder. By default, a fresh {FOLDER} here.")
    ] = None,
    console: Annotated[
        bool,
        typer.Option(
            "--console", help="Instead, open a coordinator and sites with a plan waiting."
        ),
    ] = False,
    browser: OpenBrowser = True,
) -> None:
    """Run two synthetic studies, and compare each site alone with the federated model."""
    if console:
        _open_consoles(out or _fresh_folder(), browser)
    else:
        _simulate(out or _fresh_folder())


def _open_consoles(out: Path, browser: bool) -> None:
    with until_stopped():
        from fedgrove.console import coordinator, site
        from fedgrove.console.demo import prepare

        hub, sites = prepare(out)
        typer.echo(
            "The data are synthetic. Approve the plan at each site, whose table is already chosen, "
            "and then start the run as the coordinator."
        )
        consoles: list[tuple[Console, list[Routes]]] = [
            (coordinator.CoordinatorConsole(hub), coordinator.ROUTES),
            *((site.SiteConsole(folder), site.ROUTES) for folder in sites),
        ]
        run_consoles(consoles, None, browser)


def _simulate(out: Path) -> None:
    from fedgrove import progress
    from fedgrove_shared.files import storage
    from fedgrove_simulation.demo import LABELLED, RUN_FOLDER, STUDY_FILE, TABLE_FILE, demonstrate
    from fedgrove_simulation.synthetic import flu_cohort, stroke_cohort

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
