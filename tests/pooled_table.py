"""Table 1 of the mixed cohort by pandas, and how often the intervals of `describe` hold it."""

import numpy as np
import pandas as pd

from cohorts import mixed_table, sites_of
from fedgrove_shared.workflows import workflow_of
from fedgrove_shared.workflows.describe import DESCRIBED
from fedgrove_simulation.simulate import convene

NUMBERS = ("age", "pulse", "score", "days")


def pooled(table):
    lines = {("(records)", "", "count"): len(table)}
    for name in NUMBERS:
        values = table[name].astype(float)
        q1, median, q3 = values.quantile([0.25, 0.5, 0.75])
        found = {"count": values.count(), "missing": values.isna().sum(), "mean": values.mean()}
        found |= {"sd": values.std(), "median": median, "q1": q1, "q3": q3}
        lines |= {(name, "", statistic): value for statistic, value in found.items()}
    for name in ("sex", "ward", "grade", "cough", "ill", "relapsed"):
        levels = table[name].replace({"0": "no", "1": "yes"} if name != "grade" else {})
        lines |= {(name, level, "count"): count for level, count in levels.value_counts().items()}
        lines[name, "", "missing"] = levels.isna().sum()
    return lines


def coverage(study, seeds, folder):
    """Whether each interval holds the pooled figure, and its width, as seeds × lines."""
    table = mixed_table()
    table["pulse"] = (20 + np.random.default_rng(0).lognormal(2, 0.8, len(table))).clip(20, 220)
    sites = sites_of(table, study)
    described = {"(records)", *study.variables}
    truth = {line: value for line, value in pooled(table).items() if line[0] in described}
    covered = []
    widths = []
    for seed in range(seeds):
        federation = convene(study, sites, folder / str(seed), seed=seed, workflow="describe")
        found = workflow_of(federation.plan).run(federation)[DESCRIBED].table_and_sizes[0].overall
        covered.append({line: found[line].low <= truth[line] <= found[line].high for line in truth})
        widths.append({line: found[line].high - found[line].low for line in truth})
    return pd.DataFrame(covered), pd.DataFrame(widths)
