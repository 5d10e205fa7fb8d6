"""XGBoost of depth 5, a model for each outcome. Trees need pooled rows."""

from collections.abc import Mapping

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.study.definition import Study
from fedgrove_simulation.baselines.levels import at_least, level_counts
from fedgrove_simulation.baselines.pooled_rows import pool

DEPTH = 5


def xgboost(study: Study, sites: Mapping[str, Rows], seed: int) -> dict[str, Floats]:
    from xgboost import XGBClassifier

    pooled = pool(study, sites)
    blocks = []
    for truth, levels in zip(pooled.rows.outcomes.T, level_counts(study), strict=True):
        known = ~np.isnan(truth)
        # XGBoost wants classes numbered without gaps, and at least two of them.
        present, classes = np.unique(truth[known].astype(int), return_inverse=True)
        chances = np.zeros((len(truth), levels))
        if len(present) > 1:
            model = XGBClassifier(max_depth=DEPTH, n_jobs=1, random_state=seed)
            chances[:, present] = model.fit(pooled.x[known], classes).predict_proba(pooled.x)
        else:
            chances[:, present if len(present) else slice(None)] = 1
        blocks.append(at_least(chances))
    return pooled.by_site(np.hstack(blocks))
