"""The speed tables on large synthetic studies."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import large_tables
from speed_cohort import write_cohort
from speed_peers import shared, simulate
from speed_process import Cost, measure

GROWTH = {
    "rows": ((10, 50_000, 5), (10, 500_000, 5)),
    "sites": ((100, 20_000, 5), (1000, 200_000, 5)),
    "outcomes": ((10, 50_000, 5), (10, 50_000, 50)),
}
"""Sites, rows and outcomes, before and after."""


def million(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """A million rows of 40 numbers and 5 outcomes at 10 sites, against the pooled model"""
    yield "Rows", "fedgrove", "Pooled scikit-learn", "Times faster"
    for rows in options.rows or [1_000_000]:
        files = _large(scratch, rows, 10)
        ours = simulate(scratch, *files)
        theirs = measure(sys.executable, shared("pooled.py"), *files, scratch / "risks.csv")
        yield f"{rows:,}", ours.with_memory, theirs.with_memory, theirs.over(ours)


def one_site(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """Ten million such rows at one site, beside two small sites"""
    yield "Rows at one site", "fedgrove"
    for rows in options.rows or [10_000_000]:
        yield f"{rows:,}", simulate(scratch, *_large(scratch, rows, 1)).with_memory


def growth(scratch: Path, options: Namespace) -> Iterator[Sequence[str]]:
    """What ten times the rows, sites or outcomes cost"""

    @cache
    def cost_of(size: tuple[int, int, int]) -> Cost:
        return simulate(scratch, *write_cohort(scratch, *size))

    yield "Ten times the", "Sites", "Rows", "Outcomes", "Time", "Times as long"
    for name in options.only or GROWTH:
        sizes = [
            " → ".join(f"{n:,}" for n in sorted({*own})) for own in zip(*GROWTH[name], strict=True)
        ]
        before, after = map(cost_of, GROWTH[name])
        yield name, *sizes, f"{before} → {after}", after.over(before)


def _large(scratch: Path, rows: int, sites: int) -> tuple[Path, Path]:
    folder = scratch / "large"
    shutil.rmtree(folder, ignore_errors=True)
    large_tables.main(folder, rows, sites)
    return folder / "study.toml", folder / "table.csv"
