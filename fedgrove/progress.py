"""Progress bars on standard error. They vanish when done, and draw nothing into a pipe."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fedgrove_shared.protocol.messages import Request

USUAL_ROUNDS = 8

Item = TypeVar("Item")


@contextmanager
def working(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar, which pulses if there is no `total`.

    Yields a function that takes any of `advance`, `completed`, `total` and `description`.
    """
    if not sys.stderr.isatty():
        yield lambda **changes: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda **changes: bar.update(task, **changes)


def track(items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield each item in turn, under a bar."""
    with working(description, len(items)) as update:
        for item in items:
            yield item
            update(advance=1)


@contextmanager
def rounds(description: str) -> Iterator[Callable[[int, Request], None]]:
    """Yield an `on_round` for a federation. The bar stretches for a method that takes longer."""
    with working(description, USUAL_ROUNDS) as update:
        yield lambda number, request: update(
            description=f"{description}: round {number}, {request.kind}",
            completed=number - 1,
            total=max(USUAL_ROUNDS, number + 1),
        )
