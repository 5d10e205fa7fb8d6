"""Time and memory to read a large synthetic CSV file, beside pyarrow's bare read.

python benchmarks/reading.py [ROWS] [COLUMNS]

Each figure is the best of three, each in a fresh process, after its imports.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from fedgrove_client.report.advice import advice
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study

SITES = 200
KINDS = (
    {"type": "number", "range": [-10, 10]},
    {"type": "binary"},
    {"type": "category", "levels": ["low", "middle", "high"]},
)


def study_of(columns: int) -> Study:
    return Study.model_validate(
        {
            "name": "large",
            "columns": {"id": "id", "site": "site"},
            "features": {f"x{i}": KINDS[i % len(KINDS)] for i in range(columns)},
            "outcomes": {"y": {"type": "binary"}},
        }
    )


def write_table(path: Path, study: Study, rows: int) -> None:
    random = np.random.default_rng(0)
    table = {"id": np.arange(rows), "site": random.integers(0, SITES, rows)}
    for name, variable in {**study.features, **study.outcomes}.items():
        if variable.type == "number":
            table[name] = random.normal(size=rows).round(3)
        else:
            levels = pyarrow.array(variable.levels)
            table[name] = levels.take(random.integers(0, len(levels), rows))
    pyarrow.csv.write_csv(
        pyarrow.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none")
    )


def measure(reader: str, path: Path, columns: int) -> tuple[float, float, float]:
    study = study_of(columns)
    start, cpu = time.perf_counter(), time.process_time()
    if reader == "pyarrow":
        pyarrow.csv.read_csv(path)
    else:
        sites = read_sites(path, study)
        if reader == "with advice":
            advice(study, sites)
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    return wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(rows: int = 1_000_000, columns: int = 100) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process,
    ):
        path = Path(folder, "large.csv")
        fresh_process.submit(write_table, path, study_of(columns), rows).result()
        print(f"{rows:,} rows, {columns} features, {path.stat().st_size / 1e6:.0f} MB")
        readers = ("pyarrow", "fedgrove", "with advice")
        runs = [fresh_process.submit(measure, it, path, columns).result() for it in readers * 3]
        for reader, (wall, cpu, peak) in zip(
            readers, np.reshape(runs, (3, 3, 3)).min(axis=0), strict=True
        ):
            print(f"{reader:12} {wall:5.2f} s, {cpu:5.2f} s of CPU, {peak:.1f} GiB at most")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
