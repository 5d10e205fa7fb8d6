"""How often does a site's report warn of a miscalibrated or worse-ranked group, rightly or not?

python benchmarks/site_warnings.py [--seeds N]
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted_sites import OLDEST, OUTCOMES, judged

SIZES = (100, 300, 1500)
SHIFT = 1.3
"""This takes the oldest fifth's risk of the common outcome from 13% to 32%."""
SLOPE = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400)
    seeds = range(parser.parse_args().seeds)
    print("| Outcome | Records | Right model: miss | or lag | Planted group | Half the slope |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind in OUTCOMES:
        for size in SIZES:
            rates = np.mean([warnings(kind, size, seed) for seed in seeds], axis=0)
            print(f"| {kind} | {size:,} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


def warnings(kind: str, size: int, seed: int) -> list[bool]:
    right, *_ = judged(kind, size, seed)
    shifted, *_ = judged(kind, size, seed, oldest_shift=SHIFT)
    too_extreme, *_ = judged(kind, size, seed, slope=SLOPE)
    return [
        bool(right.missed),
        bool(right.missed or right.lagging),
        any(finding.group == OLDEST for finding in shifted.missed),
        bool(too_extreme.missed),
    ]


if __name__ == "__main__":
    main()
