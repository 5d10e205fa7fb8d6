"""Compare every method with the baselines on the real studies.

    python benchmarks/results.py [--shared FOLDER] [--splits N] [--also MODEL ...]

FOLDER, by default $FEDGROVE_SHARED, holds studies/NAME.toml and data/NAME.csv for each study.
A further MODEL is any that `compare` knows. Add ", exact sums" to its name to run it without noise.
"""

import argparse
import os
import sys
from pathlib import Path

from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Privacy
from fedgrove_shared.study_file import load_study
from fedgrove_simulation.comparison import text
from fedgrove_simulation.comparison.compare import Comparison, run_trial
from fedgrove_simulation.comparison.models import title_of
from fedgrove_simulation.comparison.splits import random_split

STUDIES = {"flu": 20, "stroke": 20, "eq5d": 20, "heart": 60}
"""The percent of labels that train. Heart is too small to learn from a fifth."""
VALIDATION = 10
EXACT = ", exact sums"
MODELS = (
    *("joint", "logistic", "low-rank-auc", "hier-pop", "hier-pop-paper"),
    *("target-only", "pooled-intercepts", "xgboost"),
)


def compare(shared: Path, name: str, models: list[str], splits: int) -> Comparison:
    study, train = load_study(shared / "studies" / f"{name}.toml"), STUDIES[name]
    sites, trials = read_sites(shared / "data" / f"{name}.csv", study), {}
    exact = study.model_copy(update={"privacy": Privacy(noise=False)})
    for model in models:
        print(name, model, file=sys.stderr)
        own = model.removesuffix(EXACT), exact if model.endswith(EXACT) else study
        trials[model] = [
            run_trial(*own, random_split(sites, train, VALIDATION, seed), seed)
            for seed in range(splits)
        ]
    return Comparison(trials)


def tables(found: dict[str, Comparison], models: list[str]) -> str:
    def table(cell, names=models):
        rows = [[title_of(model), *(cell(own, model) for own in found.values())] for model in names]
        return text.text_table(["Model", *found], rows)

    def figures(metric):
        return table(lambda own, model: text.figure(own.value(model, metric).mean))

    def cost(own, model):
        return "{rounds}, {0:,.0f}".format(own.costs(model)["bytes"] / 1000, **own.costs(model))

    federated = [model for model in models if found["flu"].costs(model)["rounds"]]
    stalled = [f"`{model}` on {name}" for name, own in found.items() for model in own.not_converged]
    parts = [
        "## AUC within sites",
        figures("auc"),
        "Less that of `joint`, with paired 95% intervals:",
        table(lambda own, model: text.difference(own.difference(model, "auc"), 3), models[1:]),
        "## Brier score",
        figures("brier"),
        "## Macro F1, with tuned thresholds",
        figures("f1"),
        "## Rounds, and kB from the site that sent most",
        table(cost, federated),
        f"These did not converge on every split: {', '.join(stalled)}." if stalled else "",
    ]
    return "\n\n".join(filter(None, parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shared", type=Path, default=os.environ.get("FEDGROVE_SHARED"))
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--also", nargs="*", default=[], help="further models")
    options = parser.parse_args()
    if options.shared is None:
        parser.error("give --shared, or set FEDGROVE_SHARED")
    models = [*MODELS, *options.also]
    found = {name: compare(options.shared, name, models, options.splits) for name in STUDIES}
    print(tables(found, models))


if __name__ == "__main__":
    main()
