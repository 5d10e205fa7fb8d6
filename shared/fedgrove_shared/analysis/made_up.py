"""Made-up people who stand in for an analysis's own, wherever the coordinator needs rows."""

from collections.abc import Collection

import numpy as np

from fedgrove_shared.analysis.people import Columns
from fedgrove_shared.arrays import Floats
from fedgrove_shared.small_counts import STAND_IN
from fedgrove_shared.study.definition import Study
from fedgrove_shared.variables import Number

PADDING_ROWS = 256


def with_every_level(
    study: Study, features: Columns, people: float, flagged: Collection[str]
) -> tuple[Columns, Floats]:
    """Return these rows and some more, and how many people each of them stands for.

    The further rows have every level and `flagged` blank equally often, so that no column is
    constant. Together they stand for only a few people. The seed is fixed, so that a resumed run
    asks the same questions.
    """
    random = np.random.default_rng(0)
    padded = {}
    for name, values in features.items():
        feature = study.features[name]
        known = values[~np.isnan(values)]
        if not isinstance(feature, Number):
            further = np.resize(np.arange(float(len(feature.levels))), PADDING_ROWS)
        elif len(np.unique(known)) > 1:
            further = random.choice(np.unique(known), PADDING_ROWS)
        else:
            further = np.linspace(*feature.range, PADDING_ROWS)
        further = random.permutation(further)
        if name in flagged:
            further[random.random(PADDING_ROWS) < 1 / 2] = np.nan
        padded[name] = np.r_[values, further]
    rows = len(next(iter(features.values())))
    return padded, np.repeat([people / rows, STAND_IN / PADDING_ROWS], [rows, PADDING_ROWS])
