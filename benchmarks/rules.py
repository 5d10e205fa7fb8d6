"""What each of `joint`'s rules buys, measured by turning it off.

    python benchmarks/rules.py [WORD ...] [--scale 2] [--shared FOLDER]

WORDs pick rules by name. FOLDER, by default $FEDGROVE_SHARED, holds studies/NAME.toml and
data/NAME.csv. Without it, only simulated studies are used.

A study is fitted with and without a rule under the same seed, and the sites' own models are scored
on rows that they did not see. Figures are in units of 0.0001, with standard errors. A positive one
means that the rule helps: it raises the AUC within sites, or lowers the log loss.
"""

import argparse
import os
import sys
import tempfile
import tomllib
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene
from known_truth import KINDS, World, true_auc

FIRST_SEED = 2000
MIN_CLASS = 5
"""A site with fewer test rows in a class has no AUC for that task."""


class Setting(NamedTuple):
    name: str
    """This is a key of `KINDS`, or the name of a shared study."""
    studies: int
    noise: bool = True
    labelled: int = 20
    """This percentage of a shared study's rows keep their outcomes."""
    leaves: bool = True
    """Without leaves, the shared model is scored, as a site with no labels would receive it."""

    def __str__(self):
        labels = "" if self.name in KINDS else f", {self.labelled}%"
        return (
            self.name
            + labels
            + ("" if self.noise else ", exact")
            + ("" if self.leaves else ", no leaf")
        )


SMALL = (Setting("small", 8), Setting("rare", 12), Setting("wide", 4))
REAL = (Setting("flu", 5), Setting("stroke", 3), Setting("eq5d", 3))
NOISY = (*SMALL, Setting("unlike sites", 3), Setting("strong", 3), *REAL)
SPARSE = (Setting("rare flags", 12, False), Setting("rare", 12, False), Setting("rare flags", 6))
TASKS = (Setting("wide", 4), Setting("strong", 3), *REAL[1:])
PRODUCTS = (Setting("large, rare", 4), Setting("large, products", 3), Setting("flu", 5, True, 70))
NODES = (
    Setting("unlike groups", 4, leaves=False),
    Setting("like groups", 3, leaves=False),
    Setting("flu", 5, True, 90, leaves=False),
)
SITES = (Setting("small", 8), Setting("wide", 4), Setting("unlike sites", 3), REAL[0])


def zero_mean(request, data):
    return np.zeros(len(request.deviations))


