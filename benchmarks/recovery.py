"""How much of a planted record can a coordinator read from the sums that it opens?

    python benchmarks/recovery.py [--cases N] [--exact-cases N] [METHOD ...]

Each case is a new synthetic study and new noise. It prints a Markdown table for each method: the
share of a record's 8 yes-or-no and category variables that are right, as mean / median / worst
twentieth, and the mean error in its 5 numbers, in percentiles.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from privacy.decoding import judge, pooled_noise
from privacy.routes import READERS, ROUTES, attempt

HEADINGS = (
    "Route",
    "Exact sums",
    "Noise left",
    "Guessed",
    "Read",
    "Blended",
    "Read less guessed",
    "All 8 right: guessed, read, blended",
    "Error in numbers: guessed, read, blended",
)


def cells(title, exact, noisy):
    scores = judge(noisy)
    gain = scores.read.right - scores.guessed.right
    return (
        title,
        f"{judge(exact).read.right.mean():.2f}",
        f"{pooled_noise(noisy):.1f}",
        *(f"{one.right.mean():.2f} / {one.median:.2f} / {one.worst:.2f}" for one in scores),
        f"{gain.mean():+.2f} ± {1.96 * gain.std(ddof=1) / np.sqrt(len(gain)):.2f}",
        ", ".join(f"{one.whole:.0%}" for one in scores),
        ", ".join(f"{one.error.mean():.0f}" for one in scores),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", default=list(READERS), metavar="METHOD")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--exact-cases", type=int, default=10)
    options = parser.parse_args()
    for method in options.methods:
        exact = attempt(method, range(options.exact_cases), noise=False)
        noisy = attempt(method, range(options.cases), noise=True)
        titles = {key: title for key, title in ROUTES.items() if key in noisy}
        rows = [cells(title, exact[key], noisy[key]) for key, title in titles.items()]
        print(f"\n{method}, {options.cases} cases\n")
        for row in (HEADINGS, ["---"] * len(HEADINGS), *rows):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
