"""InterpretML's DP-EBM (Nori and others, 2021) on pooled rows, split and scored as by SCORER.

    python dp_ebm.py SCORER STUDY TABLE PERCENT_LABELLED REPEATS EPSILON DELTA

Each task has its own model, which is given that ε and δ, the library's defaults, the study's
ranges, and the site as one more feature. It takes no blank number, so those get the exact mean,
for no budget. The last line printed is JSON.
"""

import json
import runpy
import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.privacy import DPExplainableBoostingClassifier


def main(scorer_file: str, study_file: str, table_file: str, *numbers: str) -> None:
    percent, repeats, epsilon, delta = map(float, numbers)
    scorer = runpy.run_path(scorer_file)
    study, table = tomllib.loads(Path(study_file).read_text()), scorer["read_table"](table_file)
    draw, site = table["draw"].astype(int).to_numpy(), table["site"].to_numpy(str)
    ranges = {name: own["range"] for name, own in study["features"].items() if "range" in own}
    x = table[[*study["features"], "site"]].astype(object)
    for name in ranges:
        values = pd.to_numeric(x[name])
        values = values.mask(values.isin(study["features"][name].get("missing", [])))
        x[name] = values.fillna(values.mean())
    x = x.fillna("(blank)")

    def risk(truth: np.ndarray, labelled: np.ndarray, seed: int) -> np.ndarray:
        model = DPExplainableBoostingClassifier(
            feature_types=["continuous" if name in ranges else "nominal" for name in x],
            privacy_bounds=ranges,
            epsilon=epsilon,
            delta=delta,
            random_state=seed,
            n_jobs=1,
        )
        train = labelled & ~np.isnan(truth)
        return model.fit(x[train], truth[train].astype(int)).predict_proba(x)[:, 1]

    tasks, scores = scorer["tasks_of"](study, table), []
    for repeat in range(int(repeats)):
        labelled = (draw + 20 * repeat) % 100 < percent
        risks = [risk(own.truth, labelled, 100 * repeat + n) for n, own in enumerate(tasks)]
        scores.append(scorer["score"](tasks, np.column_stack(risks), site, ~labelled))
    print(json.dumps(pd.DataFrame(scores).mean().round(4).to_dict()))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Privacy violation: using a fixed random_state")
    main(*sys.argv[1:])
