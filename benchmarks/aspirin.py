"""Run examples/aspirin between real processes, beside statsmodels on the pooled table.

    python benchmarks/aspirin.py [--sites 49] [--out FOLDER]

The largest hospitals are the sites. Each approves once, and all talk over TLS on this machine. The
tables come from the folder that FEDGROVE_SHARED names.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.imputation import mice
from statsmodels.miscmodels.ordinal_model import OrderedModel

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fedgrove_shared.estimation.splines import natural_spline
from fedgrove_shared.study_file import load_study
from forked import ForkedConsortium

STUDY = Path(__file__).parents[1] / "examples" / "aspirin" / "study.toml"
POOR = "dead_or_dependent_6m"


def trial_table(sites):
    data = Path(os.environ["FEDGROVE_SHARED"], "data")
    follow_up = pd.read_csv(data / "stroke-survival.csv")[["id", "days", "died"]]
    table = pd.read_csv(data / "stroke.csv").merge(follow_up, on="id")
    return table[table.site.isin(table.site.value_counts().index[:sites])]


def pooled_fits(table, knots):
    """Return, by analysis, the coefficient of aspirin and its standard error."""
    table = table.assign(aspirin=(table.RXASP == "Y").astype(float))

    def logistic(formula, rows=table):
        outcome = formula.split()[0]
        # A hospital with no events has an infinite intercept, and says nothing of the others.
        varied = rows[rows.groupby("site")[outcome].transform("std") > 0]
        fit = smf.glm(f"{formula} + site", varied, family=sm.families.Binomial()).fit(tol=1e-12)
        return fit.params.aspirin, fit.bse.aspirin

    def design(rows):
        columns = pd.get_dummies(rows[["aspirin", "age", "sex", "RCONSC"]], drop_first=True)
        return columns.astype(float)

    graded = table.dropna(subset=POOR)
    grade = 1 + graded.dead_6m + graded[POOR] - graded.recovered_6m
    with_sites = design(graded).join(pd.get_dummies(graded.site, drop_first=True, dtype=float))
    # Its derivatives are numerical, so Newton's method is slow, and never meets its own tolerance.
    ordered = OrderedModel(grade, with_sites, distr="logit").fit(
        method="newton", maxiter=5, disp=0, warn_convergence=False
    )
    timed = table.dropna(subset="days")
    cox = sm.PHReg(timed.days, design(timed), timed.died, strata=timed.site, ties="efron").fit()
    crossed = "(age + sex + C(RCONSC, Treatment('F')) + C(RXHEP, Treatment('N')))"
    return {
        "early death": logistic("dead_14d ~ aspirin"),
        "recurrence": logistic("recurrent_stroke_14d ~ aspirin"),
        "dependence": logistic(f"{POOR} ~ aspirin"),
        "dependence, adjusted": imputed_fit(graded, knots),
        "subgroups": logistic(f"{POOR} ~ aspirin * {crossed}"),
        "treated early": logistic(f"{POOR} ~ aspirin + age + RCONSC", table[table.RDELAY <= 12]),
        "disability": (ordered.params.aspirin, ordered.bse.aspirin),
        "survival": (cox.params[0], cox.bse[0]),
    }


def imputed_fit(rows, knots):
    """Return the same from statsmodels' own imputation, which pools the sites."""
    curves = pd.DataFrame(natural_spline(rows.age.to_numpy(float), knots), rows.index)
    levels = pd.get_dummies(rows[["sex", "RCONSC", "site"]], drop_first=True, dtype=float)
    fibrillation = rows.RATRIAL.map({"Y": 1.0, "N": 0.0})
    x = pd.concat([rows.aspirin, curves, rows.RSBP, fibrillation, levels], axis=1)
    x.columns = [f"x{place}" for place in range(x.shape[1])]
    np.random.seed(0)  # noqa: NPY002
    data = mice.MICEData(x.assign(y=rows[POOR]))
    binomial = {"family": sm.families.Binomial()}
    fit = mice.MICE(f"y ~ {' + '.join(x)}", sm.GLM, data, 0, binomial).fit(2, 20)
    return fit.params[1], fit.bse[1]


def print_comparison(folder, table):
    knots = pd.read_csv(folder / "analyses.csv").knots.dropna().item().split()[1:]
    coefficients = pd.read_csv(folder / "coefficients.csv").set_index(["term", "analysis"])
    print("| Analysis | fedgrove | Pooled | Largest difference |\n| --- | --- | --- | --- |")
    for name, pooled in pooled_fits(table, np.array(knots, float)).items():
        ours = coefficients.loc["aspirin = yes", name][["coefficient", "standard_error"]]
        cells = [f"{value:.5f} ± {error:.5f}" for value, error in (ours, pooled)]
        gap = np.abs(ours.to_numpy(float) - pooled).max()
        print(f"| {name} | {' | '.join(cells)} | {gap:.0e} |")
    curves = pd.read_csv(folder / "curves.csv").set_index(["group", "time"]).risk
    for arm, rows in table.dropna(subset="days").groupby(table.RXASP.map({"Y": "yes", "N": "no"})):
        meier = SurvfuncRight(rows.days, rows.died)
        pooled = 1 - meier.surv_prob[meier.surv_times <= 180][-1]
        ours = curves[f"aspirin = {arm}", 180]
        name = f"risk of death by 180 days, with aspirin = {arm}"
        print(f"| {name} | {ours:.5f} | {pooled:.5f} | {abs(ours - pooled):.0e} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sites", type=int, default=49)
    parser.add_argument("--out", type=Path, help="keep the coordinator's results in this folder")
    options = parser.parse_args()
    table = trial_table(options.sites)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ForkedConsortium(Path(scratch), dict(list(table.groupby("site")))) as consortium,
    ):
        run = consortium.propose(load_study(STUDY), options=["--analyse"])
        consortium.start().wait_for_sites()
        began = time.monotonic()
        consortium.finish(run)
        seconds = time.monotonic() - began
        record = json.loads((run.results / "run.json").read_text(encoding="utf-8"))
        print(
            f"{len(table):,} patients at {options.sites} sites: {record['rounds']} rounds, "
            f"{seconds:.0f} s, and {record['bytes'] / 1e6:.1f} MB from each site.\n"
        )
        if options.out:
            shutil.copytree(run.results, options.out)
        print_comparison(run.results, table)


if __name__ == "__main__":
    main()
