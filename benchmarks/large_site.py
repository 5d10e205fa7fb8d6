"""Peak memory and time of each command on one very large site, simulated and deployed.

    python benchmarks/large_tables.py FOLDER 10000000 1 [csv|parquet]
    python benchmarks/large_site.py FOLDER [csv|parquet] [COMMAND ...]

Memory is the largest resident set of the command or of a worker of its own, mapped files included.
It needs Linux. The commands are check, describe, simulate, predict, validate, adapt and deployed.
The three that use a model take the one that `simulate` leaves in FOLDER.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import large_tables

from consortium import Consortium

ONE_SITE = 'not_collected = ["site"]\n'


def report(name: str, process: subprocess.Popen, start: float) -> None:
    _, status, usage = os.wait4(process.pid, 0)
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - start
    print(
        f"{name:14}{usage.ru_maxrss / 2**20:5.2f} GiB {wall:6.0f} s {cpu:6.0f} s of CPU", flush=True
    )
    process.returncode = os.waitstatus_to_exitcode(status)


def measure(name: str, *arguments: object) -> None:
    command = [sys.executable, "-m", "fedgrove", *name.split(), *map(str, arguments)]
    report(
        name, process := subprocess.Popen(command, stdout=subprocess.DEVNULL), time.perf_counter()
    )
    if process.returncode:
        sys.exit(f"{name} failed")


def deployed(folder: Path, table: Path, mapping: Path) -> None:
    small = next(large_tables.batches(2 * large_tables.SMALL_SITE, 2)).to_pandas()
    with Consortium(folder, dict(list(small.groupby("site")))) as sites:
        others, large = [*sites.sites], sites.enrol("large")
        sites.sites.append("large")
        run = sites.propose(large_tables.STUDY, others)
        measure(
            "site approve", large, run.plan_file, "--data", table, "--mapping", mapping, "--yes"
        )
        start = time.perf_counter()
        sites.start().begin(run)
        while run.state == "running":
            time.sleep(1)
        if run.state != "finished" or not (sites.results("large", run) / "report.html").exists():
            sys.exit(f"{run.progress.problem}\n{sites.output('large')}")
        (server := sites.processes.pop("large")).terminate()
        report("site serve", server, start)


def main(folder: Path, suffix: str = "csv", *chosen: str) -> None:
    study, table, run = folder / "study.toml", folder / f"table.{suffix}", folder / "run"
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch, model = Path(name), run / "sites/site-000"
        (mapping := scratch / "mapping.toml").write_text(ONE_SITE)
        commands = {
            "check": (study, table),
            "describe": (study, table, "--out", scratch / "described"),
            "simulate": (study, table, "--out", run),
            "predict": (model, table, "--out", scratch / "risks.csv"),
            "validate": (model, table, "--out", scratch / "validated"),
            "adapt": (run / "coordinator", table, "--mapping", mapping, "--out", scratch / "own"),
        }
        for command in chosen or (*commands, "deployed"):
            if command == "deployed":
                deployed(scratch, table, mapping)
            else:
                measure(command, *commands[command])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
