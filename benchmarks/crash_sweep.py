"""Kill a site, the coordinator or both, or cut the line, at points all through a deployed run.

    python benchmarks/crash_sweep.py STUDY TABLE [--points 8] [--kind train]

TABLE is a CSV file with the study's site column. Each fault gets two runs of its own. With exact
sums, every table of results must be the same, byte for byte, as in a run with no fault. With
noise, each repeated reply must be, and every site's log and ledger must come to just the run's ε.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kinds_of_run import KINDS, options_for, study_for, with_noise

from consortium import COORDINATOR, interrupt, rounds_redone
from fedgrove_shared.privacy.accountant import mu_of
from fedgrove_shared.study_file import load_study
from forked import ForkedConsortium, paid_once
from relay import Relay
from sites import budget, logged_mu_squared


def results(consortium, run):
    """Return the bytes of every table that the coordinator wrote, and of the sites' predictions."""
    files = [*run.results.rglob("*.csv"), *run.results.glob("validation.json")]
    found = {path.relative_to(run.results): path.read_bytes() for path in files}
    return found | consortium.predictions(run) if run.proposal.plan.workflow == "train" else found


def charged_once(consortium, run):
    costs = [logged_mu_squared(consortium, site, run) for site in consortium.sites]
    costs += [budget(consortium, s)["runs"][run.name]["mu_squared"] for s in consortium.sites]
    whole = mu_of(run.proposal.plan.epsilon) ** 2
    return paid_once(consortium, run) and np.allclose(costs, whole, rtol=1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--points", type=int, default=8)
    parser.add_argument("--kind", choices=KINDS, default="train")
    options = parser.parse_args()
    study = study_for(options.kind, load_study(options.study))
    tables = dict(list(pd.read_csv(options.table, dtype=str).groupby(study.columns.site)))

    with (
        tempfile.TemporaryDirectory() as folder,
        ForkedConsortium(Path(folder), tables, cap=200) as consortium,
        Relay(consortium.port) as relay,
    ):
        site = consortium.sites[0]
        consortium.environments[site] = relay.environment
        consortium.start()
        faults = {
            "site": [site],
            "coordinator": [COORDINATOR],
            "both": [site, COORDINATOR],
            "cut line": "cut",
        }
        failures = 0
        proposing = options_for(options.kind, lambda: consortium.finish(consortium.propose(study)))
        claims = {False: "same results", True: "charged once"}
        if options.kind == "left-out":
            del claims[True]
        for noise, claim in claims.items():
            variant = with_noise(study, noise)
            reference = consortium.finish(consortium.propose(variant, options=proposing))
            rounds = len(reference.checkpoints)
            points = (
                np.linspace(1, rounds, min(options.points, rounds)).round().astype(int).tolist()
            )
            print(f"{study.name}, {options.kind}, noise = {noise}: {len(tables)} sites")
            print(f"Faults in rounds {points}, by turns as the request and the reply travel")
            print(f"{'fault':<12} {'runs':>5} {claim:>13} {'repeats':>8} {'rounds redone':>14}")
            for offset, (name, fault) in enumerate(faults.items()):
                right = repeats = redone = 0
                for turn, number in enumerate(points, start=offset):
                    run = consortium.propose(variant, options=proposing)
                    consortium.wait_for_sites()
                    done = interrupt(
                        consortium, relay, run, fault, round_number=number, answered=turn % 2 == 1
                    )
                    consortium.finish(run)
                    if noise:
                        right += charged_once(consortium, run)
                    else:
                        right += results(consortium, run) == results(consortium, reference)
                    repeats += sum(one.repeat for s in tables for one in consortium.sent(s, run))
                    redone += len(rounds_redone(consortium, run, [done + 1]))
                print(
                    f"{name:<12} {len(points):>5} {right:>13} {repeats:>8} {redone:>14}", flush=True
                )
                failures += len(points) - right + redone
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
