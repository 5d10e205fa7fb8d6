"""Bias, coverage and width of the regressions' intervals, over studies with confounded sites.

    python benchmarks/regression.py [--studies 200] [--method cox] [--scenario "50 sites"] [--terms]
    python benchmarks/regression.py --awkward [--studies 200]
    python benchmarks/regression.py --risks [--studies 200]

Bias is the largest over the terms, in reported standard errors. Width is against the exact fit's.
The scenarios with delayed entry are for `cox` alone, and have three terms. One is a treatment with
a hazard ratio of 0.5, which starts during follow-up unless the scenario has one row a person.

With `--awkward` it runs the rare, skewed and small studies of tests/regression_cases.py.

With `--risks` it gives the mean predicted risk over the true one under delayed entry, for `cox` and
`joint`, at the first horizon and the last: the mean over the studies, the least and the greatest.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import delayed_entry
import regression_cases
from confounded import OUTCOMES, Scenario, operating_characteristics
from delayed_entry import AGES, WHOLE_YEARS, Cohort

SCENARIOS = {
    "200 rows a term": Scenario(),
    "50 rows a term": Scenario(rows=500, sites=4),
    "2,000 rows a term": Scenario(rows=20_000),
    "50 sites": Scenario(sites=50),
    "rare outcome": Scenario(level=-3),
    "strong effects": Scenario(strength=2),
    "three visits": Scenario(visits=3),
    "skewed errors, coarse times": Scenario(skewed=True, tick=90),
    "start-stop rows": Cohort(),
    "start-stop rows, falling hazard": Cohort(shape=0.6),
    "start-stop rows, age as time": Cohort(age_scale=True),
    "start-stop rows, 1,000 people": Cohort(people=1000),
    "start-stop rows, 20,000 people": Cohort(people=20_000, age_scale=True),
    "start-stop rows, 30 sites": Cohort(sites=30),
    "one row a person, age as time": Cohort(age_scale=True, switching=False, competing=1),
}
RISK_SCENARIOS = {
    "whole years": WHOLE_YEARS,
    "whole years, inside cells": WHOLE_YEARS._replace(visits=104, chosen_horizons=(312, 728)),
    "visits every six months": Cohort(2000, 3, visits=182.5, chosen_horizons=(365, 730)),
    "age as time, 800 people": AGES._replace(people=800),
    "age as time, 1,500 people": AGES._replace(people=1500),
    "age as time, 3,000 people": AGES._replace(people=3000),
}


def show_risks(studies):
    for name, noise, method in product(RISK_SCENARIOS, (False, True), ("cox", "joint")):
        figures = delayed_entry.risk_accuracy(RISK_SCENARIOS[name], method, noise, studies)
        ranges = (
            f"{title} {values.mean():.2f} ({values.min():.2f} to {values.max():.2f})"
            for title, values in figures.items()
        )
        blank = figures["shared, first"].isna().sum()
        sums = "noise" if noise else "exact"
        print(f"{name}, {method}, {sums}: {'; '.join(ranges)}; blank in {blank}", flush=True)


def show_awkward(studies):
    for name, case in regression_cases.CASES.items():
        figures = regression_cases.judged(case, studies)
        print(
            f"| {name} | {figures.estimated:.0%} | {figures.coverage:.1%} | {figures.worst:.1f} | "
            f"{figures.bias:.2f} | {figures.width:.2f} |",
            flush=True,
        )


def characteristics(name, methods, studies):
    """For each method that fits the scenario, a table of its terms."""
    scenario = SCENARIOS[name]
    for method in methods:
        if not isinstance(scenario, Cohort):
            yield method, operating_characteristics(method, scenario, studies)
        elif method == "cox":
            yield method, delayed_entry.operating_characteristics(scenario, studies)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--method", choices=OUTCOMES, action="append")
    parser.add_argument("--scenario", choices=[*SCENARIOS, "all"], action="append")
    parser.add_argument("--terms", action="store_true", help="show each term too")
    parser.add_argument("--risks", action="store_true", help="judge risks under delayed entry")
    parser.add_argument("--awkward", action="store_true", help="run the awkward studies")
    arguments = parser.parse_args()
    if arguments.awkward:
        show_awkward(arguments.studies)
        return
    if arguments.risks:
        show_risks(arguments.studies)
        return
    names = arguments.scenario or list(SCENARIOS)[:1]
    for name in SCENARIOS if "all" in names else names:
        for method, terms in characteristics(name, arguments.method or OUTCOMES, arguments.studies):
            coverage = terms.coverage
            print(
                f"{name}, {method}: bias {terms.bias.abs().max():.2f} "
                f"(mean {terms.bias.abs().mean():.2f}), "
                f"coverage {coverage.mean():.1%} ({coverage.min():.1%} to {coverage.max():.1%}), "
                f"width {terms.width.mean():.2f} (at most {terms.width.max():.2f}), "
                f"estimated {terms.estimated.mean():.0%}",
                flush=True,
            )
            if arguments.terms:
                print(terms.T.round(2).to_string())


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
