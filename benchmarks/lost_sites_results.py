"""Kill a third of 12 sites during a deployed `describe`, `analyse` or `validate`, and go on.

    python benchmarks/lost_sites_results.py STUDY TABLE --kind analyse [--runs 6]

TABLE is a CSV file with the study's site column, and its 12 largest sites take part. The run must
finish within its ε. Its intervals are held against exact figures from two simulated runs, of all
the sites and of those that were left. A lost site's people are in the rounds that it answered, so
an interval holds if it reaches any value between the two. `lost_sites.py` does this for training.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kinds_of_run import options_for, study_for, with_noise

import fedgrove
from fedgrove_shared.privacy.accountant import epsilon_of
from forked import ForkedConsortium, lose_sites, paid_once
from sites import logged_mu_squared

SITES = 12
LOST = 4
ROUNDS = {"describe": 3, "analyse": 6, "validate": 3}


def figures(kind, folder):
    """Return a row of `value`, `low` and `high` for each figure in a coordinator's folder."""
    if kind == "analyse":
        lines = pd.read_csv(folder / "coefficients.csv", index_col=["analysis", "term"])
        arm = 1.96 * lines.standard_error
        value = lines.coefficient
        return pd.DataFrame({"value": value, "low": value - arm, "high": value + arm})
    if kind == "validate":
        by_task = json.loads((folder / "validation.json").read_text())["performance"]
        found = {(task, key): own[key] for task, own in by_task.items() for key in own if own[key]}
        return pd.DataFrame(found).T
    lines = pd.read_csv(folder / "table1.csv").fillna({"level": ""})
    wide = lines.pivot(index=["variable", "level"], columns="statistic", values="all")
    names = {"count": "value", "count_low": "low", "count_high": "high"}
    return wide.reindex(columns=[*names]).rename(columns=names)


def exact_figures(kind, study, table, options):
    exact = with_noise(study, False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        if kind == "validate":
            fedgrove.validate(options[1], table, folder, study=exact)
        else:
            getattr(fedgrove, kind)(exact, table, folder)
        return figures(kind, folder / "coordinator").value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--kind", choices=ROUNDS, required=True)
    parser.add_argument("--runs", type=int, default=6)
    arguments = parser.parse_args()
    kind = arguments.kind
    study = study_for(kind, fedgrove.load_study(arguments.study))
    random = np.random.default_rng(0)
    table = pd.read_csv(arguments.table, dtype=str)
    column = study.columns.site
    table = table[table[column].isin(table[column].value_counts().index[:SITES])]
    failures = held = judged = 0
    with (
        threadpool_limits(1),
        tempfile.TemporaryDirectory() as folder,
        ForkedConsortium(Path(folder), dict(list(table.groupby(column))), cap=200) as consortium,
    ):
        consortium.start()
        options = options_for(kind, lambda: consortium.finish(consortium.propose(study)))
        of_all = exact_figures(kind, study, table, options)
        print("run  killed in  dropped  rounds  greatest ε  intervals that hold")
        for number in range(arguments.runs):
            run = consortium.propose(
                study, options=(*options, *["--deadline", "1d"] * (number % 2))
            )
            consortium.wait_for_sites()
            doomed = random.choice(consortium.sites, LOST, replace=False).tolist()
            moments = {
                site: (int(random.integers(ROUNDS[kind])) + 1, random.random() / 10)
                for site in doomed
            }
            if dead := lose_sites(consortium, run, moments):
                consortium.start(*dead)
            record = json.loads((run.results / "run.json").read_text())
            left = table[~table[column].isin(record["dropped"])]
            truths = pd.concat([of_all, exact_figures(kind, study, left, options)], axis=1).dropna()
            found = figures(kind, run.results).reindex(truths.index).dropna()
            truths = truths.loc[found.index]
            holds = (found.low <= truths.max(axis=1)) & (found.high >= truths.min(axis=1))
            held += holds.sum()
            judged += len(holds)
            costs = (logged_mu_squared(consortium, site, run) for site in consortium.sites)
            epsilon = epsilon_of(max(costs) ** 0.5)
            failures += epsilon > study.privacy.epsilon + 1e-9 or not paid_once(consortium, run)
            when = " ".join(str(at) for at, _ in sorted(moments.values()))
            print(
                f"{number + 1:>3}  {when:>9}  {len(record['dropped']):>7}  {record['rounds']:>6}  "
                f"{epsilon:>10.4f}  {holds.sum()} of {len(holds)}",
                flush=True,
            )
    print(f"{kind}: {held} of {judged} intervals held, and {failures} runs were charged wrongly.")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
