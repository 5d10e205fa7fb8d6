"""How long `predict`, `explain` and `adapt` take on large synthetic tables.

python benchmarks/answers.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedgrove
from fedgrove_simulation.synthetic import flu_cohort, stroke_cohort


def timed(title, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "fedgrove", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{title} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"  {title}: {wall:.1f} s, {cpu:.1f} s of CPU", flush=True)


def main():
    for study, table in (flu_cohort(0), stroke_cohort(0)):
        print(f"{study.name}: {len(study.features)} variables, {len(study.tasks)} tasks")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            run = folder / "run"
            site = run / "sites" / fedgrove.simulate(study, table, run).summary.sites[0]
            for rows in (100, 100_000, 1_000_000):
                path = folder / f"{rows}.csv"
                drawn = table.sample(rows, replace=True, random_state=0).drop(columns="site")
                drawn.assign(id=range(rows)).to_csv(path, index=False)
                timed(f"predict {rows:,} rows", "predict", site, path, "--out", folder / f"p{rows}")
            path = folder / "100000.csv"
            timed("adapt 100,000 rows", "adapt", run, path, "--out", folder / "adapted")
            timed("explain 100,000 rows", "explain", site, path, "--out", folder / "plots")
            timed(
                "  with no plots", "explain", site, path, "--out", folder / "tables", "--no-plots"
            )


if __name__ == "__main__":
    main()
