"""Time fedgrove against its targets and its peers, and print a Markdown table.

    python benchmarks/speed.py --peers ~/fedgrove-peers --install-peers
    python benchmarks/speed.py help predict --scale 0.1

The real studies come from --shared, by default $FEDGROVE_SHARED. The peers live in a virtual
environment of their own: --peers, by default $FEDGROVE_PEERS. FLARE runs in a network namespace,
so it needs Linux with `unshare` and `ip`. A row that lacks what it needs says so, the others still
run, and the exit status is 1. A missed target shows only in the table.
"""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import speed_real as real
import speed_synthetic as synthetic
from peers import environment
from speed_bench import Bench, Line
from speed_process import CannotMeasureError, duration

ROWS = {
    "heart": real.heart,
    "stroke": partial(real.against_libauc, "stroke"),
    "eq5d": partial(real.against_libauc, "eq5d"),
    "traffic": real.traffic,
    "rows": synthetic.many_rows,
    "sites": synthetic.many_sites,
    "shap": synthetic.shap_values,
    "predict": synthetic.predict,
    "help": synthetic.help_text,
    "demo": synthetic.demo,
    "commands": synthetic.other_commands,
    "api": synthetic.python_api,
}
HEADINGS = ("Work", "fedgrove", "Against", "Target", "Ratio", "Met")
NOT_MEASURED = "not measured"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"by default, all of: {', '.join(ROWS)}")
    add("--shared", type=Path, default=os.environ.get("FEDGROVE_SHARED"), metavar="FOLDER")
    add("--peers", type=Path, default=os.environ.get("FEDGROVE_PEERS"), metavar="FOLDER")
    add("--install-peers", action="store_true", help="make that environment first")
    add("--scale", type=float, default=1.0, help="shrink the synthetic tables, for a quick look")
    add("--repeats", type=int, default=3, choices=range(1, 10), metavar="N", help="runs on heart")
    add("--splits", type=int, default=2, choices=range(1, 6), help="of stroke and eq5d")
    add("--cores", type=int, default=2, help="on Linux, the most that any command may use")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"no row is named {unknown[0]}. Choose from: {', '.join(ROWS)}")
    if options.install_peers and options.peers is None:
        parser.error("--install-peers needs --peers")
    return options


def lines_of(row: str, bench: Bench) -> Iterator[Line]:
    try:
        yield from ROWS[row](bench)
    except CannotMeasureError as error:
        yield Line(row, NOT_MEASURED, fault=str(error))


def cells_of(line: Line) -> tuple[str, ...]:
    target = line.target
    if target is None:
        return line.work, line.figure, line.against, "", "", line.fault
    ratio = target.ratio or f"{target.figure / target.bound:.2f} of the limit"
    met = f"**no**: {line.fault}" if line.fault else "yes" if target.met else "**no**"
    return line.work, line.figure, line.against, target.words, ratio, met


def print_row(cells: tuple[str, ...]) -> None:
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)


def hardware(cores: int) -> str:
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pandas", "flwr", "shap"))
    return (
        f"{cores} cores of {named[1] if named else platform.machine()}, {memory / 1e9:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}, {packages}."
    )


def compile_product() -> None:
    """pip does this for the peers, but not for an editable install."""
    for part in ("", "_client", "_server", "_shared", "_simulation"):
        compileall.compile_dir(Path(find_spec(f"fedgrove{part}").origin).parent, quiet=2)


def main() -> None:
    options, cores = parse_options(), os.cpu_count()
    if options.install_peers:
        environment.create(options.peers)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
        cores = len(os.sched_getaffinity(0))
    compile_product()

    start, load, complete = time.perf_counter(), os.getloadavg()[0], True
    print_row(HEADINGS)
    print_row(("---",) * len(HEADINGS))
    with tempfile.TemporaryDirectory(prefix="fedgrove-speed-") as scratch:
        sizes = options.scale, options.repeats, options.splits
        bench = Bench(Path(scratch), options.shared, options.peers, *sizes)
        for row in options.rows or ROWS:
            for line in lines_of(row, bench):
                print_row(cells_of(line))
                complete &= line.figure != NOT_MEASURED
    print(
        "\nWall time and peak memory are of whole processes, with secure sums and noise on. "
        "FLARE's memory is that of its largest process. "
        f"The peers are {environment.FLARE} and {environment.LIBAUC}.\n\n{hardware(cores)} "
        f"Load average before the run: {load:.1f}. It took {duration(time.perf_counter() - start)}."
    )
    if options.scale != 1:
        print(f"\nThe synthetic tables are at {options.scale:g} of the size that the targets mean.")
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()
