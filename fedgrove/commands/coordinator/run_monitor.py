"""Waiting on a deployed run. The run itself goes on in `coordinator serve`, watched or not."""

import time

import typer

from fedgrove import progress
from fedgrove_server.service.status import describe
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.errors import UserError
from fedgrove_shared.service.process import is_served

_LOOK_SECONDS = 0.02
_STALL_SECONDS = 2.0
"""A wait that lasts this long gets a line of its own, which a log or a pipe also shows."""


def follow(directory: CoordinatorDirectory, run: StoredRun) -> None:
    """Return once the run has finished, or raise with the reason that it stopped."""
    seen = None
    since = time.monotonic()
    said = ""
    with progress.working(run.name, progress.USUAL_ROUNDS) as update:
        while run.state == "running":
            if (latest := run.progress) != seen:
                seen = latest
                since = time.monotonic()
                update(
                    description=f"{run.name}: round {latest.round}",
                    completed=max(latest.round - 1, 0),
                    total=max(progress.USUAL_ROUNDS, latest.round + 3),
                )
            elif time.monotonic() - since > _STALL_SECONDS:
                since = time.monotonic()
                if (line := f"{run.name}: {describe(run, is_served(directory.folder))}") != said:
                    typer.echo(said := line, err=True)
            time.sleep(_LOOK_SECONDS)
    require_finished(run)


def require_finished(run: StoredRun) -> None:
    if (state := run.state) == "cancelled":
        raise UserError(f"{run.name} was cancelled.")
    if state != "finished":
        raise UserError(
            f"{run.name} is paused. {run.progress.problem}\n"
            "No finished round is lost: once that is settled, the same command resumes the run."
        )
