"""How often the intervals of `describe` and `validate` hold the exact figure, at the default ε.

    python benchmarks/workflows.py STUDY TABLE [REPEATS]

A model is trained on every other row. `describe` is repeated on the rest with fresh noise.
`validate` is repeated on bootstrap samples of them, so its intervals must allow for sampling too.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.stages.validate.frozen_model import freeze
from fedgrove_shared.study.definition import Privacy
from fedgrove_shared.study_file import load_study
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.describe import DESCRIBED
from fedgrove_shared.workflows.train import MODEL
from fedgrove_shared.workflows.validate import VALIDATION
from fedgrove_simulation.simulate import convene


def run(study, sites, seed=0, **kind):
    with tempfile.TemporaryDirectory() as folder:
        federation = convene(study, sites, Path(folder), seed=seed, **kind)
        return workflow_of(federation.plan).run(federation)


def described(study, sites, seed):
    found = run(study, sites, seed, workflow="describe")[DESCRIBED].table_and_sizes[0].overall
    return {(line.statistic, line): own for line, own in found.items()}


def validated(study, sites, seed, frozen):
    found = run(study, sites, seed, workflow="validate", frozen=frozen)[VALIDATION]
    figures = {(key, n): own for n, task in found.headlines.items() for key, own in task.items()}
    figures |= {("against", n): own and own.difference for n, own in found.comparisons.items()}
    return figures | {
        ("net benefit", (place, decision.threshold)): decision.model
        for place, question in enumerate(found.questions)
        for decision in question.net_benefit
    }


def show(title, truth, repeats):
    lines = [
        (
            key[0],
            bool(own),
            *((own.low <= exact.value <= own.high, own.high - own.low) if own else (None, None)),
        )
        for found in repeats
        for key, own in found.items()
        if (exact := truth.get(key))
    ]
    table = pd.DataFrame(lines, columns=["figure", "shown", "covered", "width"]).set_index("figure")
    summary = (
        table.astype(float)
        .groupby("figure")
        .agg({"shown": "mean", "covered": "mean", "width": "median"})
    )
    print(f"{title}: {table.covered.astype(float).mean():.3f} covered\n{summary.round(3)}\n")


def main(study_file, table, repeats="20"):
    study, seeds = load_study(Path(study_file)), range(int(repeats))
    study = study.model_copy(update={"columns": study.columns.model_copy(update={"group": None})})
    exact = study.model_copy(update={"privacy": Privacy(noise=False)})
    everyone = read_sites(Path(table), study)
    earlier, later = (
        {name: rows.take(slice(start, None, 2)) for name, rows in everyone.items()}
        for start in (0, 1)
    )
    show("describe", described(exact, later, 0), (described(study, later, seed) for seed in seeds))
    score = next(name for name, feature in study.features.items() if feature.type == "number")
    frozen, random = freeze(run(study, earlier)[MODEL], score), np.random.default_rng(0)
    samples = (
        {name: rows.take(random.choice(len(rows), len(rows))) for name, rows in later.items()}
        for _ in seeds
    )
    found = (validated(study, sites, seed, frozen) for seed, sites in enumerate(samples))
    show(f"validate, against {score}", validated(exact, later, 0, frozen), found)


if __name__ == "__main__":
    main(*sys.argv[1:])
