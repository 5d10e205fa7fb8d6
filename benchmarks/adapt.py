"""Leave each site out of a study, adapt the model to it, and compare with training there alone.

    python benchmarks/adapt.py STUDY DATA [--labels 20]

DATA needs a `draw` column from 0 to 99. The sites in the study keep the outcomes of a fifth of
their rows. The site left out gets `--labels` of its own, drawn five times, and is scored on the
rest, as `fedgrove compare` scores. Figures are averaged over draws, tasks and then sites.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedgrove
from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.report.adaptation import newcomer
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.stages.leaf import fit_alone
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.train import MODEL
from fedgrove_simulation.comparison.metrics import score
from fedgrove_simulation.comparison.splits import TrainTestSplit, keep_outcomes
from fedgrove_simulation.simulate import convene

DRAWS = 5


def trained(study, sites):
    with tempfile.TemporaryDirectory() as folder:
        federation = convene(study, sites, Path(folder))
        return federation.conduct(workflow_of(federation.plan))[MODEL]


def adapted(shared, rows, site):
    """Each task's mean label."""
    data = newcomer(shared, rows, site, None)
    model = SiteModel.of(site, shared, fit_site(shared, data, took_part=False), data)
    return model.task_means(rows.values)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study")
    parser.add_argument("data")
    parser.add_argument("--labels", type=int, default=20)
    parser.add_argument("--method")
    arguments = parser.parse_args()
    study = fedgrove.load_study(arguments.study)
    study = study.with_method(arguments.method) if arguments.method else study
    table = pd.read_csv(arguments.data, dtype=str, na_filter=False)
    sites, draws = (
        read_sites(table, study),
        table.draw.astype(int).groupby(table[study.columns.site]),
    )
    fifths = {name: keep_outcomes(sites[name], own.to_numpy() < 20) for name, own in draws}
    random, lines = np.random.default_rng(0), []
    for site, rows in sites.items():
        shared = trained(study, {name: own for name, own in fifths.items() if name != site})
        encoder = shared.alone_encoder
        none = np.zeros(len(rows), bool)
        unlabelled = adapted(shared, keep_outcomes(rows, none), site)
        for _ in range(DRAWS):
            known = random.permutation(len(rows)) < arguments.labels
            split = TrainTestSplit({site: rows}, {site: known}, {site: none}, {site: ~known})
            given = split.training[site]
            alone = fit_alone(encoder, given.for_methods(study, None).labelled, study)
            models = {
                "alone": study.likelihood.mean(alone.scorer.scores(rows.values)),
                "adapted, no labels": unlabelled,
                "adapted": adapted(shared, given, site),
            }
            for name, means in models.items():
                found = score(study, split, {site: means}, tuned=False)
                figures = {
                    key: found[key][0] for key in ("auc", "c", "r2", "brier") if key in found
                }
                lines.append({"site": site, "model": name, **figures})
    by_site = (
        pd.DataFrame(lines).groupby(["model", "site"], sort=False).mean().dropna(axis=1, how="all")
    )
    print(by_site.groupby("model", sort=False).mean().round(4))
    gain = (by_site.loc["adapted"] - by_site.loc["alone"]).iloc[:, 0].dropna()
    print(f"{gain.name} gains {gain.mean():+.4f} ± {gain.sem():.4f} (s.e.)")
    print(f"{(gain > 0).sum()} of {len(gain)} sites gain")


if __name__ == "__main__":
    main()