RULES = {
    "The hinge": (
        (*SPARSE[:2], Setting("strong", 4), Setting("strong", 4, False), *REAL),
        {"loss.hinge": lambda shortfall: shortfall},
    ),
    "δ follows the classes' means": (NOISY, {"constants.MAX_GAP": 0}),
    "`MAX_GAP`": (SPARSE, {"constants.MAX_GAP": np.inf}),
    "Each task's mean row": (
        (Setting("selected labels", 6), Setting("selected labels", 6, False)),
        {"observations.task_means_of": lambda total, *_: 0 * total.value},
    ),
    "Centring within sites": (
        SITES,
        {"residuals.kept_mean": zero_mean, "site.kept_mean": zero_mean},
    ),
    "A site's mean has its own prior scale": (
        SITES,
        {"residuals.likeliest_site_spread": lambda *_: 1},
    ),
    "`SIDE_WEIGHT`, against 1": (NOISY, {"constants.SIDE_WEIGHT": 1}),
    "`CLIP` and `MAX_CLIP`, against a typical term": (
        NOISY,
        {"constants.CLIP": np.inf, "constants.MAX_CLIP": 1},
    ),
    "The score gains": ((Setting("small", 24),), {"constants.MAX_GAIN": 1}),
    "`MAX_GAIN`": ((Setting("tiny", 24),), {"constants.MAX_GAIN": np.inf}),
    "Whitening": (REAL, {"constants.SLIGHT_NOISE": np.inf}),
    "`MIN_EIGENVALUE`, against 0.001": (TASKS, {"constants.MIN_EIGENVALUE": 1e-3}),
    "Denoising": (SMALL, {"observations.denoised": lambda total, pattern: total}),
    "The Gram matrix's floor": (SMALL + REAL, {"observations.eigenvalue_noise": lambda *_: 0}),
    "`MAX_GROUP_SIZE`, against 1": (
        (Setting("flu", 10), Setting("flu", 5, False)),
        {"constants.MAX_GROUP_SIZE": 1.001},
    ),
    "One more case in a sparse column": (SPARSE, {"observations.one_more_case": lambda _: 0}),
    "`HESSIAN_ERROR`, against a plain mean": (
        (Setting("strong", 3), Setting("strong", 3, False), Setting("rare flags", 6, False)),
        {
            "constants.HESSIAN_ERROR": 1e-6,
            "observations.round_weights": lambda errors: np.full(len(errors), 1 / len(errors)),
        },
    ),
    "`EVENTS_FOR_A_CURVE`, against two curves": (
        PRODUCTS,
        {"constants.EVENTS_FOR_A_CURVE": np.inf},
    ),
    "`MINOR_SIZE`, against 1": (SMALL[:2] + REAL[:1], {"/features.scaling.MINOR_SIZE": 1}),
    "Products that pass": (
        (*PRODUCTS[:2], Setting("large, rare", 2, False)),
        {"constants.FALSE_DISCOVERIES": 0},
    ),
    "`SCREEN_WEIGHT`, against 1": (PRODUCTS, {"constants.SCREEN_WEIGHT": 1}),
    "Tukey's correction": (PRODUCTS, {"interactions._misfit": lambda *_: 0}),
    "`PEOPLE_TO_SCREEN`": (REAL, {"constants.PEOPLE_TO_SCREEN": 0}),
    "`SIGNAL_WIDTH`, against 1": (
        (Setting("rare", 12), Setting("rare", 12, False)),
        {"constants.SIGNAL_WIDTH": 1},
    ),
    "A variance for each variable": (NOISY, {"constants.VARIABLE_DF": 1e9}),
    "Learning N": (TASKS, {"constants.TASK_DF": 1e9}),
    "`TASK_CORRELATION`, against 0": (TASKS, {"constants.TASK_CORRELATION": 0}),
    "The nodes": (NODES, {"constants.MAX_NODE_NOISE": -1}),
    "`MAX_NODE_NOISE`": (REAL, {"constants.MAX_NODE_NOISE": np.inf}),
    "Nodes may differ where the root has no effect": (
        NODES,
        {"hierarchy.Hierarchy.departure_variances": property(lambda state: state.prior.variances)},
    ),
    "`LEAF_SCALE`, against 1": (SITES, {"constants.LEAF_SCALE": 1}),
}
"""Each rule has the settings that it bears on, and the patches that turn it off."""


class Trial(NamedTuple):
    study: Study
    sites: dict
    tests: dict
    """For each site, this holds its test rows' values, and their labels or true risks."""
    seed: int
    leaves: bool


def simulated_trial(setting, number):
    world = World(KINDS[setting.name], FIRST_SEED + number, setting.noise)
    names = list(world.study.feature_names)
    tests = {
        site: (rows[names].to_numpy(float), world.risks[rows.index])
        for site, rows in world.fresh.groupby("site")
    }
    return Trial(
        world.study,
        read_sites(world.table, world.study),
        tests,
        FIRST_SEED + number,
        setting.leaves,
    )


