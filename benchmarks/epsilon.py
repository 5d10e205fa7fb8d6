"""Accuracy against ε: fedgrove, beside pooled DP-EBM, each site alone and the best pooled model.

    python benchmarks/epsilon.py [fedgrove] [dp-ebm] [references] [--peers FOLDER]

It measures the models that are named, keeps their figures in epsilon.json beside the others', and
draws the manual's plot. $FEDGROVE_SHARED holds score.py and the studies. DP-EBM needs
`python benchmarks/peers/environment.py FOLDER interpret-core`.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import matplotlib
import tomli_w
from matplotlib.figure import Figure
from peers.environment import DRIVERS, python_of
from quality import ALONE, STUDIES, Case, score

from fedgrove_shared.privacy.accountant import DELTA, epsilon_of, mu_of

RESULTS = Path(__file__).resolve().with_suffix(".json")
PLOT = RESULTS.parents[1] / "docs" / "explanation" / "epsilon.svg"
EPSILONS = (1, 2, 4, 8)
PERCENT_LABELLED, REPEATS = 20, 5


def fedgrove(case: Case, peers: Path) -> dict[str, float]:
    study, found = tomllib.loads(case.inputs[1].read_text()), {}
    with tempfile.TemporaryDirectory() as folder:
        for epsilon in EPSILONS:
            path = Path(folder, "study.toml")
            path.write_text(tomli_w.dumps(study | {"privacy": {"epsilon": epsilon}}))
            found[str(epsilon)] = score(case, study=path)["fedgrove"]["auc"]
    return found


def dp_ebm(case: Case, peers: Path) -> dict[str, float]:
    """As in fedgrove, one ε covers all the tasks, whose Gaussian noise composes by adding μ²."""
    scorer, study, table = case.inputs
    scorer = runpy.run_path(str(scorer))
    tasks = scorer["tasks_of"](tomllib.loads(study.read_text()), scorer["read_table"](table))
    driver, found = (python_of(peers, "interpret-core"), DRIVERS / "dp_ebm.py", *case.inputs), {}
    for epsilon in EPSILONS:
        each = epsilon_of(mu_of(epsilon) / len(tasks) ** 0.5)
        command = map(str, (*driver, case.labelled, case.repeats, each, DELTA))
        printed = subprocess.run([*command], check=True, stdout=subprocess.PIPE, text=True).stdout
        found[str(epsilon)] = json.loads(printed.splitlines()[-1])["auc"]
    return found


def references(case: Case, peers: Path) -> dict[str, float]:
    return {name: figures["auc"] for name, figures in score(case, "--reference").items()}


MODELS = {"fedgrove": fedgrove, "dp-ebm": dp_ebm, "references": references}


def draw(results: dict[str, dict[str, dict[str, float]]]) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    for study, axes in zip(STUDIES, figure.subplots(1, len(STUDIES)), strict=True):
        for model, label, style in (
            ("fedgrove", "fedgrove", {"color": "#0b6e5f", "marker": "o", "zorder": 3}),
            ("dp-ebm", "Pooled DP-EBM", {"color": "#b8601a", "marker": "s"}),
        ):
            aucs = results[model].get(study, {})
            axes.plot([*map(float, aucs)], [*aucs.values()], label=label, markersize=4, **style)
        pooled = results["references"][study].copy()
        alone, line = pooled.pop(ALONE), {"color": "#444", "linewidth": 1}
        axes.axhline(max(pooled.values()), label="Best pooled model, no privacy", ls="--", **line)
        axes.axhline(alone, label="Each site alone", ls=":", **line)
        axes.set(title=study, xlabel="ε (smaller is more private)", xscale="log")
        axes.set_xticks(EPSILONS, map(str, EPSILONS))
        axes.minorticks_off()
        axes.margins(y=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("AUC within sites")
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    # So that the same figures give the same file, with its words as text.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedgrove"}):
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--peers", type=Path, default=os.environ.get("FEDGROVE_PEERS", "peers"))
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    if options.models and "FEDGROVE_SHARED" not in os.environ:
        parser.error("set FEDGROVE_SHARED")
    for model in options.models:
        for study in STUDIES:
            case = Case(Path(os.environ["FEDGROVE_SHARED"]), study, PERCENT_LABELLED, REPEATS)
            found = MODELS[model](case, options.peers)
            print(model, study, found, file=sys.stderr)
            results = json.loads(RESULTS.read_text())
            results[model][study] = found
            RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    draw(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
