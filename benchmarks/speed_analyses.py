"""Time `fedgrove analyse` beside statsmodels on the pooled table, from the same CSV file.

    python benchmarks/speed_analyses.py [--rows 1000000] [--repeats 3]

Each time is the least over the repeats of a whole process, and the two programs take turns.
statsmodels is given a column for each of the five sites. fedgrove
also checks the table, makes Table 1 and writes its report.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from analyses import OUTCOMES, cohort, study_of

from fedgrove_shared.study.definition import Study
from fedgrove_shared.study_file import study_text

RIGHT = "treated * stage + age + dose"
POOLED = """
import sys
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

table = pd.read_csv(sys.argv[1])
table[["treated", "ill"]] = table[["treated", "ill"]].astype(int)
for outcome in sys.argv[3:]:
    formula = f"{outcome} ~ {sys.argv[2]} + site"
    if outcome == "ill":
        fit = smf.logit(formula, table).fit(disp=0)
    elif outcome == "score":
        fit = smf.ols(formula, table).fit(cov_type="HC1")
    else:
        poisson = sm.families.Poisson()
        fit = smf.glm(formula, table, family=poisson, exposure=table.years).fit(cov_type="HC0")
    fit.bse
"""
PROTOCOLS = {"logistic": ["ill"], "linear": ["score"], "all three": ["ill", "score", "visits"]}


def protocol(outcomes, *, noise):
    fields = study_of("logistic", noise=noise).model_dump(exclude={"report", "population"})
    del fields["features"]["weight"]
    fields["outcomes"] = {name: OUTCOMES[name] for name in outcomes}
    fields["analysis"] = [{"name": name, "formula": f"{name} ~ {RIGHT}"} for name in outcomes]
    return study_text(Study.model_validate(fields))


def seconds(*command):
    began = time.monotonic()
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Protocol | statsmodels | Exact sums | With noise |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "table.csv")
        columns = ["site", "treated", "stage", "age", "dose", "ill", "score", "visits", "years"]
        cohort(options.rows, 0)[columns].round(3).to_csv(table, index=False)
        for name, outcomes in PROTOCOLS.items():
            times = []
            for repeat in range(options.repeats):
                times.append([seconds(sys.executable, "-c", POOLED, table, RIGHT, *outcomes)])
                for noise in (False, True):
                    study = Path(scratch, "study.toml")
                    study.write_text(protocol(outcomes, noise=noise), encoding="utf-8")
                    out = Path(scratch, f"{name} {repeat} {noise}")
                    times[-1].append(seconds("fedgrove", "analyse", study, table, "--out", out))
            cells = (f"{min(column):.1f} s" for column in zip(*times, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