def real_trial(setting, number, shared):
    """The column `draw` chooses the labelled rows, in five different ways."""
    fields = tomllib.loads((shared / f"studies/{setting.name}.toml").read_text())
    study = Study.model_validate(fields | {"privacy": {"noise": setting.noise}})
    table = pd.read_csv(shared / f"data/{setting.name}.csv", dtype=str, keep_default_na=False)
    is_labelled = (table["draw"].astype(int) + 20 * number) % 100 < setting.labelled
    tests = {
        site: (rows.values, study.labels(rows.outcomes))
        for site, rows in read_sites(table[~is_labelled], study).items()
    }
    table.loc[~is_labelled, list(study.outcomes)] = ""
    return Trial(study, read_sites(table, study), tests, FIRST_SEED + number, setting.leaves)


def scores(trial):
    """Return the mean AUC within sites, and minus the log loss."""
    fits = {}

    def on_delivery(site):
        def deliver(model, rows, data, took_part):
            if trial.leaves:
                fit = fit_site(model, data, took_part=took_part)
                fits[site] = fit.scorer, fit.line
            else:
                shared = SiteModel.public(model, data.environment)
                fits[site] = shared.scorer, shared.line

        return deliver

    with tempfile.TemporaryDirectory() as folder:
        federation = convene(
            trial.study, trial.sites, Path(folder), seed=trial.seed, on_delivery=on_delivery
        )
        workflow_of(federation.plan).run(federation)
    aucs = []
    losses = []
    for site, (values, truth) in trial.tests.items():
        scorer, line = fits[site]
        linear = line[:, 0] + line[:, 1] * scorer.scores(values)
        losses.append(np.logaddexp(0, linear) - truth * linear)
        aucs.append([site_auc(*pair) for pair in zip(truth.T, linear.T, strict=True)])
    return np.array([np.nanmean(np.nanmean(aucs, axis=0)), -np.nanmean(np.vstack(losses))])


def site_auc(truth, linear):
    known = ~np.isnan(truth)
    if min(truth[known].sum(), (1 - truth[known]).sum()) < MIN_CLASS:
        return np.nan
    return true_auc(truth[known], linear[known])


def scores_without(trial, patches):
    with ExitStack() as stack:
        for name, value in patches.items():
            path = name.removeprefix("/") if name.startswith("/") else f"methods.joint.{name}"
            stack.enter_context(patch(f"fedgrove_shared.{path}", value))
        return scores(trial)


def figure(mean, error):
    return f"{1e4 * mean:+.0f} ± {1e4 * error:.0f}"


def table_row(rule, gains):
    """`gains` holds studies × 2 for each setting. Settings count equally in the means."""
    means = np.array([values.mean(axis=0) for values in gains.values()])
    errors = np.array(
        [values.std(axis=0, ddof=1) / len(values) ** 0.5 for values in gains.values()]
    )
    overall = map(figure, means.mean(axis=0), np.linalg.norm(errors, axis=0) / len(errors))
    best = means[:, 0].argmax()
    where = f"{list(gains)[best]}: {figure(means[best, 0], errors[best, 0])}"
    studies = sum(map(len, gains.values()))
    return f"| {rule} | {studies} | {' | '.join(overall)} | {where} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=int, default=1, help="times as many studies")
    parser.add_argument("--shared", type=Path, default=os.environ.get("FEDGROVE_SHARED"))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Mean of empty slice")
    baselines = {}

    def gain(setting, number, patches):
        key = str(setting), number
        if key not in baselines:
            if setting.name in KINDS:
                trial = simulated_trial(setting, number)
            else:
                trial = real_trial(setting, number, arguments.shared)
            baselines[key] = trial, scores(trial)
        trial, with_rule = baselines[key]
        return with_rule - scores_without(trial, patches)

    print("| Rule | Studies | AUC | Log loss | Greatest gain in AUC |\n" + "| --- " * 5 + "|")
    for rule, (settings, patches) in RULES.items():
        if arguments.words and not any(word in rule for word in arguments.words):
            continue
        gains = {
            setting: np.array(
                [gain(setting, n, patches) for n in range(setting.studies * arguments.scale)]
            )
            for setting in settings
            if setting.name in KINDS or arguments.shared
        }
        if gains:
            print(table_row(rule, gains), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
