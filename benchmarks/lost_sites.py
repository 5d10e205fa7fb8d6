"""Kill a third of 12 sites at random moments of a deployed run, and go on without them.

    python benchmarks/lost_sites.py STUDY TABLE [--runs 20] [--seeds 3]

TABLE is a CSV file with the study's site column, and its 12 largest sites take part. Three rows in
ten are held out. The sites that are left score them with their own models, and that is compared
with simulated runs among those sites alone. Every other plan has a deadline, too long to pass, so
that it keeps budget back from its last paid round.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cohorts import sites_of
from consortium import wait_until
from fedgrove_client.model.site_model import SiteModel
from fedgrove_shared.privacy.accountant import epsilon_of
from fedgrove_shared.study_file import load_study
from forked import ForkedConsortium, lose_sites, paid_once
from outcome_studies import trained
from sites import logged_mu_squared

SITES, LOST, ROUNDS = 12, 4, 8


def within_site_auc(study, models, fresh):
    """Over all pairs from one site, averaged over the tasks."""
    wins, pairs = np.zeros((2, len(study.tasks)))
    for site, model in models.items():
        scores, labels = model.linear(fresh[site].values), study.labels(fresh[site].outcomes)
        for task, (score, label) in enumerate(zip(scores.T, labels.T, strict=True)):
            known = ~np.isnan(label)
            cases, ranks = label[known].sum(), rankdata(score[known])
            wins[task] += ranks @ label[known] - cases * (cases + 1) / 2
            pairs[task] += cases * (known.sum() - cases)
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    study, random = load_study(options.study), np.random.default_rng(0)
    table, column = pd.read_csv(options.table, dtype=str), study.columns.site
    table = table[table[column].isin(table[column].value_counts().index[:SITES])]
    held_out = random.random(len(table)) < 0.3
    table = table.rename(columns={column: "site"})
    study = study.model_copy(update={"columns": study.columns.model_copy(update={"site": "site"})})
    training, fresh = table[~held_out], sites_of(table[held_out], study)
    tables = dict(list(training.groupby("site")))
    print(f"{study.name}: {len(tables)} sites, {(~held_out).sum()} rows, {len(study.tasks)} tasks")
    print("run  deadline  killed in  rounds  greatest ε  evaluated     AUC  those left")
    gaps, variances, failures = [], [], 0
    with (
        threadpool_limits(1),
        tempfile.TemporaryDirectory() as folder,
        ForkedConsortium(Path(folder), tables, cap=200) as consortium,
    ):
        consortium.start()
        for number in range(options.runs):
            run = consortium.propose(study, options=("--deadline", "1d") * (number % 2))
            consortium.wait_for_sites()
            doomed = random.choice(consortium.sites, LOST, replace=False).tolist()
            moments = {s: (int(random.integers(ROUNDS)) + 1, random.random() / 10) for s in doomed}
            dead = lose_sites(consortium, run, moments)
            left = [site for site in consortium.sites if site not in doomed]
            models = {s: SiteModel.load(consortium.results(s, run) / "model") for s in left}
            auc = within_site_auc(study, models, fresh)
            seeds = range(number * options.seeds, (number + 1) * options.seeds)
            alone = (trained(study, training[training.site.isin(left)], seed)[1] for seed in seeds)
            references = [within_site_auc(study, own, fresh) for own in alone]
            gaps.append(auc - np.mean(references))
            variances.append(np.var(references, ddof=1))

            consortium.start(*dead)
            wait_until(lambda run=run: not run.owed(), "the lost sites to get the model")
            epsilon = max(epsilon_of(logged_mu_squared(consortium, s, run) ** 0.5) for s in tables)
            failures += epsilon > study.privacy.epsilon + 1e-9 or not paid_once(consortium, run)
            failures += len(dead) < LOST
            summary = json.loads((run.results / "run.json").read_text())
            when = " ".join(str(at) for at, _ in sorted(moments.values()))
            print(
                f"{number + 1:>3}  {'yes' if number % 2 else 'no':>8}  {when:>9}  "
                f"{summary['rounds']:>6}  {epsilon:>10.4f}  "
                f"{'yes' if summary['auc'] else 'no':>9}  {auc:.4f}  {np.mean(references):>10.4f}",
                flush=True,
            )
    noise = np.sqrt(np.mean(variances) * (1 + 1 / options.seeds))
    below = sum(gap < -3 * noise for gap in gaps)
    print(
        f"AUC less that of those left: mean {np.mean(gaps):+.4f}, from {min(gaps):+.4f} to "
        f"{max(gaps):+.4f}. Noise alone gives that difference a deviation of {noise:.4f}, and "
        f"{below} runs were more than 3 of those below."
    )
    sys.exit(1 if failures or below else 0)


if __name__ == "__main__":
    main()
