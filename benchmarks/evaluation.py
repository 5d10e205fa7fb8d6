"""Can the figures and intervals in the reports be believed?

    python benchmarks/evaluation.py agreement STUDY DATA   reported scores against blanked rows
    python benchmarks/evaluation.py shuffled STUDY DATA    outcomes shuffled within each site
    python benchmarks/evaluation.py coverage               intervals, on synthetic cohorts

DATA needs a `draw` column from 0 to 99. Each repeat keeps the outcomes of a different fifth of it.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.report.accuracy import Accuracy
from fedgrove_client.report.benefit import benefit
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.stages.evaluate.site import Predictions
from fedgrove_shared.stages.leaf import fit_alone
from fedgrove_shared.stages.site_data import Sample
from fedgrove_simulation.synthetic import stroke_cohort

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from exact_figures import from_rows, headlines

COHORT, STUDIED, HOSPITALS = 30_000, 4000, 8


def sample_of(study, table):
    """In the table's order, as one fold. A group's rows share a weight, as in the report."""
    rows, people = read_rows(table, study), np.arange(len(table))
    if study.columns.group:
        people = np.unique(rows.split_keys, return_inverse=True)[1]
    return Sample(rows.values, rows.outcomes, study.labels(rows.outcomes), 0 * people, people)


def against_unseen(run, unseen):
    """A line for each reported figure, with the shared model's exact one on rows not in the run."""
    shared = run.coordinator_model.stored
    study, rows = shared.study, sample_of(shared.study, unseen)
    linear = SiteModel.public(shared).linear(rows.values)
    for node, name in enumerate(shared.environments):
        own = unseen[study.columns.site].isin(study.environments[name]).to_numpy()
        linear[own] = SiteModel.public(shared, node).linear(rows.values[own])
    truths = headlines(from_rows(Predictions(study, rows, linear, shared.nuisance())))
    return pd.DataFrame(
        {"task": name, "figure": key, **found.model_dump(), "unseen": truth.value}
        for name, figures in truths.items()
        for key, truth in figures.items()
        if truth and (found := getattr(run.summary.performance[name], key))
    )


def by_figure(frames):
    frame = pd.concat(frames)
    frame["covered"] = frame.unseen.between(frame.low, frame.high)
    groups = frame.groupby("figure", sort=False)
    print(groups[["value", "unseen", "covered"]].mean().round(4).assign(shown=groups.size()))
    print(f"{frame.covered.mean():.1%} of {len(frame)} intervals hold the unseen rows' figure")


def repeats(arguments, *, shuffle=False):
    study = fedgrove.load_study(arguments.study)
    table, outcomes = (
        pd.read_csv(arguments.data, dtype=str, na_filter=False),
        list(study.outcome_columns),
    )
    for repeat in range(arguments.repeats or 5):
        labelled = (table["draw"].astype(int) + 20 * repeat) % 100 < 20
        given = table.copy()
        given.loc[~labelled, outcomes] = ""
        random = np.random.default_rng(repeat)
        for _, own in table[labelled].groupby(study.columns.site) if shuffle else ():
            given.loc[own.index, outcomes] = random.permutation(own[outcomes].to_numpy())
        yield (
            fedgrove.simulate(study, given, method=arguments.method, seed=repeat),
            table[~labelled],
        )


def agreement(arguments):
    by_figure([against_unseen(*repeat) for repeat in repeats(arguments)])


def shuffled(arguments):
    frame = pd.DataFrame(
        {
            "repeat": repeat,
            "score": own.score_name,
            "chance": own.score.chance,
            **found.model_dump(),
        }
        for repeat, (run, _) in enumerate(repeats(arguments, shuffle=True))
        for own in run.coordinator_model.stored.study.measures
        if (found := getattr(run.summary.performance[own.name], own.score_key))
    )
    print(frame.groupby(["score", "repeat"]).value.mean().groupby("score").agg(["mean", "sem"]))
    print(f"{(frame.low > frame.chance).sum()} of {len(frame)} intervals lie above chance")


def true_gain(shared, model, studied, unseen):
    """The site's concordance less that of its model alone, on rows that neither saw."""
    study, rows = shared.study, sample_of(shared.study, unseen)
    encoder = shared.alone_encoder
    alone = fit_alone(encoder, sample_of(study, studied), study).scorer.scores(rows.values)
    first, second = (
        Accuracy(rows, study, linear, model.nuisance)
        for linear in (alone, model.linear(rows.values))
    )
    return benefit(first.concordances, second.concordances, first.people).overall.gain.value


def coverage(arguments):
    """Each run studies some patients of a new cohort. The rest give its models' true figures."""
    frames, gains = [], []
    for seed in range(arguments.repeats or 40):
        study, table = stroke_cohort(seed, hospitals=HOSPITALS, patients=COHORT, follow_up=True)
        studied = table.sample(STUDIED, random_state=seed)
        unseen = table.drop(studied.index)
        with tempfile.TemporaryDirectory() as scratch:
            run = fedgrove.simulate(study, studied, scratch, method=arguments.method, seed=seed)
            for site in run.models:
                folder = Path(scratch, "sites", site)
                if found := json.loads((folder / "summary.json").read_text())["benefit"]["overall"]:
                    own = (part[part[study.columns.site] == site] for part in (studied, unseen))
                    truth = true_gain(
                        run.coordinator_model.stored, SiteModel.load(folder / "model"), *own
                    )
                    gains.append(found["gain"]["low"] <= truth <= found["gain"]["high"])
        frames.append(against_unseen(run, unseen))
    by_figure(frames)
    print(f"A site's gain over training alone: {np.mean(gains):.1%} of {len(gains)}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (agreement, shuffled, coverage)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("study", nargs="?")
    parser.add_argument("data", nargs="?")
    parser.add_argument("--method")
    parser.add_argument("--repeats", type=int)
    given = parser.parse_args()
    if given.check != "coverage" and not given.data:
        parser.error(f"{given.check} needs STUDY and DATA")
    checks[given.check](given)
