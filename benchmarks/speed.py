"""Time fedgrove as whole processes, beside its peers, and print one Markdown table.

    python benchmarks/peers/environment.py ~/peers
    python benchmarks/speed.py studies --peers ~/peers
    python benchmarks/speed.py commands --rows 100 100000
    python benchmarks/speed.py commands --rows 1000000 --only compare explain

The real studies and `pooled.py` come from $FEDGROVE_SHARED. A cell that cannot be measured says
why, and the others still run. With $FEDGROVE_CLOCK set to `cpu`, as on a busy machine, the times
are CPU times.
"""

import argparse
import compileall
import os
import platform
import re
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import speed_commands
import speed_peers
import speed_scale
import speed_synopsis
from speed_process import duration

TABLES = {
    "studies": speed_peers.studies,
    "flare": speed_peers.flare,
    "aim": speed_synopsis.aim,
    "synopsis": speed_synopsis.synopsis,
    "million": speed_scale.million,
    "one-site": speed_scale.one_site,
    "growth": speed_scale.growth,
    "commands": speed_commands.commands,
    "deployed": speed_commands.deployed,
    "calls": speed_commands.calls,
}
"""Each yields its headings, and then its rows."""


def parse_options() -> argparse.Namespace:
    listed = "\n".join(f"{name:10}{table.__doc__}" for name, table in TABLES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("table", choices=TABLES)
    add("--peers", type=Path, default=os.environ.get("FEDGROVE_PEERS", "peers"), metavar="FOLDER")
    add("--repeats", type=int, default=3, help="for the real studies, whose median is shown")
    add("--rows", type=int, nargs="+", help="in place of the table's own sizes")
    add("--only", nargs="+", metavar="NAME", help="just these studies, commands or kinds of growth")
    return parser.parse_args()


def hardware() -> str:
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def main() -> None:
    options, start, load = parse_options(), time.perf_counter(), os.getloadavg()[0]
    # pip compiles the peers, but not an editable install.
    for part in ("", "_client", "_server", "_shared", "_simulation"):
        compileall.compile_dir(Path(find_spec(f"fedgrove{part}").origin).parent, quiet=2)
    with tempfile.TemporaryDirectory(prefix="fedgrove-speed-") as scratch:
        for number, cells in enumerate(TABLES[options.table](Path(scratch), options)):
            for row in [cells] if number else [cells, ["---"] * len(cells)]:
                print("|", " | ".join(cell.replace("|", r"\|") for cell in row), "|", flush=True)
    took = duration(time.perf_counter() - start)
    print(f"\n{hardware()}. Load average beforehand: {load:.1f}. It took {took}.")


if __name__ == "__main__":
    main()
