"""Blanking outcomes, so that the blanked rows can test a model."""

import numpy as np
import pandas as pd

from fedgrove_shared.study.definition import Study


def withhold_labels(
    study: Study, table: pd.DataFrame, labelled: float = 0.2, seed: int = 0
) -> pd.DataFrame:
    """Return a copy in which a random share `labelled` of each site's rows keep their outcomes."""
    draws = pd.Series(np.random.default_rng(seed).random(len(table)), table.index)
    kept = draws.groupby(table[study.columns.site]).rank(pct=True) <= labelled
    return table.assign(
        **{name: table[name].convert_dtypes().where(kept) for name in study.outcome_columns}
    )
