"""How often the intervals of Table 1 hold the pooled rows' figures, at the default ε.

    python benchmarks/table1_coverage.py [RUNS]

The study has 2,600 people, five features, and an outcome of each of four types. One number is
skewed and has blanks. The people stay the same, and each run has its own noise.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cohorts import mixed_study
from pooled_table import coverage


def main(runs="20"):
    with tempfile.TemporaryDirectory() as folder:
        covered, widths = coverage(mixed_study(), int(runs), Path(folder))
    for line in covered:
        name = " ".join(filter(None, line))
        print(f"{name:24} {covered[line].mean():5.0%}  width {widths[line].mean():.3g}")
    print(f"{covered.mean(axis=None):.1%} covered, and the least is {covered.mean().min():.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
