"""Models that exist only to be compared with. Adding one takes a function and an entry here."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.arrays import Floats
from fedgrove_shared.extras import has_extra
from fedgrove_shared.study.definition import Study

Predict = Callable[[Study, Mapping[str, Rows], int], dict[str, Floats]]
"""From a study, its sites' rows and a seed to each site's rows × `Study.tasks` of mean labels.

It trains on the rows that have an outcome, and predicts every row.
"""


@dataclass(frozen=True)
class Baseline:
    summary: str
    path: str
    """The `Predict` function, as `module:attribute` within this package."""
    pooled: bool
    """It then needs every site's rows in one place."""
    extra: str = ""
    """The extra of fedgrove that it needs, if any."""
    outcome_types: tuple[str, ...] = ("binary", "ordinal")

    @property
    def available(self) -> bool:
        return has_extra(self.extra)

    @property
    def predict(self) -> Predict:
        predict: Predict = pkgutil.resolve_name(f"{__name__}.{self.path}")
        return predict


def _linear(summary: str, path: str, *, pooled: bool = True) -> Baseline:
    every_type = ("binary", "ordinal", "number", "count", "survival")
    return Baseline(summary, path, pooled, outcome_types=every_type)


BASELINES = {
    "target-only": _linear(
        "ridge regression at each site alone", "alone:target_only", pooled=False
    ),
    "pooled-logistic": _linear("one ridge regression", "linear:pooled_logistic"),
    "pooled-intercepts": _linear(
        "the same with an intercept for each site", "linear:pooled_intercepts"
    ),
    "feda": _linear(
        "a shared and a site's own copy of each feature but the attributes", "linear:feda"
    ),
    "feda-pop": _linear("FEDA with the population attributes", "linear:feda_pop"),
    "xgboost": Baseline("XGBoost of depth 5", "boosted:xgboost", True, extra="xgboost"),
    "single-task-transformer": Baseline(
        "a Transformer for each outcome",
        "networks:single_task_transformer",
        True,
        extra="transformer",
    ),
    "shared-layers": Baseline(
        "three shared layers, and an output for each outcome",
        "networks:shared_layers",
        True,
        extra="transformer",
    ),
    "nc-cmtl": Baseline(
        "a Transformer with a non-convex low-rank penalty (a reconstruction)",
        "networks:nc_cmtl",
        True,
        extra="transformer",
    ),
}
