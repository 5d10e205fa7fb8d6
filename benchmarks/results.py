"""Regenerate docs/results.md and its figures.

    python benchmarks/results.py [--shared FOLDER] [--workers N] [--keep]

FOLDER, by default $FEDGROVE_SHARED, holds studies/NAME.toml and data/NAME.csv for flu, stroke, eq5d
and heart. Each fit is cached under build/results until the source or its data change.
"""

import argparse
import os
import sys
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # each worker keeps to one core

from results_fits import Fits, planned_jobs
from results_page import write_page

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shared", type=Path, default=os.environ.get("FEDGROVE_SHARED"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", action="store_true", help="reuse fits made by older source")
    parser.add_argument("--redo", default="", help="with --keep: refit models whose names start so")
    options = parser.parse_args()
    if options.shared is None:
        parser.error("give --shared, or set FEDGROVE_SHARED")

    start = time.perf_counter()
    fits = Fits(ROOT, options.shared)
    fits.run(planned_jobs(options.shared), options.workers, options.keep, options.redo)
    print(write_page(fits, ROOT / "docs"))
    print(f"docs/results.md took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
