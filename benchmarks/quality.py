"""fedgrove against pooled models on the real studies, with 5, 20 and 70% of labels.

    python benchmarks/quality.py [--shared FOLDER] [--repeats N] [--studies ...] [--labelled ...]

FOLDER, by default $FEDGROVE_SHARED, holds score.py, studies/NAME.toml and data/NAME.csv. The
reference models' scores are kept under build/quality until the scorer or its inputs change.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import tomli_w

CACHE = Path(__file__).resolve().parent.parent / "build" / "quality"
STUDIES = ("flu", "stroke", "eq5d")
ALONE = "local logistic"
HEADINGS = [
    "Study",
    "Labels",
    "Each site alone",
    "Best pooled model",
    "Its AUC (Brier)",
    "fedgrove",
    "AUC gain",
    "Brier change",
    "Without noise",
    "Rounds",
    "MB sent",
]


class Case(NamedTuple):
    shared: Path
    study: str
    labelled: int
    repeats: int

    @property
    def inputs(self) -> tuple[Path, Path, Path]:
        names = "score.py", f"studies/{self.study}.toml", f"data/{self.study}.csv"
        return tuple(self.shared / name for name in names)


def score(case: Case, *flags: str, study: Path | None = None) -> dict:
    """The scorer's figures by model, or none if it refused the run."""
    scorer, own_study, data = case.inputs
    sizes = f"--labelled={case.labelled}", f"--repeats={case.repeats}"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, scorer, study or own_study, data, *sizes, *flags],
        env={**os.environ, "PATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    title = (
        f"{case.study}, {case.labelled}% {' '.join(flags)}{' with other settings' if study else ''}"
    )
    if done.returncode:
        print(f"FAILED: {title}\n{done.stderr[-1000:]}", file=sys.stderr)
        return {}
    print(f"scored {title}", file=sys.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def references(case: Case) -> dict:
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in case.inputs)).hexdigest()
    kept = CACHE / f"{case.study}-{case.labelled}-{case.repeats}-{digest[:12]}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    if scores := score(case, "--reference"):
        CACHE.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(scores))
    return scores


def without_noise(case: Case) -> dict:
    study = tomllib.loads(case.inputs[1].read_text())
    study.setdefault("privacy", {})["noise"] = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.toml")
        path.write_text(tomli_w.dumps(study))
        return score(case, study=path)


def row(case: Case, models: dict, noisy: dict | None, exact: dict | None) -> list[str]:
    """The best pooled model is the one with the highest AUC. Brier is set against its own."""

    def shown(figures: dict | None) -> str:
        return f"{figures['auc']:.4f} ({figures['brier']:.4f})" if figures else "–"

    pooled = {name: figures for name, figures in models.items() if name != ALONE}
    best = max(pooled, key=lambda name: pooled[name]["auc"], default="–")
    gains = [
        f"{noisy[figure] - pooled[best][figure]:+.4f}" if noisy and pooled else "–"
        for figure in ("auc", "brier")
    ]
    costs = [f"{noisy['rounds']}", f"{noisy['bytes'] / 1e6:.1f}"] if noisy else ["–", "–"]
    models_shown = shown(models.get(ALONE)), best, shown(pooled.get(best)), shown(noisy)
    return [case.study, f"{case.labelled}%", *models_shown, *gains, shown(exact), *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shared", type=Path, default=os.environ.get("FEDGROVE_SHARED"))
    parser.add_argument("--studies", nargs="+", default=STUDIES)
    parser.add_argument("--labelled", nargs="+", type=int, default=(5, 20, 70), metavar="PERCENT")
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--skip", nargs="+", default=(), choices=("references", "default", "no-noise")
    )
    options = parser.parse_args()
    if options.shared is None:
        parser.error("give --shared, or set FEDGROVE_SHARED")

    cases = [
        Case(options.shared, study, labelled, options.repeats)
        for study, labelled in product(options.studies, options.labelled)
    ]
    parts = {"references": references, "default": score, "no-noise": without_noise}
    with ThreadPoolExecutor(options.workers) as pool:
        jobs = {
            (case, name): pool.submit(part, case)
            for case, (name, part) in product(cases, parts.items())
            if name not in options.skip
        }
    results = {key: job.result() for key, job in jobs.items()}

    lines = [HEADINGS, ["---"] * len(HEADINGS)]
    for case in cases:
        models, noisy, exact = (results.get((case, name), {}) for name in parts)
        lines.append(row(case, models, noisy.get("fedgrove"), exact.get("fedgrove")))
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))
    print(f"\nWithin-site AUC, with the Brier score in brackets. Repeats: {options.repeats}.")
    if not all(results.values()):
        sys.exit("Some runs failed: see above.")


if __name__ == "__main__":
    main()
